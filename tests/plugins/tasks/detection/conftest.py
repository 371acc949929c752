import pytest
import torch

from modelpress.api import DataSource, ModelSource
from modelpress.host.registry import implementation, registry
from modelpress.sources.opening import open_model
from tests.plugins.tasks.detection import detectors


@pytest.fixture(scope="session")
def yolo_weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("yolo") / "weights.pt"
    torch.save(detectors.train(detectors.Yolo, 150).state_dict(), path)
    return path


@pytest.fixture
def opened(tmp_path):
    def opened(uses, **options):
        declared = registry().find(ModelSource, uses).options
        return open_model(uses, declared.model_validate(options, context={"folder": tmp_path}))

    return opened


@pytest.fixture
def detector(opened, yolo_weights):
    def detector(name="Yolo", **keys):
        return opened(**detectors.model_entry(name, yolo_weights) | keys)

    return detector


@pytest.fixture
def samples(tmp_path):
    def samples(uses, model, **options):
        source = registry().find(DataSource, uses)
        checked = source.options.model_validate(options, context={"folder": tmp_path})
        return implementation(source.load)(checked, model)

    return samples
