"""Join a run with `check`, which explains what the run could not, and sees code that it did not reach."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gradfix.codemods.findings import Finding, Location
from gradfix.harness.observation import History, Observation, Site
from gradfix.harness.results import Place, Source, Status, Unreached
from gradfix.harness.verdict import Judged, Locate, is_in_doubt, marked, moved_to, trouble
from gradfix.harness.wording import RECREATED

if TYPE_CHECKING:
    from gradfix.codemods.source.document import Document

# For each of these statuses, the one rule that `check` has.
_OWN_RULES: dict[Status, str] = {
    "recreated": "recreated-weight",
    "unlisted": "untracked-weight",
    "frozen": "frozen-weight",
    "unapplied": "unapplied-gradient",
    "zero": "zero-gradient",
    "non-finite": "non-finite-gradient",
}
_NOT_CUTS = frozenset({"none-gradient", "unused-source", *_OWN_RULES.values()})


def findings(
    observation: Observation, locate: Locate, overlay: Mapping[Path, "Document"]
) -> Sequence[Finding]:
    """What `check` finds in the user's files that the run loaded. It marks the calls that expect a None."""
    from gradfix.codemods.check import check
    from gradfix.codemods.options import Options
    from gradfix.codemods.source.discovery import open_project

    described = [*(one.facts for one in observation.histories()), *observation.others]
    names = {*observation.files, *(site.line[0] for site in observation.sites)}
    names |= {path for facts in described for path, _ in facts["made"]}
    paths = {path for name in names if (path := locate(name, 1).path) in overlay or path.is_file()}
    if not paths:
        return ()
    project = open_project(paths, overlay)
    if observation.is_keras_2:  # The code need not show it.
        project = replace(project, settings=replace(project.settings, keras=2))
    report = check(project, Options())
    for site in observation.sites:
        site.expects_none = any(_holds(location, locate(*site.line)) for location in report._expect_none)
    return report.findings


def joined(judged: list[Judged], found: Sequence[Finding], locate: Locate) -> list[Judged]:
    """The run and `check` name one rule and one line for one fault."""
    if not found:
        return judged
    judged = [(history, _if_recreated(one, found)) for history, one in judged]
    located = {_place(source) for _, source in judged if source.status in ("lost", "dead-term")}
    unclaimed = [one for one in found if not any(_holds(one.location, place) for place in located)]
    dead = {history.site.number for history, _ in judged} - {
        one.site.number for one, _ in judged if one.present and not one.is_zero
    }
    return [
        (history, _joined(history, source, found, unclaimed, locate, history.site.number in dead))
        for history, source in judged
    ]


def _if_recreated(source: Source, found: Sequence[Finding]) -> Source:
    """A run alone cannot tell a weight that starts afresh from a new variable for each input."""
    if is_in_doubt(source) and source.status == "recreated" and source.created:
        for finding in found:
            if finding.rule == "recreated-weight" and _holds(finding.location, source.created):
                return replace(_adopted(source, finding), fails=True)
    return source


def _joined(
    history: History,
    source: Source,
    found: Sequence[Finding],
    unclaimed: Sequence[Finding],
    locate: Locate,
    is_all_dead: bool,
) -> Source:
    if source.status in ("ok", "fixed"):
        return source
    cuts = [one for one in found if one.rule not in _NOT_CUTS]
    if source.status in ("lost", "dead-term"):
        here = [one for one in cuts if _holds(one.location, _place(source))]
        same = next((one for one in here if one.rule == source.rule), None)
        if same:
            return replace(source, advice=same.advice or source.advice)
        return _adopted(source, here[0]) if here and source.rule else source
    made = [locate(*line) for line in history.facts["made"]] + ([source.created] if source.created else [])
    own = [one for one in found if one.rule == _OWN_RULES.get(source.status)]
    is_pinned = bool(history.clues) or any(_holds(one.location, _place(source)) for one in own)
    match = _best(own, source, made, is_pinned=is_pinned)
    if match and (source.fails or source.warns):
        # What the run could only suspect, `check` has proved.
        fails = source.fails or source.status != "non-finite"
        return replace(_adopted(source, match), fails=fails, warns=not fails)
    if trouble(history) in ("missing", "zero") or source.status == "unlisted":
        here = [one for one in cuts if _names(one, "request", source.request)]
        # A layer's weights are created far from the line that the analysis knows them by.
        is_stray = source.fails and source.status != "unlisted" and (source.status != "zero" or is_all_dead)
        named = [one for one in here if source.created and _names(one, "source", source.created)]
        if matches := named + [one for one in here if is_stray and one in unclaimed]:
            return replace(_adopted(source, matches[0]), status="lost", fails=True, warns=False)
    return source


