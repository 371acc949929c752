"""Running single stages in tests, without a recipe."""

from modelpress.host.single import run_stage
from modelpress.host.single import write_build as build
from modelpress.testing.stages import import_graph, model_of, split_of

__all__ = ["build", "import_graph", "model_of", "run_stage", "split_of"]
