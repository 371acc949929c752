"""What ONNX's node tests leave out: stored settings, dynamic sizes, functions and control flow."""

import itertools

import numpy as np
import pytest

from modelpress.api import InputError, StageError
from modelpress.testing import import_graph
from tests.plugins.importers.onnx.files import checked_graph, parsed, source_of

IMAGE = "(float[n, 2, h, w] x) => (float[?, ?, ?, ?] y)"
STEPS = "(float[t, n, 3] x) => (float[?, ?, ?, ?] y, float[?, ?, ?] last)"
ROWS = "(float[n, 3] x) => (float[?, ?] y)"
DIMS = {"n": 2, "h": 7, "w": 10, "t": 4}


def ints(*numbers):
    return np.array(numbers, "int64")


def floats(*numbers):
    return np.array(numbers, "float32")


def check(folder, text, opset=18, **weights):
    proto = parsed(text, opset, **weights)
    used = {d.dim_param for value in proto.graph.input for d in value.type.tensor_type.shape.dim}
    return checked_graph(source_of(folder, proto, dims={k: DIMS[k] for k in DIMS.keys() & used}))


CASES = {
    "same padding": (
        IMAGE + '{ y = Conv <auto_pad = "SAME_UPPER", strides = [2, 3]> (x, k) }',
        {"k": (3, 2, 3, 4)},
    ),
    "cropped transposed convolution": (
        IMAGE + "{ y = ConvTranspose <pads = [0, 1, 2, 0], strides = [2, 2]> (x, k, b) }",
        {"k": (2, 3, 3, 3), "b": (3,)},
    ),
    "uneven pools": (
        IMAGE
        + """{ m = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [0, 1, 1, 2],
                           ceil_mode = 1> (x)
               y = AveragePool <kernel_shape = [2, 3], auto_pad = "SAME_LOWER"> (m) }""",
        {},
    ),
    "backward slices": (
        IMAGE + "{ y = Slice(x, starts, ends, axes, steps) }",
        {
            "starts": ints(-1, 8),
            "ends": ints(-(2**63), -8),
            "axes": ints(2, 3),
            "steps": ints(-2, -3),
        },
    ),
    "sizes in float": (
        IMAGE
        + """{ s = Shape <start = 2> (x)  f = Cast <to = 1> (s)  m = Mul(f, share)  l = Floor(m)
               i = Cast <to = 7> (l)  b = Shape <end = 2> (x)  sizes = Concat <axis = 0> (b, i)
               y = Resize <mode = "linear"> (x, , , sizes) }""",
        {"share": floats(0.7, 1.5)},
    ),
    "a negative quotient of sizes": (
        IMAGE
        + """{ s = Shape <start = 3> (x)  d = Sub(three, s)  q = Div(d, two)
               y = Slice(x, q, end, three) }""",
        {"three": ints(3), "two": ints(2), "end": ints(99)},
    ),
    "a table with indices from its end": (
        "(float[n, 3] x) => (float[?, ?] y) { i = ArgMax <axis = 1, keepdims = 0> (x)"
        " j = Sub(i, two)  y = Gather(table, j) }",
        {"two": np.int64(2), "table": (5, 4)},
    ),
    "LSTM": (
        STEPS + '{ y, last = LSTM <hidden_size = 4, direction = "bidirectional"> (x, W, R, B) }',
        {"W": (2, 16, 3), "R": (2, 16, 4), "B": (2, 32)},
    ),
    "GRU": (
        STEPS + "{ y, last = GRU <hidden_size = 4, linear_before_reset = 1> (x, W, R, B) }",
        {"W": (1, 12, 3), "R": (1, 12, 4), "B": (1, 24)},
    ),
    "GRU with lengths": (
        STEPS
        + """{ s = Shape <start = 1, end = 2> (x)  c = Squeeze(s)  r = Range(zero, c, one)
               p = Add(r, one)  l = Cast <to = 6> (p)
               y, last = GRU <hidden_size = 4, direction = "bidirectional"> (x, W, R, B, l) }""",
        {"W": (2, 12, 3), "R": (2, 12, 4), "B": (2, 24), "zero": np.int64(0), "one": np.int64(1)},
    ),
    "a branch on the data": (
        ROWS
        + """{ s = ReduceSum <keepdims = 0> (x)  c = Greater(s, zero)
               y = If(c) <then_branch = a () => (float[?, ?] p) { p = MatMul(x, m) },
                          else_branch = b () => (float[?, ?] q) { q = Neg(x) }> }""",
        {"zero": np.float32(0), "m": (3, 5)},
    ),
    "a loop that the data ends": (
        """(float[n, 3] x) => (float[?, ?] y, float[?] sums) {
             y, sums = Loop(, yes, x) <body = b (int64 i, bool c, float[?, ?] v)
                                             => (bool again, float[?, ?] next, float s) {
               next = Add(v, v)  s = ReduceL1 <keepdims = 0> (next)  again = Less(s, limit) }> }""",
        {"yes": np.True_, "limit": np.float32(100)},
    ),
    "a sequence that a loop fills": (
        ROWS
        + """{ s = Shape <end = 1> (x)  count = Squeeze(s)  e = SequenceEmpty()
               rows = Loop(count, , e) <body = b (int64 i, bool c, seq(float) so_far)
                                               => (bool again, seq(float) more) {
                 row = Gather(x, i)  more = SequenceInsert(so_far, row)  again = Identity(c) }>
               all = ConcatFromSequence <axis = 0, new_axis = 1> (rows)
               parts = SplitToSequence(x)  first = SequenceAt(parts, zero)
               y = Add(all, first) }""",
        {"zero": np.int64(0)},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_graph_computes_what_onnx_runtime_does(name, tmp_path):
    text, weights = CASES[name]
    check(tmp_path, text, **weights)


def test_nodes_in_functions_are_named_after_their_caller(tmp_path):
    graph = check(
        tmp_path,
        ROWS
        + """{ [first] h = local.Act <slope = 0.3> (x)  [second] y = local.Act(h) }
           <domain: "local", opset_import: ["": 18]>
           Act <slope: float = 0.5> (v) => (w) {
             [leak] w = LeakyRelu <alpha: float = @slope> (v) }""",
    )
    slopes = {node.layer: node["negative_slope"] for node in graph.nodes}
    assert slopes == pytest.approx({"first/leak": 0.3, "second/leak": 0.5})


def test_old_opsets_give_settings_as_attributes_and_flatten_for_softmax(tmp_path):
    body = """{ u = Unsqueeze <axes = [1]> (x)  s = Softmax <axis = 2> (u)
                y = Squeeze <axes = [1]> (s) }"""
    check(tmp_path, IMAGE + body, opset=11)


def test_shape_arithmetic_leaves_only_sizes(tmp_path):
    graph = check(
        tmp_path,
        IMAGE
        + """{ s = Shape(x)  n = Gather(s, zero)  c = Gather(s, one)  rest = Slice(s, two, end)
               half = Div(c, two)  all = Concat <axis = 0> (n, minus, rest)
               e = Equal(all, minus)  shape = Where(e, half, all)  m = ReduceMax(x, one)
               y = Expand(m, shape) }""",
        **{"zero": ints(0), "one": ints(1), "two": ints(2), "end": ints(9), "minus": ints(-1)},
    )
    assert [node.op for node in graph.nodes] == ["amax"]
    assert graph.outputs[0].shape == ("n", 1, "h", "w")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[noise] y = RandomNormalLike(x)", r"RandomNormalLike \(node 'noise'\): it draws random"),
        ("[dedupe] y = Unique <axis = 0> (x)", r"Unique \(node 'dedupe'\): there is no rule"),
        ("u = Cast <to = 12> (x)  y = Cast <to = 1> (u)", r"Cast \(node 'u'\): .* hold uint32"),
    ],
)
def test_a_refusal_names_the_op_and_the_node(body, message, tmp_path):
    model = source_of(tmp_path, parsed(f"{ROWS} {{ {body} }}"))
    with pytest.raises(StageError, match=f"cannot import {message}"):
        import_graph(model, "onnx-import")


