"""Timing several runtimes fairly in one run."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from modelpress.builds.worker import Worker

T = TypeVar("T")

TURN_SECONDS = 0.25
"""Long enough for caches and clocks to settle, short enough for drift to hit every worker alike."""


def time_calls(call: Callable[[], Any], seconds: float) -> list[float]:
    """Milliseconds of each call made in about `seconds`, after one that refills the caches."""
    call()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1000)
    return times


def repeated(measure: Callable[[], T], seconds: float) -> list[T]:
    """The results of a measurement that times itself: one, and more for about `seconds`."""
    deadline = time.perf_counter() + seconds
    results = [measure()]
    while time.perf_counter() < deadline:
        results.append(measure())
    return results


def interleave(
    workers: Mapping[str, Worker], inputs: Any, rounds: Iterable[Any], method: str = "time"
) -> dict[str, list[list[Any]]]:
    """Each worker's times in each round, from its `method(inputs, seconds)`.

    Workers take turns, after a short one each to warm up, and all others are paused meanwhile.
    """

    def turn(worker: Worker, seconds: float = TURN_SECONDS) -> list[float]:
        worker.resume()
        try:
            return worker.call(method, inputs, seconds)
        finally:
            worker.pause()

    for worker in workers.values():
        worker.pause()
    times: dict[str, list[list[float]]] = {name: [] for name in workers}
    try:
        for worker in workers.values():
            turn(worker, 0.0)
        for _ in rounds:
            for name, worker in workers.items():
                times[name].append(turn(worker))
    finally:
        for worker in workers.values():
            worker.resume()
    return times
