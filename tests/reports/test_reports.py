from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from modelpress.api import installed_metrics
from modelpress.reports import charts
from modelpress.reports.findings import baseline_caveats, baseline_changes
from modelpress.reports.junit import render_junit
from modelpress.reports.metric_formats import change, figure
from modelpress.reports.page import render_page
from modelpress.reports.summary import render_summary
from modelpress.reports.table import build_rows
from modelpress.reports.writing import append_step_summary, write_reports
from modelpress.results.manifest import Baseline, BuildRecord, GateRecord, StageRecord
from tests.runs import MARKUP, make_build, make_manifest

METRICS = installed_metrics()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def saying(text):
    """A run with `text` wherever a user, a model or a plugin can put any."""
    build = make_build("int8", top1=1.0, latency_ms=1.0, **{text: 2.0})
    build |= {"target": text, "misses": [text], "layers": {"error": {text: 1.0}}}
    return make_manifest(
        name=text,
        recipe={text: text},
        builds={text: build},
        stages=[StageRecord(id=text, uses=text, error=text, warnings=[text], facts={"a": [text]})],
        gates=[GateRecord(metric=text, build=text, value=1, outcome="missed", reason=text)],
        warnings=[text],
        baseline=Baseline(run_id=text, cpu=text, builds={text: {text: 1.0}}),
    )


def as_github_would(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


@pytest.mark.parametrize("render", [render_page, lambda run: as_github_would(render_summary(run))])
def test_users_text_makes_no_markup_and_reads_as_written(render):
    plain, marked = Page(render(saying("harmless" * 9))), Page(render(saying(MARKUP)))
    assert marked.tags == plain.tags
    assert marked.text.count(MARKUP) == plain.text.count("harmless" * 9) > 8


def test_control_codes_reach_no_report(tmp_path):
    write_reports(saying("\x1b[31mred\x00\x07\ufffe\n\n# heading"), tmp_path)
    for report in ("report.html", "summary.md", "junit.xml"):
        text = (tmp_path / report).read_text(encoding="utf-8")
        assert "red" in text
        assert text.replace("\n", "").isprintable()
    assert "h1" not in Page(as_github_would((tmp_path / "summary.md").read_text())).tags


def test_the_page_fetches_nothing():
    html = render_page(make_manifest())
    page = Page(html)
    assert not {"script", "link", "img"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert "url(" not in html
    assert page.tags.count("circle") == 3
    assert all(word in page.text for word in ("passed", "79.50%", "conv1", "3.00 ms"))


def test_a_run_that_made_nothing_still_has_reports(tmp_path):
    stages = [StageRecord(id="onnx", uses="onnx", error="cannot express aten::nonzero")]
    write_reports(make_manifest(status="failed", builds={}, gates=[], stages=stages), tmp_path)
    for report in ("report.html", "summary.md", "junit.xml"):
        assert "cannot express aten" in (tmp_path / report).read_text(encoding="utf-8")


def test_junit_counts_gates_validation_and_stages():
    run = saying(MARKUP)
    run.gates += [
        GateRecord(metric="kl", build="a", value=0.0, outcome="passed"),
        GateRecord(metric="kl", build="a", value=None, outcome="skipped"),
    ]
    root = ElementTree.fromstring(render_junit(run))
    assert [root.get(key) for key in ("tests", "failures", "errors", "skipped")] == [*"5211"]
    assert [case.get("name") for case in root[0]][1:] == ["kl [a]", "kl [a] (2)"]
    assert {failure.text for failure in root.iter("failure")} == {MARKUP}


def test_the_step_summary_is_appended_to(tmp_path, monkeypatch):
    file = tmp_path / "step.md"
    file.write_text("earlier")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(file))
    append_step_summary(make_manifest(), pytest.fail)
    assert file.read_text(encoding="utf-8") == "earlier\n" + render_summary(make_manifest())


def test_the_table_leaves_out_what_was_not_measured():
    builds = {"a": make_build("fp32", size_mb=102.2), "b": make_build("int8", agreement=97.0)}
    assert build_rows(make_manifest(builds=builds)) == (
        ["Build", "Size", "Agree", "Verdict"],
        [["a", "102 MB", "", "passed"], ["b", "", "97.0%", "passed"]],
    )


def test_the_table_gives_up_columns_to_fit():
    accuracy = {"top1": 100, "top1_drop": -0.11, "kl": 0.00123, "max_error": 0.00123}
    build = make_build("int8", size_mb=1022, latency_ms=1234, speedup=12, **accuracy)
    run = make_manifest(builds={"openvino-int8-b": build | {"verdict": "unchecked"}})
    assert {"Drop", "KL", "Error"} <= set(build_rows(run)[0])
    header, rows = build_rows(run, width=80)
    assert len("  ".join(max(column, key=len) for column in zip(header, *rows, strict=True))) <= 80


def test_every_table_has_own_metrics_and_the_standard_error_of_a_drop():
    figures = {"top1": 90, "top1_drop": 0.44, "kl": 0.01, "spread_error": 0.1, "max_error": 0.2}
    build = make_build("int8", size_mb=1022, latency_ms=1234, speedup=12, **figures)
    build["standard_errors"] = {"top1_drop": 0.31}
    header, rows = build_rows(make_manifest(builds={"openvino-int8-b": build}), width=80)
    assert len("  ".join(max(column, key=len) for column in zip(header, *rows, strict=True))) <= 80
    build["metrics"]["rmse"] = 0.0777
    run = make_manifest(builds={"openvino-int8-b": build})
    for text in (str(build_rows(run, 60)), render_summary(run), Page(render_page(run)).text):
        assert "0.44 ± 0.31" in text and "rmse" in text and "0.0777" in text


def test_the_page_shows_facts_that_fit_a_line():
    facts = {"kept_in_float": ["conv1", "fc"], "trials": [{"deep": 1}]}
    text = Page(render_page(make_manifest(stages=[{"id": "q", "uses": "q", "facts": facts}]))).text
    assert "q: kept in floatconv1, fc" in text
    assert "trials" not in text


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("max_error", 2.34e-7, "2.3e-7"),
        ("kl", 0.01724, "0.0172"),
        ("macs", 4.089e9, "4.09G"),
        ("top1_drop", -1e-9, "0.00"),
        ("size_mb", 102.2, "102 MB"),
    ],
)
def test_figures(name, value, text):
    assert figure(METRICS[name], value) == text


