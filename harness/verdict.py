"""From what a run showed to the status of each source of each gradient call."""

import fnmatch
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from gradfix.harness import wording
from gradfix.harness.kernel import is_kernel
from gradfix.harness.observation import Event, History, Observation
from gradfix.harness.results import Link, Place, Source, Status, Verification

Locate = Callable[[str, int], Place]
Judged = tuple[History, Source]

_ABOUT_NONE = re.compile(r"None|No gradients|gradient defined")
# A gradient must be zero for this many steps, up to the last, to have turned zero for good.
_LONG_ZERO = 8
# In a run that was cut short, gradients may have been accumulating for fewer steps than this.
_LONG_STILL = 100
_FEW_MODELS = 4


def evident_cause(history: History) -> Event | None:
    """A cause that needs no second run."""
    facts = history.facts
    if history.present or not history.missing:
        return None
    if facts["symbolic"]:
        return {"rule": "symbolic-source", "what": "", "place": history.site.line}
    if facts["frozen"]:
        return {"rule": "non-trainable-source", "what": "", "place": history.site.line}
    if facts["dtype"]:
        return {
            "rule": "non-float-source",
            "what": facts["dtype"],
            "place": facts["created"] or history.site.line,
        }
    return None


def trouble(history: History) -> str:
    """What a trace could explain: missing, non-finite, zero or nothing."""
    if history.cause or evident_cause(history):
        return ""
    if history.missing:
        return "missing"
    if history.non_finite:
        return "non-finite"
    # A bias is often rightly so: before a normalisation, or on attention's keys.
    is_matrix = len(history.facts["shape"] or ()) > 1 and "bias" not in history.facts["name"]
    is_faint = history.measured and history.is_faint and (is_matrix or history.site.is_faint)
    return "zero" if is_faint or history.is_zero or history.zero_steps >= _LONG_ZERO else ""


def needs_explaining(history: History) -> bool:
    return bool(trouble(history))


def fatal_nones(observation: Observation) -> list[History]:
    """The sources whose None the program crashed on."""
    crashed = observation.ending == "crashed" and _ABOUT_NONE.search(observation.error)
    return observation.missing_at_the_end if crashed else []


class Marker:
    """Makes a Source of a history, and marks it."""

    def __init__(self, observation: Observation, locate: Locate) -> None:
        self.observation, self.locate = observation, locate

    def blank(self, history: History) -> Source:
        facts, request = history.facts, self.locate(*history.site.line)
        state = self.observation.state(history)
        return Source(
            facts["name"],
            "ok",
            request.path,
            request.line,
            request,
            request.cell,
            norm=history.norm,
            shape=None if facts["shape"] is None else tuple(facts["shape"]),
            created=self.locate(*facts["created"]) if facts["created"] else None,
            layer=tuple(facts["name"].split("/")[:-1]),
            norms=tuple(history.norms),
            moved=state.get("moved"),
            size=state.get("size"),
        )

    def at(self, source: Source, line: tuple[str, int] | None) -> Source:
        return moved_to(source, self.locate(*line)) if line else source

    def at_cut(self, source: Source, cause: Event) -> Source:
        chain = tuple(Link(self.locate(*line), what, cut) for line, what, cut in cause.get("chain", ()))
        return replace(self.at(source, cause["place"]), chain=chain, rule=cause["rule"])

    def recreated(self, history: History, source: Source) -> Source | None:
        """A new variable for each step is also the way to differentiate by an input, and to adapt a copy."""
        state = self.observation.state(history)
        remade = state.get("remade")
        if not remade or state["loaded"]:
            return None
        is_asked, is_updated = history.facts["slot"] >= 0, state["written"] is not None or state["is_set"]
        in_layer, trains = state["in_layer"], history.site.trains
        if is_updated and not is_asked and (remade["taped"] or not in_layer):
            return None  # A running total, or a buffer.
        if remade["taped"]:
            is_wasted = is_updated or not is_asked or (in_layer and trains)
            is_certain = remade["random"]
        elif in_layer:
            is_wasted = remade["times"] > 2 and (is_updated or (trains and not is_asked))
            # A few models in a row, one step each, may be a comparison.
            is_certain = is_updated and remade["times"] > _FEW_MODELS
        elif is_asked and not is_updated:
            return None  # An input.
        else:
            is_wasted = remade["times"] > 2 and is_asked and self._stands_for_a_weight(history)
            is_certain = False
        located = self.at(source, remade["place"])
        if not is_wasted:
            return marked(located, "recreated", wording.NOT_KEPT, warns=False)
        words = wording.RECREATED if in_layer or is_certain else wording.RECREATED_VARIABLE
        return marked(replace(located, rule="recreated-weight"), "recreated", words, fails=is_certain)

    def _stands_for_a_weight(self, history: History) -> bool:
        """An input or a copy has a list of its own, and a model that lasts to serve."""
        site, slot = history.site, history.facts["slot"]
        beside = (site.sources[other] for slots in site.lists if slot in slots for other in slots)
        if any(_is_kept(self.observation.state(one)) for one in beside):
            return True
        is_random = self.observation.state(history)["remade"]["random"]
        return is_random and not any(map(_is_kept, self.observation.weights.values()))


