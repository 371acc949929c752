"""SmolLM2 in int8 and int4, beside onnxruntime-genai, llama.cpp and transformers.

    export MODELPRESS_DATA=FOLDER  # With wikitext2/wiki.test.txt
    python -m benchmarks.generation

llama.cpp takes part if its programs are on the PATH. What is in `--keep` is not made again, so
`--only speed` can wait for an idle machine.
"""

import argparse
import contextlib
import json
import math
import os
import shutil
import time
from pathlib import Path

import numpy as np

import modelpress
from benchmarks.peers import genai, llama_cpp
from modelpress.api import Worker, cpu_name, interleave

RECIPE = Path(__file__).parents[1] / "recipes" / "smollm.yaml"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTH, CALIBRATING_FROM = 512, 200_000
"""Evaluation takes the text's start, and calibration what follows this many characters."""
CONTEXTS, STEPS = (100, 1000), 32
SMALL = [
    {
        "uses": "quantize",
        "id": "small",
        "from": "fp32",
        "scheme": "weights",
        "bits": 4,
        "max_mb": 88.5,
    },
    {"uses": "onnx", "id": "onnx-int4-small"},
]
OURS = ("onnx-int8", "onnx-int4", "openvino-int4", "onnx-int4-small")
GGUF = ("f16", "Q8_0", "Q4_K_M", "Q4_0")
TIMED = (*OURS, "genai", "Q4_K_M", "Q4_0", "transformers")


def path_of(route, folder):
    return folder / "smollm/latest" / route if route in OURS else folder / route


def make_ours(text, folder):
    import yaml

    (folder / "calibration.txt").write_text(text[CALIBRATING_FROM:], encoding="utf-8")
    stages = yaml.safe_load(RECIPE.read_text())["stages"]
    stages = [x for x in stages if x["uses"] not in ("validate", "evaluate", "benchmark")] + SMALL
    overrides = {"data.path": str(folder / "calibration.txt"), "stages": stages, "gates": []}
    modelpress.run(RECIPE, overrides=overrides, artifacts=folder)


def make_peers(module, tokenizer, folder):
    if not (folder / "genai/genai_config.json").exists():
        for part in (module, tokenizer):
            part.save_pretrained(folder / "source")
        genai.convert(folder / "source", folder / "genai")
    if shutil.which("llama-quantize") and not (folder / GGUF[-1]).exists():
        llama_cpp.write_f16(module, tokenizer, folder / "f16")
        for kind in GGUF[1:]:
            llama_cpp.quantize(folder / "f16", folder / kind, kind)


