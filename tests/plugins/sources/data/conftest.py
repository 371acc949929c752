import dataclasses

import pytest
from torch import nn

from modelpress.api import DataSource, ModelOptions
from modelpress.host.registry import implementation, registry
from modelpress.testing import model_of


class Scores(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.classes = classes

    def forward(self, first, second=None):
        return first.new_zeros(len(first), self.classes).float()


@pytest.fixture
def classifier(tmp_path):
    """A model with so many classes, and the `model` keys of a recipe in `tmp_path`."""

    def classifier(classes=3, inputs=([1, 3, 8, 8],), **keys):
        options = ModelOptions.model_validate(keys, context={"folder": tmp_path})
        model = model_of(Scores(classes), inputs)
        return dataclasses.replace(model, preprocess=options.preprocess, labels=options.labels)

    return classifier


@pytest.fixture
def load(tmp_path):
    """Open a data source as a recipe in `tmp_path` would."""

    def load(uses, model, **options):
        source = registry().find(DataSource, uses)
        checked = source.options.model_validate(options, context={"folder": tmp_path})
        return implementation(source.load)(checked, model)

    return load
