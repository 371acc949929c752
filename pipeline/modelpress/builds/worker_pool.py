"""Starting several workers at once."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from modelpress.builds.worker import Worker
from modelpress.cpu import usable_cores
from modelpress.errors import StageError

MOST_AT_ONCE = 4


@contextlib.contextmanager
def start_workers(
    starters: Mapping[str, Callable[[], Worker]],
) -> Iterator[tuple[dict[str, Worker], dict[str, str]]]:
    """Give the workers that started and the errors of the others, by name. Close them after."""
    workers: dict[str, Worker] = {}
    errors: dict[str, str] = {}
    pool = ThreadPoolExecutor(min(MOST_AT_ONCE, usable_cores()))
    futures = {name: pool.submit(start) for name, start in starters.items()}
    try:
        for name, future in futures.items():
            try:
                workers[name] = future.result()
            except StageError as error:
                errors[name] = str(error)
        yield workers, errors
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for future in futures.values():
            # After an interruption some are still loading; they are closed when they are up.
            future.add_done_callback(_close)


def _close(future: Future[Worker]) -> None:
    if not future.cancelled() and future.exception() is None:
        future.result().close()
