"""Patterns in the syntax of .gitignore, relative to one folder."""

import os
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class Patterns:
    def __init__(self, folder: str | os.PathLike[str], lines: Iterable[str]) -> None:
        self._prefix = os.path.join(folder, "")
        self._lines = [line for line in lines if line.strip() and not line.startswith("#")]

    def __bool__(self) -> bool:
        return bool(self._lines)

    @cached_property
    def _spec(self) -> "GitIgnoreSpec":
        from pathspec import GitIgnoreSpec

        return GitIgnoreSpec.from_lines(line for line in self._lines if is_pattern(line))

    def verdict(self, path: str, *, is_folder: bool = False) -> bool | None:
        """True if the absolute `path` matches, False if a `!` pattern takes it back, else None."""
        if not self._lines or not path.startswith(self._prefix):
            return None
        return self._spec.check_file(path[len(self._prefix) :] + "/" * is_folder).include


def is_pattern(line: str) -> bool:
    """Git passes over a malformed pattern, where pathspec raises."""
    import re

    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True
