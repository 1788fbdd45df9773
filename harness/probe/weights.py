"""Follow each weight that a gradient call comes across: is it kept, is it listed, and does it move?"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import internals
from .frames import Frame, Stack
from .holders import Holders
from .meter import values_of
from .sites import statement_text
from .variables import Birth, Variables, is_variable

Event = dict[str, Any]

_RANDOM = re.compile(r"random|normal|uniform|initiali[sz]er|glorot", re.I)
# One helper may train several lists in turn, so a weight's successor can come this many calls later.
TURNS = 16


@dataclass(eq=False)
class Weight:
    number: int
    variable: Any
    birth: Birth
    aliases: list[Any] = field(default_factory=list)
    start: Any = None
    has_moved: bool = False
    uses: int = 0
    listed_at: int = -1  # The clock when an eager call last had it as a source.
    is_listed: bool = False
    site: int | None = None  # The first training call whose tape saw it.
    first: Weight | None = None  # Of the line of weights that each replaced the one before.
    successors: int = 0
    is_kept: bool = False

    @property
    def core(self) -> Any:
        return internals.core_of(self.variable)


class Weights:
    def __init__(self, variables: Variables, holders: Holders) -> None:
        self.clock = 0
        self._variables, self._holders = variables, holders
        self._by_id: dict[int, Weight] = {}
        self._count = 0
        self._unread: list[Weight] = []
        self._previous: dict[int, tuple[int, dict[Weight, int]]] = {}  # With when each was last met.
        self._lists: dict[int, set[Weight]] = {}

    def of(self, variable: Any) -> Weight:
        if id(variable) not in self._by_id:
            core = internals.core_of(variable)
            if id(core) not in self._by_id:
                outer = self._variables.outermost(variable)
                self._by_id[id(core)] = Weight(self._count, outer, self._variables.meet(outer), [core])
                self._count += 1
            self._by_id[id(variable)] = self._by_id[id(core)]
            self._by_id[id(core)].aliases.append(variable)  # Held, so that its id stays its own.
        return self._by_id[id(variable)]

    def met(self, site: int, sources: Sequence[Any], watched: Iterable[Any], *, eager: bool) -> bool:
        """Enter a gradient call. True if it brought a weight that may be missing from its list, or remade."""
        listed = {self.of(source) for source in sources if is_variable(source)}
        if sources and not listed:
            return False  # It asks about inputs, and trains nothing.
        present = listed | set(map(self.of, watched))
        self._lists.setdefault(site, set()).update(listed)
        new = [weight for weight in present if not weight.uses]
        for weight, value in zip(new, values_of([weight.core for weight in new]) if new else ()):
            weight.start, weight.site = value, site
            self._unread += [weight] if value is None and not eager else []
        since, previous = self._previous.get(site, (0, {}))
        for weight in listed:
            weight.is_listed, weight.listed_at = True, self.clock if eager else weight.listed_at
        for weight in present:
            weight.uses += 1
            (weight.first or weight).is_kept |= not eager or (
                weight.uses > 1 and since > weight.birth.made.after
            )
        now = self._variables.layers.requests
        gone = {
            weight: when
            for weight, when in previous.items()
            if not (weight.first or weight).is_kept
            and weight not in present
            and (when == since or now - when <= TURNS)
        }
        is_remade = eager and self._replace(site, gone, new)
        self._previous[site] = now, {**gone, **dict.fromkeys(present, now)}
        return is_remade or any(self._is_suspect(weight) for weight in new)

    def graph_ran(self) -> None:
        """A variable that is made while a function is traced has no value until that has run."""
        unread, self._unread = self._unread, []
        for weight, value in zip(unread, values_of([weight.core for weight in unread]) if unread else ()):
            weight.start = value

    def _replace(self, site: int, gone: dict[Weight, int], new: list[Weight]) -> bool:
        """Pair each new weight with the one that its line made for the step before, which leaves `gone`."""
        older: dict[Any, list[Weight]] = {}
        for weight in sorted(gone, key=lambda weight: -weight.number) if new else ():
            older.setdefault(_likeness(weight), []).append(weight)
        is_news = False
        for weight in sorted(new, key=lambda weight: weight.number):
            alike = older.get(_likeness(weight))
            if alike and weight.birth.made.after >= gone[alike[-1]]:
                old = alike.pop()
                del gone[old]
                weight.first = first = old.first or old
                first.successors += 1
                is_news |= first.successors == 1 and first.birth.made.taped
                if old is not first:
                    self._lists[site].discard(old)
                    for alias in old.aliases:
                        self._by_id.pop(id(alias), None)
        return is_news

    def _is_suspect(self, weight: Weight) -> bool:
        is_idle = not (weight.is_listed or weight.first or weight.birth.loaded)
        return is_idle and self._variables.is_trainable(weight.variable)

    def all(self) -> list[Weight]:
        distinct = {weight for weight in self._by_id.values() if weight.first is None}
        return sorted(distinct, key=lambda weight: weight.number)

    def some_may_be_remade(self) -> bool:
        """However many models are made in a row, the first may yet come round again, as in an ensemble."""
        remade = (one for one in self.all() if one.successors and not (one.is_kept or one.birth.loaded))
        return any(one.successors < 5 if one.birth.made.taped else one.birth.layer for one in remade)

    def has_moved(self, weight: Weight) -> bool:
        """True too where that cannot be known."""
        weight.has_moved = weight.has_moved or _distance(weight, values_of([weight.core])[0]) != 0
        return weight.has_moved

    def is_spoilt(self, weight: Weight) -> bool:
        return not math.isfinite(_distance(weight, values_of([weight.core])[0]) or 0)

    def stock(self, flags: dict[Weight, Event]) -> Event:
        """What has become of every weight. `others` are no source of the gradient call that they concern."""
        for variable in self._variables.living():  # One may feed the loss from outside every tape.
            # One that was met is known already, or has been replaced and only awaits the collector.
            births = self._variables.births(variable)
            is_apart = any(birth.is_met or birth.loaded or birth.made.taped for birth in births)
            if not is_apart and self._variables.is_trainable(variable):
                self.of(variable)
        weights = self.all()
        values = values_of([weight.core for weight in weights])
        states = {weight: _state(weight, value) for weight, value in zip(weights, values)}
        unlisted = [
            one for one in weights if not one.is_listed and self._variables.is_trainable(one.variable)
        ]
        still = {id(one.core) for one in unlisted if not states[one]["is_set"]}
        lists = [{id(weight.core) for weight in listed} for listed in self._lists.values()]
        hidden = self._holders.hiding(still, lists) if still else {}
        trained = {
            weight.birth.origin[:depth]
            for weight in weights
            if weight.is_listed
            for depth in range(len(weight.birth.origin) + 1)
        }
        others = [
            {
                **self._variables.describe(weight.variable, 0),
                "variable": weight.number,
                "key": key_of(weight.birth, weight.variable),
                "site": weight.site,
                "origin": _own_line(weight.birth.origin, trained),
                "holder": hidden.get(id(weight.core)),
                "flag": flags.get(weight),
            }
            for weight in dict.fromkeys([*unlisted, *flags])
        ]
        return {
            "event": "stock",
            "weights": [[weight.number, state] for weight, state in states.items()],
            "others": others,
        }


def key_of(birth: Birth, variable: Any) -> str:
    """Names a weight alike in every run of the program, eager or not."""
    stack = birth.origin[-1:] if birth.made.taped else birth.origin
    return f"{[frame[:2] for frame in stack] or id(internals.core_of(variable))} {list(variable.shape)}"


def _likeness(weight: Weight) -> Any:
    return weight.birth.stack[-1:], weight.birth.made.stack[-1:], str(weight.variable.shape)


def _distance(weight: Weight, value: Any) -> float | None:
    if value is None or weight.start is None or np.shape(value) != np.shape(weight.start):
        return None
    return 0.0 if np.array_equal(value, weight.start) else _norm(value, weight.start)


def _norm(value: Any, start: Any = 0) -> float | None:
    try:
        with np.errstate(all="ignore"):
            return float(np.linalg.norm(np.abs(np.ravel(value - start)).astype(np.float64)))
    except TypeError:  # It holds no numbers.
        return None


def _state(weight: Weight, value: Any) -> Event:
    birth, remade = weight.birth, None
    if weight.successors and not weight.is_kept and (maker := _maker(birth.made.stack)):
        remade = {
            "place": maker[:2],
            "times": weight.successors + 1,
            "taped": birth.made.taped,
            "random": bool(birth.layer or _RANDOM.search(statement_text(birth.stack[-1]))),
        }
    moved = _distance(weight, value)
    return {
        "moved": moved,
        "is_set": bool(moved) and not (birth.bounded and birth.written is None),  # By more than its bounds.
        "size": None if weight.start is None else _norm(weight.start),
        "loaded": birth.loaded or not birth.stack,
        "bounded": birth.bounded,
        "written": None if birth.written is None else [frame[:2] for frame in birth.written[-1:]],
        "in_layer": birth.layer is not None,
        "remade": remade,
    }


def _maker(stack: Stack) -> Frame | None:
    """The line that calls the outermost of the constructors that made it."""
    return next((frame for frame in reversed(stack) if frame.function not in ("__init__", "build")), None)


def _own_line(origin: Stack, trained: set[Stack]) -> tuple[str, int] | None:
    """The outermost line that made this weight and none that is trained: `self.encoder = Encoder()`."""
    start = max(
        (i for i, frame in enumerate(origin) if frame.function in ("build", "call", "__call__")), default=0
    )
    own = (origin[i] for i in range(start, len(origin)) if origin[: i + 1] not in trained)
    own = (frame for frame in own if not statement_text(frame).lstrip().startswith("class "))
    return next(own, origin[-1])[:2] if origin else None
