"""From the cuts on a path to the edits that repair them all."""

from __future__ import annotations

import ast
from collections.abc import Collection
from dataclasses import dataclass

from gradfix.codemods.findings import Edit
from gradfix.codemods.flow import ops
from gradfix.codemods.flow.cuts import Cut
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


@dataclass(frozen=True)
class Translation:
    """`rewritten` holds the new text of each outermost expression that changes."""

    edits: tuple[Edit, ...]
    is_safe: bool
    rewritten: dict[ast.expr, str]


def translate(record: Record, cuts: Collection[Cut], project: Project | None = None) -> Translation:
    """Raises Untranslatable. `project` is searched for callers that the walk did not meet."""
    change = Change(record, cuts)
    for node in sorted(change.path, key=lambda node: node.time):
        if node.cut == "non-differentiable-op" and node.kind.name == "ARRAY":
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
    edits = draft.edits()
    for prediction in change.predictions:  # Its own rule edits it where it stands.
        module = record.module_of(prediction)
        start, end = editing.span(module, prediction)
        if any(edit.path == module.path and edit.start <= start and end <= edit.end for edit in edits):
            raise Untranslatable("Give the prediction a name of its own first.")
    return Translation(edits, is_safe and draft.certain, {root: draft.text(root) for root in draft.roots()})
