"""The builds of `recipes/mobile.yaml` on ARM, against their source on a few photos.

MODELPRESS_MOBILE_RUN names a finished run's folder, to test its builds instead of making new ones.
`pytest -s` prints each build's figures.
"""

import os
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import modelpress
from modelpress.api import BuildInfo
from tests.arm.running import Job, run_jobs
from tests.zoo import max_error

pytestmark = pytest.mark.pretrained

RECIPE = Path(__file__).parents[2] / "recipes" / "mobile.yaml"
MODEL = "mobilenetv3_large_100.ra_in1k"
PHOTOS = 4


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    if not (images := os.environ.get("MODELPRESS_IMAGES")):
        pytest.skip("set MODELPRESS_IMAGES to a folder of ImageNet class folders")
    if not (run := os.environ.get("MODELPRESS_MOBILE_RUN")):
        overrides, artifacts = [f"data.path={images}"], tmp_path_factory.mktemp("artifacts")
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("MLFLOW_TRACKING_URI", raising=False)
            run = modelpress.run(RECIPE, overrides=overrides, artifacts=artifacts)["directory"]
    return {file.parent.name: file.parent for file in sorted(Path(run).glob("*/build.json"))}


def test_each_build_follows_the_source(arm_python, builds, photos):
    source = timm.create_model(MODEL, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(source))
    files = sorted(Path(photos).glob("*/*"))
    chosen = [files[place * len(files) // PHOTOS] for place in range(PHOTOS)]
    images = torch.stack([prepare(Image.open(file).convert("RGB")) for file in chosen])
    with torch.no_grad():
        expected = source(images)
    calls = [[image[None].numpy()] for image in images]
    divergences = {}
    for id, result in run_jobs(arm_python, {id: Job(f, calls) for id, f in builds.items()}).items():
        assert result.failure is None, f"{id}: {result.failure}"
        logits = np.concatenate([outputs[0] for outputs in result.outputs])
        run = modelpress.load(builds[id])
        here = np.concatenate([run(*inputs)[0] for inputs in calls])
        log_p, log_q = expected.log_softmax(1), torch.from_numpy(logits).log_softmax(1)
        divergences[id] = float((log_p.exp() * (log_p - log_q)).sum(1).mean())
        print(
            f"{id} ({BuildInfo.read(builds[id]).precision}): kl {divergences[id]:.2g}, max_error "
            f"{max_error(logits, here):.2g} against modelpress.load"
        )
    assert divergences and all(kl <= 0.05 for kl in divergences.values()), divergences
