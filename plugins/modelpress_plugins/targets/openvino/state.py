"""A cache that is the model's own state, in the form that OpenVINO fuses with its attention."""

from pathlib import Path
from typing import Any

import numpy as np
import openvino
from openvino import opset13 as ops
from openvino.frontend import FrontEndManager
from openvino.frontend.onnx import ConversionExtension
from openvino.op.util import Variable, VariableInfo

from modelpress_plugins.targets.openvino.names import BEAMS, CACHED_ATTENTION


def read_with_state(source: Path) -> openvino.Model:
    """Read an ONNX file in which `CACHED_ATTENTION` marks the layers that have a cache."""
    state, frontend = _State(), FrontEndManager().load_by_framework("onnx")
    frontend.add_extension(ConversionExtension(*CACHED_ATTENTION, state.attention))
    marked = frontend.convert(frontend.load(str(source)))
    return state.added_to(marked)


class _State:
    def __init__(self) -> None:
        self._stand_ins: list[tuple[Any, Variable]] = []
        self._writes: list[Any] = []

    def attention(self, node: Any) -> list[openvino.Output]:
        query, key, value, mask = map(node.get_input, range(4))
        heads, shared, *sizes = node.get_attribute("sizes")
        key, value = (
            _repeated(self._joined(new, shared, size), shared, heads, size)
            for new, size in zip((key, value), sizes, strict=True)
        )
        scale = ops.constant(np.float32(node.get_attribute("scale")))
        return ops.scaled_dot_product_attention(query, key, value, mask, scale, False).outputs()

    def _joined(self, new: openvino.Output, heads: int, size: int) -> openvino.Node:
        """A model cannot hold state while it is converted, so `new` stands in for the past."""
        info = VariableInfo()
        info.data_shape = openvino.PartialShape([-1, heads, -1, size])
        info.data_type, info.variable_id = openvino.Type.f32, f"cache.{len(self._stand_ins)}"
        joined = ops.concat([new, new], 2)
        self._stand_ins.append((joined, Variable(info)))
        return joined

    def added_to(self, model: openvino.Model) -> openvino.Model:
        beams = ops.parameter([-1], np.int32, name=BEAMS)
        beams.output(0).set_names({BEAMS})
        rows = ops.shape_of(beams)
        for joined, variable in self._stand_ins:
            _, heads, _, size = variable.info.data_shape
            shape = ops.concat([rows, np.array([heads.get_length(), 0, size.get_length()])], 0)
            past = ops.read_value(ops.broadcast(np.float32(0), shape), variable)
            joined.input(0).replace_source_output(ops.gather(past, beams, 0).output(0))
            self._writes.append(ops.assign(joined, variable))
        parameters = [*model.get_parameters(), beams]
        return openvino.Model(model.get_results(), self._writes, parameters, "decoder")


def _repeated(value: openvino.Node, shared: int, heads: int, size: int) -> openvino.Node:
    if shared == heads:
        return value
    copies = np.array([1, 1, heads // shared, 1, 1])
    repeated = ops.broadcast(ops.unsqueeze(value, 2), copies, broadcast_spec="BIDIRECTIONAL")
    return ops.reshape(repeated, np.array([0, heads, -1, size]), special_zero=True)
