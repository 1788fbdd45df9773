"""Walk one file, and hand what the walk shows to the rules."""

import gc
import importlib
import os
import traceback
from collections.abc import Iterator
from pathlib import Path

from gradfix.codemods.candidates import Selection
from gradfix.codemods.catalog import RULES
from gradfix.codemods.findings import Finding, InputError, Location, Problem, Report
from gradfix.codemods.flow import libraries
from gradfix.codemods.flow.callers import Callers
from gradfix.codemods.flow.overwrites import Overwrites
from gradfix.codemods.flow.verdict.analysis import Flow, analyse
from gradfix.codemods.options import Options
from gradfix.codemods.source.project import Project
from gradfix.codemods.source.suppression import is_suppressed
from gradfix.codemods.syntax.modules import Modules


class Runner:
    def __init__(
        self, project: Project, options: Options, chosen: Selection, *, tidies: bool, frees: bool
    ) -> None:
        libraries.load()
        self._glances = chosen.roots
        self._tidies, self._frees = tidies, frees or tidies
        self._options = options
        self._modules = Modules(
            project, lambda path: chosen.importers.around({path}, len(project.files)), chosen.updating
        )
        self._callers = Callers(self._modules, chosen.leads)
        self._overwrites = Overwrites(self._modules, chosen.importers)

    def report_from(self, path: Path) -> Report:
        """The findings, in any file, of the walk that starts in this one."""
        report = self._report_from(path)
        if self._tidies:
            gc.collect(0)
        return report

    def _report_from(self, path: Path) -> Report:
        try:
            document = self._modules.document(path)
            seen = self._glances[path]
            elsewhere = self._callers.run_by(path, document.text) if seen.is_program else set()
            is_wanted = elsewhere or seen.starts_a_walk or not self._options.use_filter
            module = self._modules.load(path, document) if is_wanted else None
            if self._tidies:  # A syntax tree has no cycles, so the collector need never scan it.
                gc.freeze()
            if module is None:
                return Report()
            # Of many files, few have a finding. Those are walked again, for the history that a repair needs.
            hurries = self._tidies and not (self._options.evidence or self._options.select)
            flow = analyse(self._modules, module, self._options, elsewhere, keeps_history=not hurries)
            walked = flow.cuts[0].request.walk.namespaces.values() if flow.cuts else ()
            unsettled = self._overwrites.within(namespace.module for namespace in walked)
            if unsettled or (hurries and self._rules_concerned(flow)):
                flow.dismantle()
                flow = analyse(self._modules, module, self._options, elsewhere, unsettled)
        except InputError as error:
            return Report(errors=(error.problem,))
        except Exception as error:
            return Report(errors=(_crash(path, "the analysis", error),))
        findings: list[Finding] = []
        errors = list(module.document.problems)
        for rule in self._rules_concerned(flow):
            try:
                findings += self._unsuppressed(rule, flow)
            except Exception as error:
                # Said of the files with the cuts, since the one that the walk began in may be no target.
                concerned = {cut.site.module.path for cut in flow.cuts_of(rule)} or {path}
                errors += [_crash(where, f"the rule {rule}", error) for where in concerned]
        notes = (_unfinished(path, flow),) if flow.unfinished else ()
        expect_none = tuple(_expecting_none(flow))
        if self._frees:
            flow.dismantle()
        return Report(tuple(findings), tuple(errors), notes, expect_none)

    def _rules_concerned(self, flow: Flow) -> list[str]:
        rules = {cut.rule for cut in flow.cuts}
        if flow.idle or (flow.requests and (self._options.evidence or self._options.select)):
            rules.add("none-gradient")
        return sorted(filter(self._options.wants, rules))

    def _unsuppressed(self, rule: str, flow: Flow) -> Iterator[Finding]:
        # Imported only now, so that a clean run loads no rewriting code.
        implementation = importlib.import_module(RULES[rule].module)
        return (finding for finding in implementation.findings(flow) if not self._is_suppressed(finding))

    def _is_suppressed(self, finding: Finding) -> bool:
        rules = (finding.rule, *RULES[finding.rule].formerly)
        places = [(rule, finding.location) for rule in rules]
        if "unused-source" in rules:  # Its comment may also stand at the gradient call.
            places += [("unused-source", one.location) for one in finding.related if one.role == "request"]
        return any(
            is_suppressed(document := self._modules.document(place.path), rule, document.offset_of(place))
            for rule, place in places
        )


def _expecting_none(flow: Flow) -> Iterator[Location]:
    for request in flow.requests:
        if any(gradient.expected_none for gradient in request.gradients.values()):
            from gradfix.codemods.reporting import locate

            yield locate(request.site)


def _unfinished(path: Path, flow: Flow) -> Problem:
    places = sorted({f"`{s.name}`" if hasattr(s, "name") else "the top level" for s in flow.unfinished})
    return Problem(path, f"not analysed in full: too much code leads to the gradient in {', '.join(places)}")


def _crash(path: Path, culprit: str, error: Exception) -> Problem:
    if os.environ.get("GRADFIX_DEBUG") == "1":
        detail = "\n" + "".join(traceback.format_exception(error)).rstrip()
    else:
        detail = f" {type(error).__name__}: {error} (GRADFIX_DEBUG=1 shows where)"
    return Problem(path, f"{culprit} failed on this file, which is a bug in gradfix:{detail}")