def test_a_change_knows_which_way_is_better():
    assert change(METRICS["top1"], 80.0, 79.5) == ("-0.50", "worse")
    assert change(METRICS["kl"], 0.02, 0.01) == ("-0.0100", "better")
    assert change(METRICS["top1"], 80.0, 80.002) == ("+0.00200", "better")
    assert change(METRICS["speedup"], 5.0, 4.9) == (
        "-0.10\N{MULTIPLICATION SIGN}",
        "",
    )  # Within the noise of timing.


def test_speed_is_set_against_the_baseline_only_on_a_like_cpu():
    builds = {"int8": {"top1": 80.0, "speedup": 4.0, "latency_ms": 5.0}, "old": {}}
    run = make_manifest(baseline=Baseline(run_id="run-0", cpu="Some CPU (avx2)", builds=builds))
    assert baseline_changes(run)[0] == ["top1", "speedup"]
    assert "-0.50 (worse)" in render_summary(run)
    run.baseline.cpu = "Another CPU"
    assert baseline_changes(run)[0] == ["top1"]
    assert [text.split(":")[0] for text in baseline_caveats(run)] == [
        "Speed is not compared",
        "New in this run",
        "Only in the baseline",
    ]


def test_the_chart_puts_points_where_its_axes_say():
    scatter = charts.accuracy_against_latency(make_manifest())
    fp32, int8, source = scatter.points
    assert (fp32.x - charts.LEFT) / (int8.x - charts.LEFT) == pytest.approx(10 / 4, rel=0.01)
    assert source.y == fp32.y == scatter.y.place(80) < int8.y


def test_builds_on_one_spot_get_labels_apart():
    build = BuildRecord(**make_build("int8", max_error=0.0, latency_ms=3.0))
    run = make_manifest(builds={f"build-{index}": build for index in range(8)})
    points = charts.accuracy_against_latency(run).points[:8]
    assert len({(point.label_x, point.label_y) for point in points}) == 8