class SourceJudge(Marker):
    def __init__(self, observation: Observation, locate: Locate, allow_unused: Iterable[str]) -> None:
        super().__init__(observation, locate)
        self._allowed = [pattern.removesuffix(":0") for pattern in allow_unused]
        self._fatal = {history.key for history in fatal_nones(observation)}
        connected = [history for history in observation.histories() if history.present]
        self._trained_at: dict[int, set[int]] = defaultdict(set)
        self._learns: set[int | None] = set()
        for history in connected:
            if (variable := history.facts["variable"]) is not None:
                self._trained_at[variable] |= set() if history.cause else {history.site.number}
                self._learns |= set() if history.is_zero else {variable}
        self._live_sites = {history.site.number for history in connected}
        self._non_zero_sites = {history.site.number for history in connected if not history.is_zero}
        self._moving_sites = {one.site.number for one in connected if observation.state(one).get("moved")}
        overflowing = [one for one in connected if "non-finite-gradient" in one.clues]
        first = min(overflowing, key=lambda one: one.since.get("non-finite", (0, math.inf))[1], default=None)
        self._first_overflow = first.clues["non-finite-gradient"] if first else None
        self._first_steps: dict[int, int] = {}
        writes = (
            (one["shape"], observation.weights[one["variable"]]["written"]) for one in observation.others
        )
        self._updated_instead = {str(shape): lines for shape, lines in writes if lines}

    def judged(self) -> list[Judged]:
        histories = list(self.observation.histories())
        if any(history.cause for history in histories if history.refused):
            # TensorFlow refused the whole request, because of the sources that have a cause.
            histories = [one for one in histories if one.cause or one.present or not one.refused]
        return [(history, self._unless_expected(history, self._source(history))) for history in histories]

    def _unless_expected(self, history: History, source: Source) -> Source:
        """It still warns, since the assertion may be about another source of the call."""
        is_expected = history.missing and history.site.expects_none and self.observation.ending != "crashed"
        return replace(source, fails=False, warns=True) if source.fails and is_expected else source

    def _source(self, history: History) -> Source:
        source = self.blank(history)
        # An op with no slope explains only a gradient that stayed zero.
        if (cause := history.cause or evident_cause(history)) and (history.missing or history.is_zero):
            return self._cut(history, source, cause)
        recreated = self.recreated(history, source)
        if recreated and not is_in_doubt(recreated):
            return recreated
        if history.non_finite and (broken := self._non_finite(history, source)):
            return broken
        if history.missing:
            return self._unconnected(history, source)
        if history.is_zero or history.zero_steps >= _LONG_ZERO:
            return self._zero(history, source)
        if history.measured and history.site.is_faint and history.site.trains and source.size is not None:
            return marked(replace(source, rule="zero-gradient"), "zero", wording.FAINT)
        return recreated or self._unapplied(history, source) or source

    def _cut(self, history: History, source: Source, cause: Event) -> Source:
        located, noun = self.at_cut(source, cause), _noun(history)
        if cause["rule"] and history.missing and self._is_for_another_call(history):
            if not cause.get("taped"):  # As when an action was drawn from a policy, and its value is learnt.
                return marked(source, "intermittent", wording.IDLE_HERE, warns=False)
            return marked(located, "intermittent", wording.describe(cause["rule"], cause["what"], noun))
        if cause["rule"]:
            return marked(located, "lost", wording.describe(cause["rule"], cause["what"], noun), fails=True)
        # `tf.stop_gradient` is on purpose, unless it leaves nothing to train.
        if not history.missing:
            return marked(located, "zero", wording.STOPPED)
        if self._is_in_vain(history) and not self._is_allowed(history):
            return marked(located, "lost", wording.STOPPED, fails=True)
        status: Status = "intermittent" if history.present else "unused"
        return marked(located, status, wording.STOPPED, warns=history.facts["variable"] not in self._learns)

    def _unconnected(self, history: History, source: Source) -> Source:
        is_shared = history.facts["variable"] in self._learns and history.site.number in self._live_sites
        if (history.present or history.connects_later or is_shared) and history.key in self._fatal:
            return marked(
                replace(source, rule="none-gradient"), "intermittent", wording.IDLE_AND_FATAL, fails=True
            )
        if history.present:
            return marked(source, "intermittent", wording.IDLE, warns=False)
        if self._is_for_another_call(history):
            return marked(source, "intermittent", wording.IDLE_HERE, warns=False)
        fails = history.key in self._fatal or not self._is_allowed(history)
        clue = history.clues.get("unused-source")
        located = replace(self.at(source, clue["place"] if clue else None), rule="unused-source")
        is_dropped = (located.path, located.cell, located.line) != (source.path, source.cell, source.line)
        words = wording.unused(
            _noun(history),
            is_traced=clue is not None,
            is_dropped=is_dropped,
            is_alone=len(history.site.sources) == 1,
        )
        return marked(located, "unused", words, fails=fails)

    def _non_finite(self, history: History, source: Source) -> Source | None:
        state = self.observation.state(history)
        is_spoilt = not math.isfinite(state.get("moved") or 0)
        is_skipped = not is_spoilt and bool(state.get("moved"))
        is_scaled = self.observation.loss_is_scaled and not is_spoilt
        if is_skipped and history.finite_steps and (is_scaled or history.overflows_early):
            return None  # A loss scale settled, and the steps that overflowed were left out.
        if is_scaled:
            return marked(source, "non-finite", wording.SCALED)
        clue = history.clues.get("non-finite-gradient") or self._first_overflow
        located = replace(self.at(source, clue["place"] if clue else None), rule="non-finite-gradient")
        words = wording.non_finite(clue, self._first_overflow_step(history), is_skipped=is_skipped)
        return marked(located, "non-finite", words, fails=not is_skipped)

    def _first_overflow_step(self, history: History) -> int:
        """Weights that one fault reaches on different steps share a message."""
        if history.site.number not in self._first_steps:
            steps = (one.since["non-finite"][0] for one in history.site.sources if one.non_finite)
            self._first_steps[history.site.number] = min(steps)
        return self._first_steps[history.site.number]

    def _zero(self, history: History, source: Source) -> Source:
        clue, variable = history.clues.get("zero-gradient"), history.facts["variable"]
        located = replace(self.at(source, clue["place"] if clue else None), rule="zero-gradient")
        if not history.is_zero:
            return marked(located, "zero", wording.zero(clue, since=history.since["zero"][0]))
        if history.site.number in self._non_zero_sites:
            if variable in self._learns or (clue and clue["how"] == "cancelled"):
                return marked(source, "zero", wording.RIGHTLY_ZERO, warns=False)
            return marked(located, "zero", wording.zero(clue))
        is_training = history.site.trains and variable is not None and history.present > 1
        return marked(located, "zero", wording.zero(clue), fails=is_training and variable not in self._learns)

    def _unapplied(self, history: History, source: Source) -> Source | None:
        state, site = self.observation.state(history), history.site
        if not site.trains or state.get("moved") != 0 or state["remade"] or history.present < 2:
            return None
        if self.observation.is_cut_short and history.present < _LONG_STILL:
            return None
        if state["written"] is not None:  # Beside weights that move, its update was lost in rounding.
            located = self.at(source, next(iter(state["written"]), None))
            words = None if site.number in self._moving_sites else wording.NO_CHANGE
        elif instead := self._updated_instead.get(str(history.facts["shape"])):
            located, words = self.at(source, instead[0]), wording.APPLIED_TO_OTHERS
        else:
            located, words = source, wording.UNAPPLIED
        return words and marked(replace(located, rule="unapplied-gradient"), "unapplied", words)

    def _is_for_another_call(self, history: History) -> bool:
        others = self._trained_at.get(history.facts["variable"], set()) - {history.site.number}
        return bool(others) and not history.present and not self._is_in_vain(history)

    def _is_in_vain(self, history: History) -> bool:
        return history.key in self._fatal or history.site.number not in self._live_sites

    def _is_allowed(self, history: History) -> bool:
        name = history.facts["name"]
        return history.zeros_asked or any(
            fnmatch.fnmatchcase(f"/{name}/", f"*/{one}/*") for one in self._allowed
        )


