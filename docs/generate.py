"""Writes the reference pages from the code: run `make docs`."""

import dataclasses
import importlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, get_args

import griffe
import typer
from pydantic import BaseModel

import modelpress
from modelpress.api import DataSource, Metric, ModelOptions, ModelSource, Scheme, Stage, Task
from modelpress.cli.commands import app
from modelpress.host.listing import describe_options
from modelpress.host.metric_catalog import installed_metrics
from modelpress.host.registry import KINDS, registry
from modelpress.recipe.schema import Recipe

FOLDER = Path(__file__).parent
NOTICE = "<!-- Written from the code by `make docs`. -->"

MODULES = ("modelpress", "modelpress.api", "modelpress.testing")
# The names of `modelpress.api` are grouped by the part of the host that defines them.
GROUPS = {
    "Declarations and options": ("host", "options", "recipe"),
    "Running a stage": ("runner", "errors", "cpu"),
    "Models and samples": ("sources",),
    "Graphs": ("ir",),
    "Ops": ("ops",),
    "Rewriting and quantizing graphs": ("passes",),
    "Importing from PyTorch": ("aten", "torch_internals"),
    "Builds": ("builds", "serving"),
    "Runs and reports": ("results", "reports"),
}
OTHER_GROUP = "Other names"
OPERATORS = ("__call__", "__getitem__", "__len__", "__iter__", "__contains__")
# The name leads each row. The others say nothing about the result, or only how reports print it.
UNLISTED_FIELDS = {
    *("name", "packages", "needs", "perfect"),
    *("title", "short_title", "decimals", "in_table", "gives_way_to"),
}
STAGE_GROUPS = {
    "Importers": ("model", "graph"),
    "Passes": ("graph", "graph"),
    "Targets": ("graph", "build"),
    "Measuring": ("builds", "metrics"),
}

Blocks = Iterator[str]
"""Headings, paragraphs and tables of Markdown."""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Without the columns that are empty in every row."""
    rows = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    kept = [index for index in range(len(header)) if any(row[index] for row in rows)]
    lines = [f"| {' | '.join(row[index] for index in kept)} |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(kept) + "|", *lines[1:]]) if rows else ""


def code(text: Any) -> str:
    return "" if text in (None, "") else f"`{text}`"


def built_in(kind: type) -> list[Any]:
    own = [plugin for plugin in registry().plugins if plugin.distribution == "modelpress"]
    return [found for plugin in own for found in plugin.declarations if type(found) is kind]


def built_in_metrics() -> list[Metric]:
    """Those of the host and the built-in plugins, with their drops, in the reports' order."""
    others = [plugin for plugin in registry().plugins if plugin.distribution != "modelpress"]
    foreign = {d.name for plugin in others for d in plugin.declarations if type(d) is Metric}
    foreign |= {f"{name}_drop" for name in foreign}
    return [metric for name, metric in installed_metrics().items() if name not in foreign]


def nested_models(model: type[BaseModel]) -> dict[str, type[BaseModel]]:
    """The options that are mappings with keys of their own, or lists of such."""

    def within(annotation: Any) -> list[type[BaseModel]]:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            return [annotation]
        return [found for argument in get_args(annotation) for found in within(argument)]

    found = {f.alias or name: within(f.annotation) for name, f in model.model_fields.items()}
    nested = {key: models[0] for key, models in found.items() if models}
    # Within a plugin's options, an entry with `uses` has the keys of whatever it names.
    return {k: m for k, m in nested.items() if model is Recipe or "uses" not in m.model_fields}


def option_table(model: Any, without: Iterable[str] = ()) -> str:
    rows = [row for row in describe_options(model) if row[0] not in without]
    return table(["Option", "Type", "Default", "Meaning"], [[code(k), *rest] for k, *rest in rows])


def with_options(declaration: Any, without: Iterable[str] = ()) -> Blocks:
    yield f"### {declaration.name}"
    yield declaration.summary
    yield from option_tables(declaration.options, without)


def option_tables(options: type[BaseModel], without: Iterable[str] = ()) -> Blocks:
    yield option_table(options, without)
    for key, model in nested_models(options).items():
        if key not in without:
            yield f"The keys of `{key}`:"
            yield option_table(model)


