import numpy as np
import pytest

from modelpress import InputError
from modelpress.runner.planning.plan import make_plan
from modelpress.runner.planning.splits import draw_splits
from modelpress.sources.opening import open_model
from tests.projects import INT8


def splits(project, *overrides):
    plan, warnings = make_plan(project.recipe, overrides), []
    drawn = draw_splits(plan, open_model("python", plan.model.options), warnings.append)
    contents = {
        name: {batch.inputs[0].tobytes() for batch in item.split.batches()}
        for name, item in drawn.items()
    }
    assert sum(map(len, contents.values())) == len(set().union(*contents.values()))
    return contents, warnings


def sizes(contents):
    return {name: len(samples) for name, samples in contents.items()}


def test_counts_are_drawn_apart_and_calibration_does_not_depend_on_the_others(project):
    three, _ = splits(project, "data.tuning=7", "data.train=5")
    assert sizes(three) == {"calibration": 10, "tuning": 7, "train": 5, "evaluation": 18}
    assert splits(project)[0]["calibration"] == three["calibration"]


def test_calibration_takes_at_most_half_by_default(project):
    project.write_recipe(INT8)
    assert sizes(splits(project, "data.calibration=null")[0]) == {
        "calibration": 20,
        "evaluation": 20,
    }


def test_samples_that_a_separate_source_shares_are_not_evaluated_on(project):
    inputs, _ = project.write_samples("samples.npz", 40)
    np.savez(project.folder / "unlabelled.npz", input=inputs[:6])
    source = f"{{path: {project.folder}/unlabelled.npz}}"
    contents, warnings = splits(project, f"data.calibration={source}")
    assert sizes(contents) == {"calibration": 6, "evaluation": 34}
    assert "6 samples" in warnings[-1]


def test_a_count_that_leaves_nothing_to_evaluate_is_refused(project):
    with pytest.raises(InputError, match=r"40 samples, and data.calibration \(40\) leaves none"):
        splits(project, "data.calibration=40")


def test_duplicates_that_join_calibration_to_evaluation_are_reported(project):
    inputs, _ = project.write_samples("samples.npz", 40)
    assert splits(project)[1] == []
    np.savez(project.folder / "samples.npz", input=inputs[np.arange(40) % 2])
    plan, warnings = make_plan(project.recipe), []
    draw_splits(plan, open_model("python", plan.model.options), warnings.append)
    assert "30 of the 30 evaluation samples are duplicates of calibration" in warnings[-1]


GROUPED = """
import numpy as np
from modelpress.api import Batch, DataSource, Options, Samples, hookimpl

class Sizes(Options):
    groups: int

class Grouped(Samples):
    def __init__(self, options, model):
        self.groups = [index % options.groups for index in range(24)]
    def __len__(self):
        return len(self.groups)
    def batch(self, indices):
        return Batch([np.array(indices)])

@hookimpl
def modelpress_data_sources():
    return [DataSource(name="grouped", load="grouped:Grouped", options=Sizes)]
"""


@pytest.mark.parametrize(
    ("groups", "count", "expected"), [(6, 4, 4), (6, 5, 8), (6, 23, 20), (1, 5, 5)]
)
def test_a_count_moves_to_the_end_of_a_group(project, groups, count, expected):
    project.add_plugin("grouped", GROUPED)
    project.write_recipe(data={"uses": "grouped", "groups": groups, "calibration": count})
    contents, _ = splits(project)
    assert sizes(contents) == {"calibration": expected, "evaluation": 24 - expected}
    first, second = ({np.frombuffer(x, int)[0] % groups for x in s} for s in contents.values())
    assert first.isdisjoint(second) or groups == 1
