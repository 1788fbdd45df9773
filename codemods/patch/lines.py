"""Following a line from one version of a file to another."""

import difflib
from dataclasses import replace

from gradfix.codemods.findings import Location
from gradfix.codemods.source.document import Document


class LineMap:
    """Where each line of `old` is in `new`. Edits never add or remove cells."""

    def __init__(self, old: Document, new: Document) -> None:
        self._old, self._new = old, new
        self._cells: dict[int | None, tuple[list[int], list[str], list[str]]] = {}

    def line(self, line: int, cell: int | None) -> int:
        targets, _, _ = self._of(cell)
        return targets[min(max(line, 1), len(targets)) - 1] + 1

    def location(self, location: Location) -> Location:
        line, column = self._position(location.line, location.column, location.cell)
        end = max((line, column), self._position(location.end_line, location.end_column, location.cell))
        return replace(location, line=line, column=column, end_line=end[0], end_column=end[1])

    def _position(self, line: int, column: int, cell: int | None) -> tuple[int, int]:
        _, old, new = self._of(cell)
        target = self.line(line, cell)
        before, after = old[min(line, len(old)) - 1], new[target - 1]
        if before[: column - 1] != after[: column - 1]:
            column += len(after) - len(before)
        return target, min(max(column, 1), len(after) + 1)

    def _of(self, cell: int | None) -> tuple[list[int], list[str], list[str]]:
        if cell not in self._cells:
            old, new = self._old.source(cell).split("\n"), self._new.source(cell).split("\n")
            self._cells[cell] = _pair([s.strip() for s in old], [s.strip() for s in new]), old, new
        return self._cells[cell]


def _pair(old: list[str], new: list[str]) -> list[int]:
    """For each old line, the index of the same line, else of where it moved to, else of its rewrite."""
    opcodes = difflib.SequenceMatcher(None, old, new).get_opcodes()
    arrivals: dict[str, list[int]] = {}
    for tag, _, _, start, end in opcodes:
        for index in range(start, end) if tag != "equal" else ():
            arrivals.setdefault(new[index], []).append(index)
    targets = []
    for tag, old_start, old_end, start, end in opcodes:
        for line in range(old_start, old_end):
            if tag == "equal":
                targets.append(start + line - old_start)
            elif old[line] in arrivals:
                targets.append(min(arrivals[old[line]], key=lambda index: abs(index - start)))
            else:
                nearby = range(start, min(end, start + 50))
                likeness = {i: difflib.SequenceMatcher(None, old[line], new[i]).quick_ratio() for i in nearby}
                targets.append(max(likeness, key=likeness.__getitem__, default=min(start, len(new) - 1)))
    return targets
