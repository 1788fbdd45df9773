"""A weight that is rightly idle gets None, and the None reaches code that cannot take it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradfix.codemods.findings import Finding
from gradfix.codemods.flow.graph import Node, Request
from gradfix.codemods.flow.libraries.tapes import REQUESTS
from gradfix.codemods.flow.verdict.analysis import Flow
from gradfix.codemods.reporting import locate, names_of, origin_of
from gradfix.codemods.rewrite.safety import quoted
from gradfix.codemods.rewrite.snippet import attempt
from gradfix.codemods.rules.none_gradient.consumers import Consumers
from gradfix.codemods.rules.none_gradient.repair import Repair

RULE = "none-gradient"


def findings(flow: Flow) -> Iterator[Finding]:
    calls: dict[ast.AST, list[Request]] = {}
    for request in flow.requests:
        if request.style in REQUESTS and not request.asks_zeros and isinstance(request.site.syntax, ast.Call):
            calls.setdefault(request.site.syntax, []).append(request)
    is_wide = RULE in (flow.options.select or ())
    for syntax, runs in calls.items():
        cuts = [cut for cut in flow.cuts if cut.request.site.syntax is syntax and not cut.partial]
        if any(cut.rule != "unused-source" for cut in cuts):
            continue  # Any handling of None would hide that cut too.
        unused = [source for cut in cuts for source in cut.sources]
        absences = [(request, source) for request, source in flow.idle if request.site.syntax is syntax]
        is_shown = flow.shown_by_run(RULE, runs[0].site)
        doubtful = {
            gradient
            for run in runs
            for source, gradient in run.gradients.items()
            if is_wide or (run, source) in absences or (is_shown and source not in unused)
        }
        consumers = Consumers(flow, runs, doubtful, is_wide or is_shown) if doubtful else None
        if consumers and (consumers.crashes or consumers.warnings):
            idle = [source for _, source in absences] + (unused if is_wide else [])
            hidden = unused if flow.options.wants("unused-source") and not is_wide else []
            yield _finding(consumers, idle, hidden, is_shown=is_shown)


def _finding(consumers: Consumers, idle: list[Node], hidden: list[Node], *, is_shown: bool) -> Finding:
    if idle:
        cause = f"a step that leaves out {names_of(idle)} gets None for that gradient"
    elif is_shown:
        cause = "a run showed a gradient that is None on some steps"
    else:
        cause = "a gradient is None whenever the loss does not depend on its weight"
    repair, related = Repair(consumers), tuple(map(origin_of, idle[:1]))
    fix, advice = attempt(repair.fix), repair.advice
    if hidden:
        fix = None
        advice = f"First connect or leave out {names_of(hidden)}, which the loss never uses. {advice}"
    return Finding(RULE, f"{cause}, and {_harm(consumers)}", advice, locate(consumers.site), related, fix)


def _harm(consumers: Consumers) -> str:
    if not consumers.crashes:
        return "the optimizer warns about it"
    code, place = quoted(consumers.crashes[0].site.syntax), locate(consumers.crashes[0].site)
    return (code if code.startswith("`") else f"line {place.line} of {place.path.name}") + " cannot take None"
