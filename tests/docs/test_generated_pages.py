"""The pages that `make docs` writes are current and complete."""

import importlib
import json
from dataclasses import dataclass

import pytest

from docs import generate
from tests.compatibility.interface import commands, deploy


@pytest.mark.parametrize("name", generate.PAGES)
def test_the_page_is_current(name):
    written = (generate.FOLDER / name).read_text(encoding="utf-8")
    assert written == generate.page(name), "run `make docs`"


@pytest.mark.parametrize("kind", ["names", "members", "options"])
def test_all_that_is_public_has_a_docstring(kind):
    missing = generate.undocumented()[kind]
    assert not missing, ", ".join(missing)


@pytest.mark.parametrize("module", generate.MODULES)
def test_every_public_name_has_a_heading(module):
    lines = generate.page("api.md").splitlines()
    assert [n for n in importlib.import_module(module).__all__ if f"### {n}" not in lines] == []


def test_all_that_is_built_in_is_listed():
    text = "".join(map(generate.page, generate.PAGES))
    for plugin in json.loads(deploy("plugins", "list", "--json")):
        for item in plugin["provides"] if plugin["distribution"] == "modelpress" else []:
            if item["kind"] in ("stage", "model source", "data source"):
                assert f"### {item['name']}\n" in text
            elif item["kind"] in ("task", "metric", "scheme"):
                assert f"\n| `{item['name']}` |" in text


def test_the_hosts_metrics_and_the_drops_are_listed_and_shared_options_stand_once():
    text = generate.page("tasks-metrics-schemes.md")
    for name in ("size_mb", "macs", "latency_ms", "top1_drop", "top5_drop", "top_k"):
        assert text.count(f"\n| `{name}` |") == 1, name


def test_every_command_and_flag_is_listed():
    text = generate.page("commands.md")
    for path, _ in commands():
        *command, last = path.split("/")
        if not last.startswith(("-", "(")):
            assert f"## {' '.join([*command, last])}\n" in text
        elif last.startswith("--") and last != "--help":
            assert f"`{last}" in text.split(f"## {' '.join(command)}\n")[1].split("\n## ")[0]


def test_a_declarations_fields_are_shown_as_a_recipe_would_write_them():
    @dataclass
    class Rounding:
        bits: tuple[int, ...] = (4, 8)
        symmetric: bool = True
        group: int | None = None
        function: str = "package.module:function"

    assert generate.declared_value(Rounding()) == "bits: 4, 8, symmetric: true"
