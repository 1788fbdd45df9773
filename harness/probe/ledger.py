"""Keep account of gradient calls, their sources and their steps, and report them as events."""

from __future__ import annotations

import gc
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .frames import Stack
from .meter import Reading
from .sites import updates_weights
from .variables import Variables, is_variable, shape_of
from .weights import TURNS, Weight, Weights

Event = dict[str, Any]

# A program that builds a new model for every task must not be news for ever.
_MOST_PATTERNS = 50
# Steps like the last are reported together, once they make up this share of the run so far.
_SAMPLING = 1 / 12


@dataclass
class Slot:
    """One source of a site. It outlives the tensor, or the new variable, that fills it on each step."""

    number: int
    weight: Weight | None
    key: Any = None
    steps: int = 0  # With that weight itself.
    connected: bool = False
    non_zero: bool = False
    norm: float = 1.0  # On the latest step that had a gradient.


@dataclass
class Site:
    number: int
    stack: Stack
    trains: bool
    slots: list[Slot] = field(default_factory=list)
    by_key: dict[Any, Slot] = field(default_factory=dict)
    # Its last calls, the latest first: how many gradient calls had been made by then, and the slots.
    recent: deque[tuple[int, list[Slot]]] = field(default_factory=lambda: deque(maxlen=TURNS))
    # Counted for each list of sources: one helper may train several models at different rates.
    steps: Counter[tuple[int, ...]] = field(default_factory=Counter)
    patterns: set[Any] = field(default_factory=set)
    traces: int = 0
    reported: int = 0
    pattern: Any = None
    held: tuple[Request, Reading | None, int] | None = None


@dataclass
class Request:
    """One gradient call, run or traced. `causes` explain missing, zero and non-finite gradients, by slot."""

    site: Site
    slots: list[Slot]
    missing: list[bool]
    key: tuple[int, ...]
    zeros_asked: bool = False
    raised: bool = False
    causes: dict[int, Event] = field(default_factory=dict)


def clocks() -> tuple[float, float]:
    return time.monotonic(), time.process_time()


class Ledger:
    def __init__(
        self, send: Callable[[Event], None], variables: Variables, weights: Weights, wanted_steps: float
    ) -> None:
        self.send = send
        self.sites: dict[tuple[str, int], Site] = {}
        self.latest: Site | None = None
        self.lines_run: set[tuple[str, int]] = set()
        self.total = 0
        self.saw_trouble = False
        self.steps_since_news = 0
        self.time_of_news = clocks()
        self._variables, self._weights = variables, weights
        self._wanted_steps = wanted_steps
        self._loss_is_scaled: bool | None = None

    def open(self, stack: Stack, sources: Sequence[Any], missing: list[bool]) -> Request:
        place = stack[-1][:2]
        self.lines_run.update(frame[:2] for frame in stack)
        site = self.sites.get(place)
        if site is None:
            site = self.sites[place] = Site(len(self.sites), stack, updates_weights(stack))
            self.send({"event": "site", "site": site.number, "place": place, "trains": site.trains})
        present = {self._weights.of(source) for source in sources if is_variable(source)}
        slots = [self._slot(site, position, source, present) for position, source in enumerate(sources)]
        self._variables.layers.requests += 1
        site.recent.appendleft((self._variables.layers.requests, slots))
        site.stack, self.latest = stack, site
        return Request(site, slots, missing, tuple(slot.number for slot in slots))

    def retraced(self, request: Request) -> None:
        """A new graph may compute something else, so it is owed steps of its own."""
        request.site.traces += 1
        for slot in request.slots:
            slot.steps += 1  # A graph keeps its weights, so they pass their slots on to no others.
        if request.site.traces < _MOST_PATTERNS:
            request.site.steps.pop(request.key, None)

    def count(self, request: Request, reading: Reading | None) -> None:
        """Enter a step. With no reading, only the presence of each gradient is known."""
        site, steps = request.site, reading.steps if reading else 1
        pattern = request.key, request.missing, tuple(request.causes), reading and reading.pattern
        is_owed, is_new = site.steps[request.key] < self._wanted_steps, False
        if pattern != site.pattern:
            self.flush(site)
            is_new = len(site.patterns) < _MOST_PATTERNS and repr(pattern) not in site.patterns
            site.patterns.update([repr(pattern)] if is_new else [])
        self.total += steps
        held = steps + (site.held[2] if site.held else 0)
        site.held = request, reading, held
        if pattern != site.pattern or held >= _SAMPLING * site.reported:
            self.flush(site)
        site.pattern = pattern
        if (is_owed or is_new) and len(site.patterns) < _MOST_PATTERNS:
            self.steps_since_news, self.time_of_news = 0, clocks()
        else:
            self.steps_since_news += steps
        site.steps[request.key] += steps

    def every_site_has_its_steps(self) -> bool:
        return all(min(site.steps.values(), default=0) >= self._wanted_steps for site in self.sites.values())

    def flush(self, site: Site) -> None:
        """Report the steps that were held back."""
        if site.held is None:
            return
        (request, reading, steps), site.held = site.held, None
        site.reported += steps
        present = [slot for slot, missing in zip(request.slots, request.missing) if not missing]
        totals = reading.totals.tolist() if reading else [1.0] * len(present)
        for slot, total in zip(present, totals):
            slot.connected, slot.non_zero, slot.norm = True, slot.non_zero or total != 0, total
        is_finite = bool(np.isfinite(totals).all())
        self.saw_trouble |= not (present and is_finite) or any(request.missing)
        if not is_finite and self._loss_is_scaled is None:
            kinds = {type(held) for held in gc.get_objects()}
            self._loss_is_scaled = any(
                re.search(r"LossScaleOptimizer(V\d)?$", kind.__name__) for kind in kinds
            )
        measured = (
            {"loss": reading.loss, "norms": reading.norms.tolist(), "totals": totals} if reading else {}
        )
        self.send(
            {
                "event": "step",
                "site": site.number,
                "steps": steps,
                "total": self.total,
                "slots": request.key,
                "missing": request.missing,
                "zeros_asked": request.zeros_asked,
                "raised": request.raised,
                "causes": list(request.causes.items()),
                "loss_is_scaled": bool(self._loss_is_scaled),
                **measured,
            }
        )

    def _slot(self, site: Site, position: int, source: Any, present: set[Weight]) -> Slot:
        weight = self._weights.of(source) if is_variable(source) else None
        key = weight.number if weight else (position, self._variables.name(source, position))
        slot = site.by_key.get(key)
        if slot is None:
            if weight:
                self._variables.mark_requested(source)
            if slot := self._inherited(site, position, source, present):
                site.by_key.pop(slot.key, None)
                slot.key = key
            else:
                slot = Slot(len(site.slots), weight)
                site.slots.append(slot)
                known = {"site": site.number, "slot": slot.number, "variable": weight and weight.number}
                self.send({"event": "source", **known, **self._variables.describe(source, position)})
            site.by_key[key] = slot
        slot.steps += slot.weight is weight
        return slot

    def _inherited(self, site: Site, position: int, source: Any, present: set[Weight]) -> Slot | None:
        """The slot of the variable that this source has replaced since the last step."""
        for age, (when, slots) in enumerate(site.recent):
            slot = slots[position] if position < len(slots) else None
            if slot is None or slot.weight is None or slot.weight in present:
                continue
            if not is_variable(source):
                return slot if not age and shape_of(source) == shape_of(slot.weight.variable) else None
            old, new = slot.weight.birth, self._weights.of(source).birth
            if old.stack and old.stack == new.stack:
                return slot if new.made.after >= when and slot.steps == 1 else None
        return None
