"""Builds from ONNX files beside those from PyTorch: their ops, and their latency as a ratio.

python -m benchmarks.onnx_import [MODEL ...] [--targets onnx ...] [--rounds N] [--builds FOLDER]

A model is `minilm`, whose file is Xenova/all-MiniLM-L6-v2, or a timm name, which both of torch's
exporters write. With `--rounds 0` the builds are only compared with ONNX Runtime.
"""

import argparse
import contextlib
import pickle
import statistics
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import modelpress
from modelpress.api import ModelSource, Stage, cpu_name, interleave, write_build
from modelpress.builds.build import build_in
from modelpress.host.registry import registry
from modelpress.sources.opening import open_model
from modelpress.testing import import_graph

PYTORCH = "PyTorch"
ANSWERS = "answers.pickle"
TEXT_SIZES = {"batch": 1, "length": 128}


def opened(source, **options):
    return open_model(source, registry().find(ModelSource, source).options.model_validate(options))


def sources(name, folder):
    """The PyTorch model and its ONNX files, by route, and one set of inputs."""
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        file = opened("file", path=hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
        specs = [{"name": x.name, "shape": list(TEXT_SIZES), "dtype": x.dtype} for x in file.inputs]
        repository = "sentence-transformers/all-MiniLM-L6-v2"
        model = opened("transformers", name=repository, inputs=specs, outputs="last_hidden_state")
        return {PYTORCH: model, "Xenova": file}, model.random_inputs(dims=TEXT_SIZES)
    import torch

    models = {PYTORCH: opened("timm", name=name)}
    inputs = models[PYTORCH].random_inputs()
    for route, dynamo in (("torch.export", True), ("TorchScript", False)):
        path, example = folder / f"{route}.onnx", tuple(map(torch.tensor, inputs))
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(models[PYTORCH].module, example, path, dynamo=dynamo, verbose=False)
        models[route] = opened("file", path=path)
    return models, inputs


def print_ops(graphs):
    counts = {route: Counter(node.op for node in graph.walk()) for route, graph in graphs.items()}
    for route, own in counts.items():
        more = {op: own[op] - counts[PYTORCH][op] for op in own | counts[PYTORCH]}
        changes = ", ".join(f"{op} {number:+}" for op, number in more.items() if number)
        print(f"  {route}: {own.total()} nodes" + f" ({changes})" * bool(changes), flush=True)


def latencies(builds, inputs, rounds, threads):
    """Each route's median over the rounds of its time over that of the PyTorch route."""
    with contextlib.ExitStack() as stack:
        workers = {route: stack.enter_context(b.start(threads)) for route, b in builds.items()}
        turns = interleave(workers, inputs, range(rounds))
    times = {route: np.array(list(map(statistics.median, own))) for route, own in turns.items()}
    return {route: float(np.median(own / times[PYTORCH])) for route, own in times.items()}


def write_builds(name, targets, folder):
    """Leaves TARGET/ROUTE for each build, and ONNX Runtime's answers to one set of inputs."""
    models, inputs = sources(name, folder)
    graphs = {k: import_graph(m, m.importer or "torchscript") for k, m in models.items()}
    print_ops(graphs)
    answers = {route: model.run(inputs) for route, model in models.items() if route != PYTORCH}
    (folder / ANSWERS).write_bytes(pickle.dumps((inputs, answers)))
    for target in targets:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            for route, graph in graphs.items():
                write_build(target, graph, Path(scratch, target, route))
            Path(scratch, target).rename(folder / target)


def measure(name, args, folder):
    print(name)
    folder.mkdir(parents=True, exist_ok=True)
    missing = [target for target in args.targets if not (folder / target).exists()]
    if missing or not args.targets:
        write_builds(name, missing, folder)
    inputs, answers = pickle.loads((folder / ANSWERS).read_bytes())
    for target in args.targets:
        results = {route: folder / target / route for route in (PYTORCH, *answers)}
        builds = {route: build_in(path, route, path / "graph") for route, path in results.items()}
        ratios = latencies(builds, inputs, args.rounds, args.threads) if args.rounds else {}
        for route, (want,) in answers.items():
            (got,) = modelpress.load(builds[route].folder, args.threads)(*inputs)
            error = np.abs(got - want).max() / np.abs(want).max()
            ratio = f", latency {ratios[route]:.3f} of the PyTorch route's" if ratios else ""
            print(f"  {route} on {target}: max_error {error:.1e}{ratio}", flush=True)


def main():
    targets = [stage.name for stage in registry().declared(Stage) if stage.gives == "build"]
    parser = argparse.ArgumentParser("python -m benchmarks.onnx_import", description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet18.a1_in1k", "minilm"])
    parser.add_argument("--targets", nargs="*", default=targets, choices=targets)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--builds", type=Path, help="keep the builds here, and reuse them")
    args = parser.parse_args()
    print(cpu_name())
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, args, (args.builds or Path(folder)) / name)


if __name__ == "__main__":
    main()
