"""pluggy's wrappers and ordering, on each sort of hook."""

import sys

import pytest

from modelpress import InputError
from modelpress.api import Stage, lowering_rules
from modelpress.host.registry import registry
from tests.projects import forget_plugins, ran

HEAD = "import dataclasses\nfrom modelpress.api import Stage, hookimpl\n"

EDITOR = f"""{HEAD}
@hookimpl(wrapper=True)
def modelpress_stages():
    stages = [stage for answer in (yield) for stage in answer if stage.name != "prune"]
    added = Stage(name="added", takes="graph", gives="graph", run="editor:run")
    return [[dataclasses.replace(stage, summary="edited") for stage in stages], [added]]
"""


def rules(name, flags=""):
    return f"""{HEAD}
@hookimpl({flags})
def modelpress_lowering_rules(target):
    return {{"shared": "{name}", "{name}": target}}
"""


def wrapper(hook, body, flags="wrapper=True"):
    return f"{HEAD}@hookimpl({flags})\ndef modelpress_{hook}():\n    {body}\n"


def errors():
    return {plugin.name: plugin.error for plugin in registry().plugins if plugin.error}


def test_a_wrapper_edits_adds_and_removes_stages_and_each_keeps_its_owner(project):
    project.add_plugin("editor", EDITOR)
    onnx, added = (registry().find(Stage, name) for name in ("onnx", "added"))
    assert (onnx.summary, registry().owner(onnx).name) == ("edited", "onnx")
    assert registry().owner(added).name == "editor"
    with pytest.raises(InputError, match="there is no stage 'prune'"):
        registry().find(Stage, "prune")


@pytest.mark.parametrize("hook", ["stages", "lowering_rules"])
def test_a_wrapper_is_part_of_the_cache_keys(project, hook):
    project.write_recipe(["torchscript"])
    project.add_plugin("editor", wrapper(hook, "return (yield)"))
    project.run()
    assert ran(project.run()) == []
    project.add_plugin("editor", wrapper(hook, "return list((yield))"))
    assert ran(project.run()) == ["torchscript"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("raise KeyError('early'); yield", "early"),
        ("[answer.clear() for answer in (yield)]; raise SystemExit('late')", "late"),
        ("yield", "must return a list"),
        ("return [['onnx'], *(yield)]", "must return a list of Stage"),
        ("return; yield", "must yield once"),
        ("yield; yield", "must yield once"),
    ],
)
def test_a_broken_wrapper_is_listed_and_leaves_no_trace(project, body, cause):
    forget_plugins()
    stages = registry().names(Stage)
    project.add_plugin("broken", wrapper("stages", body) + rules("broken"))
    assert list(errors()) == ["broken"] and cause in errors()["broken"]
    assert (registry().names(Stage), lowering_rules("any")) == (stages, {})


def test_a_plugin_that_breaks_in_a_later_hook_has_its_edits_undone(project):
    project.add_plugin("editor", EDITOR + wrapper("runtimes", "raise OSError('no SDK')", ""))
    assert errors() == {"editor": "OSError: no SDK"}
    assert registry().find(Stage, "prune").summary != "edited"


@pytest.mark.parametrize(
    ("first", "last", "winner"),
    [("", "", "zz"), ("tryfirst=True", "", "aa"), ("", "trylast=True", "aa")],
)
def test_of_two_rules_the_last_name_wins_unless_told_otherwise(project, first, last, winner):
    project.add_plugin("aa", rules("aa", first))
    project.add_plugin("zz", rules("zz", last))
    assert lowering_rules("t") == {"shared": winner, "aa": "t", "zz": "t"}


@pytest.mark.parametrize(
    ("flags", "body"),
    [
        ("wrapper=True", "return [{'shared': 'wrapped'}, *(yield)]"),
        ("hookwrapper=True", "(yield).get_result().insert(0, {'shared': 'wrapped'})"),
    ],
)
def test_a_wrapper_of_rules_works_beside_plugins_that_raise(project, flags, body):
    project.add_plugin("aa", rules("aa"))
    project.add_plugin("good", wrapper("lowering_rules", body, flags))
    project.add_plugin("inner", wrapper("lowering_rules", "(yield)[0].clear(); 1 / 0"))
    project.add_plugin("zz", wrapper("lowering_rules", "return 7", ""))
    assert lowering_rules("t") == {"shared": "wrapped", "aa": "t"}
    plain, wrapping = registry().failures
    assert "'zz'" in plain and "failed in modelpress_lowering_rules: TypeError" in plain
    assert "'inner'" in wrapping and "ZeroDivisionError" in wrapping


def test_observers_are_called_by_name_inside_their_wrappers(project):
    around = f"""{HEAD}
seen = []

@hookimpl(wrapper=True)
def modelpress_run_finished(manifest):
    seen.append("before")
    yield
    seen.append(manifest["status"])
"""
    project.add_plugin("around", around)
    for name, flags in (("aa", "trylast=True"), ("bb", ""), ("cc", ""), ("dd", "tryfirst=True")):
        body = f"import around; around.seen.append('{name}'); assert '{name}' != 'bb'"
        project.add_plugin(name, wrapper("run_finished", body, flags))
    project.write_recipe(["torchscript"])
    assert project.run()["status"] == "passed"
    assert sys.modules["around"].seen == ["before", "dd", "bb", "cc", "aa", "passed"]
