"""These names are promised for good: add to the lists with care, and never take from them."""

import importlib

import pytest

from modelpress.host import hooks

PROMISED = {
    "modelpress": "InputError load run",
    "modelpress.api": """
    Array Batch Block Build BuildFindings BuildInfo Builder Capture Code Context DataSource
    Declined Dim Findings Graph Grid ImageTransform InputError Model ModelOptions ModelSource
    ModuleCall Node Op Options Outcome Preprocess QuantizedWeight RecipePath Runtime Samples Split
    Stage StageError Subplans TensorSpec TensorType Trait UnsupportedOp Value Worker Written
    check_integer_weights check_stage_entry class_scores cpu_name dequantize_weights describe
    execute flatten_outputs hookimpl insert_quantizer int8_kernel_objection interleave
    is_quantized kl_divergence load_graph lowering_rules macs_by_node map_values one_or_many
    origins real_positions remove_dead_code rewrite run_isolated run_node run_passes save_graph
    score_kind simulated start_workers suggest trait usable_cores values_in write_build
    """,
    "modelpress.testing": """
    SMALL_MODELS assert_stage_conforms assert_trait_conforms build import_graph model_of
    run_stage small_model split_of
    """,
}

HOOKS = """
    stages model_sources data_sources runtimes op_traits lowering_rules stage_finished run_finished
"""


@pytest.mark.parametrize("name", PROMISED)
def test_a_public_module_offers_what_was_promised_and_no_more(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == PROMISED[name].split()
    assert all(hasattr(module, offered) for offered in module.__all__)


def test_the_hooks_are_those_promised():
    found = {name.removeprefix("modelpress_") for name in vars(hooks) if "modelpress_" in name}
    assert found == set(HOOKS.split())
