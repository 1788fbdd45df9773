"""Patterns in the syntax of .gitignore, relative to one folder."""

import functools
import os
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class Patterns:
    def __init__(self, folder: str | os.PathLike[str], lines: Iterable[str]) -> None:
        self._prefix = os.path.join(folder, "")
        patterns = [line for line in lines if line.strip() and not line.startswith("#")]
        self._last_first = [(_literal(line), line) for line in reversed(patterns)]

    def __bool__(self) -> bool:
        return bool(self._last_first)

    def verdict(self, path: str, *, is_folder: bool = False) -> bool | None:
        """True if the absolute `path` itself matches, False if a `!` pattern takes it back, else None."""
        if path.startswith(self._prefix):
            name = path[len(self._prefix) :].replace(os.sep, "/")
            for literal, line in self._last_first:
                # A usual .gitignore has over a hundred patterns, and a substring test rules out nearly all.
                if literal in name and _matches(line.removeprefix("!"), name, is_folder):
                    return not line.startswith("!")
        return None

    def covers(self, path: str, *, is_folder: bool = False) -> bool:
        """Whether the path or a folder above it matches."""
        folders = (str(folder) for folder in PurePath(path).parents)
        above = any(
            self.verdict(folder, is_folder=True) for folder in folders if len(folder) > len(self._prefix)
        )
        return above or bool(self.verdict(path, is_folder=is_folder))


def _literal(line: str) -> str:
    """Text that every path matching this pattern holds."""
    return max(re.findall(r"[\w.-]+", re.sub(r"\[.*", "", line)), key=len, default="")


def _matches(pattern: str, name: str, is_folder: bool) -> bool:
    """pathspec also matches all that lies under a match, which gets `!` wrong; so it sees only one level."""
    glob = pattern.rstrip(" ").removesuffix("/")
    if pattern.rstrip(" ").endswith("/") and not is_folder:
        return False
    if "/" not in glob.removeprefix("**/"):
        name = name.rpartition("/")[2]
    elif "**" not in glob and glob.lstrip("/").count("/") != name.count("/"):
        return False
    return _spec(glob).match_file(name)


@functools.lru_cache(maxsize=4096)
def _spec(glob: str) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines([glob] if is_pattern(glob) else [])


def is_pattern(line: str) -> bool:
    """Git passes over a malformed pattern, where pathspec raises."""
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True
