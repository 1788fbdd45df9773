"""The measurements. Each function in GROUPS gives some rows of the table."""

import itertools
import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import editor
import inputs
import installs
from timing import BenchmarkError, Command, Run, best

GRADFIX = [sys.executable, "-m", "gradfix"]
CHECK = [*GRADFIX, "check", "--format", "json"]
MEMORY_MEGABYTES = 400
GROWTH = 12
OF_PARSING = 0.9


@dataclass(frozen=True)
class Row:
    """A row without a `target` is there for comparison."""

    work: str
    ratio: float
    target: float | None
    figures: str
    at_least: bool = False

    @property
    def missed(self) -> bool:
        if self.target is None:
            return False
        return self.ratio < self.target if self.at_least else self.ratio > self.target


@dataclass(frozen=True)
class Bench:
    cache: Path
    scratch: Path
    given_corpus: Path | None
    quick: bool

    def corpus(self) -> Path:
        return self.given_corpus or installs.corpus(self.cache)

    def repeats(self, usual: int) -> int:
        return max(1, usual // 3) if self.quick else usual


def _reported(run: Run) -> list[str]:
    """The path of each finding of a `check` that met no error."""
    report = json.loads(run.stdout)
    return [finding["path"] for finding in report["findings"]] if run.status == 1 else []


def _verified(run: Run, sources: int) -> bool:
    statuses = [source["status"] for source in json.loads(run.stdout)["sources"]]
    return run.status == 0 and statuses == ["ok"] * sources


def _ruff(bench: Bench, folder: Path) -> Command:
    flags = ["--no-cache", "--isolated", "--no-respect-gitignore", "--output-format", "concise"]
    words = [installs.peers(bench.cache) / "ruff", "check", *flags]
    return Command(words, folder, lambda run: run.status == 1 and "planted.py" in run.stdout)


def _seconds(ours: Run, theirs: Run) -> str:
    return f"{ours.cpu:.2f} s and {theirs.cpu:.2f} s"


def whole_corpus(bench: Bench) -> Iterator[Row]:
    planted = {f"{path.parent.name}/planted.py" for path in bench.corpus().glob("*/__init__.py")}
    planted.add("planted.py")
    files = itertools.chain(inputs.real_files(bench.corpus()), ((name, inputs.PLANTED) for name in planted))
    folder = inputs.project(bench.scratch, files)
    count = sum(1 for _ in folder.rglob("*.py"))
    check = Command([*CHECK, "--jobs", "2"], folder, lambda run: planted <= set(_reported(run)))
    parse = Command([sys.executable, "-c", inputs.PARSE_ALL], folder, lambda run: int(run.stdout) == count)
    one_job = Command([*CHECK, "--jobs", "1"], folder, check.did_its_job)
    ours, parsed, alone, ruff = best([check, parse, one_job, _ruff(bench, folder)], bench.repeats(3))
    yield Row(
        f"`check` of {count:,} real files / `ast.parse`",
        ours.cpu / parsed.cpu,
        OF_PARSING,
        _seconds(ours, parsed),
    )
    yield Row(
        "the same with one job, not two / `ast.parse`",
        alone.cpu / parsed.cpu,
        OF_PARSING,
        _seconds(alone, parsed),
    )
    yield Row("ruff on the same / `ast.parse`", ruff.cpu / parsed.cpu, None, _seconds(ruff, parsed))
    cores = min(2, len(os.sched_getaffinity(0)))
    figures = f"{ours.wall:.2f} s and {ours.cpu:.2f} s, cores: {cores}"
    yield Row("that `check` with 2 jobs: wall time / CPU time", ours.wall / ours.cpu, 0.6, figures)
    peak = check.run(watch_memory=True)  # A run of its own, because watching takes a share of a core.
    figures = f"{peak.proportional:.0f} MB; {peak.resident:.0f} MB with shared pages counted in each process"
    work = f"that `check`: peak memory / {MEMORY_MEGABYTES} MB"
    yield Row(work, peak.proportional / MEMORY_MEGABYTES, 1, figures)


def beside_peers(bench: Bench) -> Iterator[Row]:
    files = inputs.layers_and_loops(bench.corpus(), 20_000) | {"planted.py": inputs.PLANTED}
    folder, tools = inputs.project(bench.scratch, files.items()), installs.peers(bench.cache)
    check = Command(CHECK, folder, lambda run: "planted.py" in _reported(run))
    fixit = Command(
        [tools / "fixit", "lint", "."],
        folder,
        lambda run: run.status == 1 and "planted.py" in run.stdout and f" {len(files)} files" in run.stderr,
    )
    torchfix = Command(
        [tools / "torchfix", "."],
        folder,
        lambda run: run.status == 0 and "TOR102" in run.stdout and f" {len(files)} files" in run.stderr,
    )
    # The slow peers run once, with the quick tools before, between and after them.
    quick, repeats = [check, _ruff(bench, folder)], bench.repeats(2)
    rounds, slow = [best(quick, repeats)], {}
    for name, peer in (("Fixit", fixit), ("TorchFix", torchfix)):
        slow[name] = peer.run()
        rounds.append(best(quick, repeats))
    ours, ruff = (min(runs, key=lambda run: run.cpu) for runs in zip(*rounds, strict=True))
    lines = sum(data.count(b"\n") for data in files.values())
    for name, run in slow.items():
        work = f"{name} / `check`, on {lines:,} lines of layers and training loops"
        yield Row(work, run.cpu / ours.cpu, 50, _seconds(run, ours), at_least=True)
    yield Row("`check` / ruff, on the same", ours.cpu / ruff.cpu, None, _seconds(ours, ruff))


def small_file(bench: Bench) -> Iterator[Row]:
    folder = inputs.project(bench.scratch, {"train.py": inputs.short_program()})
    check = Command(
        [*GRADFIX, "check", "train.py"], folder, lambda run: run.status == 0 and "in 1 file" in run.stderr
    )
    typer = Command(
        [sys.executable, "-c", inputs.TRIVIAL_TYPER, "a"], folder, lambda run: run.stdout == "a\n"
    )
    ours, trivial = best([check, typer], bench.repeats(15))
    work = "`check` of one small clean file / a trivial Typer command"
    yield Row(work, ours.cpu / trivial.cpu, 1.3, _seconds(ours, trivial))


def verifying(bench: Bench) -> Iterator[Row]:
    working, faulty = inputs.short_program(), inputs.short_program(faulty=True)
    folder, other = inputs.project(bench.scratch, {"train.py": working}), inputs.project(bench.scratch, {})
    broken = other / "train.py"
    plain = Command([sys.executable, "train.py"], folder, lambda run: run.stdout.startswith("loss"))
    verify = Command(
        [*GRADFIX, "verify", "--format", "json", "train.py"], folder, lambda run: _verified(run, 2)
    )
    fix = Command(
        [*GRADFIX, "fix", "--verify", "train.py"],
        other,
        lambda run: run.status == 0 and "lost" in run.stderr and broken.read_text() != faulty,
        prepare=lambda: broken.write_text(faulty),
    )
    plainly, *ours = best([plain, verify, fix], bench.repeats(3))
    works = ("`verify` of a short working program", "`fix --verify` of a short program")
    for work, run, target in zip(works, ours, (1.3, 1.8), strict=True):
        figures = f"{_seconds(run, plainly)}; in wall time the ratio is {run.wall / plainly.wall:.2f}"
        yield Row(f"{work} / a plain run", run.cpu / plainly.cpu, target, figures)


def watching(bench: Bench) -> Iterator[Row]:
    folder = inputs.project(bench.scratch, {"train.py": inputs.CONVOLUTIONAL_FIT})
    fits = [
        Command([sys.executable, "train.py", how], folder, lambda run: run.status == 0)
        for how in ("watch", "plain")
    ]
    rounds = [[float(fit.run().stdout) for fit in fits] for _ in range(bench.repeats(5))]
    watched, plain = map(min, zip(*rounds, strict=True))
    work = "`fit` of a small convolutional network under `watch` / a plain one"
    yield Row(work, watched / plain, 1.1, f"{watched:.2f} s and {plain:.2f} s")


def _tenfold(bench: Bench, work: str, size: int, command: Callable[[int], Command]) -> Iterator[Row]:
    """Start-up flatters a ratio of whole runs, so a run on next to nothing shows how much."""
    least, small, large = best(
        [command(n) for n in (2, size, 10 * size)], bench.repeats(2), watch_memory=True
    )
    work = work.format(f"{10 * size:,} / {size:,}")
    figures = _seconds(large, small)
    if small.cpu > 1.1 * least.cpu:  # A smaller difference is noise.
        figures += f"; without start-up the ratio is {(large.cpu - least.cpu) / (small.cpu - least.cpu):.1f}"
    yield Row(f"{work}: time", large.cpu / small.cpu, GROWTH, figures)
    figures = f"{large.proportional:.0f} MB and {small.proportional:.0f} MB"
    yield Row(f"{work}: memory", large.proportional / small.proportional, GROWTH, figures)


def _checking(bench: Bench, files: dict[str, str], findings: int) -> Command:
    folder = inputs.project(bench.scratch, files)
    return Command([*CHECK, "--jobs", "1"], folder, lambda run: len(_reported(run)) == findings)


def more_files(bench: Bench) -> Iterator[Row]:
    return _tenfold(bench, "`check` of {} files", 400, lambda n: _checking(bench, inputs.many_files(n), 1))


def longer_file(bench: Bench) -> Iterator[Row]:
    def command(lines: int) -> Command:
        return _checking(bench, {"models.py": editor.program(1, lines)}, 1)

    return _tenfold(bench, "`check` of a file of {} lines", 4000, command)


def more_findings(bench: Bench) -> Iterator[Row]:
    def fixing(count: int) -> Command:
        path, faulty = inputs.project(bench.scratch, {}) / "models.py", inputs.many_findings(count)
        return Command(
            [*GRADFIX, "fix"],
            path.parent,
            lambda run: run.status == 0 and path.read_text() != faulty,
            prepare=lambda: path.write_text(faulty),
        )

    def checking(count: int) -> Command:
        return _checking(bench, {"models.py": inputs.many_findings(count)}, count)

    yield from _tenfold(bench, "`check` of a file with {} findings", 50, checking)
    yield from _tenfold(bench, "`fix` of a file with {} findings", 50, fixing)


def more_under_tapes(bench: Bench) -> Iterator[Row]:
    def one_tape(lines: int) -> Command:
        return _checking(bench, {"train.py": inputs.long_tape(lines)}, lines + 1)

    def many_tapes(count: int) -> Command:
        return _checking(bench, {"train.py": inputs.many_tapes(count)}, count)

    yield from _tenfold(bench, "`check` of one tape with {} NumPy lines", 150, one_tape)
    yield from _tenfold(bench, "`check` of {} tapes with a finding each", 200, many_tapes)


def more_variables(bench: Bench) -> Iterator[Row]:
    def command(count: int) -> Command:
        folder = inputs.project(bench.scratch, inputs.wide_model(count))
        words = [*GRADFIX, "verify", "--format", "json", "train.py"]
        return Command(words, folder, lambda run: _verified(run, count))

    return _tenfold(bench, "`verify` of {} variables", 300, command)


def in_an_editor(bench: Bench) -> Iterator[Row]:
    size = f"{editor.LINES:,} lines"
    works = {
        "edit_to_diagnostics": ("editor: edit to diagnostics / `ast.parse`, in wall time", size),
        "edit_to_diagnostics_cpu": ("editor: edit to diagnostics / `ast.parse`", size),
        "edit_with_a_finding_cpu": ("editor: the same, for only the edits that bring a finding", size),
        "memory_growth": ("editor: memory late / early", f"{editor.MEMORY_EDITS:,} edits"),
    }
    try:
        ratios = editor.measure()
    except RuntimeError as error:
        raise BenchmarkError(str(error)) from None
    for name, ratio in ratios.items():
        work, figures = works[name]
        yield Row(work, ratio, editor.TARGETS.get(name), figures)


GROUPS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "corpus": whole_corpus,
    "peers": beside_peers,
    "small": small_file,
    "verify": verifying,
    "watch": watching,
    "files": more_files,
    "length": longer_file,
    "findings": more_findings,
    "tapes": more_under_tapes,
    "variables": more_variables,
    "editor": in_an_editor,
}
