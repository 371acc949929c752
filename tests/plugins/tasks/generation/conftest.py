import functools

import pytest

from tests.plugins.tasks.generation.tiny import Subject


@pytest.fixture(scope="session")
def subject_of(tmp_path_factory):
    return functools.cache(lambda family: Subject(tmp_path_factory.mktemp(family), family))


@pytest.fixture
def llama(subject_of):
    return subject_of("llama")
