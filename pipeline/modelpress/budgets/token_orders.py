"""Making a candidate merge the tokens that the float graph merges.

Any rounding changes which of two nearly tied tokens goes. Either choice is as good, yet the two
results lie further apart than rounding moves them, which would hide what a candidate really loses.
"""

from collections.abc import Hashable, Sequence

from modelpress.ir.graph import Graph, Value
from modelpress.ir.types import Array
from modelpress.ops.executor import Observer
from modelpress.sources.samples import arrays_digest

TOKEN_ORDER = "merged_tokens.order"
"""How the names of the indices start by which a stage ranks tokens to merge."""


class TokenOrders:
    def __init__(self, graph: Graph) -> None:
        made = (value.name for node in graph.nodes if node.op == "topk" for value in node.outputs)
        self._names = {name for name in made if name.startswith(TOKEN_ORDER)}
        self._seen: dict[Hashable, dict[str, Array]] = {}

    def __bool__(self) -> bool:
        return bool(self._names)

    def recorder(self, inputs: Sequence[Array]) -> Observer | None:
        if not self._names:
            return None
        orders = self._seen[arrays_digest(inputs)] = {}

        def record(value: Value, array: Array) -> None:
            if value.name in self._names:
                orders[value.name] = array.copy()

        return record

    def replayer(self, inputs: Sequence[Array]) -> Observer:
        orders = self._seen[arrays_digest(inputs)]
        return lambda value, array: orders.get(value.name)
