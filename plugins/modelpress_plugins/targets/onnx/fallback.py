"""An op without a rule is exported alone by torch's exporter, checked, and inlined."""

import contextlib
import hashlib
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from modelpress.api import Node, Value, describe, map_values, run_node
from modelpress_plugins.targets.onnx.emitter import Emitter, Tensor, element_type
from modelpress_plugins.targets.onnx.export_check import departure
from modelpress_plugins.targets.onnx.stand_ins import stand_in_shape, trials_of

log = logging.getLogger(__name__)

_exported: dict[str, ir.Model] = {}
"""An export takes a second, so nodes that are alike share one."""
_checked: set[tuple[Any, ...]] = set()
"""The exports that agreed with torch, each with the outputs compared and the constants given."""


def fallback(onnx: Emitter, node: Node) -> list[Tensor]:
    """A rule for any op."""
    inputs = list(dict.fromkeys(node.inputs))
    if any(value.type.sequence for value in inputs + node.outputs):
        raise onnx.refuse("it has no rule, and works on a list of unknown length")
    assert node.block is not None
    operands = map_values(node.args, lambda value: (inputs.index(value), value.type))
    key = repr((node.op, operands, onnx.opset, node.block.graph.dims))
    if key not in _exported:
        try:
            with _quiet():
                _exported[key] = _export(node, inputs, onnx.opset)
        except Exception as error:  # The exporter's errors share no base class.
            log.debug("torch's exporter failed on %s", node.op, exc_info=True)
            raise onnx.refuse(
                f"it has no rule, and torch's exporter failed on it ({_root_cause(error)})"
            ) from error
    model = _exported[key]
    if model.opset_imports.get("", onnx.opset) != onnx.opset:
        raise onnx.refuse(
            f"it has no rule, and torch's exporter cannot write it in opset {onnx.opset}",
            f"Set the stage's opset to {model.opset_imports['']}.",
        )
    constants = [np.asarray(value.data).tobytes() for value in inputs if value.data is not None]
    read = tuple(bool(value.users) for value in node.outputs)  # Others may serve only gradients.
    if (check := (key, read, *(hashlib.sha256(x).digest() for x in constants))) not in _checked:
        _check(onnx, node, inputs, model, read)
        _checked.add(check)
    results = zip(node.outputs, model.graph.outputs, onnx.inline(model, inputs), strict=True)
    return [
        result if made.dtype == element_type(value.dtype) else onnx.cast(result, value.dtype)
        for value, made, result in results
    ]


def _check(
    onnx: Emitter, node: Node, inputs: list[Value], model: ir.Model, read: Sequence[bool]
) -> None:
    """The exporter drops some arguments without a word."""
    with _quiet():
        trials = trials_of(node, inputs)
    if not trials:
        raise onnx.refuse(
            "it has no rule, and torch's exporter cannot be checked on it, as the op takes no "
            "made-up operands"
        )
    if difference := departure(model, trials, read):
        raise onnx.refuse(f"it has no rule, and torch's exporter gets it wrong ({difference})")


def _export(node: Node, inputs: list[Value], opset: int) -> ir.Model:
    import torch  # Seconds of work that a graph of canonical ops is spared.

    class OneOp(torch.nn.Module):
        def forward(self, tensors: list[torch.Tensor]) -> list[Any]:
            return run_node(node, dict(zip(inputs, tensors, strict=True)))

    assert node.block is not None
    examples, dynamic = [], []
    for value in inputs:
        shape = stand_in_shape(node.block.graph, value)
        examples.append(torch.ones(shape, dtype=getattr(torch, value.dtype)))
        axes = [axis for axis, dim in enumerate(value.shape) if not isinstance(dim, int)]
        dynamic.append(dict.fromkeys(axes, torch.export.Dim.DYNAMIC))
    # Exported here, because torch.onnx.export would fall back on fixing the dynamic sizes.
    program = torch.export.export(OneOp().eval(), (examples,), dynamic_shapes=(dynamic,))
    exported = torch.onnx.export(program, opset_version=opset, verbose=False)
    assert exported is not None
    return exported.model


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter reports its progress, and its failures at length, by every means there is."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def _root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return describe(error).splitlines()[0][:200]
