"""Where each variable was created, and what the user calls a source."""

from __future__ import annotations

import linecache
import re
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from . import internals
from .frames import Frames, Stack, calls
from .patches import Patches

_AUTOMATIC_NAME = re.compile(r"(.*/)?[Vv]ariable(_\d+)?")
_ASSIGNMENT = re.compile(r"\s*(?:self\.)?([\w.]+)\s*(?::[^=]+)?=[\s\[]*[\w.]*(?:Variable|add_weight)\(")


@dataclass
class Birth:
    variable: weakref.ref[Any]
    stack: Stack
    number: int
    requested: bool = False


def is_variable(value: Any) -> bool:
    """True of Keras 3 weights too, which are not instances of `tf.Variable`."""
    return isinstance(value, tf.Variable) or hasattr(type(value), "assign")


def is_symbolic(value: Any) -> bool:
    return "KerasTensor" in type(value).__name__


def is_differentiable(dtype: Any) -> bool:
    dtype = tf.as_dtype(dtype)
    return bool(dtype.is_floating or dtype.is_complex or dtype in (tf.variant, tf.resource))


class Variables:
    def __init__(self, frames: Frames) -> None:
        self._frames = frames
        self._births: dict[int, Birth] = {}
        self.count = 0
        self.labels: dict[int, str] = {}
        self.on_birth: list[Callable[[Any], None]] = []

    def install(self, patches: Patches) -> None:
        internals.hook(patches, "new_variable", self._created)
        # Keras 3 may make the TensorFlow variable long after the line that asked for the weight.
        weight = getattr(sys.modules.get("keras"), "Variable", None)
        if weight is not None:
            patches.wrap(weight, "__init__", self._created)

    def birth(self, variable: Any) -> Birth | None:
        """The record of the outermost layer that has one."""
        return next(iter(self.births(variable)), None)

    def births(self, variable: Any) -> list[Birth]:
        return [
            self._births[id(layer)] for layer in internals.layers_of(variable) if id(layer) in self._births
        ]

    def mark_requested(self, variable: Any) -> None:

        for birth in self.births(variable):
            birth.requested = True

    def some_never_requested(self) -> bool:
        """Whether a trainable variable has yet to be a source: its training step may be still to come."""
        waiting = (birth.variable() for birth in list(self._births.values()) if not birth.requested)
        return any(
            variable.trainable and is_differentiable(variable.dtype) and "/replica_" not in variable.name
            for variable in waiting
            if variable is not None
        )

    def name(self, source: Any, position: int) -> str:
        """The name given to TensorFlow or, failing that, the one in the code."""
        if not is_variable(source):
            return self.labels.get(id(source)) or self._name_in_code(source) or f"source {position + 1}"
        name = re.sub(r":\d+$", "", getattr(source, "path", None) or source.name)
        if not _AUTOMATIC_NAME.fullmatch(name):
            return name
        birth = self.birth(source)
        line = linecache.getline(*birth.stack[-1][:2]) if birth and birth.stack else ""
        assignment = _ASSIGNMENT.match(line)
        return assignment[1] if assignment else self._name_in_code(source) or name

    def _name_in_code(self, value: Any) -> str | None:
        frame = next((frame for frame in calls() if self._frames.translate(frame)), None)
        if frame is None:
            return None
        place = self._frames.translate(frame)
        words = re.findall(r"\w+", linecache.getline(*place[:2])) if place else []
        scopes = (frame.f_locals, getattr(frame.f_locals.get("self"), "__dict__", {}), frame.f_globals)
        names = [name for scope in scopes for name, held in list(scope.items()) if held is value]
        return min(names, key=lambda name: name not in words, default=None)

    def _created(self, original: Callable[..., None], variable: Any, /, *args: Any, **kwargs: Any) -> None:
        original(variable, *args, **kwargs)
        if "Unread" not in type(variable).__name__:  # Each assignment returns one of those.
            key = id(variable)
            reference = weakref.ref(variable, lambda _: self._births.pop(key, None))
            self._births[key] = Birth(reference, self._frames.stack(), self.count)
            self.count += 1
            for listener in self.on_birth:
                listener(variable)
