"""The whole account of a run: every weight at every gradient call, and the verdict."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gradfix.harness import static, wording
from gradfix.harness.bystanders import BystanderJudge
from gradfix.harness.conclusion import conclude
from gradfix.harness.loaded import user_modules
from gradfix.harness.observation import History, Observation
from gradfix.harness.results import Source, Verification
from gradfix.harness.verdict import Judged, Locate, SourceJudge, is_in_doubt, marked, trouble

if TYPE_CHECKING:
    from gradfix.codemods.findings import Finding
    from gradfix.codemods.source.document import Document


def account(
    observation: Observation,
    locate: Locate,
    *,
    allow_unused: Iterable[str] = (),
    steps: float = math.inf,
    overlay: Mapping[Path, "Document"] | None = None,
) -> Verification:
    """For a block that is watched in this process. `check` is asked only after trouble or doubt."""
    allowed = list(allow_unused)
    verification = full_account(observation, locate, allowed, (), steps, math.inf, is_live=True)[1]
    # An idle weight counts too: no trace may have looked at the step on which it had no gradient.
    if all(one.status in ("ok", "fixed") and not is_in_doubt(one) for one in verification.sources):
        return verification
    observation.files = [str(path) for path in user_modules()]
    findings = static.findings(observation, locate, overlay or {})
    return full_account(observation, locate, allowed, findings, steps, math.inf, is_live=True)[1]


def full_account(
    observation: Observation,
    locate: Locate,
    allow_unused: Iterable[str],
    findings: Sequence["Finding"],
    steps: float,
    timeout: float,
    *,
    is_live: bool = False,
) -> tuple[list[Judged], Verification]:
    """`is_live` says that the program could not be run again, to explain what it showed."""
    judged = SourceJudge(observation, locate, allow_unused).judged()
    if is_live:
        judged = [(history, _unless_faint(history, source)) for history, source in judged]
    judged = _merged(judged, BystanderJudge(observation, locate).judged())
    judged = static.joined(_numbered(judged), findings, locate)
    if not any(source.fails for _, source in judged):
        judged += static.behind_the_crash(observation, findings, locate)
    unreached = static.unreached(observation, judged, findings, locate)
    return judged, conclude(observation, [source for _, source in judged], locate, steps, timeout, unreached)


def _unless_faint(history: History, source: Source) -> Source:
    """Only a trace can tell a gradient that is small from one that is zero but for rounding."""
    if source.status == "ok" and trouble(history) == "zero":
        return marked(source, "ok", wording.MAYBE_ZERO, warns=False)
    return source


def _merged(sources: list[Judged], bystanders: list[Judged]) -> list[Judged]:
    """One entry for each weight at each call, and one message for a variable that is itself a cut."""
    cuts = {(one.path, one.cell, one.line) for _, one in sources + bystanders if one.status == "lost"}
    bystanders = [
        (history, one)
        for history, one in bystanders
        if one.status == "lost" or not (one.rule and (one.path, one.cell, one.line) in cuts)
    ]
    flagged = {
        (history.site.number, history.facts["variable"])
        for history, one in bystanders
        if one.status == "frozen"
    }
    kept = [one for one in sources if (one[0].site.number, one[0].facts["variable"]) not in flagged]
    return sorted(kept + bystanders, key=lambda one: one[0].site.number)


def _numbered(judged: list[Judged]) -> list[Judged]:
    """With no two names alike at one call."""
    names: Counter[tuple[int, str]] = Counter()
    numbered = []
    for history, source in judged:
        names[history.site.number, source.name] += 1
        count = names[history.site.number, source.name]
        numbered.append((history, replace(source, name=f"{source.name} #{count}") if count > 1 else source))
    return numbered
