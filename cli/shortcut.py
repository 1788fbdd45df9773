"""A well-formed `check` is read here, since starting Typer takes longer than checking a file.

Help, mistakes and anything unusual are left to Typer. A test holds the two to the same reading.
"""

import re
from typing import Any

from gradfix.cli.formats import Format

_SWITCHES = {
    "--strict": ("strict", True),
    "--no-strict": ("strict", False),
    "--force-exclude": ("force_exclude", True),
}


def check_arguments(arguments: list[str]) -> dict[str, Any] | None:
    """The keywords for `check_run.run`, or None if Typer must read these arguments."""
    if arguments[:1] != ["check"]:
        return None
    given: dict[str, Any] = {}
    words = iter(arguments[1:])
    for word in words:
        if word == "-" or not word.startswith("-"):
            given.setdefault("paths", []).append(word)
        elif word in _SWITCHES:
            given.update([_SWITCHES[word]])
        else:
            option, joined, value = word.partition("=") if word.startswith("--") else (word, "", "")
            if not _take(given, option, value if joined else next(words, "")):
                return None
    return given


def _take(given: dict[str, Any], option: str, value: str) -> bool:
    if not value or value.startswith("-"):
        return False
    if option in ("--select", "--ignore"):
        given.setdefault(option.removeprefix("--"), []).append(value)
    elif option in ("--format", "--output-format") and value in Format.__members__:
        given["output_format"] = Format(value)
    elif option in ("--jobs", "-j") and re.fullmatch("[1-9][0-9]{0,3}", value):
        given["jobs"] = int(value)
    elif option == "--stdin-filename":
        given["stdin_filename"] = value
    else:
        return False
    return True
