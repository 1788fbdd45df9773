"""One file: its bytes, and the Python text that the analysis reads."""

import ast
import bisect
import io
import itertools
import tokenize
import warnings
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from gradfix.codemods.findings import Edit, InputError, Location


class Document:
    """An immutable file. `text` is plain Python with `\\n` line ends, whatever form `data` has."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path = path
        self.data = data
        try:
            self._encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
            self.text = data.decode(self._encoding)
        except (SyntaxError, UnicodeDecodeError) as error:
            raise InputError(path, f"cannot be decoded: {error}") from None

    @cached_property
    def tree(self) -> ast.Module:
        """The syntax of `text`. Raises InputError if there is none."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text)
        except SyntaxError as error:
            raise InputError(self.path, f"syntax error on line {error.lineno}: {error.msg}") from None

    @cached_property
    def line_starts(self) -> list[int]:
        """The offset in `text` of each line."""
        return [0, *itertools.accumulate(len(line) + 1 for line in self.text.split("\n")[:-1])]

    def offset(self, line: int, byte_column: int) -> int:
        """The offset in `text` of a position in `tree`."""
        start = self.line_starts[line - 1]
        return start + len(self.text[start : start + byte_column].encode()[:byte_column].decode())

    def locate(self, start: int, end: int) -> Location:
        """Where the user sees `text[start:end]`."""
        first, last = (bisect.bisect_right(self.line_starts, offset) for offset in (start, end))
        column, end_column = start - self.line_starts[first - 1] + 1, end - self.line_starts[last - 1] + 1
        return Location(self.path, first, column, last, end_column)

    def edited(self, edits: Iterable[Edit]) -> "Document":
        """This file after edits that do not overlap. Insertions at one offset keep their order."""
        pieces, position = [], 0
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
            pieces += [self.text[position : edit.start], edit.text]
            position = edit.end
        return Document(self.path, "".join([*pieces, self.text[position:]]).encode(self._encoding))
