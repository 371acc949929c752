"""Names, signatures, hooks, commands and recipe keys may be added to, and never changed."""

import json
import pkgutil
from dataclasses import dataclass, field
from typing import Literal

import pytest
from pydantic import Field, create_model

from tests.compatibility.interface import breaks, describe, interface, recipe_keys
from tests.compatibility.recorded import FOLDER, RELEASES

IMPORTS = {name for release in RELEASES for name in (release / "imports.txt").read_text().split()}

# Changes in how something is written that leave its meaning as it was. Each needs a test of that.
SAME_MEANING = {
    # The scheme supplies the bits: `test_a_scheme_rounds_to_the_bits_that_it_did`.
    "recipe/stages/[]/uses=quantize/bits: default was '8', and is 'null'",
    # One more empty list: builds without it open in `test_formats`.
    "modelpress.api/BuildInfo/(input_checks): default was 'InputChecks(lookups=[], no_nan={}, "
    "formulas={})', and is 'InputChecks(lookups=[], no_nan={}, narrowed=[], formulas={})'",
}


@pytest.fixture(scope="module")
def current():
    return interface()


@pytest.mark.parametrize(
    "file", sorted(FOLDER.glob("*/interface.json")), ids=lambda file: file.parent.name
)
def test_nothing_that_was_public_is_broken(file, current):
    found = sorted(set(breaks(json.loads(file.read_text()), current)) - SAME_MEANING)
    assert not found, "\n".join(found)


@pytest.mark.parametrize("name", sorted(IMPORTS))
def test_what_users_were_told_to_import_is_still_there(name):
    assert pkgutil.resolve_name(name) is not None


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (lambda a=0, b=1, c=2, d=3, *, e=4: 0, []),
        (lambda a, b=1: 0, ["f/(c) is gone"]),
        (lambda a, b=5, *, c=2: 0, ["f/(b): default was '1', and is '5'"]),
        (lambda a, d=3, b=1, *, c=2: 0, ["f/(b): position was 1, and is 2"]),
        (lambda a, /, b=1, *, c=2: 0, ["f/(a): keyword was True, and is None"]),
        (lambda a, b=1, *, c=2, d: 0, ["f/(d) has become required"]),
    ],
)
def test_a_changed_signature_is_found(later, expected):
    earlier = dict(describe("f", lambda a, b=1, *, c=2: 0))
    assert list(breaks(earlier, dict(describe("f", later)))) == expected


def test_a_changed_class_is_found():
    @dataclass
    class Earlier(ValueError):
        sizes: list = field(default_factory=list)

        def __post_init__(self):
            self.total = sum(self.sizes)

        def __len__(self):
            return len(self.sizes)

    @dataclass(frozen=True)
    class Later:
        sizes: dict = field(default_factory=dict)

    assert list(breaks(dict(describe("C", Earlier)), dict(describe("C", Later)))) == [
        "C: bases was ['ValueError', 'Exception', 'BaseException'], and is None",
        "C/(sizes): default was '[]', and is '{}'",
        "C/__len__ is gone",
        "C/sizes: assignable was True, and is None",
        "C/total is gone",
    ]


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        ({"mode": (str, "a"), "count": (float, Field(2, ge=0)), "new": (int, 0)}, False),
        ({"mode": (Literal["a", "c"], "a")}, True),
        ({"mode": (Literal["a", "b"], "b")}, True),
        ({"count": (int, Field(2, ge=2))}, True),
        ({"count": (int, Field(2, ge=1, le=9))}, True),
        ({"new": (int, ...)}, True),
        ({"bits": (int, Field(8, gt=0, le=8))}, False),
        ({"bits": (int, Field(8, gt=4, le=8))}, True),
    ],
)
def test_an_option_that_takes_less_is_found(change, broken):
    fields = {"mode": (Literal["a", "b"], "a"), "count": (int, Field(2, ge=1))}
    fields["bits"] = (Literal[4, 8], 8)
    earlier, later = (
        recipe_keys(create_model("Options", **each).model_json_schema())
        for each in (fields, fields | change)
    )
    assert any(breaks(earlier, later)) == broken
