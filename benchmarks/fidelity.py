"""Default int8 on every target, beside NNCF's: accuracy, size and latency.

    export MODELPRESS_IMAGES=FOLDER  # ImageNet photos, in class folders
    python -m benchmarks.fidelity resnet18 efficientnet_b0.ra_in1k

A model is a timm name, or resnet18, resnet50, vit or distilbert. With `--keep`, accuracy can be
measured in several processes at once, and latency afterwards, on an idle machine:

    python -m benchmarks.fidelity resnet18 --keep builds --only accuracy &
    python -m benchmarks.fidelity resnet50 --keep builds --only accuracy; wait
    python -m benchmarks.fidelity resnet18 resnet50 --keep builds --only latency
"""

import argparse
import contextlib
import importlib
import json
import os
import resource
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import modelpress
from benchmarks.peers import nncf_openvino
from benchmarks.speed import models
from modelpress.api import (
    Context,
    StageError,
    Worker,
    cpu_name,
    interleave,
    is_quantized,
    kl_divergence,
    load_graph,
    macs_by_node,
)
from modelpress.builds.timing import time_calls
from modelpress.runner.planning.plan import make_plan
from modelpress.runner.planning.splits import draw_splits
from modelpress.sources.opening import open_model
from modelpress.testing import build, import_graph, run_stage, split_of

DEFAULT_MODELS = [
    "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0.ra_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv4_conv_small.e2400_r224_in1k",
    "regnety_002.pycls_in1k",
    "convnext_atto.d2_in1k",
    "deit_tiny_patch16_224.fb_in1k",
    "resnet18",
    "resnet50",
    "vit",
    "distilbert",
]
RECIPES = {
    "resnet18": ("resnet.yaml", {"model.name": "resnet18.a1_in1k"}),
    "resnet50": ("resnet.yaml", {}),
    "vit": ("vit.yaml", {}),
    "distilbert": ("distilbert.yaml", {}),
}
SCHEMES = {"onnx": "affine", "openvino": "affine", "mkldnn": "affine", "ncnn": "ncnn"}
PEER = "NNCF"
COLUMNS = {
    "top1_drop": ("Top-1 drop", ".2f"),
    "kl": ("KL", ".4f"),
    "size": ("Size / fp32", ".2f"),
    "int8_macs": ("MACs in int8", ".0%"),
    "milliseconds": ("ms", ".2f"),
    "over_fp32": ("Latency / fp32", ".2f"),
    "over_peer": (f"Latency / {PEER}", ".2f"),
    "cpu_seconds": ("CPU s to quantize", ".0f"),
}
RECORD, EXAMPLE = "record.json", "example.npz"


def open_subject(name, photos, calibration, evaluation):
    """The model, its calibration samples, and batches to evaluate on, all decoded once."""
    recipe, overrides = RECIPES.get(name, ("resnet.yaml", {"model.name": name}))
    is_text = name == "distilbert"
    if not is_text:
        overrides = overrides | {"data.path": photos, "data.calibration": calibration}
    plan = make_plan(Path(__file__).parents[1] / "recipes" / recipe, overrides)
    model = open_model(plan.model.declaration.name, plan.model.options)
    drawn = draw_splits(plan, model, warn)
    split = drawn["calibration"].split
    if is_text:
        return model, split, []
    photos = np.concatenate([batch.inputs[0] for batch in split.batches(1)])
    batches = drawn["evaluation"].split.batches(1)
    held_out = [batch for _, batch in zip(range(evaluation), batches, strict=False)]
    return model, split_of(photos, fixed_batch=split.fixed_batch), held_out


def warn(message):
    print(f"warning: {message}", file=sys.stderr, flush=True)


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def build_ours(model, calibration, targets, folder):
    """Write each target's fp32 and int8 builds. A target that refuses the model has an `error`."""
    graph, quantized, rows = import_graph(model), {}, {}
    for target in targets:
        if (scheme := SCHEMES[target]) not in quantized:
            context, start = Context(folder, splits={"calibration": calibration}), cpu_seconds()
            result = run_stage("quantize", graph, context, scheme=scheme)
            quantized[scheme] = result, cpu_seconds() - start
            (folder / f"quantize-{scheme}.json").write_text(json.dumps(context.facts, indent=1))
        int8_graph, seconds = quantized[scheme]
        try:
            fp32 = build(target, graph, folder / f"{target}-fp32")
            int8 = build(target, int8_graph, folder / f"{target}-int8")
        except StageError as error:
            rows[target] = {"error": str(error)}
            continue
        macs = macs_by_node(load_graph(int8.simulation_folder))
        rows[target] = {
            "size": size_of(int8.folder) / size_of(fp32.folder),
            "int8_macs": sum(macs[node] for node in filter(is_quantized, macs))
            / sum(macs.values()),
            "cpu_seconds": seconds,
        }
        for built in (fp32, int8):
            for graph_folder in {built.graph_folder, built.simulation_folder}:
                shutil.rmtree(graph_folder)
    return rows


def build_peer(module, example, calibration_batches, folder):
    fp32, int8 = folder / f"{PEER}-fp32", folder / f"{PEER}-int8"
    nncf_openvino.convert(module, example, None, fp32)
    importlib.import_module("nncf")  # As ours is, before the clock starts.
    start = cpu_seconds()
    with contextlib.redirect_stdout(sys.stderr):  # Its progress bars would break the table.
        nncf_openvino.quantize(fp32, calibration_batches, int8)
    return {"cpu_seconds": cpu_seconds() - start, "size": size_of(int8) / size_of(fp32)}


