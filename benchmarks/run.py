"""Measure gradfix beside its peers, and print each ratio next to its target, as Markdown.

Exits 1 if a target is missed, and 2 if something could not be measured.
"""

import argparse
import importlib.metadata
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

import installs
from rows import GROUPS, Bench, Row
from timing import BenchmarkError


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=GROUPS, default=GROUPS, metavar="GROUP", help=", ".join(GROUPS)
    )
    parser.add_argument(
        "--cache",
        type=Path,
        default=installs.HERE / ".cache",
        metavar="DIR",
        help="where the peers and the real code are installed",
    )
    parser.add_argument("--corpus", type=Path, metavar="DIR", help="an installed copy of packages.txt")
    parser.add_argument("--quick", action="store_true", help="fewer repeats, for rougher figures")
    arguments = parser.parse_args()
    if arguments.corpus and not arguments.corpus.is_dir():
        parser.error(f"--corpus: {arguments.corpus} is not a folder")
    if not Path(f"/proc/self/task/{os.getpid()}/children").exists():
        parser.error("measuring worker processes needs Linux, with /proc/PID/task/TID/children")
    return arguments


def _markdown(row: Row) -> str:
    target = "" if row.target is None else f"{'≥' if row.at_least else '≤'} {row.target:g}"
    verdict = "" if row.target is None else "**missed**" if row.missed else "met"
    ratio = f"{row.ratio:.2f}" if row.ratio < 10 else f"{row.ratio:.1f}"
    return f"| {row.work} | {ratio} | {target} | {verdict} | {row.figures} |"


def _machine(load: float) -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    ours = [
        f"{name} {found.version}"
        for name in ("tensorflow", "libcst", "typer")
        if (found := next(iter(importlib.metadata.distributions(name=name)), None))
    ]
    pins = (installs.HERE / "peers.txt").read_text().splitlines()
    peers = [pin.replace("==", " ") for pin in pins if "==" in pin]
    return (
        f"{named[1] if named else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{gigabytes:.0f} GB, Linux; load average {load:.1f} at the start.\n"
        f"Python {platform.python_version()}, {', '.join([*ours, *peers])}."
    )


def main() -> int:
    arguments, load, status = _arguments(), os.getloadavg()[0], 0
    print("| Work | Ratio | Target | Result | Figures |\n|---|--:|--:|---|---|", flush=True)
    for name in (name for name in GROUPS if name in arguments.only):
        with tempfile.TemporaryDirectory(prefix="gradfix-benchmark-") as scratch:
            bench = Bench(arguments.cache.resolve(), Path(scratch), arguments.corpus, arguments.quick)
            try:
                for row in GROUPS[name](bench):
                    print(_markdown(row), flush=True)
                    status = max(status, int(row.missed))
            except (BenchmarkError, OSError) as error:
                print(f"| {name} | | | **not measured** | |", flush=True)
                print(f"error: {name}: {error}", file=sys.stderr)
                status = 2
    print(f"\n{_machine(load)}")
    return status


if __name__ == "__main__":
    sys.exit(main())
