"""Every model of the zoo, through the executor, against PyTorch."""

import pytest

from modelpress.api import execute
from tests.zoo import CASES, assert_matches


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_matches_pytorch(case):
    graph = case.graph()
    assert_matches(lambda *arrays: execute(graph, arrays), case)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.kind == "cases"])
def test_the_converter_traps_need_no_fallback(name):
    assert [node.op for node in CASES[name].graph().walk() if "::" in node.op] == []
