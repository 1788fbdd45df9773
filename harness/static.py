"""Let the static analysis explain what the run could not."""

from dataclasses import replace

from gradfix.codemods.check import check
from gradfix.codemods.findings import Finding, Location
from gradfix.codemods.options import Options
from gradfix.codemods.source.discovery import open_project
from gradfix.harness.program import Program
from gradfix.harness.results import Place, Source

_NOT_CUTS = frozenset({"none-gradient", "unused-source"})


def joined(program: Program, sources: list[Source], unexplained: set[int]) -> list[Source]:
    """The sources, with those at these indexes `lost` where a finding names their gradient call and them."""
    places = [
        place for index in unexplained for place in (sources[index].request, sources[index].created) if place
    ]
    project = open_project({place.path for place in places}, program.overlay)
    findings = check(project, Options(ignore=_NOT_CUTS)).findings
    return [_explained(one, findings) if index in unexplained else one for index, one in enumerate(sources)]


def _explained(source: Source, findings: tuple[Finding, ...]) -> Source:
    for finding in findings:
        requests, starved = (
            [r.location for r in finding.related if r.role == role] for role in ("request", "source")
        )
        at_request = any(holds(location, source.request) for location in requests)
        if at_request and source.created and any(holds(location, source.created) for location in starved):
            cut = finding.location
            located = replace(source, path=cut.path, line=cut.line, cell=cut.cell, rule=finding.rule)
            return replace(located, status="lost", fails=True, message=finding.message, advice=finding.advice)
    return source


def holds(location: Location, place: Place) -> bool:
    return (location.path, location.cell) == (
        place.path,
        place.cell,
    ) and location.line <= place.line <= location.end_line
