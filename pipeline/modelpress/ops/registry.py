"""Looking up an op's trait. Importing this does not load torch; the first look-up does."""

import functools
import importlib
from collections.abc import Iterable, Mapping
from typing import Any

from modelpress.errors import StageError
from modelpress.host.registry import registry, suggest
from modelpress.ir.types import TensorType
from modelpress.ops.trait import Inferred, Trait

FAMILIES = (
    "activations",
    "convolution",
    "creation",
    "elementwise",
    "indexing",
    "normalization",
    "pooling",
    "products",
    "recurrent",
    "reduction",
    "resizing",
    "sequences",
    "shape",
    "simulation",
)


def by_name(offered: Iterable[Trait]) -> dict[str, Trait]:
    """Index traits, refusing a name that is registered twice."""
    table: dict[str, Trait] = {}
    for offer in offered:
        if offer.name in table:
            raise StageError(
                f"the op '{offer.name}' has two traits. Rename one, or uninstall its plugin."
            )
        table[offer.name] = offer
    return table


@functools.cache
def traits() -> Mapping[str, Trait]:
    """The built-in traits and those of plugins."""
    modules = [importlib.import_module(f"modelpress.ops.families.{name}") for name in FAMILIES]
    groups = [module.TRAITS for module in modules] + registry().call("op_traits", list)
    return by_name(offer for group in groups for offer in group)


def trait(op: str) -> Trait:
    """The op's own trait or, for `namespace::name[.overload]`, one that calls `torch.ops`."""
    if op in traits():
        return traits()[op]
    if "::" not in op:
        raise StageError(f"there is no op '{op}'. {suggest(op, traits())}")
    from modelpress.ops.fallback import fallback_trait

    return fallback_trait(op)


def infer(op: str, args: Mapping[str, Any]) -> Inferred:
    """The types of the op's outputs. Raises `ValueError` for arguments that cannot work."""
    found = trait(op)
    try:
        if found.infer is None:
            from modelpress.ops.type_probing import probe_types

            result: Any = probe_types(found.kernel, args)
        else:
            result = found.infer(**args)
    except ValueError as error:
        raise ValueError(f"{op}: {error}") from error
    types = [result] if isinstance(result, TensorType) else list(result)
    return Inferred(types, all(None not in type.shape for type in types))
