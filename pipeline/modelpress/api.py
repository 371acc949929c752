"""The one module that plugins import. Importing it does not load torch."""

from typing import TYPE_CHECKING, Any

from modelpress.budgets.budget import Budget, is_cheap
from modelpress.budgets.judge import Judge, Judgement, first_tokens
from modelpress.budgets.options import Bound, BudgetOptions
from modelpress.budgets.token_orders import TOKEN_ORDER
from modelpress.builds.build import Build
from modelpress.builds.packages.package import Package, write_package
from modelpress.builds.timing import interleave
from modelpress.builds.worker import Worker, run_isolated
from modelpress.builds.worker_pool import start_workers
from modelpress.builds.writing import Written
from modelpress.cpu import cpu_name, int8_saturates, usable_cores
from modelpress.errors import InputError, StageError, describe
from modelpress.host.commands import Command, echo
from modelpress.host.declarations import DataSource, ModelSource, Runtime, Stage
from modelpress.host.hooks import hookimpl
from modelpress.host.int8_options import Int8Options
from modelpress.host.metric_catalog import installed_metrics
from modelpress.host.metrics import Metric
from modelpress.host.registry import lowering_rules, suggest
from modelpress.host.scheme_lookup import InstalledScheme
from modelpress.host.schemes import GridSpec, Scheme
from modelpress.host.tasks import Task
from modelpress.host.trackers import Tracker
from modelpress.ir.graph import Block, Graph, Node, Value, map_values, values_in
from modelpress.ir.storage import load_graph, save_graph
from modelpress.ir.types import Array, Dim, ModuleCall, QuantizedWeight, TensorType
from modelpress.ops.builder import Builder
from modelpress.ops.devices import exact_float32, torch_device
from modelpress.ops.dims import element_count
from modelpress.ops.executor import Executor, execute, run_node
from modelpress.ops.inference import Inference
from modelpress.ops.macs import count_macs, macs_by_node
from modelpress.ops.origins import origins
from modelpress.ops.registry import ops_tagged, trait
from modelpress.ops.trait import Trait, UnsupportedOp
from modelpress.options import Options, RecipePath, one_or_many
from modelpress.passes.cache.decoder import CachedAttention
from modelpress.passes.cache.parts import CachedParts, cached_parts
from modelpress.passes.dead_code import remove_dead_code
from modelpress.passes.driver import run_passes
from modelpress.passes.float_layers import (
    applies_gains,
    avoid_slow_int8,
    compute_in_float,
    gate_of,
    is_depthwise,
)
from modelpress.passes.given_scales import WeightGrid, keep_scales
from modelpress.passes.integer_only import integer_only_grid, place_integer_only_quantizers
from modelpress.passes.integer_weights import (
    check_integer_weights,
    int8_kernel_objection,
    scheme_refusal,
)
from modelpress.passes.masked_ops import densify_masked_ops
from modelpress.passes.patterns import Declined, Op, rewrite
from modelpress.passes.placement import IntegerKernels, leaving_values, place_quantizers
from modelpress.passes.quantizers import (
    Grid,
    dequantize_weights,
    insert_dynamic_quantizers,
    insert_quantizer,
    is_quantized,
)
from modelpress.passes.row_quantizers import quantize_per_row
from modelpress.passes.simulation import rounded_result, simulated
from modelpress.passes.single_position import compute_single_positions
from modelpress.passes.zero_points import add_zero_points, fold_zero_points
from modelpress.recipe.checking import check_stage_entry
from modelpress.reports.flat_recipe import recipe_settings
from modelpress.reports.writing import write_reports
from modelpress.results.examples.conversion import class_name, example_of
from modelpress.results.manifest import ClassDrops, Manifest
from modelpress.results.registration import register_build
from modelpress.results.run_folders import run_folders
from modelpress.runner.stages.context import BuildFindings, Context, Findings, Outcome, Subplans
from modelpress.runner.stages.shared import SharedResults
from modelpress.runner.stages.standalone import write_build
from modelpress.serving.audio_reading import Clip, check_audio, read_audio
from modelpress.serving.build_info import BuildInfo, OldestRuntime
from modelpress.serving.decoding import Decoding, Runner, Step, joined
from modelpress.serving.image_reading import IMAGE_FORMATS, open_image, read_image
from modelpress.serving.image_transform import ImageTransform
from modelpress.serving.specs import Preprocess, TensorSpec
from modelpress.serving.tokenizer import Tokenizer
from modelpress.serving.windows import Window, WindowTokenizer
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.class_scores import (
    are_probabilities,
    class_scores,
    kl_divergence,
    score_kind,
)
from modelpress.sources.code import Code
from modelpress.sources.generation import SourceRunner
from modelpress.sources.model import Model
from modelpress.sources.model_options import ModelOptions
from modelpress.sources.output_sets import OutputSets
from modelpress.sources.outputs import flatten_outputs
from modelpress.sources.padding import real_positions
from modelpress.sources.samples import Batch, Photo, Samples, Split, arrays_digest
from modelpress.sources.spread.error import Spread
from modelpress.sources.tags import split_tag
from modelpress.sources.tally import Rows, Tally
from modelpress.sources.task_handler import MaskClasses, TaskHandler, task_of
from modelpress.sources.user_metrics import Answers, MetricFunction