def load(folder, route, precision, threads):
    """NNCF's int8 runs as OpenVINO chooses, which is with bf16 between layers if the CPU has it."""
    path = folder / f"{route}-{precision}"
    if route == PEER:
        return nncf_openvino.load(path, threads, "f32" if precision == "fp32" else None)
    return modelpress.load(path / "build", threads)


def working(record):
    return [route for route, row in record["rows"].items() if "error" not in row]


def measure_accuracy(model, batches, record, folder, threads):
    labels = np.concatenate([batch.labels for batch in batches])

    def scores_of(run):
        scores = np.concatenate([np.array(run(*batch.inputs)[0]) for batch in batches])
        return scores, 100 * float((scores.argmax(1) == labels).mean())

    source, record["top1"] = scores_of(lambda *inputs: model.run(inputs))
    for route in working(record):
        scores, top1 = scores_of(load(folder, route, "int8", threads))
        kl = float(kl_divergence(source, scores).mean())
        record["rows"][route] |= {"top1_drop": record["top1"] - top1, "kl": kl}


def prepare(name, options, folder):
    """Build every route in the folder, and record all but its latency there."""
    subject = open_subject(name, options.photos, options.calibration, options.evaluation)
    model, calibration, batches = subject
    model.set_threads(options.threads)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    example = batches[0].inputs if batches else models.inputs(name, 1)
    np.savez(folder / EXAMPLE, *example)
    ours = [target for target in options.targets if target != PEER]
    record = {"rows": build_ours(model, calibration, ours, folder)}
    if PEER in options.targets:
        module = models.MODELS[name]() if name in ("vit", "distilbert") else model.module
        # NNCF's model has the example's fixed shape, which the sentences do not.
        samples = [batch.inputs for batch in calibration.batches(1)] if batches else [example]
        record["rows"][PEER] = build_peer(module, example, samples, folder)
        if not batches:
            del record["rows"][PEER]["cpu_seconds"]
    if batches:
        measure_accuracy(model, batches, record, folder, options.threads)
    (folder / RECORD).write_text(json.dumps(record, indent=1))


class Served:
    def __init__(self, *arguments):
        self.run = load(*arguments)

    def time(self, inputs, seconds):
        return time_calls(lambda: self.run(*inputs), seconds)


def measure_latency(record, folder, threads, rounds):
    """A ratio is the median of each round's, so that drift between rounds cancels."""
    routes, example = working(record), list(np.load(folder / EXAMPLE).values())
    with contextlib.ExitStack() as stack:
        workers = {}
        for route in routes:
            for precision in ("fp32", "int8"):
                name, arguments = f"{route}-{precision}", (folder, route, precision, threads)
                worker = Worker(name, "benchmarks.fidelity:Served", *arguments)
                workers[name] = stack.enter_context(worker)
        turns = interleave(workers, example, range(rounds))
    times = {name: np.array(list(map(statistics.median, turns[name]))) for name in turns}
    for route in routes:
        row, own = record["rows"][route], times[f"{route}-int8"]
        row["milliseconds"] = np.median(own)
        row["over_fp32"] = np.median(own / times[f"{route}-fp32"])
        if PEER in routes:
            row["over_peer"] = np.median(own / times[f"{PEER}-int8"])


def table_rows(name, record):
    title = f"{name} ({record['top1']:.1f})" if "top1" in record else name
    for route, row in record["rows"].items():
        cells = [format(row[key], spec) if key in row else "" for key, (_, spec) in COLUMNS.items()]
        cells[0] = " ".join(row.get("error", cells[0]).split())
        yield f"| {' | '.join([title, route, *cells])} |"
        title = ""


def parse(arguments):
    parser = argparse.ArgumentParser(
        "python -m benchmarks.fidelity",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    routes = [*SCHEMES, PEER]
    parser.add_argument("models", nargs="*", default=DEFAULT_MODELS)
    parser.add_argument("--targets", nargs="+", choices=routes, default=routes)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--calibration", type=int, default=100, help="photos to calibrate on")
    parser.add_argument("--evaluation", type=int, default=900, help="most photos to evaluate on")
    parser.add_argument("--rounds", type=int, default=7, help="turns that each build is timed for")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where the builds stay")
    parser.add_argument("--only", choices=["accuracy", "latency"], help="latency needs --keep")
    options = parser.parse_args(arguments)
    options.photos = os.environ.get("MODELPRESS_IMAGES")
    if min(options.threads, options.calibration, options.evaluation, options.rounds) < 1:
        parser.error("--threads, --calibration, --evaluation and --rounds must be at least 1")
    if options.only == "latency":
        for name in options.models:
            if not (options.keep and (folder_of(options.keep, name) / RECORD).is_file()):
                parser.error(f"--keep has no builds of {name}. Run --only accuracy with it first")
    elif not options.photos and options.models != ["distilbert"]:
        parser.error("set MODELPRESS_IMAGES to a folder of ImageNet class folders")
    return options


def folder_of(root, name):
    return root / f"{name.replace('/', '_')}-builds"


def main(arguments=None):
    options = parse(arguments)
    headings = ["Model (top-1)", "Route", *(heading for heading, _ in COLUMNS.values())]
    print(f"{cpu_name()}; threads: {options.threads}\n")
    print(f"| {' | '.join(headings)} |\n|---|---|{'---:|' * len(COLUMNS)}", flush=True)
    for name in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            folder = folder_of((options.keep or Path(scratch)).resolve(), name)
            if options.only != "latency":
                prepare(name, options, folder)
            record = json.loads((folder / RECORD).read_text())
            if options.only != "accuracy":
                measure_latency(record, folder, options.threads, options.rounds)
        print(*table_rows(name, record), sep="\n", flush=True)


if __name__ == "__main__":
    main()
