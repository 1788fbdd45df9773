"""What a patch did: the same program, before and after."""

import math
from dataclasses import dataclass

from gradfix.harness.examination import Examination
from gradfix.harness.observation import History, Observation
from gradfix.harness.results import Source
from gradfix.harness.verdict import fatal_nones

Judged = tuple[History, Source]


@dataclass(frozen=True)
class Effect:
    """`helped` holds a site's number with a slot, or with None where a None is now handled."""

    helped: frozenset[tuple[int, int | None]]
    harm: str


def paired(before: Examination, after: Examination) -> list[tuple[Judged | None, Judged | None]]:
    """Lines move, so sites match by order, and sources by name or else by position."""
    left = {(one[0].site.number, one[1].name): one for one in after.judged}
    named = [left.pop((history.site.number, source.name), None) for history, source in before.judged]
    by_slot = {(one[0].site.number, one[0].facts["slot"]): one for one in left.values()}
    pairs: list[tuple[Judged | None, Judged | None]] = [
        (old, new or by_slot.pop((old[0].site.number, old[0].facts["slot"]), None))
        for old, new in zip(before.judged, named, strict=True)
    ]
    return pairs + [(None, new) for new in by_slot.values()]


def effect(before: Examination, after: Examination) -> Effect:
    helped: set[tuple[int, int | None]] = {
        (site, None) for site in mishandled(before) - _unhandled(after, before)
    }
    harm = _new_failure(before.observation, after.observation)
    for old, new in paired(before, after):
        if old and _is_repaired(old, new):
            helped.add((old[0].site.number, old[0].facts["slot"]))
        elif old and not harm and _is_spoilt(old, new, before.observation):
            harm = f"{old[1].name} then loses its gradient"
    return Effect(frozenset(helped), harm)


def mishandled(examination: Examination) -> set[int]:
    """The sites whose None, explained by no cut, crashes the program or reaches plain SGD."""
    cut = {history.site.number for history, source in examination.judged if source.status == "lost"}
    return _with_harmful_none(examination.observation) - cut


def _with_harmful_none(observation: Observation) -> set[int]:
    fatal = {history.site.number for history in fatal_nones(observation)}
    return fatal | {site.number for site in observation.sites if site.none_reached_sgd}


def _unhandled(after: Examination, before: Examination) -> set[int]:
    ran = {site.number for site in after.observation.sites if site.steps}
    return _with_harmful_none(after.observation) | ({site.number for site in before.observation.sites} - ran)


def _is_repaired(old: Judged, new: Judged | None) -> bool:
    history, source = old
    if source.status not in ("lost", "unused", "non-finite") or not source.fails:
        return False
    if new is None:
        return source.rule == "non-trainable-source"
    return bool(new[0].present) and not new[1].fails and not (history.is_zero and new[0].is_zero)


def _is_spoilt(old: Judged, new: Judged | None, before: Observation) -> bool:
    history, source = old
    if source.fails or not history.present:
        return False
    if new is None or not new[0].present:
        return True
    # A run that crashed early cannot vouch for the steps that it did not reach.
    is_fair = before.ending != "crashed" or new[0].present < history.present
    worse = new[1].fails or (source.status == "ok" and new[1].status != "ok")
    return is_fair and worse


def _new_failure(before: Observation, after: Observation) -> str:
    if after.ending == "timed out" and before.ending != "timed out":
        return "the program then times out"
    if after.ending != "crashed" or (
        before.ending == "crashed" and (fatal_nones(after) or before.error == after.error)
    ):
        return ""
    return f"the program then crashes ({after.error_line})"


def first_losses(observation: Observation, last_site: int) -> list[float | None]:
    """Later sites see weights that a repaired gradient has already moved."""
    return [site.first_loss for site in observation.sites[: last_site + 1]]


def disagreement(
    old: list[float | None], new: list[float | None], *, coarse: bool
) -> tuple[float, float] | None:
    """The first pair of losses that differ by more than rounding."""
    for before, after in zip(old, new, strict=False):
        if before is None or after is None or (math.isnan(before) and math.isnan(after)):
            continue
        if not math.isclose(before, after, rel_tol=1e-2 if coarse else 1e-4, abs_tol=1e-6):
            return before, after
    return None
