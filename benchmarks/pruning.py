"""ResNet-18 pruned, distilled without labels and quantized, beside NNCF's int8 build.

    MODELPRESS_IMAGES=FOLDER python -m benchmarks.pruning

FOLDER has a subfolder for each of ImageNet's 1,000 classes. Up to 500 photos, without their labels,
serve for pruning, distillation and calibration, and 500 others for evaluation. Builds are kept
under --folder, and are not made again: delete it after changing the code.
"""

import argparse
import contextlib
import functools
import json
import os
import shutil
import statistics
import time
from pathlib import Path

import numpy as np

import modelpress
from modelpress.api import Context, Worker, cpu_name, interleave, kl_divergence, macs_by_node
from modelpress.builds.timing import time_calls
from modelpress.testing import build, import_graph, model_of, run_stage, split_of

MODEL = "resnet18.a1_in1k"
PHOTOS, CALIBRATION = 500, 100
PEER = "nncf"
PRUNE = {"exclude": ["layer*.conv2"]}
"""The residual streams stay whole: 500 photos are too few to retrain all that reads them."""
DISTILL = {"loss": "kl", "batch_size": 16, "augment": ["flip", "crop"], "learning_rate": 0.002}


class Experiment:
    def __init__(self, photos):
        import timm
        from PIL import Image

        module = timm.create_model(MODEL, pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
        classes = sorted(path for path in photos.iterdir() if path.is_dir())
        files = [(f, label) for label, path in enumerate(classes) for f in sorted(path.iterdir())]
        if len(classes) != 1000 or len(files) < 2 * PHOTOS:
            raise SystemExit(f"{photos} must hold 1,000 class folders with {2 * PHOTOS} photos.")
        drawn = [files[i] for i in np.random.RandomState(0).permutation(len(files))[: 2 * PHOTOS]]
        pixels = np.stack([transform(Image.open(file).convert("RGB")) for file, _ in drawn])
        self.train, self.unseen = pixels[:PHOTOS], pixels[PHOTOS:]
        self.labels = np.array([label for _, label in drawn[PHOTOS:]])
        self.model = model_of(module, [[1, 3, 224, 224]])
        self.graph = import_graph(self.model)
        self.expected = np.concatenate([self.model.run([x])[0] for x in np.split(self.unseen, 50)])

    def scores(self, run):
        actual = np.concatenate([np.array(run(photo[None])[0]) for photo in self.unseen])
        return {
            "top1": 100 * float(np.mean(actual.argmax(1) == self.labels)),
            "source_top1": 100 * float(np.mean(self.expected.argmax(1) == self.labels)),
            "kl": float(kl_divergence(self.expected, actual).mean()),
        }

    def peer(self, folder):
        from benchmarks.peers import nncf_openvino

        batches = [[photo[None]] for photo in self.train[:CALIBRATION]]
        nncf_openvino.convert(self.model.module, batches[0], batches, folder)
        return {"macs": sum(macs_by_node(self.graph).values()), **self.scores(load(folder, 1))}

    def ours(self, folder, share, epochs):
        def stage(name, graph, splits, **options):
            context = Context(folder, self.model, {k: split_of(x) for k, x in splits.items()})
            start = time.process_time()
            result = run_stage(name, graph, context, **options)
            record[name] = {"cpu_seconds": time.process_time() - start, **context.facts}
            print(folder.name, name, record[name], *context.warnings, flush=True)
            return result

        graph, record = self.graph, {}
        if share < 1:
            graph = stage("prune", graph, {"calibration": self.train}, macs=share, **PRUNE)
            refitted = build("openvino", graph, folder / "refitted")
            record["refitted"] = self.scores(modelpress.load(refitted.folder, 1))
            graph = stage("distill", graph, {"train": self.train}, epochs=epochs, **DISTILL)
        graph = stage("quantize", graph, {"calibration": self.train[:CALIBRATION]})
        build("openvino", graph, folder)
        return {"macs": sum(macs_by_node(graph).values()), **self.scores(load(folder, 1)), **record}


def load(folder, threads):
    if folder.name != PEER:
        return modelpress.load(folder / "build", threads)
    from benchmarks.peers import nncf_openvino

    return nncf_openvino.load(folder, threads)


class Served:
    def __init__(self, folder, threads):
        self.run = load(folder, threads)

    def time(self, inputs, seconds):
        return time_calls(lambda: self.run(*inputs), seconds)


def median_times(folders, threads, rounds):
    """Each build's median milliseconds in each round."""
    photo = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    with contextlib.ExitStack() as stack:
        workers = {
            f.name: stack.enter_context(Worker(f.name, "benchmarks.pruning:Served", f, threads))
            for f in folders
        }
        times = interleave(workers, [photo], range(rounds))
    return {name: np.array(list(map(statistics.median, turns))) for name, turns in times.items()}


def report(records, times, threads):
    print(f"{cpu_name()}, {threads} threads. Source top-1: {records[PEER]['source_top1']:.1f}\n")
    print("| Build | GMAC | ms | Speed over NNCF's | Top-1 | KL | Top-1, KL before distill |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    for name, record in records.items():
        ratios = times[PEER] / times[name]
        before = "{top1:.1f}, {kl:.3f}".format(**record["refitted"]) if "refitted" in record else ""
        print(
            f"| {name} | {record['macs'] / 1e9:.2f} | {np.median(times[name]):.2f} "
            f"| {np.median(ratios):.2f} ({ratios.min():.2f}-{ratios.max():.2f}) "
            f"| {record['top1']:.1f} | {record['kl']:.3f} | {before} |"
        )


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.pruning",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--macs", nargs="+", type=float, default=[0.9, 0.75], help="the shares to keep")
    add("--epochs", type=int, default=2)
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=9)
    add("--folder", type=Path, default=Path("artifacts/.bench/pruning"))
    add("--convert-only", action="store_true")
    options = parser.parse_args()
    if not (photos := os.environ.get("MODELPRESS_IMAGES")):
        parser.error("set MODELPRESS_IMAGES to a folder of ImageNet photos")

    experiment = functools.cache(lambda: Experiment(Path(photos)))
    shares = {f"macs-{s:g}" + f"-epochs-{options.epochs}" * (s < 1): s for s in options.macs}
    folders = [options.folder.resolve() / name for name in (PEER, *shares)]
    for folder in folders:
        if not (folder / "record.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            if folder.name == PEER:
                record = experiment().peer(folder)
            else:
                record = experiment().ours(folder, shares[folder.name], options.epochs)
            (folder / "record.json").write_text(json.dumps(record))
    if not options.convert_only:
        records = {f.name: json.loads((f / "record.json").read_text()) for f in folders}
        report(records, median_times(folders, options.threads, options.rounds), options.threads)


if __name__ == "__main__":
    main()
