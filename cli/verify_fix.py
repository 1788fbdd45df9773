"""`diff --verify` and `fix --verify`: print what the runs before and after showed."""

from collections import Counter

import typer

from gradfix.cli import terminal
from gradfix.cli.terminal import escape, plural, stderr
from gradfix.cli.verify_run import EXIT_CODES, TerminalLook, on_terminal, print_notes
from gradfix.codemods.options import Options
from gradfix.codemods.patch.result import Patch
from gradfix.codemods.source.project import Project
from gradfix.harness import report
from gradfix.harness.comparison import paired
from gradfix.harness.program import Program
from gradfix.harness.proof import Proof, prove
from gradfix.harness.results import Source, VerifyError

_MOST_ROWS_ALIKE = 12


def verified_patch(
    project: Project,
    options: Options,
    program: str,
    *,
    unsafe: bool,
    python: str | None,
    steps: int,
    timeout: float,
    allow_writes: bool,
) -> tuple[Patch, int]:
    """The patch that may be written, and the exit code of the run with it."""
    try:
        named = Program.parsed(program, steps=steps, timeout=timeout, allow_writes=allow_writes)
        with on_terminal(python) as runner:
            proof = prove(runner, named, project, options, unsafe=unsafe)
            verification = proof.after.verification
            if options.strict:
                from gradfix.harness.differences import with_differences

                verification = with_differences(runner, named.patched(proof.patch.documents), proof.after)
    except VerifyError as error:
        terminal.error(str(error))
        raise typer.Exit(EXIT_CODES["unverified"]) from None
    stderr.print()
    for line in report.causes(proof.before.verification.sources, TerminalLook(stderr)):
        stderr.print(line)
    _print_statuses(proof)
    for finding, why in proof.refused:
        where = terminal.place(finding.location.path, finding.location.line, cell=finding.location.cell)
        stderr.print(
            f"{where}: the {finding.rule} fix is {stderr.style('left out', 'yellow')}: {escape(why)}"
        )
    print_notes((*verification.notes, *proof.notes))
    stderr.print(escape(report.summary(verification)))
    return proof.patch, EXIT_CODES[verification.verdict]


def _print_statuses(proof: Proof) -> None:
    rows = [(old and old[1], new and new[1]) for old, new in paired(proof.before, proof.after)]
    if not rows:
        return
    names = [escape(next(filter(None, row)).name) for row in rows]
    width = max(map(len, ["source", *names]))
    stderr.print(stderr.style(f"  {'source':<{width}}  {'before':<12}  after", "dim"))
    seen: Counter[tuple[str, str]] = Counter()
    for name, (old, new) in zip(names, rows, strict=True):
        seen[_status(old), _status(new)] += 1
        if seen[_status(old), _status(new)] <= _MOST_ROWS_ALIKE:
            stderr.print(f"  {name:<{width}}  {_status(old, 12)}  {_status(new)}")
    for (before, after), count in seen.items():
        if count > _MOST_ROWS_ALIKE:
            stderr.print(f"  and {plural(count - _MOST_ROWS_ALIKE, 'more source')} from {before} to {after}")
    stderr.print()


def _status(source: Source | None, width: int = 0) -> str:
    return stderr.style(source.status.ljust(width), report.colour(source)) if source else "-".ljust(width)
