"""Run a command and measure it, with every process that it starts. Needs Linux, for /proc."""

import contextlib
import os
import re
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

_SAMPLE_SECONDS = 0.1
_MEMORY_LINE = re.compile(r"^(Rss|Pss): +(\d+) kB", re.MULTILINE)
# An installed tool has its bytecode, and the checks read plain text.
_UNSET = ("PYTHONDONTWRITEBYTECODE", "FORCE_COLOR", "GITHUB_ACTIONS")


class BenchmarkError(Exception):
    """Something could not be measured, or a command did not do its job."""


@dataclass(frozen=True)
class Run:
    """Times are seconds. The peaks are megabytes, and 0 unless memory was watched."""

    status: int
    stdout: str
    stderr: str
    cpu: float
    wall: float
    proportional: float
    resident: float


@dataclass(frozen=True)
class Command:
    """`did_its_job` keeps a crash from passing for speed. `prepare` is not timed."""

    words: Sequence[str | Path]
    folder: Path
    did_its_job: Callable[[Run], bool]
    prepare: Callable[[], object] | None = None

    def run(self, *, watch_memory: bool = False) -> Run:
        if self.prepare:
            self.prepare()
        run = _measure(self.words, self.folder, watch_memory)
        with contextlib.suppress(ValueError):  # No JSON where some was due.
            if self.did_its_job(run):
                return run
        raise BenchmarkError(
            f"`{' '.join(map(str, self.words))}` did not give the expected result (exit {run.status}):\n"
            f"{run.stdout[-1500:]}\n{run.stderr[-1500:]}"
        )


def best(commands: Sequence[Command], repeats: int, *, watch_memory: bool = False) -> list[Run]:
    """Each command's cheapest run. They take turns, so that a busy moment falls on all alike."""
    rounds = [[command.run(watch_memory=watch_memory) for command in commands] for _ in range(repeats)]
    return [min(runs, key=lambda run: run.cpu) for runs in zip(*rounds, strict=True)]


def _measure(words: Sequence[str | Path], folder: Path, watch_memory: bool) -> Run:
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
    environment |= {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}
    proportional = resident = 0
    with (
        tempfile.TemporaryFile("w+", errors="replace") as stdout,
        tempfile.TemporaryFile("w+", errors="replace") as stderr,
    ):
        started = time.perf_counter()
        process = subprocess.Popen(
            words, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )
        while not (ended := os.wait4(process.pid, os.WNOHANG if watch_memory else 0))[0]:
            now = _kilobytes(process.pid)
            proportional, resident = max(proportional, now["Pss"]), max(resident, now["Rss"])
            time.sleep(_SAMPLE_SECONDS)
        wall = time.perf_counter() - started
        _, status, usage = ended
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        # Sampling can miss a short peak, but the kernel knows that of the largest process. It starts
        # a child's count at this process's size, so a figure no greater than that says nothing.
        inherited = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        largest = usage.ru_maxrss if watch_memory and usage.ru_maxrss > inherited else 0
        peaks = (max(sampled, largest) * 1024 / 1e6 for sampled in (proportional, resident))
        cpu = usage.ru_utime + usage.ru_stime
        return Run(process.returncode, stdout.read(), stderr.read(), cpu, wall, *peaks)


def _kilobytes(pid: int) -> dict[str, int]:
    """The present Pss and Rss, summed over a process and its descendants."""
    total, pending = {"Pss": 0, "Rss": 0}, [str(pid)]
    while pending:
        process = Path("/proc", pending.pop())
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):  # It just ended.
            for thread in (process / "task").iterdir():
                with contextlib.suppress(FileNotFoundError):
                    pending += (thread / "children").read_text().split()
            for kind, size in _MEMORY_LINE.findall((process / "smaps_rollup").read_text()):
                total[kind] += int(size)
    return total