def stages_page() -> Blocks:
    yield "# Stages"
    yield (
        "`deploy plugins show STAGE` prints the same for any installed stage or source. Every "
        "stage also\ntakes [`id`, `from` and `cache`](recipe-keys.md#stages)."
    )
    for title, flow in STAGE_GROUPS.items():
        yield f"## {title}"
        for stage in built_in(Stage):
            if (stage.takes, stage.gives) == flow:
                yield from with_options(stage)


def recipe_keys_page() -> Blocks:
    yield "# Recipe keys"
    yield "[Recipes](recipes.md) explains how they work together."
    yield option_table(Recipe)
    further = {
        "model": "its [source](sources.md#model-sources)",
        "data": "its [source](sources.md#data-sources)",
        "stages": "the [stage](stages.md)",
    }
    for key, model in nested_models(Recipe).items():
        yield f"## {key}"
        yield option_table(model)
        if key in further:
            yield f"Every other key is an option of {further[key]}."


def sources_page() -> Blocks:
    yield "# Sources"
    yield "The options of `model` and `data`. [Models](models.md) and [data](data.md) explain them."
    yield "## Model sources"
    yield "Each takes these options, besides its own."
    yield option_table(ModelOptions)
    for key, model in nested_models(ModelOptions).items():
        yield f"### model.{key}"
        yield option_table(model)
    shared = [row[0] for row in describe_options(ModelOptions)]
    for source in built_in(ModelSource):
        yield from with_options(source, without=shared)
    yield "## Data sources"
    for source in built_in(DataSource):
        yield from with_options(source)


def declared_value(value: Any) -> str:
    """A field of a declaration, for a user to read. Implementations are left out."""
    if callable(value) or value is None or re.fullmatch(r"[\w.]+:[\w.]+", str(value)):
        return ""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        shown = {key: declared_value(item) for key, item in value.items()}
        return ", ".join(f"{key}: {text}" for key, text in shown.items() if text)
    if isinstance(value, set | frozenset):
        value = sorted(value)
    if isinstance(value, tuple | list):
        return ", ".join(filter(None, map(declared_value, value)))
    return json.dumps(value) if isinstance(value, bool) else str(value)


def declarations_page() -> Blocks:
    yield "# Tasks, metrics and schemes"
    yield "These are built in. `deploy plugins list` also shows those of other plugins."
    listed = {Task: built_in(Task), Metric: built_in_metrics(), Scheme: built_in(Scheme)}
    for kind, declarations in listed.items():
        yield f"## {KINDS[kind][0].capitalize()}s"
        yield f"The columns are fields of [`{kind.__name__}`](api.md#{kind.__name__.lower()})."
        fields = [f.name for f in dataclasses.fields(kind) if f.name not in UNLISTED_FIELDS]
        rows = [
            [code(found.name), *(declared_value(getattr(found, field)) for field in fields)]
            for found in declarations
        ]
        yield table([code(field) for field in ("name", *fields)], rows)
        sharing: dict[type[BaseModel], list[str]] = {}
        for found in declarations:
            if hasattr(found, "options") and found.options.model_fields:
                sharing.setdefault(found.options, []).append(code(found.name))
        for options, names in sharing.items():
            yield f"The options of {', '.join(names)}:"
            yield from option_tables(options)


def command_blocks(name: str, command: Any) -> Blocks:
    # A plugin's command is imported only when it gets a context.
    context = command.make_context(name, [], resilient_parsing=True)
    command, usage, rows = context.command, [name], []
    for parameter in command.params:
        default = parameter.default
        default = "" if default is None or default is False else code(default)
        value = (parameter.metavar or parameter.name).upper()
        if parameter.param_type_name == "argument":
            usage.append(value if parameter.required else f"[{value}]")
            if parameter.help or default:
                rows.append((code(value), default, parameter.help or ""))
        elif not parameter.hidden:
            flag = ", ".join(parameter.opts) + ("" if parameter.is_flag else f" {value}")
            rows.append((code(flag), default, parameter.help or ""))
    words = command.list_commands(context) if hasattr(command, "list_commands") else []
    commands = {word: command.get_command(context, word) for word in words}
    yield f"## {name}"
    yield f"`{' '.join(usage + ['COMMAND'] * bool(commands))}`: {command.help}"
    yield table(["Argument", "Default", "Meaning"], dict.fromkeys(rows))
    yield command.epilog or ""
    for word, inner in commands.items():
        yield from command_blocks(f"{name} {word}", inner)


