"""Arguments and results, which may be nested in lists, tuples and dictionaries."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

_PLAIN = frozenset({int, float, bool, str, type(None)})


def instances_in(kind: Any, item: Any) -> Iterator[Any]:
    """Every instance of `kind` in `item`, depth first."""
    if isinstance(item, kind):
        yield item
    elif isinstance(item, list | tuple | Mapping):
        for part in item.values() if isinstance(item, Mapping) else item:
            yield from instances_in(kind, part)


def map_instances(kind: Any, function: Callable[[Any], Any], item: Any) -> Any:
    """Copy `item` with `function` applied to each instance of `kind`. Tuples become lists."""
    if isinstance(item, kind):
        return function(item)
    if type(item) in _PLAIN:  # Most arguments are, and asking an abstract class takes long.
        return item
    if isinstance(item, list | tuple):
        return [map_instances(kind, function, part) for part in item]
    if isinstance(item, Mapping):
        return {name: map_instances(kind, function, part) for name, part in item.items()}
    return item
