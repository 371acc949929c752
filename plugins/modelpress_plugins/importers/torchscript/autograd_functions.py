"""Tracing through `torch.autograd.Function`, as through any other Python function.

The tracer writes a `PythonOp` for the call, then the ops of `forward`, and makes later ops read the
`PythonOp`. That holds a copy of those ops, whose results are in another order and whose writes
would be done twice. So later ops are made to read the first copy, and the `PythonOp` is removed.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from modelpress.api import torch_internals


@contextmanager
def functions_inlined() -> Iterator[None]:
    """For use while tracing. It wraps `forward`, as a model may hold `apply` under another name."""
    calls = _Calls()
    own = {cls: vars(cls).get("forward") for cls in _subclasses(torch.autograd.Function)}
    forwards: dict[Any, Any] = {cls: forward for cls, forward in own.items() if forward}
    try:
        for cls, forward in forwards.items():
            kind = classmethod if isinstance(forward, classmethod) else staticmethod
            cls.forward = kind(calls.recording(getattr(forward, "__func__", forward)))
        with torch_internals.python_ops_without_subgraphs():
            yield
    finally:
        for cls, forward in forwards.items():
            cls.forward = forward
    calls.inline()


def _subclasses(base: Any) -> Iterator[Any]:
    for cls in base.__subclasses__():
        yield cls
        yield from _subclasses(cls)


class _Calls:
    def __init__(self) -> None:
        self._started: list[Any] = []
        self._finished: list[tuple[Any, list[Any]]] = []
        """Each `PythonOp`, with the traced value of each of its results that is a tensor."""

    def recording(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(forward)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            graph = torch_internals.traced_graph()
            nodes = [] if graph is None else graph.findAllNodes("prim::PythonOp")
            if not nodes or nodes[-1] in self._started:  # Not through `apply`.
                return forward(*args, **kwargs)
            self._started.append(nodes[-1])
            result = forward(*args, **kwargs)
            items = result if isinstance(result, tuple) else [result]
            values = [
                torch_internals.traced_value(x) if torch.is_tensor(x) else None for x in items
            ]
            self._finished.append((nodes[-1], values))
            return result

        return recorded

    def inline(self) -> None:
        """Last first, since a function may return what an earlier or inner one did."""
        for node, values in reversed(self._finished):
            is_tuple = node.output().type().kind() == "TupleType"
            results = node.output().uses()[0].user if is_tuple else node
            for output, value in zip(results.outputs(), values, strict=True):
                if value is not None:
                    output.replaceAllUsesWith(value)
            if is_tuple:
                results.destroy()
            node.destroy()
