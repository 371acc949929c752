import json
from pathlib import Path

import jsonschema
import pytest

from modelpress import InputError
from modelpress.recipe.json_schema import recipe_schema
from modelpress.recipe.reading import read_recipe
from modelpress.runner.planning.plan import make_plan
from modelpress.templates import TEMPLATES, write_template

RECIPES = sorted((Path(__file__).parents[2] / "recipes").glob("*.yaml"))

PLUGIN = '''
from modelpress.api import Options, Stage, hookimpl

class Settings(Options):
    lanes: int = 4
    """How wide the accelerator is."""

@hookimpl
def modelpress_stages():
    return [Stage(name="vendor", takes="graph", gives="graph", run="vendor:run", options=Settings)]
'''


@pytest.mark.parametrize("template", TEMPLATES)
def test_each_template_is_valid_and_overwrites_nothing(tmp_path, template):
    write_template(template, tmp_path)
    jsonschema.validate(make_plan(tmp_path / "recipe.yaml").document.data, recipe_schema())
    (tmp_path / "recipe.yaml").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        write_template(template, tmp_path)
    assert (tmp_path / "recipe.yaml").read_text() == "mine"


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.name)
def test_the_schema_takes_the_shipped_recipes(recipe):
    assert jsonschema.Draft202012Validator(recipe_schema()).is_valid(read_recipe(recipe).data)


def test_an_installed_plugin_is_shown_completed_and_in_the_schema(project):
    project.add_plugin("vendor", PLUGIN)
    shown = project.deploy("plugins", "show", "vendor").stdout
    assert "lanes: integer (default: 4)" in shown and "How wide the accelerator is." in shown
    words = {"COMP_WORDS": "deploy plugins show ven", "COMP_CWORD": "3"}
    assert project.deploy(_DEPLOY_COMPLETE="complete_bash", **words).stdout.split() == ["vendor"]

    validator = jsonschema.Draft202012Validator(json.loads(project.deploy("schema").stdout))
    recipe = read_recipe(project.recipe).data
    stages = [{"lanes": 8, "id": "wide"}, {"lanes": "many"}, {"lane": 8}, {"uses": "vendr"}]
    verdicts = [validator.is_valid(recipe | {"stages": [{"uses": "vendor"} | s]}) for s in stages]
    assert verdicts == [True, False, False, False]
