"""Keeping float64 infinities, which OpenVINO makes finite as it converts the model to float32."""

import numpy as np
import openvino
import openvino.opset13 as ops
from openvino.passes import Manager, Matcher, MatcherPass, WrapType
from openvino.utils import replace_node

_WIDE = openvino.Type.f64
_TYPE_ATTRIBUTES = {"Convert": "destination_type", "Range": "output_type"}


def keep_infinities(model: openvino.Model) -> None:
    """Convert it beforehand, if a float64 input or constant can be infinite."""
    inputs = [x for x in model.get_parameters() if x.get_element_type() == _WIDE]
    outputs = [x for x in model.get_results() if x.get_element_type() == _WIDE]
    sources = _wide_sources(model)
    constants = [op for op in sources if op.get_type_name() == "Constant"]
    if not inputs and not any(np.isinf(op.data).any() for op in constants):
        return
    for op in sources:
        if op.get_type_name() == "Constant":
            with np.errstate(over="ignore"):
                replace_node(op, ops.constant(op.data.astype(np.float32), name=op.friendly_name))
        else:
            op.set_attribute(_TYPE_ATTRIBUTES[op.get_type_name()], openvino.Type.f32)
    for parameter in inputs:
        readers, x = parameter.output(0).get_target_inputs(), ops.convert(parameter, "f32")
        is_clipped = ops.equal(ops.abs(x), np.finfo(np.float32).max)
        restored = ops.select(is_clipped, ops.add(x, x), x)
        for reader in readers:
            reader.replace_source_output(restored.output(0))
    for result in outputs:
        narrow = result.input_value(0)
        wide = ops.convert(narrow, "f64").output(0)
        wide.set_names(narrow.get_names())
        narrow.set_names(set())
        result.input(0).replace_source_output(wide)
    model.validate_nodes_and_infer_types()


def _wide_sources(model: openvino.Model) -> list[openvino.Node]:
    """The ops whose float64 does not come from an operand. A pass also visits loops' bodies."""
    found = []

    def collect(matcher: Matcher) -> bool:
        if (op := matcher.get_match_root()).get_element_type() == _WIDE:
            found.append(op)
        return False

    pattern, manager = WrapType(["opset1.Constant", "opset1.Convert", "opset4.Range"]), Manager()
    manager.register_pass(MatcherPass(Matcher(pattern, "float64"), collect))
    manager.run_passes(model)
    return found