def commands_page() -> Blocks:
    yield "# Commands"
    yield "Each takes `--help`. [Recipes](recipes.md) and [tracking](tracking.md) say more."
    yield from command_blocks("deploy", typer.main.get_command(app))


@cache
def package() -> Any:
    """The source as griffe reads it: only the source has the docstrings of fields and constants."""
    return griffe.load("modelpress", search_paths=[Path(modelpress.__file__).parents[1]])


def definition(member: Any) -> Any:
    return member.final_target if member.is_alias else member


def public_names(module: str) -> dict[str, Any]:
    source = package().modules_collection[module]
    return {name: definition(source[name]) for name in importlib.import_module(module).__all__}


def hooks() -> dict[str, Any]:
    members = package()["host.hooks"].members
    return {name: hook for name, hook in members.items() if name.startswith("modelpress_")}


def public_members(cls: Any) -> dict[str, Any]:
    """A module's own, or a class's with those of its bases, in the order of their fields."""
    if cls.is_module:
        own = {name: member for name, member in cls.members.items() if not member.is_alias}
        return {name: member for name, member in own.items() if not name.startswith("_")}
    return {
        name: definition(member)
        for owner in reversed([cls, *cls.mro()])
        for name, member in owner.members.items()
        if (name in OPERATORS or not name.startswith("_")) and name != "model_config"
    }


def docstring(member: Any) -> str:
    return member.docstring.value if member.docstring else ""


def signature(name: str, parameters: Iterable[Any], returns: Any = None, typed: bool = True) -> str:
    kind, parts, last = griffe.ParameterKind, [], None
    for parameter in (each for each in parameters if each.name not in ("self", "cls")):
        if last is kind.positional_only and parameter.kind is not last:
            parts.append("/")
        if parameter.kind is kind.keyword_only and last not in (
            parameter.kind,
            kind.var_positional,
        ):
            parts.append("*")
        last = parameter.kind
        stars = {kind.var_positional: "*", kind.var_keyword: "**"}.get(last, "")
        annotation = f": {parameter.annotation}" if typed and parameter.annotation else ""
        has_default = typed and not stars and parameter.default is not None
        default = f" = {default_of(parameter.default)}" if has_default else ""
        parts.append(f"{stars}{parameter.name}{annotation}{default}")
    parts += ["/"] * (last is kind.positional_only)
    return f"{name}({', '.join(parts)})" + (f" -> {returns}" if returns else "")


def default_of(expression: Any) -> str:
    """The value within `field(...)` or `Field(...)`. One with a private name is `...`."""
    if isinstance(expression, griffe.ExprCall) and str(expression.function).lower() == "field":
        given = {getattr(each, "name", "default"): each for each in expression.arguments}
        if factory := given.get("default_factory"):
            return default_of(f"{factory.value}()")
        expression = given.get("default")
        if isinstance(expression, griffe.ExprKeyword):
            expression = expression.value
    text = "" if expression is None else str(expression)
    return "..." if text.startswith("_") else {"list()": "[]", "dict()": "{}"}.get(text, text)


def attribute_row(name: str, attribute: Any, cls: Any) -> list[str]:
    parameter = cls.parameters[name] if name in cls.parameters else None  # noqa: SIM401
    annotation = attribute.annotation or (parameter and parameter.annotation)
    # What a written `__init__` assigns is no default.
    declared = "class-attribute" in attribute.labels or (parameter and "dataclass" in cls.labels)
    default = default_of(attribute.value) if declared else ""
    return [code(name), code(plain_type(annotation)), code(default), docstring(attribute)]


def plain_type(annotation: Any) -> Any:
    """Without the validators in `Annotated`."""
    if isinstance(annotation, griffe.ExprBinOp):
        return f"{plain_type(annotation.left)} | {plain_type(annotation.right)}"
    if isinstance(annotation, griffe.ExprSubscript) and str(annotation.left) == "Annotated":
        return annotation.slice.elements[0]
    return annotation


