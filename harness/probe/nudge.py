"""For finite differences: move variables as they are created, and measure the first gradient call."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from . import internals
from .ledger import Request
from .meter import total, unrecorded
from .observer import Listener, Observer
from .protocol import Job
from .variables import is_variable


def _direction(number: int, shape: Any) -> Any:
    """A unit vector that is the same in every run."""
    signs = np.random.RandomState(number).choice([-1.0, 1.0], tuple(shape))
    return signs / np.sqrt(max(np.size(signs), 1))


class Nudger(Listener):
    def __init__(self, observer: Observer, job: Job) -> None:
        self._observer = observer
        self._numbers, self._distance = set(job.nudged or ()), job.distance
        self._done = False
        observer.variables.on_birth.append(self._move)

    def is_done(self) -> bool:
        return self._done

    def _move(self, variable: Any) -> None:
        number = self._observer.variables.count - 1
        if number in self._numbers:
            with tf.init_scope(), unrecorded():
                step = tf.cast(self._distance * _direction(number, variable.shape), variable.dtype)
                tf.raw_ops.AssignAddVariableOp(resource=variable.handle, value=step)

    def answered(
        self, request: Request, tape: Any, target: Any, sources: list[Any], found: list[Any]
    ) -> None:
        if self._done or not tf.executing_eagerly():
            return
        self._done = True
        along = []
        with unrecorded():
            for slot, source, gradient in zip(request.slots, sources, found):
                births = self._observer.variables.births(source) if is_variable(source) else []
                if births and gradient is not None and tf.as_dtype(source.dtype).is_floating:
                    direction = _direction(births[-1].number, source.shape)
                    values = internals.layers_of(source)[-1].numpy(), tf.convert_to_tensor(gradient).numpy()
                    position, slope = (float(np.sum(direction * value)) for value in values)
                    along.append([slot.number, births[-1].number, position, slope])
            loss = float(total(target))
        self._observer.ledger.send(
            {"event": "slopes", "site": request.site.number, "loss": loss, "along": along}
        )
