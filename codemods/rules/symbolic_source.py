"""`model.input` is the source: ask for the tensor that was fed in."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradfix.codemods.findings import Finding, Fix
from gradfix.codemods.flow.analysis import Flow
from gradfix.codemods.flow.cuts import Cut
from gradfix.codemods.flow.graph import Kind
from gradfix.codemods.rules import editing, moving
from gradfix.codemods.rules.reporting import argument, finding, grouped, merged

_MESSAGE = "the source is a model's symbolic input, which only describes a shape and holds no value"
_ADVICE = "Watch the tensor that you feed to the model, and ask for the gradient with respect to that."


def findings(flow: Flow) -> Iterator[Finding]:
    for group in grouped(flow.cuts_of("symbolic-source")):
        cut = merged(group)
        yield finding(cut, _MESSAGE, _ADVICE, _fix(cut), whole_message=True)


def _fix(cut: Cut) -> Fix | None:
    request, module = cut.request, cut.site.module
    frame, asked = request.site.frame, argument(request.site.syntax, 1, "sources", "source")
    if not isinstance(asked, (ast.Name, ast.Attribute)) or len(request.sources) != 1:
        return None
    calls = [site for _, site in request.tape.model_calls if site.frame is frame]
    if isinstance(asked, ast.Attribute):
        calls = [
            site
            for site in calls
            if ast.unparse(getattr(site.syntax, "func", asked)) == ast.unparse(asked.value)
        ]
    fed = argument(calls[0].syntax, 0, "inputs") if len({site.syntax for site in calls}) == 1 else None
    if not isinstance(fed, ast.Name) or getattr(frame.scope.slots.get(fed.id), "kind", None) is Kind.ARRAY:
        return None
    # `.inputs` is a list, and so is the gradient that is asked for it.
    code = f"[{fed.id}]" if getattr(asked, "attr", "") == "inputs" else fed.id
    edits = [editing.replace(module, asked, code)]
    block = request.tape.blocks[0].site.statement if request.tape.blocks else None
    for _, watch in request.tape.watched.values():
        watched = argument(watch.syntax, 0, "tensor")
        if (
            watch.frame is frame
            and watched
            and watch.statement
            and ast.unparse(watched) == ast.unparse(asked)
        ):
            made_inside = block is not None and fed.id in moving.footprint(module, block).writes
            # The next pass then watches it in the right place.
            edits.append(
                editing.delete(module, watch.statement)
                if made_inside
                else editing.replace(module, watched, code)
            )
    return Fix("Use the tensor that was fed in", "unsafe", tuple(edits))
