"""Convert, time and print. A run that was stopped goes on where it was."""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks.speed.conversion import convert_all, folder_of, read_record, versions
from benchmarks.speed.models import MODELS
from benchmarks.speed.report import markdown
from benchmarks.speed.routes import ROUTES, applies
from benchmarks.speed.timing import time_all
from modelpress.api import cpu_name, usable_cores


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse():
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--batches", nargs="+", type=positive, default=[1, 16])
    add("--routes", nargs="+", default=["*"], help=f"names or patterns: {', '.join(ROUTES)}")
    add("--threads", type=positive, default=2)
    add("--rounds", type=positive, help="default: 21 at batch 1, else 5")
    add("--jobs", type=positive, default=min(usable_cores(), 2), help="conversions at a time")
    add("--folder", type=Path, default=Path("artifacts/.bench"), help="for conversions and times")
    add("--convert-only", action="store_true")
    add("--keep-stale", action="store_true", help="keep conversions that older code made")
    add("--retime", action="store_true", help="ignore the times of an earlier run")
    options = parser.parse_args()
    for pattern in options.routes:
        if not any(fnmatchcase(name, pattern) for name in ROUTES):
            parser.error(f"'{pattern}' matches no route. They are: {', '.join(ROUTES)}")
    return options


def timed(options, root, model, batch, names):
    """Times are kept only as a whole: those of different runs cannot be compared."""
    path = root / "times.json"
    records = {name: read_record(folder_of(root, name)) for name in names}
    rounds = options.rounds or (21 if batch == 1 else 5)
    key = [cpu_name(), options.threads, rounds, records]
    kept = json.loads(path.read_text()) if path.exists() and not options.retime else {}
    if kept.get("key") != key:
        print(f"timing {model}, batch {batch}", flush=True)
        routes = time_all(root, model, batch, names, options.threads, rounds)
        kept = {"key": key, "routes": routes}
        path.write_text(json.dumps(kept))
    return kept["routes"]


def main():
    options = parse()
    chosen = [name for name in ROUTES if any(fnmatchcase(name, p) for p in options.routes)]
    jobs = [
        (options.folder.resolve() / f"{model}-{batch}", model, batch, names)
        for batch in options.batches
        for model in options.models
        if (names := [name for name in chosen if applies(name, model, batch)])
    ]
    with ThreadPoolExecutor(options.jobs) as pool:  # The longest first, so that all end together.
        list(
            pool.map(lambda job: convert_all(*job, options.threads, options.keep_stale), jobs[::-1])
        )
    if options.convert_only:
        return
    results = {}
    for root, model, batch, names in jobs:
        results.setdefault(batch, {})[model] = timed(options, root, model, batch, names)
    packages = ", ".join(f"{name} {version}" for name, version in versions().items())
    heading = f"{cpu_name()}, {options.threads} threads. {packages}."
    text = markdown(results, heading)
    (options.folder / "table.md").write_text(text)
    print(f"\n{text}\nWritten to {options.folder / 'table.md'}.")


if __name__ == "__main__":
    main()
