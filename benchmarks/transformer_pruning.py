"""What a budget of one point of top-1 buys from `prune`, on ViT-B/16 and DistilBERT.

    python -m benchmarks.transformer_pruning vit PHOTOS        # ImageNet, in class folders
    python -m benchmarks.transformer_pruning distilbert FILE   # SST-2, with `text` and `label`

The budget is judged on the tuning samples, and the drop on all that are left.
"""

import argparse
from pathlib import Path

import modelpress

RECIPES = Path(__file__).parents[1] / "recipes"
DATA = {
    "vit": {"uses": "images", "calibration": 50, "tuning": 200},
    "distilbert": {"uses": "text", "calibration": 500, "tuning": 600},
}


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.transformer_pruning",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("model", choices=DATA)
    parser.add_argument("data", type=Path)
    parser.add_argument("--blocks", type=int, default=0, help="residual blocks to remove first")
    parser.add_argument("--artifacts", type=Path, default=Path("artifacts"))
    options = parser.parse_args()
    prune = {"uses": "prune", "max_top1_drop": 1.0, "blocks": options.blocks}
    overrides = {
        "name": f"{options.model}-pruned",
        "data": DATA[options.model] | {"path": options.data},
        "stages": ["torchscript", "simplify", prune, "openvino", "evaluate"],
        "gates": [],
    }
    recipe = RECIPES / f"{options.model}.yaml"
    manifest = modelpress.run(recipe, overrides=overrides, artifacts=options.artifacts)
    facts, build = manifest["stages"][2]["facts"], manifest["builds"]["openvino"]
    drop, error = (build[part].get("top1_drop", 0) for part in ("metrics", "standard_errors"))
    print(f"MACs: {facts.get('macs', 'unchanged')}; KL {build['metrics']['kl']:.3f}")
    print(f"top1_drop: {drop:.2f} ± {error:.2f} on {manifest['data']['evaluation']['samples']}")


if __name__ == "__main__":
    main()
