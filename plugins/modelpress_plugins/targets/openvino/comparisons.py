"""Tests for NaN, infinity and zero, written as comparisons.

With AVX2, OpenVINO's own overwrite their operand when they are fused with the ops around them, so
that `nan_to_num(2 * x)` is all zeros. Torch's exporter writes them too, as in `atan2`.
Its conversion to booleans does not compile after a split, which it also makes of slices.
"""

import math

import openvino
import openvino.opset13 as ops
from openvino.passes import Manager, Matcher, MatcherPass, WrapType
from openvino.utils import replace_node


def replace_number_tests(model: openvino.Model) -> None:
    manager = Manager()
    pattern = WrapType(["opset10.IsNaN", "opset10.IsInf", "opset10.IsFinite"])
    manager.register_pass(MatcherPass(Matcher(pattern, "number_tests"), _replace))
    manager.register_pass(MatcherPass(Matcher(WrapType("opset1.Convert"), "truth"), _replace_cast))
    manager.run_passes(model)


def _replace(matcher: Matcher) -> bool:
    test = matcher.get_match_root()
    x, kind, attributes = test.input_value(0), test.get_type_name(), test.get_attributes()
    infinity = ops.constant(math.inf, x.get_element_type())
    if kind == "IsNaN":
        comparison = ops.not_equal(x, x)
    elif kind == "IsFinite":
        comparison = ops.less(ops.abs(x), infinity)
    elif attributes["detect_positive"] and attributes["detect_negative"]:
        comparison = ops.equal(ops.abs(x), infinity)
    else:
        comparison = ops.equal(x if attributes["detect_positive"] else ops.negative(x), infinity)
    comparison.friendly_name = test.friendly_name
    replace_node(test, comparison)
    return True


def _replace_cast(matcher: Matcher) -> bool:
    cast = matcher.get_match_root()
    x, boolean = cast.input_value(0), openvino.Type.boolean
    if cast.get_element_type() != boolean or x.get_element_type() == boolean:
        return False
    comparison = ops.not_equal(x, ops.constant(0, x.get_element_type()))
    comparison.friendly_name = cast.friendly_name
    replace_node(cast, comparison)
    return True
