"""`tf.numpy_function`, or `tf.py_function` around NumPy, is on the path."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from gradfix.codemods.findings import Finding, Fix
from gradfix.codemods.flow.verdict.analysis import Flow
from gradfix.codemods.flow.verdict.cuts import Cut
from gradfix.codemods.reporting import finding, grouped, merged
from gradfix.codemods.rewrite.safety import unsafe
from gradfix.codemods.rewrite.seen import Runs, Step
from gradfix.codemods.rewrite.snippet import NoFix, attempt, require
from gradfix.codemods.rewrite.translation import translations, wrappers
from gradfix.codemods.rewrite.translation.draft import Draft, Form
from gradfix.codemods.rewrite.translation.dtypes import DRAWS, WRAPPERS
from gradfix.codemods.rewrite.translation.record import Record
from gradfix.codemods.syntax import scopes, tree

_CAUSE = "TensorFlow cannot differentiate the NumPy code that this call wraps"
_ADVICE = "Write the wrapped function with TensorFlow ops."
_TITLE = "Translate the wrapped function to TensorFlow ops"
_GETS_TENSORS = "the wrapped function gets tensors, and no longer runs apart from the graph"
_COST = "each step calls the function twice more for every number in its input (at most 4,096)"


def findings(flow: Flow) -> Iterator[Finding]:
    cuts = [_at_wrapper(cut) for cut in flow.cuts_of("opaque-function")]
    record = Record(flow, cuts)
    for related, draft in translations(record, cuts):
        for cut in map(merged, grouped(related)):
            if isinstance(draft, Draft):
                reason = [*draft.audit.reasons, _GETS_TENSORS][0]
                yield finding(cut, _CAUSE, _ADVICE, unsafe(_TITLE, draft.edits, reason))
            elif (approximate := attempt(_finite_differences, record, cut)) is None:
                yield finding(cut, _CAUSE, str(draft))
            elif flow.shown_by_run(cut.rule, cut.site):
                advice = f"{draft} Until then, finite differences approximate its gradient: {_COST}."
                yield finding(cut, _CAUSE, advice, approximate)
            else:
                yield finding(cut, _CAUSE, f"{draft} `fix --verify` can give it an approximate gradient.")


def _at_wrapper(cut: Cut) -> Cut:
    """NumPy inside the function is reported at the call that wraps it."""
    calls = {node.site.syntax for node in cut.path if node.op in WRAPPERS}
    return replace(cut, site=next((s for s in reversed([*cut.site.stack()]) if s.syntax in calls), cut.site))


def _finite_differences(record: Record, cut: Cut) -> Fix:
    """Only for a function with one result that is smooth in its inputs, and may be called again and again."""
    call, path = cut.site.syntax, set(cut.path)
    nodes = [node for node in cut.path if node.op in WRAPPERS and node.site.syntax is call]
    if not (isinstance(call, ast.Call) and nodes and (parts := wrappers.parts_of(record, call))):
        raise NoFix
    wrt = [index for index, item in enumerate(parts.inputs.elts) if not path.isdisjoint(record.values(item))]
    bodies = wrappers.functions_in(nodes)
    steps = (step for body in bodies for step in record.seen.steps(body.namespace.module, body.syntax))
    require(all(n.inputs[-1] in path for n in nodes) and all(n.cut != "non-differentiable-op" for n in path))
    require(wrt and all(map(_can_repeat, steps)) and not wrappers.reads_weights(call, path, {*cut.sources}))
    draft, template = Draft(record), f"_with_finite_differences(wrapper, function, inputs, dtype, wrt={wrt})"
    draft.forms[call] = Form(template, wrapper=call.func, **parts._asdict())
    draft.finish()
    caveat = f"the gradient is approximate, by finite differences: {_COST}"
    return replace(unsafe("Take finite differences", draft.edits, caveat), caveat=caveat)


def _can_repeat(step: Step) -> bool:
    """It draws nothing, shows nothing, and changes only the function's own lists and arrays."""
    if step.runs in (Runs.REPORT, Runs.STORE):
        place = tree.receiver(step.syntax) or step.syntax
        name = next(iter(tree.find(place, ast.Name)), None) if not isinstance(place, ast.Call) else None
        is_local = name is not None and scopes.home(step.module, name) is tree.enclosing(step.module, name)
        return is_local and not any(isinstance(part, ast.Attribute) for part in ast.walk(place))
    return step.runs is not Runs.RANDOM and tree.callee_word(step.syntax) not in DRAWS
