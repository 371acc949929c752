"""The results as Markdown tables. `results[batch][model][route]` is what `time_all` gives."""

from statistics import median

import numpy as np

from benchmarks.speed.routes import PAIRS, ROUTES

WRONG = {"fp32": 0.001, "bf16": 0.2, "int8": 1.0, "merged": 1.0}
"""Above this `max_error` against eager, a time is marked: the route computes something else."""


def _table(corner, columns, rows):
    rows = [(name, cells) for name, cells in rows if any(cells)]
    lines = [[corner, *columns], ["---", *["---:"] * len(columns)]]
    lines += [[name, *(cell or "" for cell in cells)] for name, cells in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _figure(number):
    return f"{number:.3g}" if number < 100 else f"{number:.0f}"


def _latency(name, routes):
    if name not in routes:
        return None
    if "error" in routes[name]:
        return "fails"
    limit = WRONG.get(name.rpartition("-")[2], WRONG["fp32"])
    mark = "" if routes[name].get("max_error", 0) <= limit else " (wrong)"
    return _figure(median(routes[name]["milliseconds"])) + mark


def _ratio(ours, theirs):
    if not all("milliseconds" in route for route in (ours, theirs)):
        return None
    ratios = [a / b for a, b in zip(ours["milliseconds"], theirs["milliseconds"], strict=True)]
    low, middle, high = np.percentile(ratios, [25, 50, 75])
    return f"{middle:.2f} ({low:.2f}-{high:.2f})"


def _fastest_int8(routes, peer):
    timed = [
        route
        for name, route in routes.items()
        if name.endswith("int8") and name.startswith("peer") == peer and "milliseconds" in route
    ]
    if not timed:
        return {}
    # Judged within each round, as the ratios are, since the machine's speed drifts.
    times = np.array([route["milliseconds"] for route in timed])
    return timed[np.median(times / times.mean(0), axis=1).argmin()]


def _costs(route):
    if "milliseconds" not in route:
        return None
    return f"{route['seconds']:.0f} / {route['load_seconds']:.1f} / {route['memory_mb']:.0f}"


def markdown(results, heading):
    parts, failures = [heading], []
    for batch, by_model in results.items():
        columns, each = list(by_model), list(by_model.values())
        ratios = [
            (f"{ours} / {peer}", [_ratio(r.get(ours, {}), r.get(peer, {})) for r in each])
            for ours, peer in PAIRS
        ]
        fastest = [_ratio(_fastest_int8(r, False), _fastest_int8(r, True)) for r in each]
        ratios.append(("our fastest int8 / the fastest peer's", fastest))
        latencies = [(name, [_latency(name, r) for r in each]) for name in ROUTES]
        rounds = max(len(route.get("milliseconds", ())) for r in each for route in r.values())
        parts += [
            f"### Batch {batch}, {rounds} rounds",
            _table("Our time over the peer's: median (quartiles)", columns, ratios),
            _table("Milliseconds per call", columns, latencies),
        ]
        if batch == 1:
            costs = [(name, [_costs(r.get(name, {})) for r in each]) for name in ROUTES]
            parts.append(_table("Conversion, CPU s / first result, s / memory, MB", columns, costs))
        failures += [
            f"- {name} on {model}, batch {batch}: {_cause(route['error'])}"
            for model, routes in by_model.items()
            for name, route in routes.items()
            if "error" in route
        ]
    if failures:
        parts += ["### Failures", "\n".join(failures)]
    return "\n\n".join(parts) + "\n"


def _cause(error):
    return error.removeprefix("it: ").strip().splitlines()[0][:160]
