"""The public interface of the modelpress that is importable, as data, and what breaks it.

An interface maps a path, such as `modelpress.api/Stage/(name)` or `deploy/run/--json`, to facts.
"""

import contextlib
import dataclasses
import gc
import importlib
import inspect
import io
import json
import math
import operator
import re
import runpy
import sys

import pydantic

MODULES = ("modelpress", "modelpress.api", "modelpress.testing")
OPERATORS = {f"__{name}__" for name in "call getitem len iter contains enter exit".split()}  # noqa: SIM905
# For each bound of a JSON Schema, whether a new value of it takes all that an old one took.
BOUNDS = {
    **dict.fromkeys(("minimum", "exclusiveMinimum", "minItems", "minLength"), operator.le),
    **dict.fromkeys(("maximum", "exclusiveMaximum", "maxItems", "maxLength"), operator.ge),
    **dict.fromkeys(("type", "const", "pattern"), operator.eq),
}


def interface():
    recipe = recipe_keys(json.loads(deploy("schema")))
    return dict([*_names(), *_hooks(), *commands(), *recipe.items()])


def breaks(old, new):
    """How code, scripts and recipes that were written for `old` would fail with `new`."""
    for path, facts in old.items():
        if path in new:
            for fact, before in facts.items():
                if not _kept(fact, before, now := new[path].get(fact)):
                    yield f"{path}: {fact} was {before!r}, and is {now!r}"
        elif "/" not in path or _parent(path) in new:
            yield f"{path} is gone"
    for path, facts in new.items():
        if facts.get("required") and _parent(path) in old and "required" not in old.get(path, {}):
            yield f"{path} has become required"


def _parent(path):
    return path.rpartition("/")[0]


def _kept(fact, before, now):
    if fact == "accepts":
        return all(any(_covers(new, old) for new in now or []) for old in before)
    if fact in ("bases", "holds"):
        return set(before) <= set(now or [])
    return fact == "required" or before == now


def _covers(new, old):
    if (old.get("type"), new.get("type")) == ("integer", "number"):
        old = old | {"type": "number"}
    if type(choice := old.get("const")) in (int, float):
        old = old | {"minimum": choice, "maximum": choice}
        old |= {"exclusiveMinimum": math.nextafter(choice, -math.inf)}
    return all(key in old and BOUNDS[key](bound, old[key]) for key, bound in new.items())


def _names():
    for module in map(importlib.import_module, MODULES):
        yield module.__name__, {}
        for name in module.__all__:
            yield from describe(f"{module.__name__}/{name}", getattr(module, name))


def describe(path, value):
    """The entries for a class, a module, a function or a constant."""
    if inspect.isclass(value):
        yield from _class(path, value)
    elif inspect.ismodule(value):
        yield path, {}
        for name, member in vars(value).items():
            if not name.startswith("_") and getattr(member, "__module__", None) == value.__name__:
                yield from describe(f"{path}/{name}", member)
    elif inspect.isroutine(value):
        yield from _function(path, _parameters(value))
    else:
        yield path, {"holds": list(value)} if isinstance(value, tuple | list | dict) else {}


def _parameters(function):
    with contextlib.suppress(ValueError):  # An exception's constructor has no signature.
        return list(inspect.signature(function).parameters.values())
    return []


def _function(path, parameters, factories=None, **facts):
    yield path, {"callable": True, **facts}
    for position, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{path}/({'*' if parameter.kind is parameter.VAR_POSITIONAL else '**'})", {}
            continue
        found = {} if parameter.kind is parameter.KEYWORD_ONLY else {"position": position}
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            found["keyword"] = True
        if parameter.default is parameter.empty:
            found["required"] = True
        else:
            default = (factories or {}).get(parameter.name, lambda p=parameter: p.default)()
            found["default"] = _default(default)
        yield f"{path}/({parameter.name})", found


def _default(value):
    """Where a class or a function lives is private, and so is a function's name."""
    if inspect.isroutine(value):
        return "a function"
    return value.__name__ if inspect.isclass(value) else repr(value)