def _is_kept(state: Event) -> bool:
    return bool(state) and not state["remade"]


def is_in_doubt(source: Source) -> bool:
    """Nothing is held against it, and it was not shown to learn. Its message says why, and makes a note."""
    is_quiet = source.status in ("ok", "recreated") and not (source.fails or source.warns)
    return is_quiet and bool(source.message)


def _noun(history: History) -> str:
    return "input" if history.facts["variable"] is None else "weight"


def marked(
    source: Source, status: Status, words: wording.Words, *, fails: bool = False, warns: bool = True
) -> Source:
    return replace(
        source, status=status, message=words[0], advice=words[1], fails=fails, warns=warns and not fails
    )


def moved_to(source: Source, place: Place) -> Source:
    return replace(source, path=place.path, line=place.line, cell=place.cell)


def failing_on_warnings(verification: Verification) -> Verification:
    """For `--fail-on-warning`: every warning becomes an error."""
    if not verification.warnings:
        return verification
    sources = tuple(replace(one, fails=one.fails or one.warns, warns=False) for one in verification.sources)
    notes = (*verification.notes, *filter(None, [verification.reason]))
    return replace(verification, verdict="missing", sources=sources, reason="", notes=notes)


def spelled(place: Place) -> str:
    if is_kernel(place.path):
        return f"In[{place.cell}], line {place.line}"
    return near(place.path) + (f":cell {place.cell}" if place.cell else "") + f":{place.line}"


def near(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
