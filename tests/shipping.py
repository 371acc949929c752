"""Tiny builds of each task, and environments that hold a wheel with only its requirements."""

import io
import json
import subprocess
import sys
import zipfile
from email import message_from_bytes
from importlib import metadata
from pathlib import Path

import numpy as np
import torch
from packaging.requirements import Requirement
from PIL import Image
from torch import nn

from modelpress.api import Context, ModelSource, Preprocess
from modelpress.builds.writing import complete_build
from modelpress.host.registry import registry
from modelpress.sources.opening import open_model
from modelpress.testing import import_graph, model_of, run_stage
from tests.plugins.tasks import tiny_text


def build_of(model, target, folder):
    graph, context = import_graph(model), Context(folder / "build")
    context.folder.mkdir(parents=True)
    complete_build(folder, run_stage(target, graph, context), graph, model)
    return context.folder


def image_model(head=None, task="image-classification", seed=0):
    torch.manual_seed(seed)
    head = head or nn.Sequential(nn.Flatten(), nn.Linear(7 * 8 * 8, 3))
    model = model_of(nn.Sequential(nn.Conv2d(3, 7, 1), head).eval(), [["batch", 3, 8, 8]])
    model.task, model.preprocess = task, Preprocess(resize=(8, 8), mean=(0.5,), std=(0.2,))
    model.labels = ["a", "b", "c"] if head[0].__class__ is nn.Flatten else None
    return model


def text_model(folder, architecture, task=None, **settings):
    tiny_text.save_bert(folder, architecture, **settings)
    options = registry().find(ModelSource, "transformers").options
    given = {"name": str(folder)} | ({"task": task} if task else {})
    return open_model("transformers", options.model_validate(given))


def photo(seed):
    file, rng = io.BytesIO(), np.random.default_rng(seed)
    Image.fromarray(rng.integers(0, 256, (11, 14, 3), np.uint8)).save(file, "PNG")
    return file.getvalue()


def plain(results):
    return json.loads(json.dumps(results, default=lambda array: array.tolist()))


def requirements_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith(".dist-info/METADATA")]
        lines = message_from_bytes(archive.read(name)).get_all("Requires-Dist")
    return {each.name: each.specifier for each in map(Requirement, lines)}


def environment(folder, *wheels):
    """A folder with the wheels, and links to what they require, directly or not."""
    pending, seen = [], set()
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
        pending += map(Requirement, requirements_of(wheel))
    while pending:
        wanted = pending.pop()
        if (key := (wanted.name, frozenset(wanted.extras))) in seen:
            continue
        seen.add(key)
        found = metadata.distribution(wanted.name)
        tops = {line.split(",")[0].split("/")[0] for line in found.read_text("RECORD").splitlines()}
        for top in tops - {"..", "__pycache__"}:
            if not (folder / top).is_symlink():
                (folder / top).symlink_to(found.locate_file(top))
        for each in map(Requirement, found.requires or ()):
            extras = ["", *wanted.extras]
            if not each.marker or any(each.marker.evaluate({"extra": x}) for x in extras):
                pending.append(each)
    return folder


def evaluate(site, expression, setup=""):
    """The value of an expression in a Python that has the standard library and `site` only."""
    script = (
        f"import sys; sys.path.insert(0, {str(site)!r})\n{setup}\nimport json\n"
        f"print(json.dumps({expression}, default=lambda array: array.tolist()))"
    )
    command = [sys.executable, "-I", "-S", "-c", script]
    done = subprocess.run(command, cwd=Path(site).parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
