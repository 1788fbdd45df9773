"""The settings that come from the editor. They win over `[tool.gradfix]`."""

from dataclasses import dataclass
from typing import Any

from gradfix.codemods.source.settings import unknown

_MAX_DEBOUNCE = 60_000


@dataclass(frozen=True)
class Preferences:
    """`debounce` is the pause in typing, in milliseconds, after which a file is checked."""

    debounce: float = 150
    python: str | None = None
    verify: str | None = None


def read_preferences(given: object) -> tuple[Preferences, list[str]]:
    """The preferences, and a message for each value that is wrong and so keeps its default."""
    if not isinstance(given, dict):
        return Preferences(), ["the settings must be an object"] if given else []
    values: dict[str, Any] = {}
    problems = []
    for key, value in given.items():
        match key, value:
            case "debounce" | "python" | "verify", None | "":
                pass
            case "debounce", int() | float() if not isinstance(value, bool) and 0 <= value <= _MAX_DEBOUNCE:
                values[key] = value
            case "debounce", _:
                problems.append(f"`debounce` must be milliseconds, from 0 to {_MAX_DEBOUNCE}")
            case "python" | "verify", str():
                values[key] = value
            case "python" | "verify", _:
                problems.append(f"`{key}` must be a string")
            case _:
                problems.append(unknown("setting", key, ("debounce", "python", "verify")))
    return Preferences(**values), problems
