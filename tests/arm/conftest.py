import pytest

from tests.arm import cores


@pytest.fixture(scope="session", params=cores.CORES)
def arm_python(request):
    """The command that starts Python on each ARM core in turn."""
    if reason := cores.obstacle():
        pytest.skip(reason)
    return cores.python_on(request.param)
