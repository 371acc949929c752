"""A product with a constant matrix is a linear layer, however the model wrote it."""

from modelpress.api import Builder, Declined, Node, Op, Value, rewrite


@rewrite(pattern=Op("matmul"))
def matmul_to_linear(builder: Builder, product: Node) -> Value | Declined:
    """x @ w = linear(x, transpose(w))."""
    matrix: Value = product["other"]
    if matrix.rank != 2 or not matrix.dtype.startswith("float"):
        return Declined("the right operand is no matrix of floats")
    source = matrix.producer
    weight = source["input"] if source and source.op == "permute" else None
    if matrix.data is not None:
        weight = builder.graph.constant(matrix.data.T, matrix.name, matrix.parameter)
    elif not (source and weight and weight.data is not None and source["dims"] == [1, 0]):
        return Declined("the right operand depends on the input")
    return builder.op("linear", input=product["input"], weight=weight, bias=None)


@rewrite(pattern=Op("add", input=Op("linear")))
def absorb_bias(builder: Builder, add: Node, linear: Node) -> Value | Declined:
    """linear(x, w) + b = linear(x, w, b), for a constant vector b."""
    bias: Value = add["other"]
    if linear["bias"] is not None or linear.output.sole_user is not add:
        return Declined("the layer has a bias, or another user")
    if bias.data is None or bias.shape != linear["weight"].shape[:1]:
        return Declined("the addend is not one constant per feature")
    return Builder.at(linear).op("linear", **{**linear.args, "bias": bias})
