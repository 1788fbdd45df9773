"""The cheap filter: the files whose walk might report on a target, chosen without parsing any."""

from dataclasses import dataclass
from pathlib import Path

from gradfix.codemods.findings import InputError, Problem
from gradfix.codemods.flow import triggers
from gradfix.codemods.source.project import Project

_LIBRARIES = frozenset({"tensorflow", "tensorflow_probability", "keras", "tf_keras", "numpy", "scipy"})
_CALLER_HOPS = 2


@dataclass(frozen=True)
class Glance:
    """What a file's text shows. `imports` holds the last word of each module that it may import."""

    asks: bool = False
    has_layers: bool = False
    imports: frozenset[str] = frozenset()
    problem: Problem | None = None


def glance(project: Project, path: Path) -> Glance:
    try:
        document = project.document(path)
    except InputError as error:
        return Glance(problem=error.problem)
    text = document.text
    imports = frozenset(
        dotted.rpartition(".")[2] or path.parent.name
        for level, dotted in triggers.imports_in(text)
        if level or dotted.partition(".")[0] not in _LIBRARIES
    )
    return Glance(triggers.asks(text), triggers.may_lose_a_weight(text), imports)


def _import_name(path: Path) -> str:
    return path.parent.name if path.name == "__init__.py" else path.stem


def _importers(glances: dict[Path, Glance], paths: set[Path], hops: int) -> set[Path]:
    found, fresh = set(paths), paths
    while fresh and hops and len(found) < len(glances):
        names = {_import_name(path) for path in fresh}
        fresh = {
            path for path, seen in glances.items() if path not in found and not names.isdisjoint(seen.imports)
        }
        found |= fresh
        hops -= 1
    return found


def choose(glances: dict[Path, Glance], targets: set[Path]) -> list[Path]:
    """A walk reaches a target only from the target itself, or from a file that imports it in the end."""
    asking = _importers(glances, {path for path, seen in glances.items() if seen.asks}, _CALLER_HOPS)
    near = _importers(glances, targets, hops=len(glances))
    return [path for path, seen in glances.items() if path in near and (path in asking or seen.has_layers)]
