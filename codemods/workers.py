"""Spread a job over forked processes, with results in the order of the inputs."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_job: list[Callable[[int], Any]] = []  # Inherited through the fork, with its items, so neither is pickled.


def _run(batch: range) -> list[Any]:
    return [_job[-1](index) for index in batch]


def _batches(count: int, jobs: int, least: int) -> Iterator[range]:
    """Long ones first, since neighbours need the same modules, and short ones last, to finish together."""
    start = 0
    while start < count:
        end = min(start + max(least, (count - start) // (3 * jobs)), count)
        yield range(start, end)
        start = end


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()


def spread(job: Callable[[Item], Result], items: Sequence[Item], jobs: int, chunk: int) -> Iterator[Result]:
    """Runs in this process where the work is small, or where forking would be unsafe."""
    jobs = min(jobs, len(items) // (2 * chunk))
    if jobs < 2 or not hasattr(os, "fork") or "tensorflow" in sys.modules or _has_busy_threads():
        yield from map(job, items)
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    _job.append(lambda index: job(items[index]))
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"), initializer=_prepare)
    try:
        for results in pool.map(_run, _batches(len(items), jobs, chunk)):
            yield from results
    finally:
        pool.shutdown(cancel_futures=True)
        _job.pop()


def _has_busy_threads() -> bool:
    """A daemon thread, such as a progress bar's, holds no lock that a worker needs."""
    return sum(not thread.daemon for thread in threading.enumerate()) > 1
