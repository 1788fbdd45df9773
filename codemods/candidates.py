"""The cheap filter: the files whose walk might report on a target, chosen without parsing any."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gradfix.codemods.findings import InputError, Problem
from gradfix.codemods.flow import triggers
from gradfix.codemods.source.project import Project

CALLER_HOPS = 2


class Glance(NamedTuple):
    """What a file's text shows. Each of `imports` ends the dotted path of a module that it may import.

    `is_program` says that running the file may call into such a module.
    """

    asks: bool = False
    has_layers: bool = False
    is_program: bool = False
    imports: frozenset[str] = frozenset()
    problem: Problem | None = None

    @property
    def starts_a_walk(self) -> bool:
        return self.asks or self.has_layers


class Selection(NamedTuple):
    """`roots` are worth a walk. `silent` files lead to no gradient request, nor do their imports."""

    roots: dict[Path, Glance]
    silent: frozenset[Path] = frozenset()


def glance(project: Project, path: Path) -> Glance:
    try:
        text = project.document(path).text
    except InputError as error:
        return Glance(problem=error.problem)
    imports = frozenset(
        [_absolute(path, level, dotted) if level else dotted for level, dotted in triggers.imports_in(text)]
    )
    is_program = bool(imports) and triggers.may_be_program(text)
    return Glance(triggers.asks(text), triggers.has_layers(text), is_program, imports)


def _absolute(importer: Path, level: int, dotted: str) -> str:
    return ".".join(filter(None, (*importer.parts[1:-level], dotted)))


def _import_names(path: Path) -> Iterator[tuple[str, str]]:
    """Each name that the file can be imported by, with the folder that an importer must then lie under."""
    parts = [*path.parts[:-1], *([] if path.name == "__init__.py" else [path.stem])]
    for start in range(1, len(parts)):
        above = parts[: start - 1] if parts[start - 1] == "src" else parts[:start]
        yield ".".join(parts[start:]), os.path.join(*above, "")


def _importers(glances: dict[Path, Glance], paths: set[Path], hops: int) -> set[Path]:
    found, fresh = set(paths), paths
    while fresh and hops and len(found) < len(glances):
        folders: dict[str, list[str]] = {}
        for path in fresh:
            for name, folder in _import_names(path):
                folders.setdefault(name, []).append(folder)
        names = frozenset(folders)
        fresh = {
            path
            for path, seen in glances.items()
            for name in names & seen.imports
            if str(path).startswith(tuple(folders[name]))
        } - found
        found |= fresh
        hops -= 1
    return found


def choose(glances: dict[Path, Glance], targets: set[Path]) -> Selection:
    """A walk reaches a target only from the target itself, or from a file that imports it in the end."""
    asking = _importers(glances, {path for path, seen in glances.items() if seen.asks}, CALLER_HOPS)
    near = _importers(glances, targets, hops=len(glances))
    roots = {
        path: seen
        for path, seen in glances.items()
        if (seen.starts_a_walk or (seen.is_program and path in asking)) and path in near
    }
    return Selection(roots, frozenset(glances.keys() - asking))
