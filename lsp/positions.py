"""Positions as an editor counts them: three kinds of line end, and columns in a negotiated unit."""

import bisect
from collections.abc import Iterator

from lsprotocol import types

from gradfix.codemods.findings import Location
from gradfix.codemods.source.splice import LINE_END, Splice, minimised

BOM = "\ufeff"
_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class Ruler:
    """Converts between offsets in one text and positions. A position past an end means that end."""

    def __init__(self, text: str, encoding: str) -> None:
        self._text = text
        self._codec, self._unit = _CODECS[encoding]
        self._starts = [0, *(match.end() for match in LINE_END.finditer(text))]

    def position(self, offset: int) -> types.Position:
        line = bisect.bisect_right(self._starts, offset) - 1
        return types.Position(line, self._width(self._text[self._starts[line] : offset]))

    def offset(self, position: types.Position) -> int:
        if position.line >= len(self._starts):
            return len(self._text)
        line = self._line(position.line)
        columns = range(len(line))
        column = bisect.bisect_left(columns, position.character, key=lambda end: self._width(line[:end]))
        return self._starts[position.line] + column

    def range(self, location: Location) -> types.Range:
        return types.Range(
            self._located(location.line, location.column),
            self._located(location.end_line, location.end_column),
        )

    def edits(self, new: str) -> list[types.TextEdit]:
        """The least edits that turn this text into `new`."""
        return [
            types.TextEdit(types.Range(self.position(start), self.position(end)), text)
            for start, end, text in _apart(
                self._text, minimised(self._text, [Splice(0, len(self._text), new)])
            )
        ]

    def _located(self, line: int, column: int) -> types.Position:
        if line > len(self._starts):
            return self.position(len(self._text))
        text = self._line(line - 1)
        hidden = line == 1 and text.startswith(BOM)  # The analysis does not count a BOM.
        return types.Position(line - 1, self._width(text[: column - 1 + hidden]))

    def _line(self, index: int) -> str:
        end = self._starts[index + 1] if index + 1 < len(self._starts) else None
        return self._text[self._starts[index] : end].rstrip("\r\n")

    def _width(self, text: str) -> int:
        return len(text.encode(self._codec, "surrogatepass")) // self._unit


def _apart(text: str, splices: list[Splice]) -> Iterator[Splice]:
    """Join splices that touch, which editors order differently, and split no CRLF."""

    def splits(offset: int) -> bool:
        return offset > 0 and text.startswith("\r\n", offset - 1)

    joined: list[Splice] = []
    for start, end, new in splices:
        if joined and start - splits(start) <= joined[-1].end + splits(joined[-1].end):
            last = joined.pop()
            start, new = last.start, last.text + text[last.end : start] + new
        joined.append(Splice(start, end, new))
    for start, end, new in joined:
        before, after = splits(start), splits(end)
        yield Splice(start - before, end + after, "\r" * before + new + "\n" * after)
