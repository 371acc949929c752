"""Sentences a second, from text to vector: recipes/embeddings.yaml beside ONNX Runtime's optimizer.

    export MODELPRESS_DATA=FOLDER  # With wikitext2/wiki.test.txt and xquad
    python -m benchmarks.sentences

Half the sentences are questions, and half come from articles. None of them calibrated.
"""

import argparse
import contextlib
import json
import os
import re
import time
from pathlib import Path

import numpy as np

import modelpress
from benchmarks.peers import onnxruntime_transformers as peer
from modelpress.api import Worker, cpu_name, interleave

RECIPE = Path(__file__).parents[1] / "recipes" / "embeddings.yaml"
OURS, PEERS = ("onnx-fp32", "onnx-int8", "openvino-int8"), ("peer", "peer-sorted")


def sentences(data, count):
    squad = json.loads(next((data / "xquad").glob("*.json")).read_bytes())["data"]
    questions = [
        x["question"] for article in squad for p in article["paragraphs"] for x in p["qas"]
    ]
    text = (data / "wikitext2/wiki.test.txt").read_text(encoding="utf-8")
    prose = [found.strip() for found in re.findall(r"[^\n=]+? \.(?= )", text)]
    rng = np.random.default_rng(0)
    drawn = [*rng.choice(questions, count // 2, False), *rng.choice(prose, count // 2, False)]
    return list(map(str, rng.permutation(drawn)))


class Served:
    def __init__(self, route, folder, threads):
        if route in PEERS:
            self.predict = peer.Encoder(folder / "peer", threads, route.endswith("sorted")).predict
        else:
            self.predict = modelpress.load(folder / "embeddings/latest" / route, threads).predict

    def time(self, texts, seconds):
        start = time.perf_counter()
        self.predict(texts)
        return [time.perf_counter() - start]


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.sentences",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--keep", type=Path, default=Path("artifacts"), help="has the builds")
    parser.add_argument("--sentences", type=int, default=256)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if not os.environ.get("MODELPRESS_DATA"):
        parser.error("set MODELPRESS_DATA to a folder with wikitext2/wiki.test.txt and xquad")
    folder = options.keep.resolve()
    if not (folder / "embeddings/latest").exists():
        modelpress.run(RECIPE, artifacts=folder)
    if not (folder / "peer" / peer.FILE).exists():
        peer.convert("Xenova/all-MiniLM-L6-v2", folder / "peer")
    texts = sentences(Path(os.environ["MODELPRESS_DATA"]), options.sentences)
    with contextlib.ExitStack() as stack:
        arguments = folder, options.threads
        workers = {
            name: stack.enter_context(Worker(name, "benchmarks.sentences:Served", name, *arguments))
            for name in (*OURS, *PEERS)
        }
        vectors = {name: np.array(each.call("predict", texts)) for name, each in workers.items()}
        turns = interleave(workers, texts, range(options.rounds))
    print(f"{cpu_name()}; threads: {options.threads}\n")
    print("| Route | Sentences / s | Over the peer's | Over its, sorted | Cosine to fp32 |")
    print("|---|---:|---:|---:|---:|")
    for name, times in turns.items():
        ratios = " | ".join(f"{np.median(np.divide(turns[x], times)):.2f}" for x in PEERS)
        cosine = (vectors[name] * vectors[OURS[0]]).sum(1).mean()
        print(f"| {name} | {len(texts) / np.median(times):.0f} | {ratios} | {cosine:.4f} |")


if __name__ == "__main__":
    main()
