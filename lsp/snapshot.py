"""The open files at one moment, and what the analysis makes of them. For the analysis thread."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from lsprotocol import types
from pygls.uris import from_fs_path

from gradfix.codemods.check import check
from gradfix.codemods.findings import InputError, Location, Problem
from gradfix.codemods.source import notebook
from gradfix.codemods.source.document import Document
from gradfix.codemods.source.encoding import decode
from gradfix.codemods.source.project import Project, read_file
from gradfix.lsp import marks
from gradfix.lsp.buffers import Buffer, OpenFile
from gradfix.lsp.positions import BOM, Ruler
from gradfix.lsp.projects import Projects, is_left_alone

Progress = Callable[[int, int], None] | None


@dataclass(frozen=True)
class Analysis:
    project: Project
    marks: Sequence[marks.Mark]
    problems: Sequence[Problem]


class Snapshot:
    def __init__(
        self,
        files: Mapping[Path, OpenFile],
        sightings: Sequence[marks.Sighting],
        projects: Projects,
        encoding: str,
    ) -> None:
        self.files = dict(files)
        self.sightings = sightings
        self._projects = projects
        self._encoding = encoding
        self._analyses: dict[Path, Analysis] = {}
        self._rulers: dict[Buffer, Ruler] = {}

    @cached_property
    def unsaved(self) -> dict[Path, Document]:
        """The open files that can be read."""
        documents = {}
        for path, file in self.files.items():
            with contextlib.suppress(InputError):
                documents[path] = file.document
        return documents

    def document(self, path: Path) -> Document:
        """Raises InputError."""
        return self.files[path].document if path in self.files else Document(path, read_file(path))

    def project(self, path: Path) -> Project:
        # An open file that cannot be read counts as empty: its text on disk is not what an edit would meet.
        overlay = {other: self.unsaved.get(other) or Document(other, b"") for other in self.files}
        return self._projects.around(path, overlay)

    def analysis(self, path: Path, *, pinning: Collection[Path] = (), progress: Progress = None) -> Analysis:
        """`pinning` asks for a new one, whose project holds these closed files as they were read."""
        if pinning or path not in self._analyses:
            project = self.project(path)
            for other in pinning:
                with contextlib.suppress(InputError):
                    project = project.with_overlay({other: project.document(other)})
            self._analyses[path] = self._analyse(project, path, progress)
        return self._analyses[path]

    def _analyse(self, project: Project, path: Path, progress: Progress) -> Analysis:
        current = [one for one in self.sightings if self._still_holds(one)]
        seen = [one.mark for one in current if one.mark.finding.location.path == path]
        if path not in self.files or is_left_alone(project, path):
            return Analysis(project, seen, ())
        evidence = frozenset(one.evidence for one in current if one.evidence)
        options = replace(project.settings.options(jobs=1), evidence=evidence)
        report = check(
            project, options, progress, fix_anywhere=True, glance=self._projects.glance, frees=False
        )
        doubts = [marks.doubt(note, project.document(path)) for note in report.notes if note.path == path]
        return Analysis(project, [*marks.joined(report.findings, seen), *doubts], report.errors)

    def _still_holds(self, sighting: marks.Sighting) -> bool:
        try:
            return all(marks.wording(self.document(path)) == was for path, was in sighting.wordings.items())
        except InputError:
            return False

    def ruler(self, buffer: Buffer) -> Ruler:
        if buffer not in self._rulers:
            self._rulers[buffer] = Ruler(buffer.text, self._encoding)
        return self._rulers[buffer]

    def locate(self, location: Location) -> types.Location:
        """Raises InputError."""
        if file := self.files.get(location.path):
            buffer = file.buffer(location.cell)
        else:
            buffer = _saved(self.document(location.path))
            if location.cell:  # The cells of a closed notebook have no URI.
                line = notebook.file_line(buffer.text, location.cell, location.line)
                location = Location(location.path, line, 1, line, 1)
        return types.Location(buffer.uri, self.ruler(buffer).range(location))

    def text_edits(self, before: Document, after: Document) -> Iterator[tuple[Buffer, list[types.TextEdit]]]:
        """The edits of each buffer that differs between two versions of a file. Raises InputError."""
        file = self.files.get(before.path)
        if file and file.is_notebook:
            texts = [(file.buffer(n), text) for n, text in notebook.code_cells(after.data.decode()).items()]
        elif before.is_notebook:
            raise InputError(before.path, "open this notebook to have it edited")
        else:
            buffer = file.buffer(None) if file else _saved(before)
            texts = [(buffer, BOM * buffer.text.startswith(BOM) + decode(after.data)[0])]
        for buffer, text in texts:
            if text != buffer.text:
                yield buffer, self.ruler(buffer).edits(text)


def _saved(document: Document) -> Buffer:
    text, _ = decode(document.data, cookie=not document.is_notebook)
    return Buffer(from_fs_path(str(document.path)) or document.path.as_uri(), text)