def test_outputs_end_the_model_before_a_node_that_is_refused(tmp_path):
    proto = parsed(ROWS + "{ h = Relu(x)  y = Unique <axis = 0> (h) }")
    assert checked_graph(source_of(tmp_path, proto, outputs="h")).output_names == ["h"]
    with pytest.raises(InputError, match="outputs names 'z', which no node"):
        source_of(tmp_path, proto, outputs="z")


def resizes(shapes):
    modes = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    kinds = [
        f'nearest_mode = "{way}"' for way in ("floor", "round_prefer_floor", "round_prefer_ceil")
    ]
    kinds += ['mode = "linear"', 'mode = "cubic"']
    amounts = [floats(1, 1, 2, 3), floats(1, 1, 0.5, 1.5), floats(1, 1, 1, 2), ints(2, 2, 5, 25)]
    for shape, mode, kind, amount in itertools.product(shapes, modes, kinds, amounts):
        is_sizes = amount.dtype == "int64"
        if is_sizes or mode != "align_corners" or amount[2] != 0.5:
            node = f'Resize <coordinate_transformation_mode = "{mode}", {kind}>'
            body = f"y = {node} (x, , {', ' * is_sizes}amount)"
            yield f"(float[{shape}] x) => (float[?, ?, ?, ?] y) {{ {body} }}", {"amount": amount}


def windows(shapes):
    pads = [f"pads = {amounts}" for amounts in ([1, 1, 1, 1], [0, 1, 2, 0], [2, 2, 2, 2])]
    pads += [f'auto_pad = "{way}"' for way in ("SAME_UPPER", "SAME_LOWER", "VALID")]
    ops = [f"{op} ceil_mode = {up}," for op in ("MaxPool <", "AveragePool <") for up in (0, 1)]
    ops += [f"AveragePool <count_include_pad = 1, ceil_mode = {up}," for up in (0, 1)]
    ops += ["Conv <", "ConvTranspose <", "ConvTranspose <output_padding = [1, 0],"]
    for shape, op, pad in itertools.product(shapes, ops, pads):
        operands, weights = (
            ("x, k, b", {"k": (2, 2, 3, 4), "b": (2,)}) if "Conv" in op else ("x", {})
        )
        body = f"y = {op} kernel_shape = [3, 4], strides = [2, 3], {pad}> ({operands})"
        yield f"(float[{shape}] x) => (float[?, ?, ?, ?] y) {{ {body} }}", weights


@pytest.mark.slow
@pytest.mark.parametrize("cases", [resizes, windows])
def test_every_setting_at_fixed_and_dynamic_sizes(cases, tmp_path):
    faults = []
    for text, weights in cases(["2, 2, 7, 10", "2, 2, h, w"]):
        try:
            check(tmp_path, text, **weights)
        except (AssertionError, StageError) as error:
            faults.append(f"{text} {weights}: {' '.join(str(error).split())[:160]}")
    assert not faults, "\n".join(faults)