def class_blocks(name: str, cls: Any, constructor: bool = True) -> Blocks:
    if constructor and "__init__" in cls.all_members:
        # A dataclass's types and defaults are in its table.
        yield code(signature(name, cls.parameters, typed="dataclass" not in cls.labels))
    yield docstring(cls)
    # A private base's members are shown as the class's own. A public one has its own section.
    private = {base.name for base in cls.mro()} - set(public_names("modelpress.api"))
    bases = [code(base) for base in cls.bases if str(base) not in private]
    yield f"Extends {' and '.join(bases)}." if bases else ""
    members = public_members(cls).items()
    members = [(key, m) for key, m in members if m.parent is cls or m.parent.name in private]
    rows = [attribute_row(key, member, cls) for key, member in members if member.is_attribute]
    yield table(["Attribute", "Type", "Default", "Meaning"], rows)
    methods = []
    for key, member in ((key, member) for key, member in members if member.is_function):
        called = f"{name}.{key}" if member.labels & {"classmethod", "staticmethod"} else key
        text = f"`{signature(called, member.parameters, member.returns)}`: {docstring(member)}"
        methods.append(f"- {' '.join(text.split()).removesuffix(':')}")
    yield "\n".join(methods)


def name_blocks(name: str, member: Any) -> Blocks:
    yield f"### {name}"
    if member.is_class:
        yield from class_blocks(name, member)
        return
    if member.is_module:
        yield docstring(member)
        for key, inner in public_members(member).items():
            yield from name_blocks(f"{name}.{key}", inner)
        return
    if member.is_function:
        yield code(signature(name, member.parameters, member.returns))
    elif not re.search(r"\b_", str(member.value)):
        yield code(f"{name} = {member.value}")
    yield docstring(member)


def loaded_build() -> Any:
    """What `modelpress.load` returns. Its members are public, though its class is not."""
    returns = public_names("modelpress")["load"].returns
    return definition(package().modules_collection[returns.canonical_path])


def api_page() -> Blocks:
    yield "# API reference"
    yield (
        "Every public name and hook. All are [promised](architecture.md#what-is-promised), and "
        "[Plugins](plugins.md)\nshows them in use. The names between [Hooks](#hooks) and "
        "[modelpress.testing](#modelpresstesting) are those of `modelpress.api`."
    )
    top, api, testing = map(public_names, MODULES)
    groups: dict[str, dict[str, Any]] = {title: {} for title in (*GROUPS, OTHER_GROUP)}
    for name, member in api.items():
        part = member.path.split(".")[1]
        title = next((title for title, parts in GROUPS.items() if part in parts), OTHER_GROUP)
        groups[title][name] = member
    sections = {"modelpress": top, "Hooks": hooks(), **groups, "modelpress.testing": testing}
    for title, names in sections.items():
        yield f"## {title}" if names else ""
        for name, member in names.items():
            yield from name_blocks(name, member)
        if names is top:
            yield f"### {loaded_build().name}"
            yield "What `load` returns."
            yield from class_blocks(loaded_build().name, loaded_build(), constructor=False)


def undocumented() -> dict[str, list[str]]:
    """What the pages show without a word of explanation."""
    names = {name: member for m in MODULES for name, member in public_names(m).items()} | hooks()
    names[loaded_build().name] = loaded_build()
    members = [
        m
        for cls in names.values()
        if cls.is_class or cls.is_module
        for m in public_members(cls).values()
    ]
    models = [Recipe, *(d.options for k in KINDS for d in built_in(k) if hasattr(d, "options"))]
    for model in models:
        models += [inner for inner in nested_models(model).values() if inner not in models]
    options = [(model, *field) for model in models for field in model.model_fields.items()]
    return {
        "names": sorted(name for name, member in names.items() if not docstring(member)),
        "members": sorted({f"{m.parent.name}.{m.name}" for m in members if not docstring(m)}),
        "options": sorted({f"{m.__name__}.{key}" for m, key, f in options if not f.description}),
    }


PAGES = {
    "api.md": api_page,
    "commands.md": commands_page,
    "recipe-keys.md": recipe_keys_page,
    "sources.md": sources_page,
    "stages.md": stages_page,
    "tasks-metrics-schemes.md": declarations_page,
}


def page(name: str) -> str:
    return f"{NOTICE}\n" + "\n\n".join(filter(None, PAGES[name]())) + "\n"


if __name__ == "__main__":
    for name in PAGES:
        (FOLDER / name).write_text(page(name), encoding="utf-8")
