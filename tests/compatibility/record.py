"""Record a release, for the tests in this folder to hold all later code to.

With that release installed, and its source in CHECKOUT:

    python -m tests.compatibility.record NAME CHECKOUT

It writes `releases/NAME`, which is never changed afterwards. First add any new target, precision
or scheme to `project/builds.yaml`.
"""

import argparse
import json
import os
import re
import runpy
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from ruamel.yaml import YAML

import modelpress
from modelpress import api, testing
from tests.compatibility.interface import interface

HERE = Path(__file__).parent
# Stands for the folder that the runs were made in, so they read as runs that have been moved.
ELSEWHERE = "/recorded"
UNREAD = (".cache", "*.lock", "locks", "__pycache__", "report.html", "mlflow.db*")


def write_lines(path, entries):
    """JSON with a line for each entry."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def deploy(folder, *arguments):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW_", "GITHUB_"))}
    command = [sys.executable, "-P", "-m", "modelpress", *arguments]
    subprocess.run(command, cwd=folder, env=environment, check=True)


def record_runs(folder):
    """`gated` runs into the default store. Then both recipes run while the store cannot open."""
    store = folder / "artifacts/.mlflow"
    deploy(folder, "run", "gated.yaml", "--no-cache")
    shutil.rmtree(folder / "artifacts/gated")  # Only MLflow knows this run now.
    aside = store.rename(folder / "store")
    store.touch()
    deploy(folder, "run", "gated.yaml", "builds.yaml", "--no-cache")
    store.unlink()
    aside.rename(store)
    with closing(sqlite3.connect(store / "mlflow.db")) as database:
        (store / "mlflow.sql").write_text("\n".join(database.iterdump()) + "\n")


def record_outputs(folder):
    """Save a graph for each scheme, and what PyTorch, each graph and each build compute."""
    source = runpy.run_path(folder / "model.py")
    samples = np.stack([sample for sample, _ in source["samples"]()])
    model = testing.model_of(source["build"](), [["batch", 2, 4, 4]])
    graphs = {"fp32": testing.import_graph(model)}
    context = api.Context(folder, splits={"calibration": testing.split_of(samples[2:])})
    for stage in YAML(typ="safe").load(folder / "builds.yaml")["stages"]:
        if stage["uses"] == "quantize":
            options = {k: v for k, v in stage.items() if k not in ("uses", "id", "from")}
            graph = graphs["fp32"].copy()
            graphs[stage["id"]] = testing.run_stage("quantize", graph, context, **options)

    batch = samples[:2]
    outputs = {"input": batch, "pytorch": source["build"]()(torch.tensor(batch))}
    for name, graph in graphs.items():
        (folder / "graphs" / name).mkdir(parents=True)
        api.save_graph(graph, folder / "graphs" / name)
        (outputs[f"graphs/{name}"],) = api.execute(api.simulated(graph), [batch])
    for build in sorted(folder.glob("artifacts/builds/latest/*/")):
        (outputs[build.name],) = modelpress.load(build)(batch)
    write_lines(folder / "outputs.json", {name: array.tolist() for name, array in outputs.items()})


def documented_imports(checkout, plugin):
    """Each `module:name` that the manual, the examples, the recipes and the scaffold import."""
    patterns = ("README.md", "docs/**/*.md", "examples/**/*.md", "examples/**/*.py", "recipes/*.py")
    files = [*(f for pattern in patterns for f in checkout.glob(pattern)), *plugin.rglob("*.py")]
    text = "\n".join(file.read_text() for file in files)
    ours = r"modelpress(?:_plugins)?(?:\.\w+)*"
    found = set(re.findall(rf"^ *import ({ours})\b", text, re.M))
    for module, names in re.findall(rf"^ *from ({ours}) import (\([^)]*|.*)", text, re.M):
        found |= {f"{module}:{name}" for name in re.findall(r"\w+", names)}
    return sorted(found)


def copy_without_paths(folder, destination):
    shutil.copytree(folder, destination, symlinks=True, ignore=shutil.ignore_patterns(*UNREAD))
    for file in filter(Path.is_file, destination.rglob("*")):
        content = file.read_bytes().replace(bytes(folder), ELSEWHERE.encode())
        for private in (folder.parent, Path(sys.prefix), Path(modelpress.__file__).parent):
            assert bytes(private) + b"/" not in content, f"{file} names {private}"
        file.write_bytes(content)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--interface-only", action="store_true")
    arguments = parser.parse_args()
    destination = HERE / "releases" / arguments.name
    if destination.exists():
        parser.error(f"{destination} is recorded already")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        write_lines(folder / "interface.json", interface())
        if not arguments.interface_only:
            shutil.copytree(HERE / "project", folder, dirs_exist_ok=True)
            deploy(folder, "plugins", "new", "scaffolded")
            imports = documented_imports(arguments.checkout, folder / "scaffolded")
            (folder / "imports.txt").write_text("\n".join(imports) + "\n")
            record_runs(folder)
            record_outputs(folder)
        copy_without_paths(folder, destination)


if __name__ == "__main__":
    main()
