"""A user's folder: a tiny model, its samples and a recipe."""

import json
import sys
import textwrap

import numpy as np

import modelpress
from tests.fork_server import run_python

MODEL = """
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.body = nn.Conv2d(8, 8, 3, padding=1)
        self.head = nn.Linear(8, 6)

    def forward(self, x):
        x = self.stem(x)
        return self.head((self.body(x) + x).relu().mean((2, 3))) * 10


def make():
    return Net()
"""

FLOAT = ["torchscript", "simplify", "onnx", "validate"]
INT8 = ["torchscript", "simplify", "quantize", "onnx", "validate", "evaluate"]


class Project:
    def __init__(self, folder):
        self.folder, self.artifacts = folder, folder / "artifacts"
        self.recipe = folder / "recipe.yaml"
        self.write("model.py", MODEL)
        self.write_samples("samples.npz", 40)
        self.write_recipe()

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def write_samples(self, name, count, seed=0):
        rng = np.random.default_rng(seed)
        inputs = rng.normal(rng.normal(size=(count, 3, 1, 1)), size=(count, 3, 8, 8))
        inputs, labels = inputs.astype(np.float32), rng.integers(0, 6, count)
        np.savez(self.folder / name, input=inputs, labels=labels)
        return inputs, labels

    def write_recipe(self, stages=FLOAT, **keys):
        recipe = {
            "version": 1,
            "name": "tiny",
            "model": {"uses": "python", "factory": "model.py:make", "inputs": [[1, 3, 8, 8]]},
            "data": {"uses": "arrays", "path": "samples.npz", "calibration": 10},
            "stages": stages,
        }
        self.recipe.write_text(json.dumps(recipe | keys, indent=1))

    def run(self, *overrides, **settings):
        return modelpress.run(
            self.recipe, overrides=overrides, artifacts=self.artifacts, **settings
        )

    def deploy(self, *arguments, **environment):
        # The other commands load no large library, and tests rely on that.
        heavy = arguments[:1] in (("run",), ("inspect",), ("sync",))
        command = ["-P", "-m", "modelpress", *arguments]
        return run_python(*command, cwd=self.folder, environment=environment, fork=heavy)

    def add_plugin(self, name, code, group="modelpress.plugins.v1"):
        """Lay out an installed distribution, in the folder `site`."""
        self.write(f"site/{name}.py", code)
        info = f"site/{name}-1.0.dist-info"
        self.write(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}-dist\nVersion: 1.0\n")
        self.write(f"{info}/entry_points.txt", f"[{group}]\n{name} = {name}\n")
        forget_plugins()
        sys.modules.pop(name, None)


def forget_plugins():
    import importlib

    from modelpress.host.registry import installed_version, registry
    from modelpress.runner.caching.digests import package_digest

    importlib.invalidate_caches()
    for cached in (registry, installed_version, package_digest):
        cached.cache_clear()


def ran(manifest):
    """The ids of the stages that did not come from the cache."""
    return [stage["id"] for stage in manifest["stages"] if not stage["cached"]]
