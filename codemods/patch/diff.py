"""Unified diffs that `git apply` and `patch -p1` accept."""

import io
import os
import re
from collections.abc import Iterator
from pathlib import Path

from gradfix.codemods.patch.result import Change, Patch
from gradfix.codemods.source.discovery import find_root, relative
from gradfix.codemods.source.matching import LineMatcher

_NEEDS_QUOTES = re.compile(rb'[\x00-\x1f\x7f"\\]|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]')


def unified_diff(patch: Patch, cwd: Path) -> bytes:
    """The patch, byte for byte, with paths relative to `cwd`."""
    return b"".join(file_diff(change, cwd) for change in patch.changes)


def base_folder(patch: Patch, cwd: Path) -> Path:
    """`cwd`, unless a file lies outside it: Git refuses `..`, so then a folder that holds them all."""
    folders = [Path(os.path.realpath(change.path)).parent for change in patch.changes]
    if all(folder.is_relative_to(os.path.realpath(cwd)) for folder in folders):
        return cwd
    common = Path(os.path.commonpath(folders))
    return find_root(common) or common


def file_diff(change: Change, cwd: Path) -> bytes:
    # Git will not patch through a link, so name the file that it leads to.
    name = os.fsencode(relative(Path(os.path.realpath(change.path)), Path(os.path.realpath(cwd))))
    header = b"--- " + _header_name(b"a/" + name) + b"\n+++ " + _header_name(b"b/" + name) + b"\n"
    return header + _hunks(change.before.data, change.after.data)


def cell_diffs(change: Change) -> Iterator[tuple[int | None, str]]:
    """The hunks as a person reads them: decoded, and for a notebook by cell."""
    cells: list[int | None] = [*change.before.cells] if change.before.is_notebook else [None]
    for cell in cells:
        old, new = (d.source(cell).encode(errors="backslashreplace") for d in (change.before, change.after))
        if old != new:
            yield cell, _hunks(old, new).decode()


def statistics(patch: Patch) -> tuple[int, int]:
    """Lines of code added and removed."""
    from unidiff import PatchSet

    hunks = (text for change in patch.changes for _, text in cell_diffs(change))
    files = [PatchSet(io.StringIO(f"--- a\n+++ b\n{text}")) for text in hunks]
    return sum(file.added for file in files), sum(file.removed for file in files)


def _hunks(before: bytes, after: bytes) -> bytes:
    # Git ends a line at \n alone, where `splitlines` would also end one at \r.
    old, new = io.BytesIO(before).readlines(), io.BytesIO(after).readlines()
    lines = []
    for hunk in LineMatcher(old, new).get_grouped_opcodes():
        lines.append(b"@@ -%b +%b @@\n" % (_range(hunk[0][1], hunk[-1][2]), _range(hunk[0][3], hunk[-1][4])))
        for tag, old_start, old_end, new_start, new_end in hunk:
            lines += [(b" " if tag == "equal" else b"-") + line for line in old[old_start:old_end]]
            lines += [b"+" + line for line in new[new_start:new_end] if tag != "equal"]
    marker = b"\n\\ No newline at end of file\n"
    return b"".join(line if line.endswith(b"\n") else line + marker for line in lines)


def _range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


def _header_name(name: bytes) -> bytes:
    if _NEEDS_QUOTES.search(name):
        return b'"' + re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03o" % match[0][0], name) + b'"'
    return name + b"\t" if b" " in name else name
