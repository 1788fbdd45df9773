"""Planning a patch for the command line, then showing it or writing it."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, NoReturn

from gradfix.cli import human, terminal
from gradfix.cli.interactive import Questions
from gradfix.cli.job import CLEAN, FINDINGS, Job, refuse
from gradfix.cli.terminal import escape, plural, stderr, stdout
from gradfix.codemods.patch.diff import base_folder, statistics, unified_diff
from gradfix.codemods.patch.loop import Patch, plan_fixes
from gradfix.codemods.patch.write import write_patch
from gradfix.codemods.source.discovery import merged

_WORKFLOW_COMMAND = re.compile(rb"(?:^|[\r\n])\s*::|##\[")


class Run(NamedTuple):
    """The `--verify` flags. The program is None without the flag, and empty for the configured one."""

    program: str | None
    python: str | None
    steps: int
    timeout: float
    allow_writes: bool


def plan(job: Job, unsafe: bool, run: Run, *, interactive: bool = False) -> tuple[Patch, int]:
    """The patch, and the exit code of its verification."""
    if any(project.settings.problems for project in job.projects):
        terminal.warning("no fixes are made in a project until its settings are corrected")
    patches, status = [], CLEAN
    if run.program is not None:
        from gradfix.cli.verify_fix import verified_patch

        project = merged([p for p in job.projects if not p.settings.problems] or job.projects)
        if not (program := run.program.strip() or project.settings.verify):
            refuse("--verify needs a program: name one, or set `verify` under [tool.gradfix]")
        patch, status = verified_patch(
            project,
            job.options(project),
            program,
            unsafe=unsafe,
            python=run.python or project.settings.python,
            steps=run.steps,
            timeout=run.timeout,
            allow_writes=run.allow_writes,
        )
        patches.append(patch)
    else:
        confirm = Questions().confirm if interactive else None
        for project in job.projects:
            with terminal.progress("Checking") as progress:
                options = job.options(project)
                patches.append(
                    plan_fixes(project, options, unsafe=unsafe, confirm=confirm, progress=progress)
                )
    patch = Patch.joined(patches)
    job.note(patch.problems)
    return patch, status


def show(job: Job, patch: Patch, status: int) -> NoReturn:
    if stdout.is_terminal:
        human.print_changes(stdout, patch.changes)
    else:
        base = base_folder(patch, Path.cwd())
        stdout.write(_inert_in_ci(unified_diff(patch, base)))
        if base != Path.cwd():
            terminal.warning(f"the patch reaches outside this folder, so apply it in {base}")
    human.print_findings(stderr, job.projects[0], map(patch.unpatched, patch.remaining))
    job.print_problems()
    _summarise(job, patch, "Would fix", "That would leave")
    job.exit(max(status, FINDINGS if patch.changes or patch.remaining else CLEAN))


def _inert_in_ci(diff: bytes) -> bytes:
    """A patch cannot be escaped, but Git skips the lines around it, and those can pause GitHub's commands."""
    if os.environ.get("GITHUB_ACTIONS") != "true" or not _WORKFLOW_COMMAND.search(diff):
        return diff
    token = os.urandom(16).hex().encode()
    return b"::stop-commands::%b\n%b::%b::\n" % (token, diff, token)


def apply(job: Job, patch: Patch, status: int) -> NoReturn:
    stream = stdout
    if job.stdin is not None:
        # An editor replaces its buffer with this, so it is written even if it could not be checked.
        stdout.write(patch.changes[0].after.data if patch.changes else job.stdin)
        stream = stderr
    else:
        problems = write_patch(patch)
        job.note(problems)
        patch = patch.without({problem.path for problem in problems})
    for finding in sorted(patch.applied, key=lambda finding: finding.location.order):
        stream.print(human.one_line(stream, replace(finding, fix=None)))
        title = escape(finding.fix.title if finding.fix else "")
        stream.print(f"  {stream.style('fixed', 'bold', 'green')}: {title}")
    if patch.applied and patch.remaining:
        stream.print()
    human.print_findings(stream, job.projects[0].with_overlay(patch.documents), patch.remaining)
    job.print_problems()
    _summarise(job, patch, "Fixed", "That leaves")
    job.exit(max(status, FINDINGS if patch.remaining else CLEAN))


def _summarise(job: Job, patch: Patch, did: str, leaves: str) -> None:
    if patch.changes:
        added, removed = statistics(patch)
        what = f"{plural(len(patch.applied), 'finding')} in {plural(len(patch.changes), 'file')}"
        stderr.print(f"{did} {what} (+{added} -{removed} lines).")
    if patch.remaining:
        stderr.print(
            f"{leaves if patch.changes else 'Nothing was changed. Found'} {human.tally(patch.remaining)}"
        )
    elif not patch.changes and job.file_count and not job.problems:
        stderr.print(f"Nothing to fix in {plural(job.file_count, 'file')}.")
