import pytest

from modelpress.api import ModelSource
from modelpress.host.registry import registry
from modelpress.sources.opening import open_model


@pytest.fixture
def load(tmp_path):
    """Open a model as a recipe in `tmp_path` would."""

    def load(uses, **options):
        declared = registry().find(ModelSource, uses).options
        return open_model(uses, declared.model_validate(options, context={"folder": tmp_path}))

    return load
