"""Our int8 beside NNCF's, calibrated and evaluated on the same photos.

MODELPRESS_IMAGES=FOLDER python -m benchmarks.fidelity resnet50
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import modelpress
from benchmarks.peers import nncf_openvino
from benchmarks.speed.models import MODELS
from modelpress.api import Context, cpu_name, kl_divergence
from modelpress.runner.planning.plan import make_plan
from modelpress.runner.planning.splits import draw_splits
from modelpress.sources.opening import open_model
from modelpress.testing import build, import_graph, run_stage

RECIPES = {
    "resnet18": ("resnet.yaml", {"model.name": "resnet18.a1_in1k"}),
    "resnet50": ("resnet.yaml", {}),
    "vit": ("vit.yaml", {}),
}


def timed(function, *args):
    start = time.perf_counter(), time.process_time()
    result = function(*args)
    return result, f"{time.perf_counter() - start[0]:.0f} ({time.process_time() - start[1]:.0f})"


def compare(name, photos, targets, threads, folder):
    recipe, overrides = RECIPES[name]
    plan = make_plan(
        Path(__file__).parents[1] / "recipes" / recipe, overrides | {"data.path": photos}
    )
    model = open_model(plan.model.declaration.name, plan.model.options)
    splits = {name: drawn.split for name, drawn in draw_splits(plan, model, print).items()}
    context = Context(folder, splits={"calibration": splits["calibration"]})
    graph, ours = timed(lambda: run_stage("quantize", import_graph(model), context))
    batches = (batch.inputs for batch in splits["calibration"].batches())
    _, theirs = timed(nncf_openvino.convert, MODELS[name](), model.random_inputs(), batches, folder)
    routes = {
        "source": (lambda *inputs: model.run(inputs), ""),
        "NNCF": (nncf_openvino.load(folder, threads), theirs),
    }
    for target in targets:
        built = build(target, graph, folder / target)
        routes[f"{target}-int8"] = modelpress.load(built.folder, threads), ours
    labels, scores = [], {route: [] for route in routes}
    for batch in splits["evaluation"].batches():
        labels.append(batch.labels)
        for route, (run, _) in routes.items():
            scores[route].append(np.array(run(*batch.inputs)[0]))
    print(f"\n{name}: {len(labels)} photos; {context.facts}; {cpu_name()}\n")
    print("| Route | Top-1 | KL | Seconds to quantize (CPU) |\n|---|---|---|---|")
    for route, (_, seconds) in routes.items():
        found = np.concatenate(scores[route])
        top1 = 100 * (found.argmax(1) == np.concatenate(labels)).mean()
        kl = kl_divergence(np.concatenate(scores["source"]), found).mean()
        print(f"| {route} | {top1:.1f} | {kl:.4f} | {seconds} |", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.fidelity", description=__doc__)
    parser.add_argument("models", nargs="+", choices=RECIPES)
    parser.add_argument("--targets", nargs="+", default=["onnx", "mkldnn", "openvino"])
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    if not (photos := os.environ.get("MODELPRESS_IMAGES")):
        parser.error("set MODELPRESS_IMAGES to a folder of ImageNet class folders")
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, photos, options.targets, options.threads, Path(folder))


if __name__ == "__main__":
    main()
