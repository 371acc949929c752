"""DETR in default int8, beside NNCF's and ONNX Runtime's defaults: mAP and latency.

    export MODELPRESS_DATA=FOLDER  # With coco/instances_val2017.json and coco/val2017
    python -m benchmarks.detection

Every route gets the same photos, each at its own size. With `--keep`, a route that is done is not
made again, so more can be added later, and latency can wait for an idle machine:

    python -m benchmarks.detection --keep builds --only accuracy --routes onnx openvino
    python -m benchmarks.detection --keep builds --only accuracy --routes NNCF ORT
    python -m benchmarks.detection --keep builds --only latency
"""

import argparse
import contextlib
import dataclasses
import functools
import json
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import modelpress
from benchmarks.fidelity import cpu_seconds, size_of, warn
from benchmarks.peers import nncf_openvino, onnxruntime_quantizer
from modelpress.api import Context, Tally, Worker, cpu_name, interleave, task_of
from modelpress.builds.timing import time_calls
from modelpress.runner.planning.plan import make_plan
from modelpress.runner.planning.splits import draw_splits
from modelpress.sources.opening import open_model
from modelpress.testing import build, import_graph, run_stage

OURS, PEERS = ("onnx", "openvino"), {"NNCF": "openvino", "ORT": "onnx"}
"""A peer starts from our float32 build for its runtime, so that only the quantizers differ."""

COLUMNS = {
    "map": ("mAP", ".2f"),
    "map_drop": ("mAP drop", ".2f"),
    "standard_error": ("±", ".2f"),
    "box_agreement": ("Box agreement", ".1f"),
    "megabytes": ("MB", ".0f"),
    "milliseconds": ("ms", ".0f"),
    "speedup": ("Speedup over fp32", ".2f"),
    "cpu_seconds": ("CPU s to quantize", ".0f"),
}
RECORD, EXAMPLE, SOURCE = "record.json", "example.npy", "source.npz"
SETTINGS = ("model", "side", "calibration", "evaluation")
FOLDS = 10


class Subject:
    """The model and its samples, and our graphs of it once they are asked for."""

    def __init__(self, options, folder):
        overrides = {
            "model.name": options.model,
            "model.preprocess": {"resize": options.side, "longest_side": options.side * 5 // 3},
            "data.path": options.annotations,
            "data.calibration": options.calibration,
        }
        plan = make_plan(Path(__file__).parents[1] / "recipes" / "detr.yaml", overrides)
        self.model = open_model(plan.model.declaration.name, plan.model.options)
        self.model.set_threads(options.threads)
        drawn, self.folder = draw_splits(plan, self.model, warn), folder
        self.calibration, rest = drawn["calibration"].split, drawn["evaluation"].split
        self.evaluation = dataclasses.replace(rest, indices=rest.indices[: options.evaluation])

    @functools.cached_property
    def graph(self):
        return import_graph(self.model)

    @functools.cached_property
    def quantized(self):
        graph, start = self.graph, cpu_seconds()
        context = Context(self.folder, self.model, {"calibration": self.calibration})
        result = run_stage("quantize", graph, context)
        (self.folder / "quantize.json").write_text(json.dumps(context.facts, indent=1))
        return result, cpu_seconds() - start

    @functools.cached_property
    def source(self):
        if not (path := self.folder / SOURCE).exists():
            outputs = [self.model.run(batch.inputs) for batch in self.evaluation.batches()]
            np.savez(path, *map(np.stack, zip(*outputs, strict=True)))
        return list(zip(*np.load(path).values(), strict=True))


def make(route, subject, folder):
    """Write the route's int8 build, and return the CPU seconds that quantizing took."""
    target, int8 = PEERS.get(route, route), folder / f"{route}-int8"
    fp32 = folder / f"{target}-fp32" / "build"
    if not (fp32 / "build.json").exists():
        shutil.rmtree(fp32.parent, ignore_errors=True)
        build(target, subject.graph, fp32.parent)
    shutil.rmtree(int8, ignore_errors=True)
    if route in OURS:
        build(target, subject.quantized[0], int8)
        return subject.quantized[1]
    samples, start = (batch.inputs for batch in subject.calibration.batches()), cpu_seconds()
    with contextlib.redirect_stdout(sys.stderr):  # Their progress bars would break the table.
        quantize = nncf_openvino.quantize if route == "NNCF" else quantize_by_ort_defaults
        quantize(fp32, samples, int8 / "build")
    return cpu_seconds() - start


def quantize_by_ort_defaults(source, samples, folder):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(({"pixel_values": pixels} for (pixels,) in samples), None)

    folder.mkdir(parents=True)
    name = onnxruntime_quantizer.FILE
    quantization.quantize_static(source / name, folder / name, Reader())


def load(path, threads):
    """NNCF's int8 runs as OpenVINO chooses, which is with bf16 between layers if the CPU has it."""
    peers = {"NNCF-int8": nncf_openvino, "ORT-int8": onnxruntime_quantizer}
    return peers.get(path.name, modelpress).load(path / "build", threads)


def accuracy(run, subject):
    """The drop's standard error is a jackknife's, over groups of photos."""
    task = task_of(subject.model)
    pairs = zip(subject.evaluation.batches(), subject.source, strict=True)
    rows = [task.rows(batch, run(*batch.inputs), source) for batch, source in pairs]

    def figures(chosen, names):
        tally = Tally(task.metrics[name] for name in names)
        for each in chosen:
            tally.add(each)
        return tally.values()

    folds = min(FOLDS, len(rows))
    others = ([x for i, x in enumerate(rows) if i % folds != fold] for fold in range(folds))
    drops = [figures(chosen, ["map"]).get("map_drop", 0.0) for chosen in others]
    error = float(np.std(drops) * np.sqrt(folds - 1))
    return figures(rows, ["map", "box_agreement"]) | {"standard_error": error}


def measure_accuracy(record, options, folder):
    subject = Subject(options, folder)
    np.save(folder / EXAMPLE, next(subject.evaluation.batches()).inputs[0])
    for route in [route for route in options.routes if route not in record["rows"]]:
        seconds, int8 = make(route, subject, folder), folder / f"{route}-int8"
        costs = {"cpu_seconds": seconds, "megabytes": size_of(int8 / "build") / 1e6}
        record["rows"][route] = accuracy(load(int8, options.threads), subject) | costs
        record["photos"] = len(subject.evaluation)
        (folder / RECORD).write_text(json.dumps(record, indent=1))


class Served:
    def __init__(self, path, threads):
        self.run = load(path, threads)

    def time(self, inputs, seconds):
        return time_calls(lambda: self.run(*inputs), seconds)


def measure_latency(rows, options, folder):
    """A ratio is the median of each round's, so that drift between rounds cancels."""
    pairs = {route: (f"{route}-int8", f"{PEERS.get(route, route)}-fp32") for route in rows}
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(
                Worker(name, "benchmarks.detection:Served", folder / name, options.threads)
            )
            for name in sorted({name for pair in pairs.values() for name in pair})
        }
        turns = interleave(workers, [np.load(folder / EXAMPLE)], range(options.rounds))
    times = {name: np.array(list(map(statistics.median, turns[name]))) for name in turns}
    for route, (int8, fp32) in pairs.items():
        rows[route]["milliseconds"] = np.median(times[int8])
        rows[route]["speedup"] = np.median(times[fp32] / times[int8])


