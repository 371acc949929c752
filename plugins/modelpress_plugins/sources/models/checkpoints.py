"""Loading weights into a module without running any code from their file."""

import argparse
import pickle
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import safetensors.torch
import torch

from modelpress.api import InputError, describe, suggest
from modelpress_plugins.sources.models.archives import damaged, kind_of

# Inert values that training scripts keep beside the weights: their arguments and best score.
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    PosixPath,
    np.dtype,
    np.float64(0).__reduce__()[0],
    (np.float64(0).__reduce__()[0], "numpy.core.multiarray.scalar"),
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64", "bool")),
]


def load_weights(module: torch.nn.Module, path: Path, key: str | None) -> None:
    """Set every parameter and buffer from the file, or raise an `InputError`."""
    own = module.state_dict(keep_vars=True)
    state = _select(dict(_entries(_read(path))), own, path, key)
    if resized := [
        f"{name} is {list(value.shape)} in the file and {list(own[name].shape)} in the model"
        for name, value in state.items()
        if _is_sized(value) and _is_sized(own.get(name)) and value.shape != own[name].shape
    ]:
        raise _misfit(path, [_some(resized, 2)])
    try:
        missing, unexpected = module.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise _misfit(path, [" ".join(str(error).split())]) from error
    # safetensors stores tied weights under only one of their names.
    loaded = {id(own[name]) for name in state if name in own}
    faults = {
        "missing from the file": [name for name in missing if id(own[name]) not in loaded],
        "unexpected in the file": [n for n in unexpected if torch.is_tensor(state.get(n))],
    }
    if any(faults.values()):
        raise _misfit(path, [f"{what}: {_some(names)}" for what, names in faults.items() if names])


def _read(path: Path) -> Mapping[str, Any]:
    kind = kind_of(path)
    if kind in ("torchscript", "exported", "onnx"):
        raise InputError(
            f"{path} is a whole model, not weights. Use it as model: {{uses: file, path: ...}}."
        )
    try:
        if kind == "safetensors":
            return safetensors.torch.load_file(path)
        with (
            path.open("rb") as file,
            torch.serialization.safe_globals(_PLAIN_DATA),
            warnings.catch_warnings(action="ignore"),
        ):
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL (\S+)", str(error))
        raise InputError(
            f"{path} holds pickled Python objects{f' ({found[1]})' if found else ''} or is "
            "damaged, and unpickling could run code. Save the weights alone: "
            "torch.save(model.state_dict(), path)."
        ) from error
    except Exception as error:  # A damaged pickle raises whatever its bytes lead to.
        raise damaged(path, describe(error)) from error
    if not isinstance(checkpoint, Mapping):
        raise InputError(
            f"{path} holds a {type(checkpoint).__name__}, not a state_dict. "
            "Save it with torch.save(model.state_dict(), path)."
        )
    return checkpoint


def _entries(checkpoint: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Dotted names make `{"model": {"fc.bias": ...}}` and `"module.fc.bias"` the same case."""
    pending, seen = [("", checkpoint)], {id(checkpoint)}
    for prefix, mapping in pending:
        for key, value in mapping.items():
            # torch.compile inserts this name wherever it wraps a module.
            name = prefix + str(key).replace("_orig_mod.", "")
            if not isinstance(value, Mapping) or name.endswith("_extra_state"):
                yield name, value
            elif id(value) not in seen:  # A dictionary may contain itself.
                seen.add(id(value))
                pending.append((f"{name}.", value))


def _select(
    entries: dict[str, Any], own: Mapping[str, Any], path: Path, key: str | None
) -> dict[str, Any]:
    """The entries under the prefix that accounts for most of the model's own names."""
    matches = Counter(
        name[:start]
        for name in entries
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
        if name[start:] in own
    )
    if key is not None:
        chosen = Counter({p: n for p, n in matches.items() if p.startswith(f"{key}.")})
        if not chosen:
            hint = suggest(key, [prefix.rstrip(".") for prefix in matches if prefix])
            raise InputError(f"{path} has no weights for this model under '{key}'. {hint}")
        matches = chosen
    most = max(matches.values(), default=0)
    prefixes = [prefix for prefix, count in matches.items() if count == most] or [""]
    if "" in prefixes:
        return entries
    first, *others = (
        {name.removeprefix(p): value for name, value in entries.items() if name.startswith(p)}
        for p in prefixes
    )
    if others and len(first) >= len(own) and not all(_same(first, other) for other in others):
        names = _some([prefix.rstrip(".") for prefix in prefixes])
        raise InputError(
            f"{path} holds several sets of weights for this model: {names}. "
            "Choose one with model.weights_key."
        )
    return first


def _same(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return all(
        torch.is_tensor(other.get(name)) and torch.equal(value, other[name])
        for name, value in one.items()
        if torch.is_tensor(value)
    )


def _is_sized(value: Any) -> bool:
    return torch.is_tensor(value) and not torch.nn.parameter.is_lazy(value)


def _some(items: Sequence[str], shown: int = 4) -> str:
    more = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(items[:shown]) + more


def _misfit(path: Path, faults: list[str]) -> InputError:
    return InputError(
        f"the weights in {path} do not fit the model: {'; '.join(faults)}. "
        "Make the model with the architecture and number of classes that it was trained with."
    )
