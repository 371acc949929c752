"""The builds of recipes/whisper.yaml beside transformers and faster-whisper's int8, all greedy.

    export MODELPRESS_DATA=FOLDER  # With librispeech/metadata.csv
    python -m venv peer && peer/bin/pip install faster-whisper
    FASTER_WHISPER_PYTHON=peer/bin/python python -m benchmarks.speech

The peer fetches its own copy of the model, unless `--peer-model` is a folder that CTranslate2's
`ct2-transformers-converter` wrote, with `--copy_files tokenizer.json preprocessor_config.json`.

The routes take turns on each clip that did not calibrate, from its samples to its text, while the
others are paused. With `--keep`, the builds and transformers' texts are made only once.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import modelpress
from benchmarks.fidelity import size_of, warn
from modelpress.api import Worker, cpu_name, task_of
from modelpress.runner.planning.plan import make_plan
from modelpress.runner.planning.splits import draw_splits, open_planned_model
from modelpress_plugins.tasks.speech.metrics import word_errors

RECIPE = Path(__file__).parents[1] / "recipes" / "whisper.yaml"
PEER, OURS = "faster-whisper", ("onnx-fp32", "onnx-int8")
RECORD, CLIPS = "record.json", "clips.npz"


def prepare(options, folder):
    """Run the recipe's stages up to its builds, and keep the clips with their texts."""
    overrides = {"model.name": options.model, "data.path": options.data}
    stages = make_plan(RECIPE, overrides).document.data["stages"]
    overrides["stages"] = [s for s in stages if s["uses"] not in ("evaluate", "benchmark")]
    overrides["gates"] = []
    manifest = modelpress.run(RECIPE, overrides=overrides, artifacts=folder / "artifacts")
    if manifest["status"] != "passed":
        raise SystemExit(f"the builds did not pass: see {manifest['directory']}")
    plan = make_plan(RECIPE, overrides)
    model = open_planned_model(plan)
    batches = list(draw_splits(plan, model, warn)["evaluation"].split.batches())
    clips = [batch.raw[0] for batch in batches]
    np.savez(folder / CLIPS, **{str(number): clip.samples for number, clip in enumerate(clips)})
    return {
        "model": options.model,
        "language": options.language,
        "run": manifest["directory"],
        "seconds": [clip.seconds for clip in clips],
        "labels": [batch.labels[0] for batch in batches],
        "transformers": list(texts_of_transformers(options, clips, task_of(model))),
    }


def texts_of_transformers(options, clips, task):
    import transformers

    recognize = transformers.pipeline(task.task.name, options.model, device="cpu")
    settings = {"num_beams": 1, "max_new_tokens": None, "language": options.language or None}
    for clip in clips:
        is_long = clip.seconds > 30
        yield recognize(clip.samples, generate_kwargs=settings, return_timestamps=is_long)["text"]


class Served:
    def __init__(self, build, threads, clips, language):
        self._build, self._clips = modelpress.load(build, threads), dict(np.load(clips))
        self._options = {"language": language} if language else {}

    def transcribe(self, name):
        wall, cpu = time.perf_counter(), time.process_time()
        text = self._build.predict(self._clips[name], **self._options)["text"]
        return text, time.perf_counter() - wall, time.process_time() - cpu


