"""Recognizing the loops that a tanh RNN and an LSTM with projections become at a dynamic length."""

from typing import NamedTuple

from modelpress.api import Node, Op, Value

_SUM = Op("add", input=Op("linear"), other=Op("linear", input=Op("select")))
_GATE, _CANDIDATE = (Op(op, input=Op("split", input=_SUM)) for op in ("sigmoid", "tanh"))
_CELL = Op("add", input=Op("mul", input=_GATE), other=Op("mul", input=_GATE, other=_CANDIDATE))
_LSTM_STEP = Op("linear", input=Op("mul", input=_GATE, other=Op("tanh", input=_CELL)))
_RNN_STEP = Op("tanh", input=_SUM)


class Recurrence(NamedTuple):
    sequence: Value
    from_input: Node
    from_state: Node
    projection: Node | None
    """None in a plain RNN."""


def recurrence_of(loop: Node) -> Recurrence | None:
    """The loop must run over a whole sequence, and list each step's first state."""
    (body,), carried = loop.blocks, loop["carried"]
    if len(carried) not in (2, 3) or not all(map(_is_true, (loop["condition"], body.outputs[0]))):
        return None
    (time, history, *before), (_, listed, *after) = body.inputs, body.outputs
    start, append, step = carried[0].producer, listed.producer, after[0].producer
    if not (start and start.op == "sequence" and not start["tensors"] and append and step):
        return None
    if append.op != "sequence_append" or append.inputs != [history, after[0]]:
        return None
    nodes = (_RNN_STEP if len(before) == 1 else _LSTM_STEP).match(step)
    if nodes is None or (len(before) == 2 and not _is_lstm(nodes, before[1], after[1])):
        return None
    from_state, from_input, select = nodes[-3:]
    projection = step if len(before) == 2 else None
    layers = [layer for layer in (from_input, from_state, projection) if layer]
    is_recurrence = (
        from_state["input"] is before[0]
        and from_state.output.shape[1:] == from_input.output.shape[1:]
        and (select["input"].rank, select["dim"], select["index"]) == (3, 0, time)
        and select["input"] not in body.inputs
        and getattr(select["input"].producer, "block", None) is not body
        and all(value.data is not None for layer in layers for value in layer.inputs[1:])
        and (projection is None or projection["bias"] is None)
    )
    found = Recurrence(select["input"], from_input, from_state, projection)
    return found if is_recurrence else None


def _is_true(condition: Value | None) -> bool:
    return condition is not None and condition.data is not None and bool(condition.data)


def _is_lstm(nodes: list[Node], old_cell: Value, new_cell: Value) -> bool:
    """Whether one split gives the gates in torch's order, and the cell is handed on."""
    split = next(node for node in nodes if node.op == "split")
    gates = [node["input"] for node in nodes if node.op in ("sigmoid", "tanh")]
    kept = [node for node in nodes if node.op == "mul"][1]
    if split["dim"] != 1 or split["sizes"] != split["sizes"][:1] * 4:
        return False
    admit, forget, candidate, emit = split.outputs
    return gates == [emit, new_cell, forget, admit, candidate] and kept["other"] is old_cell
