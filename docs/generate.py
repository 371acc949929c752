"""Writes stages.md from the built-in stages' option models."""

from pathlib import Path

from modelpress.host.declarations import Stage
from modelpress.host.listing import describe_options
from modelpress.host.registry import registry

PAGE = Path(__file__).with_name("stages.md")

HEAD = """<!-- Written by `make docs` from the option models. -->
# Stages

`deploy plugins show STAGE` prints the same for any installed stage or source. Every stage also
takes [`id`, `from` and `cache`](recipes.md#stages).
"""

SECTIONS = (
    ("Importers", "model", "graph"),
    ("Passes", "graph", "graph"),
    ("Targets", "graph", "build"),
    ("Measuring", "builds", "metrics"),
)


def page() -> str:
    own = [plugin for plugin in registry().plugins if plugin.distribution == "modelpress"]
    stages = [d for plugin in own for d in plugin.declarations if isinstance(d, Stage)]
    lines = [HEAD]
    for title, takes, gives in SECTIONS:
        lines.append(f"## {title}\n")
        for stage in (s for s in stages if (s.takes, s.gives) == (takes, gives)):
            lines.append(f"### {stage.name}\n\n{stage.summary}\n")
            if rows := describe_options(stage.options):
                lines += ["| Option | Type | Default | Meaning |", "|---|---|---|---|"]
                lines += [f"| `{name}` | {' | '.join(rest)} |" for name, *rest in rows]
                lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
