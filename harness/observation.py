"""The events of one run, gathered by gradient call and by source."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

Event = dict[str, Any]
Line = tuple[str, int]


# These say where something happened. They are no cuts, and decide no status.
_CLUES = ("unused-source", "zero-gradient", "non-finite-gradient")
_FAINT = 1e-5  # Of the loss or, above 1, of its root: the slope of a squared error grows no faster.
# The ways in which a weight can bear on a loss, weakest first.
_FEEDING = ("not", "cut", "stopped", "lost", "outside", "live")


@dataclass
class History:
    """One source of one gradient call, over the run. `facts` is the probe's description of it.

    A weight that the call does not ask for, and a dead term, have one too, with a negative slot.
    """

    site: "Site"
    facts: Event
    present: int = 0
    missing: int = 0
    refused: bool = False
    connects_later: bool = False  # Past the None that the program crashed on.
    zeros_asked: bool = False
    measured: bool = False
    non_zero: bool = False
    is_faint: bool = True  # It has never been more than rounding could leave of zero.
    zero_steps: int = 0  # In a row, up to the latest.
    finite_steps: int = 0
    overflows_early: bool = True  # No finite step came before the last one that was not.
    norm: float | None = None
    norms: list[tuple[int, float]] = field(default_factory=list)
    cause: Event | None = None
    clues: dict[str, Event] = field(default_factory=dict)
    # When it was first missing or non-finite, and last turned zero, as steps of its call and of the run.
    since: dict[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, int, int]:
        return *self.site.line, self.facts["slot"]

    @property
    def is_zero(self) -> bool:
        return self.measured and (not self.non_zero or (self.is_faint and "zero-gradient" in self.clues))

    @property
    def non_finite(self) -> bool:
        return "non-finite" in self.since

    def step_of(self, trouble: str) -> int:
        """The step of the run on which it began."""
        return self.since[trouble][1] if trouble in self.since else self.site.first_step

    def explained_by(self, cause: Event) -> None:
        if cause["rule"] in _CLUES:
            self.clues.setdefault(cause["rule"], cause)
        else:
            self.cause = self.cause or cause

    def measure(self, norm: float, total: float, steps: int, when: tuple[int, int]) -> None:
        self.norm, self.measured = norm, True
        if not self.norms or self.site.steps >= 1.05 * self.norms[-1][0]:
            self.norms.append((self.site.steps, norm))
        if total == 0 and not self.zero_steps:
            self.since["zero"] = when
        self.zero_steps = 0 if total else self.zero_steps + steps
        self.non_zero |= total != 0
        loss = max(abs(self.site.first_loss or 0), 0.1)
        self.is_faint &= total <= _FAINT * steps * min(loss, math.sqrt(loss))
        self.site.is_faint &= self.is_faint
        if math.isfinite(total):
            self.finite_steps += steps
        else:
            self.since.setdefault("non-finite", when)
            self.overflows_early &= not self.finite_steps


@dataclass
class Site:
    """`trains` says that the code around the call updates weights, and does not only look at gradients."""

    number: int
    line: Line
    trains: bool = False
    steps: int = 0
    first_step: int = 0  # Of the run.
    first_loss: float | None = None
    is_faint: bool = True  # As every source is.
    expects_none: bool = False
    none_reached_sgd: bool = False
    sources: list[History] = field(default_factory=list)
    lists: set[tuple[int, ...]] = field(default_factory=set)  # The slots that were asked for together.
    dead_terms: dict[Line, Event] = field(default_factory=dict)


@dataclass
class Observation:
    """`ending` is finished, stopped, went quiet, timed out or crashed.

    `troubles` grows whenever something appears that a trace could explain.
    """

    sites: list[Site] = field(default_factory=list)
    ending: str = ""
    error: str = ""
    never_run: list[Line] = field(default_factory=list)
    diverted: list[str] = field(default_factory=list)
    no_locating: str = ""
    loss_is_scaled: bool = False
    is_coarse: bool = False  # It computes in 16 bits.
    output: str = ""  # The last of what the program printed.
    notes: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    missing_at_the_end: list[History] = field(default_factory=list)
    crashed_at: list[Line] = field(default_factory=list)  # The innermost line of the user's, if any.
    is_keras_2: bool = False
    shortened: bool = False  # A `fit` was ended early.
    lines_run: list[Line] = field(default_factory=list)
    weights: dict[int, Event] = field(default_factory=dict)
    others: list[Event] = field(default_factory=list)
    feeding: dict[str, Event] = field(default_factory=dict)
    suspects: set[str] = field(default_factory=set)
    troubles: int = 0

    @classmethod
    def of(cls, events: Iterable[Event]) -> "Observation":
        observation = cls()
        for event in events:
            observation.add(event)
        return observation

    @property
    def error_line(self) -> str:
        """The error in one line. From a `tf.function` it comes last, below a traceback."""
        lines = [line.strip() for line in self.error.strip().splitlines()] or [""]
        inner = [line for line in lines[1:] if re.match(r"\w+(Error|Exception): ", line)]
        return (inner[0] if inner and lines[0].endswith("in user code:") else lines[0])[:200]

    @property
    def is_cut_short(self) -> bool:
        return self.shortened or self.ending != "finished"

    def state(self, history: History) -> Event:
        """What became of the weight, if it is one."""
        return self.weights.get(history.facts["variable"], {})

    def histories(self) -> Iterator[History]:
        return (source for site in self.sites for source in site.sources if source.present or source.missing)

    def add(self, event: Event) -> None:
        match event["event"]:
            case "site":
                self.sites.append(Site(event["site"], tuple(event["place"]), event["trains"]))
            case "source":
                site = self.sites[event["site"]]
                site.sources.append(History(site, event))
            case "step":
                self._add_step(self.sites[event["site"]], event)
            case "crash":
                self.crashed_at = [tuple(line) for line in event["lines"]]
            case "stock":
                self.weights, self.others = dict(event["weights"]), event["others"]
            case "suspect":
                self.troubles += 1
                self.suspects.add(event["what"])
            case "survey":
                self._add_survey(self.sites[event["site"]], event)
            case "none reached sgd":
                self.sites[event["site"]].none_reached_sgd = True
            case "diverted":
                self.diverted.append(event["path"])
            case "output":
                self.output = event["text"]
            case "note":
                self.notes.append(event["message"])
            case "no locating":
                self.no_locating = event["why"]
            case "end" if not self.ending:
                self.ending, self.error = event["how"], event["error"]
                self.files, self.is_coarse = event.get("files", []), event.get("coarse", False)
                self.shortened, self.lines_run = event.get("shortened", False), event.get("lines_run", [])
                self.is_keras_2 = event.get("keras 2", False)
                self.never_run = [tuple(line) for line in event["never_run"]]
            case "exit" if not self.ending:
                status = event["status"]
                self.ending = "crashed" if status else "finished"
                self.error = f"signal {-status}" if status < 0 else f"exit status {status}" if status else ""

    def _add_survey(self, site: Site, event: Event) -> None:
        site.dead_terms |= {tuple(cause["place"]): cause for cause in event["terms"]}
        for key, found in event["feeding"]:
            options = (self.feeding.get(key), {**found, "line": site.line})
            self.feeding[key] = max(filter(None, options), key=lambda one: _FEEDING.index(one["how"]))

    def _add_step(self, site: Site, event: Event) -> None:
        steps = event["steps"]
        when = site.steps + 1, event["total"] - steps + 1
        if not site.steps:
            site.first_loss, site.first_step = event.get("loss"), when[1]
            self.troubles += not event["slots"]
        site.steps += steps
        site.lists.add(tuple(event["slots"]))
        self.loss_is_scaled |= event["loss_is_scaled"]
        values = zip(event.get("norms", ()), event.get("totals", ()), strict=True)
        causes, absent = dict(event["causes"]), []
        for slot, missing in zip(event["slots"], event["missing"], strict=True):
            source = site.sources[slot]
            known = len(source.since)
            if slot in causes:
                source.explained_by(causes[slot])
            if missing:
                source.since.setdefault("missing", when)
                source.missing += steps
                source.refused |= event["raised"]
                source.zeros_asked = event["zeros_asked"]
                absent += [] if event["zeros_asked"] else [source]
            else:
                source.present += steps
                if measured := next(values, None):
                    source.measure(*measured, steps, when)
            self.troubles += len(source.since) - known
        self.missing_at_the_end = [one for one in self.missing_at_the_end if one.site is not site] + absent
