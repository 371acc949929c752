import pytest

from tests.plugins.tasks.spans import tiny


@pytest.fixture(scope="session")
def tagger(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("tagger"), "TokenClassification")


@pytest.fixture(scope="session")
def answerer(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("answerer"), "QuestionAnswering")
