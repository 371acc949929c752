"""The kit for plugin authors: small models, single stages, and the conformance checks."""

from modelpress.runner.stages.standalone import run_stage
from modelpress.runner.stages.standalone import write_build as build
from modelpress.testing.conformance import assert_stage_conforms
from modelpress.testing.models import SMALL_MODELS, small_model
from modelpress.testing.stages import import_graph, model_of, split_of
from modelpress.testing.traits import assert_trait_conforms

__all__ = [
    "SMALL_MODELS",
    "assert_stage_conforms",
    "assert_trait_conforms",
    "build",
    "import_graph",
    "model_of",
    "run_stage",
    "small_model",
    "split_of",
]
