"""The command line, and the table of results."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.sweep.judging import Results, cell, sweep
from benchmarks.sweep.sets import SETS, architecture

TARGETS = ("graph", "onnx", "mkldnn", "pnnx", "ncnn", "openvino", "litert")
OUTCOMES = ("right", "refused", "failed", "wrong")


def table(results: Results, names: Sequence[str], targets: Sequence[str]) -> str:
    rows = [["Architecture", *targets], ["---"] * (len(targets) + 1)]
    rows += [[f"`{name}`", *(cell(results[name][target]) for target in targets)] for name in names]
    counts = [Counter(results[name][target]["outcome"] for name in names) for target in targets]
    rows += [[f"**{kind}**", *(str(count[kind]) for count in counts)] for kind in OUTCOMES]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def known_name(name: str) -> str:
    try:
        architecture(name)
    except KeyError:
        raise argparse.ArgumentTypeError(f"no architecture '{name}'; see --list") from None
    return name


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Exits with 1 if a build is wrong or fails.")
    choice, add = parser.add_mutually_exclusive_group().add_argument, parser.add_argument
    choice("--sets", nargs="+", choices=SETS, default=list(SETS))
    choice("--models", nargs="+", type=known_name, metavar="NAME")
    add("--list", action="store_true", help="print the architectures' names, and build nothing")
    add("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    add("--importer", choices=["torchscript", "torch-export"], default="torchscript")
    add("--results", type=Path, help="default: artifacts/sweep-IMPORTER.json")
    add("--resume", action="store_true", help="skip what the results file has as right")
    add("--graphs", type=Path, help="keep the imported graphs in this folder, and reuse them")
    options = parser.parse_args(arguments)

    names = options.models or [name for chosen in options.sets for name in SETS[chosen]()]
    if options.list:
        print("\n".join(names))
        return 0
    path = options.results or Path(f"artifacts/sweep-{options.importer}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    results: Results = json.loads(path.read_text()) if path.exists() else {}
    chosen = [(name, target) for name in names for target in options.targets]

    def outcome(job: tuple[str, str]) -> str | None:
        return results.get(job[0], {}).get(job[1], {}).get("outcome")

    jobs = [job for job in chosen if not (options.resume and outcome(job) == "right")]
    # Untried builds go first, so that a run that is cut short still gets further than the last.
    jobs.sort(key=lambda job: options.resume and outcome(job) is not None)
    sweep(jobs, results, path, options.importer, options.graphs)
    print(table(results, names, options.targets))
    return int(any(outcome(job) in ("failed", "wrong") for job in chosen))


if __name__ == "__main__":
    from tests.fork_server import fork_workers

    fork_workers()  # Each onnx and openvino build starts a process, whose imports would dominate.
    sys.exit(main())
