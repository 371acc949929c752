"""Running single stages in tests, without a recipe."""

from modelpress.testing.stages import build, import_graph, model_of, run_stage, split_of

__all__ = ["build", "import_graph", "model_of", "run_stage", "split_of"]
