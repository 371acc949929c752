"""`report.html`: one page, with no script and nothing to fetch."""

import functools

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from modelpress.reports import charts, examples, findings
from modelpress.reports.flat_recipe import recipe_settings
from modelpress.reports.metric_formats import build_figure, change, figure, printable, shows_error
from modelpress.results.manifest import Manifest


def render_page(manifest: Manifest) -> str:
    builds, catalog = manifest.builds, manifest.catalog()
    changed_metrics, changes = findings.baseline_changes(manifest)
    profiles = {id: charts.layer_profiles(build.layers) for id, build in builds.items()}
    page = _template().render(
        run=manifest,
        headline=findings.headline(manifest),
        problems=findings.problems(manifest),
        warnings=findings.warnings(manifest),
        facts=findings.facts(manifest),
        catalog=catalog,
        metrics=catalog.in_order(name for build in builds.values() for name in build.metrics),
        has_errors=any(shows_error(name, b) for b in builds.values() for name in b.metrics),
        scatter=charts.accuracy_against_latency(manifest),
        changed_metrics=changed_metrics,
        changes=changes,
        caveats=findings.baseline_caveats(manifest),
        profiles={id: found for id, found in profiles.items() if found},
        departures=examples.departures(manifest),
        photos=examples.photos(manifest),
        settings=recipe_settings(manifest.recipe),
    )
    return printable(page)


@functools.cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("modelpress.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        figure=figure, build_figure=build_figure, change=change, charts=charts, examples=examples
    )
    return environment.get_template("report.html")
