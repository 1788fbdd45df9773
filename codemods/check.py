"""Run the analysis and the rules over a project."""

import gc
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from gradfix.codemods import candidates, workers
from gradfix.codemods.findings import Finding, InputError, Location, Problem, Report
from gradfix.codemods.options import Options
from gradfix.codemods.room import with_room
from gradfix.codemods.source.project import Project

# In a run of this size every target is parsed, so that each syntax error is reported.
_ALWAYS_PARSED = 50
_SHORT_RUN = 8


def check(
    project: Project,
    options: Options,
    progress: Callable[[int, int], None] | None = None,
    *,
    fix_anywhere: bool = False,
    glance: Callable[[Project, Path], candidates.Glance] = candidates.glance,
    frees: bool = True,
) -> Report:
    """The findings in the project's targets, in order. `progress` gets files done and files in all.

    A fix may edit only targets, or with `fix_anywhere` any file of the project.
    An editor passes a `glance` that is cached, and `frees=False` to collect garbage once it has answered.
    """
    targets = set(project.targets)
    files = list(dict.fromkeys([*project.targets, *project.files]))
    findings: list[Finding] = []
    errors: list[Problem] = []
    notes: list[Problem] = []
    expect_none: list[Location] = []

    def search() -> None:
        seen = workers.spread(lambda path: glance(project, path), files, options.jobs, chunk=200)
        glances = dict(zip(files, seen, strict=True))
        errors.extend(looked.problem for looked in glances.values() if looked.problem)
        chosen = candidates.choose(glances, targets) if options.use_filter else candidates.everything(glances)
        unwalked = {path for path in targets if not glances[path].starts_a_walk}
        if len(targets) > _ALWAYS_PARSED:
            unwalked = {path for path in unwalked if path.suffix.lower() == ".ipynb"}
        errors.extend(problem for path in unwalked for problem in _syntax_problems(project, path))
        for report in _walk(project, options, chosen, progress, frees=frees):
            findings.extend(report.findings)
            errors.extend(report.errors)
            notes.extend(note for note in report.notes if note.path in targets)
            expect_none.extend(report._expect_none)

    with_room(search)
    reported = sorted({error for error in errors if error.path in targets}, key=lambda e: (e.path, e.message))
    editable = set(files) if fix_anywhere else targets
    kept = _for_targets(project, _distinct(findings), targets, editable)
    return Report(tuple(kept), tuple(reported), tuple(notes), tuple(expect_none))


def _syntax_problems(project: Project, path: Path) -> tuple[Problem, ...]:
    try:
        document = project.document(path)
        document.validate()
    except InputError as error:
        return (error.problem,)
    return document.problems


def _walk(
    project: Project,
    options: Options,
    chosen: candidates.Selection,
    progress: Callable[[int, int], None] | None,
    *,
    frees: bool,
) -> list[Report]:
    if not chosen.roots:
        return []
    from gradfix.codemods.runner import Runner

    is_long = len(chosen.roots) > _SHORT_RUN
    runner = Runner(project, options, chosen, tidies=is_long, frees=frees)
    try:
        return workers.spread(
            runner.report_from, sorted(chosen.roots), options.jobs, chunk=8, progress=progress
        )
    finally:
        if is_long:
            gc.unfreeze()


def _distinct(findings: list[Finding]) -> list[Finding]:
    """Walks from different files may meet the same cut. A proven one, then one with a fix, says the most."""
    best: dict[tuple[object, ...], Finding] = {}
    for finding in sorted(findings, key=lambda f: (f.location.order, f.rule, f.partial, f.fix is None)):
        best.setdefault((finding.location.order, finding.rule), finding)
    # Edits are safe only if they are so for every finding, and in every walk, that offers them.
    fixes = {id(finding.fix): finding.fix for finding in findings if finding.fix}
    unsafe = {id(fix.edits): fix for fix in fixes.values() if fix.safety != "safe"}  # Hash each tuple once.
    doubted = {fix.edits: fix for fix in unsafe.values()}
    worst = {key: doubted.get(fix.edits, fix) for key, fix in fixes.items() if fix.safety == "safe"}
    return [replace(finding, fix=worst.get(id(finding.fix), finding.fix)) for finding in best.values()]


def _for_targets(
    project: Project, findings: list[Finding], targets: set[Path], editable: set[Path]
) -> Iterator[Finding]:
    for finding in findings:
        path = finding.location.path
        if path in targets and not project.settings.ignores(path, finding.rule):
            yield finding if finding.fix and finding.fix._paths <= editable else replace(finding, fix=None)
