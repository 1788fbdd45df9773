from collections.abc import Iterator

from gradfix.codemods.findings import Finding
from gradfix.codemods.flow.analysis import Flow
from gradfix.codemods.rules import catalog
from gradfix.codemods.rules.reporting import finding, grouped, merged


def findings(flow: Flow) -> Iterator[Finding]:
    for group in grouped(flow.cuts_of("unwatched-source")):
        yield finding(merged(group), catalog.SUMMARIES["unwatched-source"], "")
