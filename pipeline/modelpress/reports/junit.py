"""`junit.xml`: gates, validation and stages as test cases, which every CI system can show."""

from dataclasses import dataclass
from xml.etree import ElementTree

from modelpress.reports.metric_formats import printable
from modelpress.results.manifest import GateRecord, Manifest

_GATE_TAGS = {"passed": None, "missed": "failure", "skipped": "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


@dataclass(frozen=True)
class _Case:
    name: str
    tag: str | None
    """JUnit's word for what went wrong, if anything did."""
    message: str


def render_junit(manifest: Manifest) -> str:
    catalog = manifest.catalog()
    suites = {
        "gates": list(map(_gate_case, manifest.gates)),
        "validation": [
            _Case(build_id, "failure" if build.misses else None, "\n".join(build.misses))
            for build_id, build in manifest.builds.items()
            if build.misses or catalog.show_validation(build.metrics)
        ],
        "stages": [_Case(x.id, "error", x.error) for x in manifest.stages if x.error is not None],
    }
    name = printable(manifest.name)
    everything = [case for cases in suites.values() for case in cases]
    root = ElementTree.Element(
        "testsuites", _counts(everything), name=name, time=f"{manifest.seconds:.3f}"
    )
    for kind, cases in suites.items():
        if cases or kind == "gates":
            _add_suite(root, f"{name}.{kind}", cases)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _gate_case(gate: GateRecord) -> _Case:
    name = f"{gate.metric} [{gate.build}]" if gate.build else gate.metric
    return _Case(name, _GATE_TAGS[gate.outcome], gate.reason)


def _add_suite(root: ElementTree.Element, name: str, cases: list[_Case]) -> None:
    suite = ElementTree.SubElement(root, "testsuite", _counts(cases), name=name)
    seen: dict[str, int] = {}
    for case in cases:
        # Two gates may bound one metric, and viewers merge cases of one name.
        count = seen[case.name] = seen.get(case.name, 0) + 1
        title = printable(case.name if count == 1 else f"{case.name} ({count})")
        element = ElementTree.SubElement(suite, "testcase", classname=name, name=title)
        if case.tag:
            message = printable(case.message)
            ElementTree.SubElement(element, case.tag, message=message).text = message


def _counts(cases: list[_Case]) -> dict[str, str]:
    tags = [case.tag for case in cases]
    return {"tests": str(len(cases))} | {key: str(tags.count(tag)) for key, tag in _COUNTS.items()}