def _best(own: list[Finding], source: Source, made: list[Place], *, is_pinned: bool) -> Finding | None:
    """The finding on the same line or, unless the run has shown the line, on the same weight or call."""
    ranked = [one for one in own if _holds(one.location, _place(source))]
    if not is_pinned:
        ranked += [
            one
            for one in own
            for place in made
            if _holds(one.location, place) or _names(one, "source", place)
        ]
        if source.status != "unlisted" or source.fails:
            ranked += [one for one in own if len(own) == 1 and _names(one, "request", source.request)]
    return next(iter(ranked), None)


def _adopted(source: Source, finding: Finding) -> Source:
    located = moved_to(source, _start(finding.location))
    return replace(located, rule=finding.rule, message=finding.message, advice=finding.advice)


def behind_the_crash(observation: Observation, found: Sequence[Finding], locate: Locate) -> list[Judged]:
    """A fault that raises before any gradient is asked for, such as a new layer in a model that is built."""
    for line in observation.crashed_at:
        place = locate(*line)
        source = Source("(the program)", "lost", place.path, place.line, place)
        history = History(Site(len(observation.sites), line), {"slot": -1, "variable": None, "made": []})
        if finding := next((one for one in found if _holds(one.location, place)), None):
            status = {rule: status for status, rule in _OWN_RULES.items()}.get(finding.rule, source.status)
            return [(history, replace(_adopted(source, finding), status=status, fails=True))]
        if "cannot add new elements of state" in observation.error:
            source = replace(source, rule="recreated-weight")
            return [(history, marked(source, "recreated", RECREATED, fails=True))]
    return []


def unreached(
    observation: Observation, judged: list[Judged], found: Sequence[Finding], locate: Locate
) -> list[Unreached]:
    """The findings that the run did not get to. One that it ran past, to the end, is refuted or idle."""
    if not (found and observation.lines_run):
        return []
    run = {locate(*line) for line in observation.lines_run}
    run |= {locate(*line) for history, _ in judged for line in history.facts["made"]}
    troubled = [one for _, one in judged if one.status not in ("ok", "fixed") and not is_in_doubt(one)]
    shown = {_place(source) for source in troubled} | {source.request for source in troubled}

    def touches(finding: Finding, places: set[Place], *roles: str) -> bool:
        locations = [finding.location, *(one.location for one in finding.related if one.role in roles)]
        return any(_holds(location, place) for location in locations for place in places)

    def is_reached(finding: Finding) -> bool:
        has_request = any(one.role == "request" for one in finding.related)
        if touches(finding, shown, "request"):
            return True
        return not observation.is_cut_short and touches(finding, run, "request" if has_request else "source")

    return [Unreached(_start(one.location), one.message, one.rule) for one in found if not is_reached(one)]


def is_among(source: Source, found: Sequence[Finding]) -> bool:
    """Whether a finding of the same rule points at the source's line."""
    return any(
        _holds(location, _place(source))
        for finding in found
        if finding.rule == source.rule
        for location in (finding.location, *(related.location for related in finding.related))
    )


def _place(source: Source) -> Place:
    return Place(source.path, source.line, source.cell)


def _start(location: Location) -> Place:
    return Place(location.path, location.line, location.cell)


def _names(finding: Finding, role: str, place: Place) -> bool:
    return any(related.role == role and _holds(related.location, place) for related in finding.related)


def _holds(location: Location, place: Place) -> bool:
    same_text = location.path == place.path and location.cell == place.cell
    return same_text and location.line <= place.line <= location.end_line
