"""Spread a job over forked processes, with results in the order of the inputs."""

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

Item = TypeVar("Item")
Result = TypeVar("Result")

_job: list[Callable[[int], Any]] = []  # Inherited through the fork, with its items, so neither is pickled.


def _run(batch: range) -> list[Any]:
    return [_job[-1](index) for index in batch]


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()


def spread(
    job: Callable[[Item], Result],
    items: Sequence[Item],
    jobs: int,
    chunk: int,
    progress: Callable[[int, int], None] | None = None,
) -> list[Result]:
    """`progress` gets the items done and the items in all."""
    results: dict[int, Result] = {}
    with contextlib.closing(_as_done(job, items, jobs, chunk)) as done:
        for index, result in done:
            results[index] = result
            if progress:
                progress(len(results), len(items))
    return [results[index] for index in range(len(items))]


def _as_done(
    job: Callable[[Item], Result], items: Sequence[Item], jobs: int, chunk: int
) -> Generator[tuple[int, Result], None, None]:
    """Runs in this process where the work is small, or where forking would be unsafe."""
    jobs = min(jobs, len(items) // (2 * chunk))
    if jobs < 2 or not hasattr(os, "fork") or "tensorflow" in sys.modules or _has_busy_threads():
        yield from enumerate(map(job, items))
        return
    import multiprocessing
    from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait

    _job.append(lambda index: job(items[index]))
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"), initializer=_prepare)
    shares = [range(len(items) * n // jobs, len(items) * (n + 1) // jobs) for n in range(jobs)]
    running: dict[Future[list[Any]], tuple[int, range]] = {}
    idle = list(range(jobs))
    try:
        while running or any(shares):
            # One batch at a time from each share, so it goes to the worker that did the last one.
            for worker in idle:
                if batch := _next_batch(shares, worker, chunk):
                    running[pool.submit(_run, batch)] = worker, batch
            idle = []
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker, batch = running.pop(future)
                idle.append(worker)
                yield from zip(batch, future.result(), strict=True)
    finally:
        pool.shutdown(cancel_futures=True)
        _job.pop()


def _next_batch(shares: list[range], worker: int, size: int) -> range:
    """Neighbours need the same modules, so a worker keeps to its share, then takes half of the longest."""
    if not shares[worker]:
        longest = max(range(len(shares)), key=lambda other: len(shares[other]))
        half = len(shares[longest]) // 2
        shares[longest], shares[worker] = shares[longest][:half], shares[longest][half:]
    batch, shares[worker] = shares[worker][:size], shares[worker][size:]
    return batch


def _has_busy_threads() -> bool:
    """A daemon thread, such as a progress bar's, holds no lock that a worker needs."""
    return sum(not thread.daemon for thread in threading.enumerate()) > 1
