"""Arguments and results, which may be nested in lists, tuples and dictionaries."""

from collections.abc import Callable
from typing import Any


def map_instances(kind: Any, function: Callable[[Any], Any], item: Any) -> Any:
    """Copy `item` with `function` applied to each instance of `kind`. Tuples become lists."""
    if isinstance(item, list | tuple):
        return [map_instances(kind, function, part) for part in item]
    if isinstance(item, dict):
        return {name: map_instances(kind, function, part) for name, part in item.items()}
    return function(item) if isinstance(item, kind) else item
