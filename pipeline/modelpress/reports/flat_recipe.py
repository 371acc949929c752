"""A recipe as flat settings, named as `--set` names them."""

import json
from collections.abc import Iterator
from typing import Any


def recipe_settings(recipe: dict[str, Any]) -> dict[str, str]:
    """Such as `{"model.name": "resnet50", "stages.int8.scheme": "ncnn"}`."""
    stages = recipe.get("stages")
    if isinstance(stages, list) and all(isinstance(stage, dict) for stage in stages):
        by_id = {str(stage.get("id", stage.get("uses"))): stage for stage in stages}
        if len(by_id) == len(stages):
            # The order decides what each stage takes, so it is a setting too.
            recipe = {**recipe, "stages": by_id, "stage order": list(by_id)}
    return dict(_flatten(recipe, ""))


def _flatten(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict) and (value or not key):
        for name, item in value.items():
            yield from _flatten(item, f"{key}.{name}" if key else str(name))
    elif isinstance(value, str):
        yield key, value
    else:
        yield key, json.dumps(value, ensure_ascii=False, default=str)
