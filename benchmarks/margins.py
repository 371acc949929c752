"""`spread_error` of ruined and of usable builds: how far each is from validate's bound.

MODELPRESS_IMAGES=FOLDER MODELPRESS_DATA=FOLDER python -m benchmarks.margins [CASE ...]

The photos are in ImageNet class folders. The data folder holds WikiText-2 as
`wikitext2/wiki.test.txt`.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import modelpress
from modelpress.api import cpu_name

INT4 = {"scheme": "weights", "bits": 4}
CARELESS = {"budget": None, "smoothing": False}
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CASES = {
    "mobilenetv3-small": ("timm", "mobilenetv3_small_100.lamb_in1k", CARELESS),
    "mobilenetv3-large": ("timm", "mobilenetv3_large_100.ra_in1k", CARELESS),
    "efficientnet-b0": ("timm", "efficientnet_b0.ra_in1k", CARELESS),
    "distilbert-int4": ("transformers", SST2, INT4),
    "minilm-int4": ("transformers", "sentence-transformers/all-MiniLM-L6-v2", INT4),
    "smollm2-int4": ("transformers", "HuggingFaceTB/SmolLM2-135M-Instruct", INT4),
}


def data_for(source, folder):
    if source == "timm":
        return {"uses": "images", "path": os.environ["MODELPRESS_IMAGES"], "calibration": 100}
    file = Path(os.environ["MODELPRESS_DATA"], "wikitext2", "wiki.test.txt")
    lines = [line.split() for line in file.read_text(encoding="utf-8").splitlines()]
    texts = [" ".join(words[:32]) for words in lines if len(words) > 20][:128]
    (folder / "text.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    return {"uses": "text", "path": "text.jsonl", "calibration": 64}


def measure(case, folder):
    source, name, options = CASES[case]
    evaluate = {"uses": "evaluate"} | ({"class_axis": -1} if "SmolLM" in name else {})
    quantize = {"uses": "quantize", **options}
    recipe = {
        "name": case,
        "model": {"uses": source, "name": name},
        "data": data_for(source, folder),
        "stages": ["torchscript", "simplify", quantize, "onnx", "validate", evaluate],
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return modelpress.run(folder / "recipe.yaml", artifacts=folder / "artifacts")["builds"]["onnx"]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.margins", description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    print(cpu_name())
    for case in parser.parse_args().cases:
        with tempfile.TemporaryDirectory() as folder:
            build = measure(case, Path(folder))
        names = ("spread_error", "top1", "top1_drop", "agreement", "kl")
        figures = [f"{k} {build['metrics'][k]:.3g}" for k in names if k in build["metrics"]]
        print(f"{case}: {build['verdict']}; {', '.join(figures)}", *build["misses"], flush=True)


if __name__ == "__main__":
    main()
