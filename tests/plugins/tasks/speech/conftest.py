import pytest

from tests.plugins.tasks.speech import tiny


@pytest.fixture(scope="session")
def whisper(tmp_path_factory):
    return tiny.save_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="session")
def ctc(tmp_path_factory):
    return tiny.save_ctc(tmp_path_factory.mktemp("ctc"))
