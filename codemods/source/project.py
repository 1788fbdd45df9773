"""The files that the analysis may read, with unsaved or patched text laid over them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gradfix.codemods.findings import InputError
from gradfix.codemods.source.document import Document


@dataclass(frozen=True)
class Project:
    """All paths are absolute. `files` are searched for callers and callees; `targets` are reported on."""

    root: Path
    files: Sequence[Path]
    targets: Sequence[Path]
    overlay: Mapping[Path, Document] = field(default_factory=dict)

    def data(self, path: Path) -> bytes:
        """The file's bytes, undecoded: all that the cheap filter needs. Raises InputError."""
        if path in self.overlay:
            return self.overlay[path].data
        try:
            return path.read_bytes()
        except OSError as error:
            raise InputError(path, f"cannot be read: {error.strerror}") from None

    def document(self, path: Path) -> Document:
        """Raises InputError."""
        return self.overlay.get(path) or Document(path, self.data(path))

    def with_overlay(self, documents: Mapping[Path, Document]) -> "Project":
        return replace(self, overlay={**self.overlay, **documents})
