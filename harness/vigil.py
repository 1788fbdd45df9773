"""The probe, kept in this process for the length of a block. It traces only to explain a fault."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from gradfix.codemods.source.document import Document
from gradfix.harness import kernel
from gradfix.harness.account import account
from gradfix.harness.kernel.cells import History, locator
from gradfix.harness.loaded import POSSIBLE_SIGN, user_modules
from gradfix.harness.observation import Event, Observation
from gradfix.harness.probe.frames import Frame
from gradfix.harness.probe.locator import start_locating
from gradfix.harness.probe.observer import Observer
from gradfix.harness.probe.patches import Patches
from gradfix.harness.probe.retracing import Retracer
from gradfix.harness.results import Place, Source, Unreached, Verification
from gradfix.harness.verdict import spelled

# The first step shows a cut; the second, one that a step leaves for the next.
_EXPLAINING_STEPS = 2
# The call at fault may not come again.
_MOST_EXPLAINING_CALLS = 20
# A program that meets a new fault on every step must not be traced for ever.
_MOST_EXPLANATIONS = 5
_MOST_FINDINGS = 3
_HOW_TO_TRACE = "`watch(trace=True)`, or `%%gradfix --trace`, may find the line: it looks from the start"


class Vigil:
    """`place` stands in for code that has no source. `on_fault` gets the result so far at each fault."""

    def __init__(
        self,
        allow_unused: list[str],
        place: tuple[str, int],
        traced_calls: float,
        on_fault: Callable[[Verification], None] | None,
    ) -> None:
        self._allow_unused = allow_unused
        self._place = place
        self._on_fault = on_fault
        self._traces_from_the_start = bool(traced_calls)
        self._observation = Observation()
        self._observer = observer = Observer(self._receive, math.inf)
        self._retracer = Retracer(observer)
        self._patches, self._tracing = Patches(), Patches()
        self._calls_to_trace = traced_calls
        self._awaited: tuple[int, float] | None = None  # A gradient call, and the step to trace it to.
        self._latest_site = self._troubles = self._explanations = 0
        if not observer.frames.user_path(place[0]):
            observer.frames.default = (Frame(*place, "<module>"),)
        self._retracer.install(self._patches)
        observer.install(self._patches)
        observer.after_step = self._after_step
        if traced_calls:
            start_locating(observer, self._tracing, [])

    def _receive(self, event: Event) -> None:
        self._observation.add(event)
        if event["event"] == "step":
            self._latest_site = event["site"]

    def _steps(self, site: int) -> int:
        ledger = self._observer.ledger
        ledger.flush(ledger.sites[self._observation.sites[site].line])
        return self._observation.sites[site].steps

    def _after_step(self) -> None:
        if self._calls_to_trace:
            self._calls_to_trace -= 1
            has_enough = self._awaited and self._steps(self._awaited[0]) >= self._awaited[1]
            if has_enough or not self._calls_to_trace:
                self._calls_to_trace, self._awaited = 0, None
                self._tracing.close()
                self._report()
        elif self._observation.troubles > self._troubles and self._explanations < _MOST_EXPLANATIONS:
            self._explanations += 1
            self._calls_to_trace = _MOST_EXPLAINING_CALLS
            self._awaited = self._latest_site, self._steps(self._latest_site) + _EXPLAINING_STEPS
            # Workers must build the same graphs in step, and only one of them may have seen this.
            if not any("/job:" in device.name for device in tf.config.list_logical_devices()):
                self._tracing.enter_context(self._retracer.afresh())
            start_locating(self._observer, self._tracing, [])

    def _report(self) -> None:
        if self._on_fault and self._observation.troubles > self._troubles:
            self._observer.take_stock()
            self._on_fault(self._account())
        self._troubles = self._observation.troubles

    def end(self, crash: Exception | None) -> Verification:
        self._observation.ending = "crashed" if crash else "finished"
        self._observation.error = f"{type(crash).__name__}: {crash}" if crash else ""
        with self._patches, self._tracing:
            self._observer.settle(crashed=crash is not None)
        return self._account()

    def _account(self) -> Verification:
        observation = self._observation
        try:
            result = account(observation, locator(), allow_unused=self._allow_unused, overlay=_cells())
            if not result.failures and POSSIBLE_SIGN.search(observation.error):
                result = self._with_findings(result)
        except Exception as error:  # A fault of ours must not cost the user a training run.
            return Verification("unverified", reason=f"gradfix failed to judge the run ({error!r})")
        stale = [
            f"`{name}` was not watched: it was traced earlier, and its code or settings have changed. "
            "Define it, or compile the model, again"
            for name in dict.fromkeys(self._retracer.stale)
        ]
        if not self._traces_from_the_start and any(map(_is_unlocated, result.failures)):
            result = replace(result, notes=(*result.notes, _HOW_TO_TRACE))
        if stale and result.verdict != "missing":
            return replace(result, verdict="unverified", reason=stale[0], notes=(*stale[1:], *result.notes))
        return replace(result, notes=(*stale, *result.notes))

    def _with_findings(self, result: Verification) -> Verification:
        """In a graph, some cuts raise before any gradient is asked for. Only `check` can name those."""
        from gradfix.codemods.check import check
        from gradfix.codemods.source.discovery import open_project

        cells = _cells()
        paths = {locator()(*self._place).path, *user_modules(), *cells}
        project = open_project([path for path in paths if path in cells or path.is_file()], cells)
        found = [
            Unreached(Place(one.location.path, one.location.line, one.location.cell), one.message, one.rule)
            for one in check(project, project.settings.options()).findings[:_MOST_FINDINGS]
        ]
        notes = (f"`check` finds {one.rule} at {spelled(one.place)}: {one.message}" for one in found)
        return replace(result, notes=(*result.notes, *notes), unreached=(*result.unreached, *found))


def _is_unlocated(source: Source) -> bool:
    is_at_the_call = Place(source.path, source.line, source.cell) == source.request
    return is_at_the_call and source.status in ("unused", "non-finite")


def _cells() -> dict[Path, Document]:
    if not kernel.running_shell():
        return {}
    history = History.of(kernel.inputs())
    return {history.path: history.document()}
