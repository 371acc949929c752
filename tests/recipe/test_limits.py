import pytest

from modelpress import InputError
from modelpress.runner.planning.plan import make_plan

LONG = "x-long: &long " + "a" * 200_000 + "\n"


@pytest.fixture
def plan(tmp_path):
    def plan(rest="", model="", overrides=()):
        path = tmp_path / "recipe.yaml"
        start = f"name: a\nmodel: {{uses: timm, name: resnet18, {model}}}\nstages: [torchscript]\n"
        path.write_text(start + rest)
        return make_plan(path, overrides)

    return plan


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        # The bracket is never closed, and reading must stop before that shows.
        ("x-list: [" + "1," * 450_000, r"yaml:4: .*over 100,000 values"),
        (LONG + "gates: [" + "*long," * 20_000 + "]", "over 2,000,000 characters"),
        (LONG + "x-keys: [" + "{*long : 1}," * 20 + "]", "over 2,000,000 characters"),
        ("".join(f"x-{n}: 1\n" for n in range(25_001)), "over 25,000 keys"),
        ("x-a: &a {" + "<<: []," * 200 + "}\nx-b: [" + "*a," * 200 + "]", "over 25,000 keys"),
        ("gates: [" + "{metric: macs, max: 1}," * 501 + "]", r"yaml:4: .*over 500 gates"),
        ("version: 0x" + "f" * 5000, r"yaml:4: cannot read the value"),
        ("data: {uses: images, path: " + "a/" * 5000 + "}", "longer than a path can be"),
        ("data: {uses: images, path: " + "a" * 300 + "}", "longer than a path can be"),
    ],
    ids=lambda value: value[:20],
)
def test_a_recipe_beyond_a_limit_is_refused_with_that_limit(plan, rest, message):
    with pytest.raises(InputError, match=message):
        plan(rest)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["x-a=[&a " + "a" * 100_000 + ",*a" * 9 + "]"] * 3, "--set x-a: .* characters"),
        (["x-a" + ".a" * 40 + "=1"], "nested more than 32"),
        (["x-a=1"] * 501, "over 500 times"),
    ],
    ids=["characters", "depth", "count"],
)
def test_set_counts_towards_the_same_limits(plan, overrides, message):
    with pytest.raises(InputError, match=message):
        plan(overrides=overrides)


def test_a_refusal_is_short_however_much_is_wrong(plan):
    with pytest.raises(InputError) as refused:
        plan(model=f"? {'k' * 9000} : 1, preprocess: {{mean: [{'x,' * 3000}]}}")
    lines = str(refused.value).splitlines()
    assert len(lines) == 21 and "more problems" in lines[-1]
    with pytest.raises(InputError, match=r"^.{0,1003}$"):
        plan(model=f"? {'k' * 9000} : 1")


def test_a_long_list_of_labels_is_read(plan):
    labels = [f"the class with the number {n}" for n in range(22_000)]
    assert list(plan(model=f"labels: {labels}").model.options.labels) == labels