if TYPE_CHECKING:
    from modelpress import torch_internals
    from modelpress.aten.capture import Capture

__all__ = [
    "IMAGE_FORMATS",
    "TOKEN_ORDER",
    "AbstractModel",
    "Answers",
    "Array",
    "Batch",
    "Block",
    "Bound",
    "Budget",
    "BudgetOptions",
    "Build",
    "BuildFindings",
    "BuildInfo",
    "Builder",
    "CachedAttention",
    "CachedParts",
    "Capture",
    "ClassDrops",
    "Clip",
    "Code",
    "Command",
    "Context",
    "DataSource",
    "Declined",
    "Decoding",
    "Dim",
    "Executor",
    "Findings",
    "Graph",
    "Grid",
    "GridSpec",
    "ImageTransform",
    "Inference",
    "InputError",
    "InstalledScheme",
    "Int8Options",
    "IntegerKernels",
    "Judge",
    "Judgement",
    "Manifest",
    "MaskClasses",
    "Metric",
    "MetricFunction",
    "Model",
    "ModelOptions",
    "ModelSource",
    "ModuleCall",
    "Node",
    "OldestRuntime",
    "Op",
    "Options",
    "Outcome",
    "OutputSets",
    "Package",
    "Photo",
    "Preprocess",
    "QuantizedWeight",
    "RecipePath",
    "Rows",
    "Runner",
    "Runtime",
    "Samples",
    "Scheme",
    "SharedResults",
    "SourceRunner",
    "Split",
    "Spread",
    "Stage",
    "StageError",
    "Step",
    "Subplans",
    "Tally",
    "Task",
    "TaskHandler",
    "TensorSpec",
    "TensorType",
    "Tokenizer",
    "Tracker",
    "Trait",
    "UnsupportedOp",
    "Value",
    "WeightGrid",
    "Window",
    "WindowTokenizer",
    "Worker",
    "Written",
    "add_zero_points",
    "applies_gains",
    "are_probabilities",
    "arrays_digest",
    "avoid_slow_int8",
    "cached_parts",
    "check_audio",
    "check_integer_weights",
    "check_stage_entry",
    "class_name",
    "class_scores",
    "compute_in_float",
    "compute_single_positions",
    "count_macs",
    "cpu_name",
    "densify_masked_ops",
    "dequantize_weights",
    "describe",
    "echo",
    "element_count",
    "exact_float32",
    "example_of",
    "execute",
    "first_tokens",
    "flatten_outputs",
    "fold_zero_points",
    "gate_of",
    "hookimpl",
    "insert_dynamic_quantizers",
    "insert_quantizer",
    "installed_metrics",
    "int8_kernel_objection",
    "int8_saturates",
    "integer_only_grid",
    "interleave",
    "is_cheap",
    "is_depthwise",
    "is_quantized",
    "joined",
    "keep_scales",
    "kl_divergence",
    "leaving_values",
    "load_graph",
    "lowering_rules",
    "macs_by_node",
    "map_values",
    "one_or_many",
    "open_image",
    "ops_tagged",
    "origins",
    "place_integer_only_quantizers",
    "place_quantizers",
    "quantize_per_row",
    "read_audio",
    "read_image",
    "real_positions",
    "recipe_settings",
    "register_build",
    "remove_dead_code",
    "rewrite",
    "rounded_result",
    "run_folders",
    "run_isolated",
    "run_node",
    "run_passes",
    "save_graph",
    "scheme_refusal",
    "score_kind",
    "simulated",
    "split_tag",
    "start_workers",
    "suggest",
    "task_of",
    "torch_device",
    "torch_internals",
    "trait",
    "usable_cores",
    "values_in",
    "write_build",
    "write_package",
    "write_reports",
]


def __getattr__(name: str) -> Any:
    """The two names that need torch."""
    if name == "Capture":
        from modelpress.aten.capture import Capture

        return Capture
    if name == "torch_internals":
        from modelpress import torch_internals

        return torch_internals
    raise AttributeError(f"module 'modelpress.api' has no attribute '{name}'")