def perplexities(logits, chunks):
    """Over all positions, and over each chunk's second half, as llama.cpp counts."""
    import torch

    losses = torch.stack(
        [
            torch.nn.functional.cross_entropy(
                torch.tensor(logits(chunk)[:-1]), torch.tensor(chunk[1:]), reduction="none"
            )
            for chunk in chunks
        ]
    )
    return {"all": math.exp(losses.mean()), "half": math.exp(losses[:, LENGTH // 2 :].mean())}


def measure_accuracy(rows, options):
    import transformers

    folder, threads = options.keep, options.threads
    file = Path(os.environ["MODELPRESS_DATA"], "wikitext2/wiki.test.txt")
    text = file.read_text(encoding="utf-8")
    source, tokenizer = Transformers(threads), transformers.AutoTokenizer.from_pretrained(MODEL)
    ids = tokenizer(text[:CALIBRATING_FROM])["input_ids"]
    chunks = [ids[n * LENGTH : (n + 1) * LENGTH] for n in range(options.chunks)]
    make_peers(source.module, tokenizer, folder)
    for route in ("transformers", "genai", *GGUF, *OURS):
        if route in rows or route not in (options.routes or [route]):
            continue
        if route in OURS and not path_of(route, folder).exists():
            make_ours(text, folder)
        path = path_of(route, folder)
        if route in GGUF and path.exists():
            rows[route] = {"half": llama_cpp.perplexity(path, file, LENGTH, len(chunks), threads)}
        elif route not in GGUF:
            opened = source if route == "transformers" else open_route(route, folder, threads)
            rows[route] = perplexities(opened.logits, chunks)
        if path.exists():
            rows[route]["mb"] = sum(x.stat().st_size for x in (path, *path.glob("*"))) / 1e6
        (folder / "record.json").write_text(json.dumps(rows, indent=1))


class Ours:
    def __init__(self, folder, threads):
        self.build = modelpress.load(folder, threads)
        self.logits = self.build.logits

    def seconds_per_token(self, prompt, steps):
        return time_steps(self.build.decoder(), prompt, steps)


class Transformers:
    def __init__(self, threads):
        import torch
        import transformers

        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        self.tensor = torch.tensor
        self.module = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)

    def logits(self, tokens):
        return self.module(self.tensor([tokens])).logits[0].numpy()

    def seconds_per_token(self, prompt, steps):
        cache = None

        def step(tokens):
            nonlocal cache
            result = self.module(self.tensor([tokens]), cache=cache, logits_to_keep=1)
            cache = result.cache
            return result.logits[0, -1]

        return time_steps(step, prompt, steps)


def time_steps(step, prompt, steps):
    token = int(step(prompt).argmax())
    start = time.perf_counter()
    for _ in range(steps):
        token = int(step([token]).argmax())
    return (time.perf_counter() - start) / steps


def open_route(route, folder, threads):
    if route == "transformers":
        return Transformers(threads)
    kind = Ours if route in OURS else genai.Genai if route == "genai" else llama_cpp.Bench
    return kind(path_of(route, folder), threads)


class Served:
    def __init__(self, route, folder, threads):
        self.opened = open_route(route, folder, threads)

    def time(self, prompts, seconds):
        return [self.opened.seconds_per_token(prompt, STEPS) for prompt in prompts]


def measure_speed(rows, options):
    """A ratio is the median of each round's, so that drift between rounds cancels."""
    routes = [route for route in options.routes or TIMED if route in rows and route in TIMED]
    prompts = [np.random.default_rng(0).integers(100, 9000, size).tolist() for size in CONTEXTS]
    with contextlib.ExitStack() as stack:
        arguments = options.keep, options.threads
        workers = {
            route: stack.enter_context(
                Worker(route, "benchmarks.generation:Served", route, *arguments)
            )
            for route in routes
        }
        turns = interleave(workers, prompts, range(options.rounds))
    for route, (short, long) in ((route, np.array(turns[route]).T) for route in routes):
        rows[route] |= {"rate": 1 / np.median(short), "growth": np.median(long / short)}
        for peer in {"genai", "Q4_K_M", "transformers"} & set(routes):
            rows[route][peer] = np.median(np.array(turns[peer])[:, 0] / short)


COLUMNS = {
    "mb": ("MB", ".1f"),
    "all": ("Perplexity over the source's", ".3f"),
    "half": ("On second halves", ".3f"),
    "rate": ("Tokens / s", ".0f"),
    "genai": ("Over genai's", ".2f"),
    "Q4_K_M": ("Over Q4_K_M's", ".2f"),
    "transformers": ("Over transformers'", ".1f"),
    "growth": ("Time at 1,000 over 100 tokens", ".2f"),
}


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.generation",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--keep", type=Path, default=Path("artifacts/.generation"))
    parser.add_argument("--only", choices=["accuracy", "speed"])
    parser.add_argument("--routes", nargs="+", choices=[*TIMED, *GGUF[:2]])
    parser.add_argument("--chunks", type=int, default=12, help="of 512 tokens, for perplexity")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.only != "speed" and not os.environ.get("MODELPRESS_DATA"):
        parser.error("set MODELPRESS_DATA to a folder with wikitext2/wiki.test.txt")
    options.keep = options.keep.resolve()
    options.keep.mkdir(parents=True, exist_ok=True)
    record = options.keep / "record.json"
    rows = json.loads(record.read_text()) if record.exists() else {}
    if options.only != "speed":
        measure_accuracy(rows, options)
    if options.only != "accuracy":
        measure_speed(rows, options)
    source = dict(rows["transformers"])
    print(
        f"{cpu_name()}; threads: {options.threads}; the source's perplexity: {source['all']:.2f}\n"
    )
    print(
        f"| | {' | '.join(name for name, _ in COLUMNS.values())} |\n|---|{'---:|' * len(COLUMNS)}"
    )
    for route, row in rows.items():
        row = row | {key: row[key] / source[key] for key in ("all", "half") if key in row}
        cells = [format(row[key], spec) if key in row else "" for key, (_, spec) in COLUMNS.items()]
        print(f"| {' | '.join([route, *cells])} |")


if __name__ == "__main__":
    main()
