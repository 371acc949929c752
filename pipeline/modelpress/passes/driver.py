"""Running passes, and verifying the graph after each."""

import logging
from collections.abc import Callable, Iterable
from typing import TypeAlias

from modelpress.errors import InputError, StageError, describe
from modelpress.ir.graph import Graph
from modelpress.ops.trait import UnsupportedOp
from modelpress.ops.verify import verify

log = logging.getLogger(__name__)

Pass: TypeAlias = Callable[[Graph], bool]
"""Changes a graph in place, and says whether it changed anything."""


def run_passes(graph: Graph, passes: Iterable[Pass]) -> bool:
    """Run each pass once, in place, and return whether any changed the graph.

    A pass takes the graph and returns whether it changed it. The graph is verified after each
    one, and an error names the pass.
    """
    changed = False
    for graph_pass in passes:
        name = getattr(graph_pass, "func", graph_pass).__name__
        try:
            this_changed = graph_pass(graph)
            verify(graph)
        except (InputError, UnsupportedOp):
            raise
        except Exception as error:
            raise StageError(f"the pass '{name}' failed: {describe(error)}") from error
        log.debug("%s: %s", name, "changed the graph" if this_changed else "nothing to do")
        changed |= this_changed
    return changed
