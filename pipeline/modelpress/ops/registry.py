"""Looking up an op's trait. Importing this does not load torch; the first look-up does."""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from modelpress.errors import StageError
from modelpress.host.registry import registry, suggest
from modelpress.ir.types import TensorType
from modelpress.ops import families
from modelpress.ops.arguments import KINDS, arguments_of
from modelpress.ops.trait import TAGS, Trait


def _by_name(offered: Iterable[Trait]) -> dict[str, Trait]:
    """Index traits, refusing a name that is registered twice."""
    table: dict[str, Trait] = {}
    for offer in offered:
        if offer.name in table:
            raise StageError(
                f"the op '{offer.name}' has two traits. Rename one, or uninstall its plugin."
            )
        if fault := _fault_in(offer):
            raise StageError(f"the trait of '{offer.name}' {fault}")
        table[offer.name] = offer
    return table


def _fault_in(offer: Trait) -> str | None:
    if not isinstance(offer.tags, set | frozenset | list | tuple):
        return f"has the tags {offer.tags!r}. Give a set of names."
    if not isinstance(offer.arguments, Mapping | None):
        return f"has the arguments {offer.arguments!r}. Give a mapping from names to kinds."
    for tag in offer.tags:
        if tag not in TAGS:
            return f"has the unknown tag '{tag}'. {suggest(str(tag), TAGS)}"
    for name, kind in (offer.arguments or {}).items():
        if not isinstance(kind, str) or kind.rstrip("?=") not in KINDS:
            return f"gives '{name}' the unknown kind {kind!r}. {suggest(str(kind), KINDS)}"
    if "weighted" in offer.tags and (offer.arguments or {}).get("weight") != "tensor":
        return "is tagged 'weighted'. Declare `weight` as a tensor in its arguments."
    return None


def _with_arguments(offer: Trait) -> Trait:
    """Read the arguments from the type rule or, if that ends in `**`, from the reference."""
    annotated: Any = offer.reference if inspect.getfullargspec(offer.infer).varkw else offer.infer
    return replace(offer, arguments=offer.arguments or arguments_of(annotated))


@functools.cache
def traits() -> Mapping[str, Trait]:
    """The built-in traits and those of plugins."""
    modules = [
        importlib.import_module(f"{families.__name__}.{module.name}")
        for module in pkgutil.iter_modules(families.__path__)
    ]
    # A plugin's arguments are not derived, since its annotations need not be exact.
    built_in = [_with_arguments(op) for module in modules for op in getattr(module, "TRAITS", ())]
    groups = [built_in, *registry().call("op_traits")]
    return _by_name(offer for group in groups for offer in group)


def ops_tagged(*tags: str) -> frozenset[str]:
    """The names of the ops, plugins' included, that have any of these `Trait.tags`.

    It loads torch and every trait, so call it in a stage and not at import.
    """
    if unknown := [tag for tag in tags if tag not in TAGS]:
        raise StageError(f"there is no tag '{unknown[0]}'. {suggest(unknown[0], TAGS)}")
    return frozenset(op for tag in tags for op, found in traits().items() if tag in found.tags)


def trait(op: str) -> Trait:
    """The op's own trait or, for `namespace::name[.overload]`, one that calls `torch.ops`."""
    if op in traits():
        return traits()[op]
    if "::" not in op:
        raise StageError(f"there is no op '{op}'. {suggest(op, traits())}")
    from modelpress.ops.fallback import fallback_trait

    return fallback_trait(op)


def infer(op: str, args: Mapping[str, Any]) -> list[TensorType]:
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
    return [result] if isinstance(result, TensorType) else list(result)
