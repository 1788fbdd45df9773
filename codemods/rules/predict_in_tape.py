"""`model.predict` is on the path: call the model instead."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradfix.codemods.findings import Edit, Finding, Fix
from gradfix.codemods.flow.analysis import Flow
from gradfix.codemods.flow.cuts import Cut
from gradfix.codemods.flow.graph import Kind, Node
from gradfix.codemods.rules import editing
from gradfix.codemods.rules.numpy_in_tape import translate_path
from gradfix.codemods.rules.reporting import argument, finding, grouped, merged

_ADVICE = "Call the model itself, as in `model(x, training=False)`."
_SEVERAL = "Call the model itself, `model(x, training=False)`, for the estimate. A bootstrap target should stay as it is."


def findings(flow: Flow) -> Iterator[Finding]:
    for of_request in grouped(flow.cuts_of("predict-in-tape"), lambda cut: cut.request.site.syntax):
        groups = [merged(group) for group in grouped(of_request, lambda cut: cut.site.syntax)]
        # The same weights, predicted twice: which pass should carry the gradient is the user's to say.
        twice = sum(len(cut.sources) for cut in groups) > len({s for cut in groups for s in cut.sources})
        fix = None if twice else _fix(merged(of_request))
        for cut in groups:
            cause = f"`{cut.node.op}` returns a NumPy array that the tape knows nothing of"
            yield finding(cut, cause, _SEVERAL if twice else _ADVICE, fix)


def _fix(cut: Cut) -> Fix | None:
    calls = {node.site.syntax: node for node in cut.nodes}.values()
    rewritten = [_direct_call(node) for node in calls]
    translated = translate_path(cut)
    if translated is None or not all(rewritten):
        return None
    edits = [edit for pair in rewritten for edit in pair] + list(translated)
    safe = not translated and not any(map(_is_read_as_array, calls))
    return Fix("Call the model directly", "safe" if safe else "unsafe", tuple(edits))


def _direct_call(node: Node) -> list[Edit]:
    module, call = node.site.module, node.site.syntax
    inputs = argument(call, 0, "x")
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute) or inputs is None:
        return []
    if any(parent.kind is Kind.DATASET for parent in node.inputs) or isinstance(inputs, ast.GeneratorExp):
        return []
    method_end, end = editing.span(module, call.func)[1], editing.span(module, call)[1]
    dot = module.document.text.rindex(".", 0, method_end)
    start, stop = editing.span(module, inputs)
    return [Edit(module.path, dot, start, "("), Edit(module.path, stop, end, ", training=False)")]


def _is_read_as_array(node: Node) -> bool:
    """Whether the result gets a name whose other readers may expect an array."""
    module = node.site.module
    if isinstance(node.site.statement, ast.Return):
        return True
    if not node.name:
        return False
    for use in ast.walk(editing.enclosing(module, node.site.syntax)):
        if (
            isinstance(use, (ast.Name, ast.Attribute))
            and isinstance(use.ctx, ast.Load)
            and ast.unparse(use) == node.name
        ):
            parent = module.parents[use]
            stores = isinstance(getattr(parent, "ctx", None), ast.Store)
            if stores or isinstance(parent, (ast.Attribute, ast.Return, ast.Tuple)):
                return True
    return False
