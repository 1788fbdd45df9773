"""Name the cut behind a missing gradient: its rule, its line and the chain around it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from . import internals
from .detours import stores_attribute
from .frames import Frame, Stack
from .layers import MADE_HERE
from .ledger import Event, Request, Slot
from .observer import Listener, Observer
from .patches import Patches
from .paths import CONSTRUCTORS, Edge, Paths
from .tracer import Op, Tape, Tracer
from .variables import is_symbolic, is_variable

_COPIES = {"ReadVariableOp", "Identity", "Cast", "Pack", "NumPy"}
_VIEWS = _COPIES | {"StridedSlice", "Slice", "GatherV2", "ResourceGather", "Reshape", "Squeeze", "ExpandDims"}
_VIEWS |= {"Transpose", "ConcatV2", "Unpack", "Split", "SplitV"}
_FORWARD = ("call", "__call__", "forward", MADE_HERE)


def start_locating(
    observer: Observer, patches: Patches, wanted: list[list[Any]], *, fill: bool = False
) -> Locator | None:
    """None, after saying why, if this TensorFlow cannot be traced."""
    if missing := internals.missing_for_locating():
        observer.ledger.send(
            {"event": "no locating", "why": f"TensorFlow {tf.__version__} lacks {missing[0]}"}
        )
        return None
    observer.listener = locator = Locator(observer, wanted, fill)
    locator.tracer.install(patches)
    return locator


class Locator(Listener):
    """`wanted` is as `Job.explain`. Every missing gradient is explained, wanted or not."""

    def __init__(self, observer: Observer, wanted: list[list[Any]], fill: bool) -> None:
        self._fill = fill
        self.tracer = Tracer(observer.frames)
        self._observer = observer
        # A source is given up on after a few looks, since an idle one has no cut to find.
        self._looks_left = {
            tuple(source[:3]): math.inf if fill else min(source[3] or 2, 4) for source in wanted
        }
        self._zeros = {tuple(source[:3]) for source in wanted if not source[3]}
        self._last_requests: dict[int, int] = {}

    def is_done(self) -> bool:
        return bool(self._looks_left) and max(self._looks_left.values()) <= 0

    @contextmanager
    def backward_pass(self, tape: Any) -> Iterator[None]:
        with self.tracer.backward_pass():
            yield

    def answered(
        self, request: Request, tape: Any, target: Any, sources: list[Any], found: list[Any]
    ) -> None:
        site = request.site
        last_request = self._last_requests.get(site.number, -1)
        self._last_requests[site.number] = next(self.tracer.clock)
        keys = [(site.place.path, site.place.line, slot.number) for slot in request.slots]
        asked = [
            i
            for i, key in enumerate(keys)
            if (found[i] is None or key in self._zeros) and not is_symbolic(sources[i])
        ]
        if asked and self._observer.ledger.is_news(request):
            record = None if tape is None else self.tracer.tapes.get(tape)
            paths = Paths(self.tracer, record, self.tracer.nodes(target), last_request)
            case = _Case(self._observer, self.tracer, paths, record, tape)
            for index in asked:
                cause = case.explain(sources[index], request.slots[index])
                # With a gradient in hand, the only cut to believe in is an op whose slope is zero.
                if cause and (found[index] is None or cause["what"] == "Sign"):
                    request.causes[request.slots[index].number] = cause
                if keys[index] in self._looks_left:
                    self._looks_left[keys[index]] = 0 if cause else self._looks_left[keys[index]] - 1
        for index in asked:
            if found[index] is None and (self._fill or keys[index] in self._zeros):
                found[index] = tf.zeros_like(sources[index])


class _Case:
    """One request under examination."""

    def __init__(
        self, observer: Observer, tracer: Tracer, paths: Paths, tape: Tape | None, own_tape: Any
    ) -> None:
        self._variables = observer.variables
        self._request = observer.frames.stack()
        self._tracer = tracer
        self._paths = paths
        self._tape = tape
        self._watches_variables = internals.watches_variables(own_tape)

    def explain(self, source: Any, slot: Slot) -> Event | None:
        nodes = self._tracer.nodes(source)
        if not nodes:
            return None
        node, variable = nodes[0], is_variable(source)
        maker = None if variable else self._tracer.producers.get(node)
        if slot.variable is not None and not variable:
            return self._cause("replaced-variable", maker.stack if maker else (), "", [])
        if not self._paths.reaches(node):
            is_view = maker is not None and self._is_view_of_used_value(maker)
            return self._cause("derived-source", maker.stack, maker.name, []) if maker and is_view else None
        path = self._paths.of(node)
        if any(edge.cut for edge in path):
            return self._name_the_cut(source, path)
        watched = self._tape.watched.get(node) if self._tape else 0
        in_time = watched is not None and (not path or watched < path[0].op.time)
        if in_time or (variable and source.trainable and self._watches_variables):
            return None
        return self._cause("unwatched-source", (), "" if watched is None else "late", path)

    def _is_view_of_used_value(self, op: Op) -> bool:
        if op.name not in _VIEWS:
            return False
        origins = [node for node in op.inputs if node is not None and node not in self._tracer.discrete]
        makers = filter(None, map(self._tracer.producers.get, origins))
        return any(map(self._paths.reaches, origins)) or any(map(self._is_view_of_used_value, makers))

    def _name_the_cut(self, source: Any, path: list[Edge]) -> Event:
        cuts = [edge for edge in path if edge.cut]
        if stop := next((edge for edge in cuts if edge.cut == "stop"), None):
            return self._cause(None, stop.op.stack, "StopGradient", path)
        if predicted := next((edge for edge in path if edge.op.predicting), None):
            outer = min((edge.op.stack for edge in path if edge.op.predicting), key=len)
            return self._cause("predict-in-tape", predicted.op.stack[: len(outer)], "predict", path)
        first = cuts[0]
        if stack := self._in_constructor(first.op.stack):
            there = [edge.op for edge in path if edge.op.stack[: len(stack)] == stack]
            if not any(op.kind == "create" for op in there):
                copied = all(op.name in _COPIES for op in there) and self._was_passed_in(source, stack)
                rule = "variable-snapshot" if copied else "derived-weight"
                return self._cause(rule, _to_the_store(first.op.stack, len(stack)), stack[-1].function, path)
        # A line outside the tape that also leaves TensorFlow would not be repaired by moving it.
        first = next(
            (e for e in cuts if e.cut != "outside" and e.op.stack[-1:] == first.op.stack[-1:]), first
        )
        op = first.op
        if first.cut == "outside":
            if self._tape and any(tape.stack[-1:] == self._tape.stack[-1:] for tape in op.tapes):
                return self._cause("derived-weight", op.stack, "earlier step", path)
            return self._cause("outside-tape", self._beside_the_tape(op.stack), "", path)
        if first.cut == "write":
            return self._cause(
                "rewrapped-tensor" if op.kind == "create" else "assign-accumulation", op.stack, op.name, path
            )
        if op.name.startswith(("tf.", "PyFunc", "EagerPyFunc")):
            return self._cause(
                "opaque-function", op.stack, op.name if "." in op.name else "tf.numpy_function", path
            )
        if first.cut == "escape":
            return self._cause("numpy-in-tape", op.stack, "", path)
        return self._cause("non-differentiable-op", op.stack, _display(op), path)

    def _in_constructor(self, stack: Stack) -> Stack:
        """The stack down to a constructor that had returned by the time of the request."""
        running = {(frame.path, frame.function) for frame in self._request}
        for depth in range(len(stack), 0, -1):
            frame = stack[depth - 1]
            if frame.function in CONSTRUCTORS:
                is_shared = (
                    stack[: depth - 1] == self._request[: depth - 1]
                    and (frame.path, frame.function) in running
                )
                return () if is_shared else stack[:depth]
        return ()

    def _was_passed_in(self, source: Any, constructor: Stack) -> bool:
        birth = self._variables.birth(source) if is_variable(source) else None
        made_here = birth is not None and any(
            frame.function == constructor[-1].function for frame in birth.stack[len(constructor) - 1 :]
        )
        return constructor[-1].function == "__init__" and not made_here

    def _beside_the_tape(self, stack: Stack) -> Stack:
        """The line to move is in the tape's own function, or else outside any layer's `call`."""
        home = self._tape.stack[-1] if self._tape and self._tape.stack else None
        for depth in range(len(stack), 0, -1):
            if home and (stack[depth - 1].path, stack[depth - 1].function) == (home.path, home.function):
                return _to_the_store(stack, depth)
        return tuple(itertools.takewhile(lambda frame: frame.function not in _FORWARD, stack)) or stack

    def _cause(self, rule: str | None, stack: Stack, what: str, path: list[Edge]) -> Event:
        place = (stack or self._request)[-1]
        return {"rule": rule, "place": place[:2], "what": what, "chain": _chain(path, stack)}


def _to_the_store(stack: Stack, depth: int) -> Stack:
    """The stack to this depth, or on into a helper whose own line keeps the value on an object."""
    helpers = itertools.takewhile(lambda frame: frame.function not in _FORWARD, stack[depth:])
    storing = [below for below, frame in enumerate(helpers, depth + 1) if stores_attribute(frame)]
    return stack[: max(storing, default=depth)]


def _chain(path: list[Edge], cut: Stack) -> list[tuple[tuple[str, int], str, bool]]:
    """The path line by line, less the middle of each long stretch."""

    def line(edge: Edge) -> tuple[str, int]:
        frame: Frame = cut[-1] if cut and edge.op.stack[: len(cut)] == cut else edge.op.stack[-1]
        return frame[:2]

    links = []
    for place, group in itertools.groupby((edge for edge in path if edge.op.stack), line):
        edges = list(group)
        names = list(
            dict.fromkeys(_display(edge.op) for edge in edges if edge.op.name != "ReadVariableOp")
        ) or ["read"]
        what = ", ".join(
            names
            if len(names) <= 4
            else [
                *names[:2],
                "...",
                _display(next((edge for edge in edges if edge.cut not in ("", "outside")), edges[-1]).op),
            ]
        )
        links.append((place, what, any(edge.cut for edge in edges)))
    at = next((index for index, link in enumerate(links) if cut and link[0] == cut[-1][:2]), 0)
    return [link for index, link in enumerate(links) if index in (0, len(links) - 1) or abs(index - at) <= 1]


def _display(op: Op) -> str:
    if op.name.startswith("__") or "PartitionedCall" in op.name:
        return "a tf.function"
    return "tf.Variable" if op.kind == "create" else op.name