def _class(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith(("modelpress", "tests"))]
    fields, frozen = {}, issubclass(cls, tuple)
    if dataclasses.is_dataclass(cls):
        fields, frozen = cls.__dataclass_fields__, cls.__dataclass_params__.frozen
    elif issubclass(cls, pydantic.BaseModel):
        fields, frozen = cls.model_fields, cls.model_config.get("frozen")
    factories = {k: f.default_factory for k, f in fields.items() if callable(f.default_factory)}
    public = [*importlib.import_module("modelpress.api").__all__, "BaseModel"]
    bases = [
        base.__name__
        for base in cls.__mro__[1:-1]
        if base.__name__ in public or base.__module__ == "builtins"
    ]
    yield from _function(path, _parameters(cls), factories, **({"bases": bases} if bases else {}))

    names = set(fields)
    for base in ours:
        names |= {*vars(base), *inspect.get_annotations(base)}
        for method in filter(None, map(vars(base).get, ("__init__", "__post_init__"))):
            with contextlib.suppress(OSError, TypeError):  # A dataclass's has no source.
                for targets in re.findall(r"^ +(self\..*?) = ", inspect.getsource(method), re.M):
                    names |= set(re.findall(r"self\.(\w+)(?![\w.\[])", targets))
    for name in sorted(names - {"model_config", "model_post_init"}):
        if name.startswith("_") and name not in OPERATORS:
            continue
        member = None if name in fields else inspect.getattr_static(cls, name, None)
        if isinstance(member, classmethod | staticmethod):
            yield from _function(f"{path}/{name}", _parameters(getattr(cls, name)))
        elif inspect.isfunction(member):
            yield from _function(f"{path}/{name}", _parameters(member)[1:])
        else:
            assignable = member.fset if isinstance(member, property) else not frozen
            yield f"{path}/{name}", {"assignable": True} if assignable else {}


def _hooks():
    """Pluggy passes arguments by name, and only those that a plugin asks for."""
    for name, hook in vars(importlib.import_module("modelpress.host.hooks")).items():
        if name.startswith("modelpress_"):
            yield name, {}
            yield from ((f"{name}/({argument.name})", {}) for argument in _parameters(hook))


def deploy(*arguments):
    """What a command that only prints would print, without the cost of a process."""
    argv, thresholds = sys.argv, gc.get_threshold()
    sys.argv = ["deploy", *map(str, arguments)]
    try:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            runpy.run_module("modelpress", run_name="__main__")
    except SystemExit as ended:
        assert not ended.code, printed.getvalue()
    finally:
        sys.argv = argv
        gc.set_threshold(*thresholds)
    return printed.getvalue()


def commands(path="deploy"):
    yield path, {}
    text = deploy(*path.split("/")[1:], "--help")
    assert "\nOptions:\n" in text, "the help is drawn for a terminal: unset FORCE_COLOR and omit -s"
    for title, body in re.findall(r"^(Arguments|Options|Commands):\n((?:  .*\n)+)", text, re.M):
        for position, row in enumerate(re.split(r"\n  (?=\S)", body.strip())):
            head, row = re.split(r"  |\n", row)[0], " ".join(row.split())
            facts = {"required": True} if re.search(r"\brequired\]$", row) else {}
            if default := re.search(r"\[default: ([^;\]]*)", row):
                facts["default"] = default[1]
            if title == "Commands":
                yield from commands(f"{path}/{head}")
            elif title == "Arguments":
                yield f"{path}/({position})", facts | ({"many": True} if "..." in head else {})
            else:
                facts["takes_value"] = not head.split()[-1].startswith("-")
                yield from ((f"{path}/{flag}", facts) for flag in re.findall(r"-[\w-]+", head))


def recipe_keys(schema):
    found = {}
    _add_keys(found, "recipe", schema, schema.get("$defs"))
    return found


def _add_keys(found, path, schema, definitions):
    """Add the values that a JSON Schema accepts at `path`, and all the keys below it."""
    if not isinstance(schema, dict):
        return
    facts = found.setdefault(path, {"accepts": []})
    if "default" in schema:
        facts["default"] = json.dumps(schema["default"])
    if "$ref" in schema:
        _add_keys(found, path, definitions[schema["$ref"].rpartition("/")[2]], definitions)
        return
    for alternative in schema.get("anyOf", []):
        _add_keys(found, path, alternative, definitions)
    if "anyOf" not in schema:
        form = {key: schema[key] for key in BOUNDS if key in schema}
        forms = [form | {"const": c} for c in schema["enum"]] if "enum" in schema else [form]
        facts["accepts"] += [form for form in forms if form not in facts["accepts"]]
    below = {"[]": schema.get("items"), "*": schema.get("additionalProperties")}
    for case in schema.get("allOf", []):
        below[f"uses={case['if']['properties']['uses']['const']}"] = case["then"]
    for key, part in (below | schema.get("properties", {})).items():
        if part:
            _add_keys(found, f"{path}/{key}", part, definitions)
    for key in schema.get("required", []):
        found.setdefault(f"{path}/{key}", {"accepts": []})["required"] = True
