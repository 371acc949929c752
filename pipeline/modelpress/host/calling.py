"""Calling a stage's implementation, and holding it to its declaration."""

from typing import Any

from modelpress.builds.writing import Written
from modelpress.errors import StageError
from modelpress.host.context import Context, Findings
from modelpress.host.declarations import Stage
from modelpress.host.options import Options
from modelpress.host.registry import implementation
from modelpress.ir.graph import Graph
from modelpress.ir.verify import verify

_RESULTS = {"graph": Graph, "build": Written, "metrics": Findings}


def call_stage(stage: Stage, taken: Any, options: Options, context: Context) -> Any:
    result = implementation(stage.run)(
        taken.copy() if isinstance(taken, Graph) else taken, options, context
    )
    expected = _RESULTS[stage.gives]
    if not isinstance(result, expected):
        raise StageError(f"{stage.run} must return a {expected.__name__}, not {result!r:.80}")
    if isinstance(result, Graph):
        verify(result)
    return result
