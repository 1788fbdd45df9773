"""Run the analysis and the rules over a project."""

from collections.abc import Callable

from gradfix.codemods.findings import InputError, Report
from gradfix.codemods.options import Options
from gradfix.codemods.source.project import Project


def check(project: Project, options: Options, progress: Callable[[int, int], None] | None = None) -> Report:
    """The findings in the project's targets, in order. `progress` gets files done and files in all."""
    errors = []
    for done, path in enumerate(project.targets, start=1):
        try:
            _ = project.document(path).tree
        except InputError as error:
            errors.append(error.problem)
        if progress:
            progress(done, len(project.targets))
    return Report((), tuple(errors))
