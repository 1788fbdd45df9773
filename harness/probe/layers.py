"""A model made of Keras' own layers runs none of the user's lines. The line that made a layer stands in."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .frames import Frames, Stack, calls
from .patches import Patches

MADE_HERE = "<layer>"


class Layers:
    def __init__(self, frames: Frames) -> None:
        self._frames = frames
        self._places: dict[int, Stack] = {}

    def install(self, patches: Patches) -> None:
        for package in filter(None, map(sys.modules.get, ("keras", "tf_keras"))):
            patches.wrap(getattr(package, "Operation", None) or package.layers.Layer, "__init__", self._made)

    def running(self) -> Stack:
        """The place of the innermost layer that a model, and not the user's code, has called."""
        layers = []
        for frame in calls():
            if self._frames.translate(frame):
                break
            if frame.f_code.co_name == "__call__" and id(frame.f_locals.get("self")) in self._places:
                layers.append(id(frame.f_locals["self"]))
        return self._places[layers[0]] if len(set(layers)) > 1 else ()

    def _made(self, original: Callable[..., None], layer: Any, /, *args: Any, **kwargs: Any) -> None:
        original(layer, *args, **kwargs)
        self._places[id(layer)] = tuple(
            frame._replace(function=MADE_HERE) for frame in self._frames.stack()[-1:]
        )