class Peer:
    """Like a `Worker`, in another Python."""

    def __init__(self, python, *arguments):
        script = Path(__file__).parent / "peers" / "faster_whisper_server.py"
        self._process = subprocess.Popen(
            [python, "-I", script, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.version = self._answer()

    def _answer(self):
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"{PEER} has stopped")
        return json.loads(line)

    def call(self, _, name):
        print(name, file=self._process.stdin, flush=True)
        return self._answer()

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def close(self):
        self._process.kill()
        self._process.communicate()


def take_turns(workers, count, rounds):
    """By route: each clip's text, and its least wall and CPU seconds over the rounds."""

    def turn(worker, number):
        worker.resume()
        result = worker.call("transcribe", str(number))
        worker.pause()
        return result

    for worker in workers.values():
        turn(worker, 0)
    results = {route: [] for route in workers}
    for number in [*range(count)] * rounds:
        for route, worker in workers.items():
            results[route].append(turn(worker, number))
    return {
        route: (
            [text for text, *_ in turns[:count]],
            np.reshape([seconds for _, *seconds in turns], (rounds, count, 2)).min(0),
        )
        for route, turns in results.items()
    }


def accuracy(texts, record):
    """The cells for the WER, its drop with the standard error between clips, and the same texts."""
    count, source = len(texts), record["transformers"][: len(texts)]
    (errors, words), (before, _) = (
        np.transpose(list(map(word_errors, record["labels"], side))) for side in (texts, source)
    )
    drop = (errors - before).sum() / words.sum()
    error = np.std(errors - before - drop * words, ddof=1) * np.sqrt(count) / words.sum()
    same = sum(ours.strip() == theirs.strip() for ours, theirs in zip(texts, source, strict=True))
    wer = 100 * errors.sum() / words.sum()
    return [f"{wer:.2f}", f"{100 * drop:.2f} ± {100 * error:.2f}", f"{same} of {count}"]


def parse(arguments):
    parser = argparse.ArgumentParser(
        "python -m benchmarks.speech",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--peer-model", default="tiny", help="its name for the model, or a folder")
    parser.add_argument("--routes", nargs="+", choices=[*OURS, PEER], default=[*OURS, PEER])
    parser.add_argument("--language", default="en", help="empty, to detect it in each clip")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--clips", type=int, default=1000, help="most clips to transcribe")
    parser.add_argument("--rounds", type=int, default=2, help="how often each clip is timed")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where the builds stay")
    options = parser.parse_args(arguments)
    if min(options.threads, options.rounds, options.clips - 1) < 1:
        parser.error("--threads and --rounds must be at least 1, and --clips at least 2")
    if not os.environ.get("MODELPRESS_DATA"):
        parser.error("set MODELPRESS_DATA to a folder with librispeech/metadata.csv")
    options.data = Path(os.environ["MODELPRESS_DATA"], "librispeech")
    options.python = os.environ.get("FASTER_WHISPER_PYTHON")
    if PEER in options.routes and not options.python:
        parser.error(f"set FASTER_WHISPER_PYTHON to a Python that has {PEER}, or give --routes")
    record = None
    if options.keep and (options.keep / RECORD).is_file():
        record = json.loads((options.keep / RECORD).read_text())
        if (record["model"], record["language"]) != (options.model, options.language):
            parser.error("--keep has another --model or --language. Use another folder")
    return options, record


def main(arguments=None):
    options, record = parse(arguments)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if record is None:
            (folder / RECORD).write_text(json.dumps(record := prepare(options, folder), indent=1))
        shared, workers, sizes = (options.threads, folder / CLIPS, options.language), {}, {}
        for route in options.routes:
            if route == PEER:
                peer = Peer(options.python, options.peer_model, *shared)
                workers[route] = stack.enter_context(contextlib.closing(peer))
                print(f"{PEER} {peer.version}")
            else:
                build = Path(record["run"], route)
                worker = Worker(route, "benchmarks.speech:Served", build, *shared)
                workers[route] = stack.enter_context(worker)
                sizes[route] = f"{size_of(build) / 1e6:.1f}"
        seconds = record["seconds"][: options.clips]
        results = take_turns(workers, len(seconds), options.rounds)
    print(f"{cpu_name()}; threads: {options.threads}")
    print(f"{options.model} on {len(seconds)} clips, {sum(seconds):.0f} s in all\n")
    headings = ["Route", "WER", "WER drop", "Same text", "MB", "Real-time factor"]
    headings += [f"Time over {options.routes[-1]}'s", "CPU time over its"]
    print(f"| {' | '.join(headings)} |\n|---|{'---:|' * (len(headings) - 1)}")
    wer, *_ = accuracy(record["transformers"][: len(seconds)], record)
    print(f"| transformers | {wer} |{' |' * (len(headings) - 2)}")
    for route, (texts, times) in results.items():
        ratios = times.sum(0) / results[options.routes[-1]][1].sum(0)
        cells = [route, *accuracy(texts, record), sizes.get(route, "")]
        cells += [f"{times[:, 0].sum() / sum(seconds):.4f}", *(f"{x:.2f}" for x in ratios)]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
