"""Keep a run from changing the user's files. It guards against accidents, and is no sandbox."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from . import landlock, libraries, standard
from .shadow import Shadow


class Guard:
    """Hooks that do nothing until `start`."""

    def __init__(self) -> None:
        self._shadow = Shadow()
        standard.cover(self._shadow)

    def cover_libraries(self) -> None:
        """Cover the writers that bypass Python. TensorFlow must have been imported."""
        libraries.cover(self._shadow)

    def start(self, scratch: str, send: Callable[[dict[str, Any]], None]) -> None:
        self._shadow.start(scratch, lambda path: send({"event": "diverted", "path": path}))
        landlock.allow_writes_only_in([scratch, os.path.dirname(os.devnull), "/proc"])
