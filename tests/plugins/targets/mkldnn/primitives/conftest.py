import platform

import pytest

from modelpress_plugins.targets.mkldnn.runtime.primitives import library


@pytest.fixture(autouse=True)
def on_linux(monkeypatch):
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("primitives are kept only on x86-64 Linux")
    monkeypatch.delenv(library.SWITCH, raising=False)
