"""A source that is rightly idle gets None, and the None reaches code that cannot take it."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator

from gradfix.codemods.findings import Edit, Finding, Fix, Related
from gradfix.codemods.flow.analysis import Flow
from gradfix.codemods.flow.graph import Effect, Node, Request, Site, Use
from gradfix.codemods.flow.tapes import REQUESTS
from gradfix.codemods.rules.accumulators import mentions
from gradfix.codemods.rules.idle import skipping
from gradfix.codemods.rules.idle.consumers import Consumers
from gradfix.codemods.rules.idle.zeros import Zeros
from gradfix.codemods.rules.reporting import locate, name_of, names_of

RULE = "none-gradient"
_QUOTED_LENGTH = 50


def findings(flow: Flow) -> Iterator[Finding]:
    calls: dict[ast.AST, list[Request]] = {}
    for request in flow.requests:
        if request.style in REQUESTS and not request.asks_zeros and isinstance(request.site.syntax, ast.Call):
            calls.setdefault(request.site.syntax, []).append(request)
    for syntax, runs in calls.items():
        cuts = [cut for cut in flow.cuts if cut.request.site.syntax is syntax and not cut.partial]
        if any(cut.rule != "unused-source" for cut in cuts):
            continue  # Any handling of None would hide that cut too.
        unused = [source for cut in cuts for source in cut.sources]
        idle = list(dict.fromkeys(source for request, source in flow.idle if request.site.syntax is syntax))
        is_wide = RULE in (flow.options.select or ())
        is_shown = _shown_by_run(flow, runs[0].site)
        doubtful = {
            gradient
            for run in runs
            for source, gradient in run.gradients.items()
            if is_wide or source in idle or (is_shown and source not in unused)
        }
        consumers = Consumers(flow, runs, doubtful)
        if consumers.crashes or consumers.warnings:
            hidden = [] if is_wide or not flow.options.wants("unused-source") else unused
            yield _finding(consumers, idle + (unused if is_wide else []), hidden, is_shown=is_shown)


def _shown_by_run(flow: Flow, site: Site) -> bool:
    place = locate(site)
    return any(
        (seen.rule, seen.path, seen.cell) == (RULE, place.path, place.cell)
        and place.line <= seen.line <= place.end_line
        for seen in flow.options.evidence
    )


def _finding(consumers: Consumers, idle: list[Node], hidden: list[Node], *, is_shown: bool) -> Finding:
    location, use = locate(consumers.site), (consumers.crashes or consumers.warnings)[0]
    if idle:
        cause = f"the gradient of {names_of(idle)} is None on a step whose target does not depend on it"
    elif is_shown:
        cause = "a run showed a gradient that is None on some steps"
    else:
        cause = "a gradient is None whenever the target does not depend on its source"
    harm = f"{_quoted(use)} cannot take None" if consumers.crashes else "the optimizer warns about it"
    related = [
        Related("source", f"{name_of(source)} comes from here", locate(source.site)) for source in idle[:1]
    ]
    repair = _Repair(consumers)
    advice = repair.advice
    if hidden:
        advice = f"First connect or leave out {names_of(hidden)}, which the target never uses. {advice}"
    return Finding(
        RULE, f"{cause}, and {harm}", advice, location, tuple(related), None if hidden else repair.fix()
    )


def _quoted(use: Use) -> str:
    syntax, place = use.site.syntax, locate(use.site)
    code = ast.unparse(syntax)
    if len(code) > _QUOTED_LENGTH and isinstance(syntax, ast.Call):
        code = ast.unparse(syntax.func)
    return f"`{code}`" if len(code) <= _QUOTED_LENGTH else f"line {place.line} of {place.path.name}"


class _Repair:
    """Passes None on where an optimizer needs it, and gives zeros to the rest."""

    def __init__(self, consumers: Consumers) -> None:
        self._consumers = consumers
        self._edits: list[Edit] = []
        self._complete = True
        self._safe = not consumers.zeros_would_train()
        self._need_none = [use.site for use in consumers.stateful]
        self._title = "Use zeros for a missing gradient"
        self.advice = "Replace None with zeros of the source's shape: `tf.zeros_like(v) if g is None else g`."
        if consumers.handed_on:
            self.advice = (
                "Test for None here, and let the optimizer have the None: with zeros, Adam, momentum or weight "
                "decay would move the idle weight."
            )
        pending = [*consumers.crashes, *consumers.later_crashes(), *consumers.warnings]
        pending = self._skip_updates(self._pass_on(pending))
        if pending and (consumers.handed_on or self._edits or consumers.is_tested):
            self._fill_apart(pending)
        elif pending:
            self._add(Zeros(consumers).for_all())

    def fix(self) -> Fix | None:
        edits = tuple(dict.fromkeys(self._edits))
        overlap = any(a.path == b.path and a.end > b.start for a, b in itertools.pairwise(sorted(edits)))
        return (
            Fix(self._title, "safe" if self._safe else "unsafe", edits)
            if self._complete and not overlap
            else None
        )

    def _add(self, edits: list[Edit] | None) -> None:
        self._edits += edits or []
        self._complete &= bool(edits)

    def _pass_on(self, pending: list[Use]) -> list[Use]:
        consumers = self._consumers
        ops = [node.site for node in consumers.on_the_way if node.effect is Effect.OP]
        elements = {skipping.element_of(site): site for site in ops}
        covered: set[ast.AST] = set()
        for element, site in elements.items():
            if elements.keys().isdisjoint(list(mentions.ancestors(site.module, element))[1:]):
                self._add(skipping.pass_on(consumers, site.module, element))
                self._need_none.append(site)
                covered.update(ast.walk(element))
        if elements:
            self._title = "Pass None on to the optimizer"
            self.advice = (
                "Pass the None on, as in `None if g is None else f(g)`. The optimizer then skips that weight; "
                "with zeros, Adam, momentum or weight decay would move it."
            )
            unseen = any(node.effect is Effect.CALL for node in consumers.on_the_way)
            self._safe &= not (unseen or consumers.is_guess)
        return [use for use in pending if not any(site.syntax in covered for site in use.site.stack())]

    def _skip_updates(self, pending: list[Use]) -> list[Use]:
        skipped: set[ast.AST] = set()
        for use in pending:
            if use.site.syntax not in skipped and (
                update := skipping.hand_written_state(self._consumers, use)
            ):
                self._safe = False
                is_loop = isinstance(update, ast.For)
                if is_loop and (edits := skipping.skip_pass(self._consumers, use.site.module, update)):  # type: ignore[arg-type]
                    self._add(edits)
                    skipped.update(ast.walk(update))
                    self._need_none.append(use.site)
                    self._title = "Skip a missing gradient"
                    self.advice = (
                        "Skip it with `if g is None: continue`, as an optimizer does. With zeros, this update "
                        "would still move the idle weight."
                    )
        return [use for use in pending if use.site.syntax not in skipped]

    def _fill_apart(self, pending: list[Use]) -> None:
        consumers, zeros = self._consumers, Zeros(self._consumers)
        only_tested = not (consumers.handed_on or self._edits)
        covered: set[ast.AST] = set()
        for use in pending:
            if use.site.syntax in covered:
                continue
            covered.add(use.site.syntax)
            edits = skipping.leave_out(consumers, use) if skipping.is_summed(consumers, use) else None
            edits = edits or zeros.for_one(use, self._need_none)
            if not edits and only_tested:
                self._edits, self._safe = [], False
                self._add(zeros.for_all())
                return
            if not edits:
                self._safe = False  # A list or a mean now has fewer items.
                statement = mentions.statement_of(use.site.module, use.site.syntax)
                feeds_optimizer = any(site.syntax in ast.walk(statement) for site in self._need_none)
                if not feeds_optimizer:
                    edits = skipping.leave_out(consumers, use) or skipping.guard(
                        consumers, use.site.module, statement
                    )
            self._add(edits)
