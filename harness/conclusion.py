"""From the judged sources to the verdict on the whole run, with its notes."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from gradfix.harness.observation import Observation
from gradfix.harness.results import Place, Source, Unreached, Verdict, Verification
from gradfix.harness.verdict import Locate, is_in_doubt, near, spelled


def conclude(
    observation: Observation,
    sources: Sequence[Source],
    locate: Locate,
    steps: float,
    timeout: float,
    findings: Sequence[Unreached] = (),
) -> Verification:
    """`findings` are those of `check` that the run did not get to."""
    watched = int(min(steps, max((site.steps for site in observation.sites), default=0)))
    reason, notes = "", [*_doubts(sources), *_notes(observation, locate)]
    if observation.ending == "crashed":
        reason = f"the program crashed ({observation.error_line})"
    elif observation.ending == "timed out" and watched < steps:
        wanted = f" of {steps}" if math.isfinite(steps) else ""
        reason = f"the program timed out after {timeout:g} s and {watched}{wanted} steps"
    elif not sources:
        reason = "the program asked for no gradient"
    elif findings:
        places = _some([f"{one.rule} at {spelled(one.place)}" for one in findings], 3)
        reason = f"the run did not reach, or could not confirm, what `gradfix check` finds: {places}"
    verdict: Verdict = "missing" if any(one.fails for one in sources) else "unverified" if reason else "ok"
    if verdict == "missing" and reason:
        notes.append(reason)
    if verdict == "ok" and watched == 1 < steps:
        notes.append("only one step ran, and a cut in `build` can stay hidden until the second")
    calls = [Unreached(locate(*line), "this gradient call never ran") for line in observation.never_run]
    reason = reason if verdict == "unverified" else ""
    return Verification(verdict, watched, tuple(sources), reason, tuple(notes), (*findings, *calls))


def _doubts(sources: Sequence[Source]) -> Iterable[str]:
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for one in filter(is_in_doubt, sources):
        names[one.message][f"`{one.name}` at {spelled(Place(one.path, one.line, one.cell))}"] = None
    return (f"not shown to learn: {_some(list(some), 3)}: {why}" for why, some in names.items())


def _notes(observation: Observation, locate: Locate) -> Iterable[str]:
    yield from observation.notes
    if observation.no_locating:
        yield f"locating is off: {observation.no_locating}"
    if observation.ending == "went quiet":
        yield "the program was stopped after a long while with no gradient call"
    if observation.shortened and len(observation.sites) > 1:
        yield "`fit` was ended early, to reach the training that follows it; --steps all runs it whole"
    if observation.never_run and observation.ending != "crashed":
        yield "gradient calls that never ran: " + _some(
            [spelled(locate(*line)) for line in observation.never_run]
        )
    caches = {Path(os.path.expanduser("~"), name) for name in (".cache", ".config")}
    if paths := {
        path for path in map(Path, observation.diverted) if caches.isdisjoint((path, *path.parents))
    }:
        outermost = sorted(near(path) for path in paths if paths.isdisjoint(path.parents))
        yield f"changes to files were diverted and discarded (--allow-writes keeps them): {_some(outermost)}"


def _some(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
