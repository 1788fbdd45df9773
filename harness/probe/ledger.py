"""Keep account of gradient calls, their sources and their steps, and report them as events."""

from __future__ import annotations

import gc
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .frames import Frame, Stack
from .meter import Reading
from .variables import Variables, is_differentiable, is_symbolic, is_variable

Event = dict[str, Any]

# A program that builds a new model for every task must not be news for ever.
_MOST_PATTERNS = 50


@dataclass
class Slot:
    """One source of a site. It outlives the tensor, or the new variable, that fills it on each step."""

    number: int
    variable: Any
    uses: int = 0
    connected: bool = False


@dataclass
class Site:
    number: int
    place: Frame
    slots: list[Slot] = field(default_factory=list)
    by_key: dict[Any, Slot] = field(default_factory=dict)
    latest: list[Slot] = field(default_factory=list)
    # Counted for each list of sources: one helper may train several models at different rates.
    steps: Counter[tuple[int, ...]] = field(default_factory=Counter)
    patterns: set[Any] = field(default_factory=set)
    births_so_far: int = 0


@dataclass
class Request:
    """One gradient call, run or traced. `causes` explain missing gradients, by slot."""

    site: Site
    slots: list[Slot]
    missing: list[bool]
    zeros_asked: bool = False
    raised: bool = False
    causes: dict[int, Event] = field(default_factory=dict)

    @property
    def key(self) -> tuple[int, ...]:
        return tuple(slot.number for slot in self.slots)


class Ledger:
    def __init__(self, send: Callable[[Event], None], variables: Variables, wanted_steps: float) -> None:
        self.send = send
        self.sites: dict[tuple[str, int], Site] = {}
        self.lines_run: set[tuple[str, int]] = set()
        self.saw_none = False
        self.steps_since_news = 0
        self.time_of_news = time.monotonic()
        self._variables = variables
        self._wanted_steps = wanted_steps
        self._numbered: dict[int, tuple[int, Any]] = {}
        self._loss_is_scaled: bool | None = None

    def open(self, stack: Stack, sources: Sequence[Any], missing: list[bool]) -> Request:
        place = stack[-1]
        self.lines_run.update((frame.path, frame.line) for frame in stack)
        site = self.sites.get((place.path, place.line))
        if site is None:
            site = self.sites[place.path, place.line] = Site(len(self.sites), place)
            self.send({"event": "site", "site": site.number, "place": place[:2]})
        present = {id(source) for source in sources}
        site.latest = [self._slot(site, position, source, present) for position, source in enumerate(sources)]
        site.births_so_far = self._variables.count
        return Request(site, site.latest, missing)

    def is_news(self, request: Request) -> bool:
        site = request.site
        return site.steps[request.key] < self._wanted_steps or _pattern(request) not in site.patterns

    def count(self, request: Request, reading: Reading | None) -> None:
        """Enter a step. With no reading, only the presence of each gradient is known."""
        steps = reading.steps if reading else 1
        if is_news := self.is_news(request):
            self._report(request, reading)
        if is_news and len(request.site.patterns) < _MOST_PATTERNS:
            self.steps_since_news, self.time_of_news = 0, time.monotonic()
        else:
            self.steps_since_news += steps
        request.site.steps[request.key] += steps
        request.site.patterns.add(_pattern(request))
        self.saw_none |= any(request.missing)
        for slot, missing in zip(request.slots, request.missing):
            slot.connected |= not missing

    def every_site_has_its_steps(self) -> bool:
        return all(min(site.steps.values(), default=0) >= self._wanted_steps for site in self.sites.values())

    def some_source_never_connected(self) -> bool:
        return any(not slot.connected for site in self.sites.values() for slot in site.slots)

    def _report(self, request: Request, reading: Reading | None) -> None:
        if reading and not all(map(math.isfinite, reading.totals)) and self._loss_is_scaled is None:
            self._loss_is_scaled = any(
                "LossScaleOptimizer" in type(held).__name__ for held in gc.get_objects()
            )
        self.send(
            {
                "event": "step",
                "site": request.site.number,
                "slots": request.key,
                "missing": request.missing,
                "zeros_asked": request.zeros_asked,
                "raised": request.raised,
                "causes": list(request.causes.items()),
                "loss_is_scaled": bool(self._loss_is_scaled),
                **(reading._asdict() if reading else {"steps": 1}),
            }
        )

    def _slot(self, site: Site, position: int, source: Any, present: set[int]) -> Slot:
        variable = is_variable(source)
        key = id(source) if variable else (position, self._variables.name(source, position))
        slot = site.by_key.get(key) or self._inherited(site, position, source, present)
        if variable and id(source) not in self._numbered:
            self._numbered[id(source)] = len(self._numbered), source  # Held, so that its id stays its own.
            self._variables.mark_requested(source)
        if slot is None:
            slot = Slot(len(site.slots), source if variable else None)
            site.slots.append(slot)
            self._describe(site, slot, source, position)
        site.by_key[key] = slot
        slot.uses += slot.variable is source
        return slot

    def _inherited(self, site: Site, position: int, source: Any, present: set[int]) -> Slot | None:
        """The slot of the variable that this source has replaced since the last step."""
        slot = site.latest[position] if position < len(site.latest) else None
        if slot is None or slot.variable is None or id(slot.variable) in present:
            return None
        if not is_variable(source):
            return slot if _shape(source) == _shape(slot.variable) else None
        old, new = self._variables.birth(slot.variable), self._variables.birth(source)
        remade = old and new and old.stack == new.stack and new.number >= site.births_so_far
        return slot if remade and slot.uses == 1 else None

    def _describe(self, site: Site, slot: Slot, source: Any, position: int) -> None:
        variable = is_variable(source)
        births = self._variables.births(source) if variable else []
        self.send(
            {
                "event": "source",
                "site": site.number,
                "slot": slot.number,
                "name": self._variables.name(source, position),
                "shape": _shape(source),
                "variable": self._numbered[id(source)][0] if variable else None,
                "created": births[0].stack[-1][:2] if births and births[0].stack else None,
                "frozen": variable and not source.trainable,
                "symbolic": is_symbolic(source),
                "dtype": None
                if is_differentiable(source.dtype)
                else getattr(source.dtype, "name", source.dtype),
            }
        )


def _pattern(request: Request) -> Any:
    return request.key, tuple(request.missing), tuple(request.causes)


def _shape(source: Any) -> list[int | None] | None:
    try:
        return [None if size is None else int(size) for size in source.shape]
    except (AttributeError, TypeError, ValueError):  # The rank is unknown.
        return None
