"""From the cuts on a path to the edits that repair them all."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from gradfix.codemods.findings import Edit
from gradfix.codemods.flow import ops
from gradfix.codemods.flow.cuts import Cut
from gradfix.codemods.flow.graph import Kind
from gradfix.codemods.rules import editing
from gradfix.codemods.rules.translation.calls import Calls
from gradfix.codemods.rules.translation.change import Change
from gradfix.codemods.rules.translation.code import Untranslatable
from gradfix.codemods.rules.translation.draft import Draft
from gradfix.codemods.rules.translation.ranks import Ranks
from gradfix.codemods.rules.translation.readers import Readers
from gradfix.codemods.rules.translation.record import Record
from gradfix.codemods.rules.translation.unwalked import Unwalked
from gradfix.codemods.source.project import Project

_EAGER = re.compile(r"run_eagerly\s*=\s*True|run_functions_eagerly")


@dataclass(frozen=True)
class Translation:
    """`rewritten` holds the new text of each outermost expression that changes."""

    edits: tuple[Edit, ...]
    is_safe: bool
    rewritten: dict[ast.expr, str]


def translate(record: Record, cuts: Collection[Cut], project: Project | None = None) -> Translation:
    """Raises Untranslatable. `project` is searched for callers that the walk did not meet."""
    if not any(_runs_in_graph(record, cut) for cut in cuts):
        return _translate(Change(record, cuts), project)
    with contextlib.suppress(Untranslatable):
        return _translate(Change(record, cuts, with_data=True), project, in_graph=True)
    return replace(_translate(Change(record, cuts), project), is_safe=False)


def _runs_in_graph(record: Record, cut: Cut) -> bool:
    if any(_EAGER.search(module.document.text) for module in record.modules):
        return False
    functions = [site.frame.function for site in cut.site.stack() if site.frame.function]
    decorators = [ast.unparse(d) for f in functions for d in getattr(f.syntax, "decorator_list", ())]
    compiled = any(f.name == "train_step" and f.owner and f.owner.family == "model" for f in functions)
    return cut.request.style == "fit" or compiled or any("tf.function" in text for text in decorators)


def _translate(change: Change, project: Project | None, *, in_graph: bool = False) -> Translation:
    record = change.record
    for node in sorted(change.path, key=lambda node: node.time):
        if node.cut == "non-differentiable-op" and node.kind is Kind.ARRAY:
            raise Untranslatable(
                f"`{ast.unparse(node.site.syntax)}` has no gradient in TensorFlow either: "
                f"use TensorFlow ops throughout, and in its place {ops.stand_in(node.op) or 'a smooth op'}."
            )
    draft, ranks, unwalked = Draft(record), Ranks(record), Unwalked(change, project)
    calls = Calls(change, draft, ranks)
    for syntax, name in change.calls.items():
        calls.translate(syntax, name)
    Readers(change, draft, ranks, unwalked).settle()
    functions = {editing.enclosing(record.module_of(syntax), syntax) for syntax in change.calls}
    is_safe = not any(map(unwalked.has_other_callers, functions))
    is_safe &= not (in_graph and draft.reads_arrays())
    edits = draft.edits()
    for prediction in change.predictions:  # Its own rule edits it where it stands.
        module = record.module_of(prediction)
        start, end = editing.span(module, prediction)
        if any(edit.path == module.path and edit.start <= start and end <= edit.end for edit in edits):
            raise Untranslatable("Give the prediction a name of its own first.")
    return Translation(edits, is_safe and draft.certain, {root: draft.text(root) for root in draft.roots()})
