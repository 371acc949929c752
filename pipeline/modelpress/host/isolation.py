"""Keeps one plugin's exception from ending a hook call, as pluggy alone would let it."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Generator, Iterator
from types import ModuleType
from typing import Any

import pluggy

from modelpress.host.hooks import hookimpl


def isolated(
    found: pluggy.HookImpl,
    spec: Callable[..., Any],
    accept: Callable[[Any], Any] | None,
    blame: Callable[[BaseException], None],
) -> ModuleType:
    """A pluggy plugin that stands in for one hook implementation, and never raises.

    `accept` checks each answer and returns what to keep; it is None if the hook has no answers.
    An implementation that fails is given to `blame`, and the call goes on as if it were absent.
    """

    @contextlib.contextmanager
    def guard() -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # noqa: BLE001 - a plugin may raise anything
            blame(error)

    def call(values: tuple[Any, ...]) -> Any:
        given = dict(zip(inspect.signature(spec).parameters, values, strict=True))
        optional = {name: given[name] for name in found.kwargnames if name in given}
        return found.function(*(given[name] for name in found.argnames), **optional)

    def plain(*values: Any) -> Any:
        with guard():
            if (answer := call(values)) and accept:
                return accept(answer)
        return None

    # In pluggy's older style, whose `Result` can serve wrappers of either style.
    def wrapper(*values: Any) -> Generator[None, pluggy.Result[list[Any]], None]:
        paused = None
        with guard():
            paused = _start(call(values))
        outcome = yield
        if paused is None or outcome.exception:
            return
        answers = outcome.get_result()
        outcome.force_result(list(map(copy.copy, answers)))  # It may fail halfway through an edit.
        with guard():
            returned = _resume(paused, outcome if found.hookwrapper else outcome.get_result())
            changed = outcome.get_result() if found.hookwrapper else returned
            if accept:
                if not isinstance(changed, list):
                    raise TypeError("a wrapper must return a list with an answer for each plugin")
                answers = [accept(answer) for answer in changed if answer]
        outcome.force_result(answers)

    wraps = found.wrapper or found.hookwrapper
    mark = hookimpl(hookwrapper=wraps, tryfirst=found.tryfirst, trylast=found.trylast)
    plugin = ModuleType(f"{found.plugin_name} {id(found)}")
    function: Any = wrapper if wraps else plain
    setattr(plugin, spec.__name__, mark(functools.wraps(spec)(function)))
    return plugin


def _start(wrapper: Generator[None, Any, Any]) -> Generator[None, Any, Any]:
    for _ in wrapper:
        return wrapper
    raise RuntimeError("a wrapper must yield once, and this one did not")


def _resume(wrapper: Generator[None, Any, Any], value: Any) -> Any:
    try:
        wrapper.send(value)
    except StopIteration as end:
        return end.value
    raise RuntimeError("a wrapper must yield once, and this one did again")