def parse(arguments):
    parser = argparse.ArgumentParser(
        "python -m benchmarks.detection",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    routes = [*OURS, *PEERS]
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    parser.add_argument("--routes", nargs="+", choices=routes, default=routes)
    parser.add_argument("--side", type=int, default=800, help="the photos' shorter side")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--calibration", type=int, default=30, help="photos to calibrate on")
    parser.add_argument("--evaluation", type=int, default=1000, help="most photos to evaluate on")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each build is timed for")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where the builds stay")
    parser.add_argument("--only", choices=["accuracy", "latency"], help="latency needs --keep")
    options = parser.parse_args(arguments)
    counts = ("side", "threads", "calibration", "evaluation", "rounds")
    if small := [name for name in counts if getattr(options, name) < 1]:
        parser.error(f"--{small[0]} must be at least 1")
    kept = options.keep and (options.keep / RECORD).is_file()
    settings = {name: getattr(options, name) for name in SETTINGS}
    record = json.loads((options.keep / RECORD).read_text()) if kept else settings | {"rows": {}}
    if options.only == "latency":
        if not kept:
            parser.error("--keep has no builds. Run --only accuracy with it first")
    elif not os.environ.get("MODELPRESS_DATA"):
        parser.error("set MODELPRESS_DATA to a folder with coco/instances_val2017.json")
    elif other := [name for name in SETTINGS if record[name] != settings[name]]:
        parser.error(f"--keep has builds with --{other[0]} {record[other[0]]}. Use another folder")
    options.annotations = Path(os.environ.get("MODELPRESS_DATA", ""), "coco/instances_val2017.json")
    return options, record


def main(arguments=None):
    options, record = parse(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if options.only != "latency":
            measure_accuracy(record, options, folder)
        rows = {route: row for route, row in record["rows"].items() if route in options.routes}
        if options.only != "accuracy":
            measure_latency(rows, options, folder)
    print(f"{cpu_name()}; threads: {options.threads}")
    print(f"{record['model']} at {record['side']} pixels, on {record['photos']} photos\n")
    headings = ["Route", *(heading for heading, _ in COLUMNS.values())]
    print(f"| {' | '.join(headings)} |\n|---|{'---:|' * len(COLUMNS)}")
    for route, row in rows.items():
        cells = [format(row[key], spec) if key in row else "" for key, (_, spec) in COLUMNS.items()]
        print(f"| {' | '.join([route, *cells])} |")


if __name__ == "__main__":
    main()
