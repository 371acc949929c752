"""The rules, against what oneDNN does: its log names the descriptors that it was given."""

from typing import NamedTuple

import pytest
import torch

from modelpress_plugins.targets.mkldnn import rules
from modelpress_plugins.targets.mkldnn.runtime.onednn import operator


class Primitive(NamedTuple):
    kernel: str
    descriptors: list[str]
    shape: str


@pytest.fixture
def logged(capfd):
    """Call a function, and return the primitives that oneDNN ran for it."""

    def logged(function):
        with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
            function()
        lines = [line.split(",") for line in capfd.readouterr().out.splitlines()]
        runs = [line[line.index("exec") + 2 :] for line in lines if "exec" in line]
        return [Primitive(run[1], run[3].split(), run[-2]) for run in runs]

    return logged


def descriptor(text):
    """`src:f32::blocked:acdb::f0` has the data type f32 and the format acdb."""
    fields = text.split(":")
    return fields[1], fields[4]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8, torch.int8])
def test_data_types_have_onednns_names(dtype, logged):
    if dtype == torch.bfloat16 and not operator("runs_bf16")():
        pytest.skip("oneDNN has no bf16 on this CPU")
    (_, descriptors, _), *_ = logged(lambda: torch.ones(2, 3, dtype=dtype).to_mkldnn().to_dense())
    assert descriptor(descriptors[0])[0] == rules.data_type(dtype)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64, torch.int16, torch.bool])
def test_other_data_types_are_refused(dtype):
    assert rules.data_type(dtype) is None
    with pytest.raises(RuntimeError):
        torch.ones(2, 3, dtype=dtype).to_mkldnn()


@pytest.mark.parametrize("rank", [4, 5])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("channels_last", [False, True])
def test_formats_are_those_that_onednn_sees(rank, groups, channels_last, logged):
    source_format = rules.source_format(rank, channels_last)
    weight_format = rules.weight_format(rank, groups > 1, channels_last)
    x = rules.in_format(torch.randn(2, 32, *[5] * (rank - 2)), source_format)
    plain = torch.randn(32, 32 // groups, *[3] * (rank - 2))
    dims = rules.weight_dims(plain.shape, groups)
    weight = rules.in_format(plain.view(dims), weight_format).view(plain.shape)
    assert torch.equal(weight, plain) and rules.has_format(x, source_format)
    one = [1] * (rank - 2)
    runs = logged(lambda: torch.mkldnn_convolution(x, weight, None, one, one, one, groups))
    reads = {(descriptor(descriptors[0])[1], shape) for _, descriptors, shape in runs}
    assert (weight_format, "x".join(map(str, dims))) in reads
    assert source_format in {format for format, _ in reads}


def test_ranks_without_a_format():
    assert [rules.source_format(rank, True) for rank in (0, 2, 3, 6)] == [
        None,
        "ab",
        "acb",
        "abcdef",
    ]
    assert (rules.source_format(12), rules.source_format(13)) == ("abcdefghijkl", None)


MATRICES = {
    "dense": (lambda base: base[: 32 * 48].view(32, 48), True),
    "transposed": (lambda base: base[: 32 * 48].view(48, 32).mT, True),
    "rows of a wider one": (lambda base: base.view(-1, 64)[:32, 16:], True),
    "no dense axis": (lambda base: base.view(-1, 128)[:32, :96:2], False),
    "overlapping": (lambda base: base.as_strided((32, 48), (16, 1)), False),
    "broadcast": (lambda base: base[:48].expand(32, 48), False),
}


@pytest.mark.parametrize("name", MATRICES)
def test_strides_are_judged_as_onednn_judges_them(name, logged):
    """A weight that is not prepacked reaches oneDNN with its strides as they are."""
    make, eligible = MATRICES[name]
    matrix, x = make(torch.randn(4096)), torch.randn(16, 48)
    assert rules.matmul_strides_valid(matrix) == eligible

    def multiply():
        product = operator("linear")(x, matrix, None, "none", [], "")
        torch.testing.assert_close(product, x @ matrix.mT, atol=1e-4, rtol=0)

    if not rules.strides_valid(matrix):
        with pytest.raises(RuntimeError, match="using strides"):
            multiply()
    else:
        kernel = logged(multiply)[-1].kernel
        assert eligible or kernel.startswith("ref"), "oneDNN has a fast kernel that the rule denies"


def test_a_misaligned_or_higher_matrix_is_not_eligible():
    assert not rules.matmul_strides_valid(torch.ones(8, 64)[:, 1:33])
    assert not rules.matmul_strides_valid(torch.ones(2, 2, 2, 2))


def convolution_times(x, other):
    packed = operator("prepack_convolution")(torch.eye(4)[:, :, None, None], [0, 0], [1, 1], [1, 1])
    geometry = ([0, 0], [1, 1], [1, 1], 1)
    return operator("convolution_binary")(
        x, other, packed, None, *geometry, "mul", None, None, [], None
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "valid"),
    [
        ([2, 4, 3, 5], torch.float32, True),
        ([1, 4, 1, 1], torch.float32, True),
        ([2, 1, 3, 5], torch.float32, True),
        ([4, 1, 1], torch.float32, False),
        ([], torch.float32, False),
        ([2, 4, 3, 5], torch.float64, False),
        ([2, 4, 3, 5], torch.bfloat16, False),
    ],
)
def test_binary_valid_is_what_a_post_op_accepts(shape, dtype, valid):
    x = rules.in_format(torch.randn(2, 4, 3, 5), "acdb")
    other = torch.randn(shape).to(dtype)
    other = rules.in_format(other, "acdb") if other.ndim == 4 else other
    assert rules.binary_valid(x, other) == valid
    if valid:
        torch.testing.assert_close(convolution_times(x, other), x * other)
    else:
        with pytest.raises(RuntimeError):
            convolution_times(x, other)


def test_an_operand_that_would_enlarge_the_result_is_not_valid():
    """Here oneDNN raises nothing, and drops the rest of the operand."""
    x, other = (rules.in_format(torch.randn(batch, 4, 3, 5), "acdb") for batch in (1, 3))
    assert convolution_times(x, other).shape != (x * other).shape
    assert not rules.binary_valid(x, other)


def test_an_operand_in_another_format_is_not_valid():
    x = torch.randn(2, 4, 3, 5)
    assert rules.binary_valid(x, x) and not rules.binary_valid(rules.in_format(x, "acdb"), x)


def test_an_undone_broadcast_is_valid_and_means_the_same():
    x = rules.in_format(torch.randn(2, 4, 3, 5), "acdb")
    expanded = torch.randn(1, 4, 1, 1).expand_as(x)
    undone = rules.undo_broadcast(expanded)
    assert rules.is_broadcast(expanded) and not rules.binary_valid(x, expanded)
    assert undone.shape == (1, 4, 1, 1) and rules.binary_valid(x, undone)
    torch.testing.assert_close(convolution_times(x, undone), x * expanded)


@pytest.mark.parametrize(
    ("batches", "rows", "expected"),
    [((1, 3), 2, (1, 3)), ((3, 1), 2, (3, 1)), ((1, 1), 2, (3, 1)), ((1, 1), 9, (1, 3))],
)
def test_one_operand_of_a_product_may_drop_its_batch(batches, rows, expected):
    left = torch.randn(batches[0], rows, 4).expand(3, -1, -1)
    right = torch.randn(batches[1], 4, 5).expand(3, -1, -1)
    undone = rules.undo_broadcast_on_batch(left, right)
    assert tuple(map(len, undone)) == expected
    torch.testing.assert_close(undone[0] @ undone[1], left @ right)
