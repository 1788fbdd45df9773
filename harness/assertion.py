"""Watch a block of code in this process."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from gradfix.harness import report
from gradfix.harness.observation import Observation
from gradfix.harness.probe import internals
from gradfix.harness.probe.locator import start_locating
from gradfix.harness.probe.observer import Observer
from gradfix.harness.probe.patches import Patches
from gradfix.harness.results import Place
from gradfix.harness.verdict import conclude, judge

# After this many, only a change in which gradients are missing is looked at.
_MEASURED_STEPS = 100


@contextlib.contextmanager
def watching(allow_unused: Iterable[str]) -> Iterator[None]:
    __tracebackhide__ = True
    observation, crash = Observation(), None
    observer = Observer(observation.add, _MEASURED_STEPS)
    with Patches() as patches:
        observer.install(patches)
        start_locating(observer, patches, [])
        internals.trace_afresh(patches)
        try:
            yield
        except Exception as error:
            crash = error
            observation.ending, observation.error = "crashed", f"{type(error).__name__}: {error}"
        observer.settle(crashed=crash is not None)

    def locate(path: str, line: int) -> Place:
        return Place(Path(path), line)

    sources = [source for _, source in judge(observation, locate, allow_unused)]
    verification = conclude(observation, sources, locate, _MEASURED_STEPS, math.inf)
    if crash is not None and verification.verdict != "missing":
        raise crash
    if verification.verdict != "ok":
        text = [
            report.summary(verification),
            "",
            *report.lines(verification, report.Look()),
            *verification.notes,
        ]
        raise AssertionError("\n".join(text).rstrip()) from crash
