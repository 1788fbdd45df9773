"""`tf.Variable(tensor)` starts afresh: use the tensor itself."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from gradfix.codemods.findings import Edit, Finding, Fix
from gradfix.codemods.flow.analysis import Flow
from gradfix.codemods.flow.cuts import Cut
from gradfix.codemods.flow.graph import Effect, Kind, Node
from gradfix.codemods.rules import editing
from gradfix.codemods.rules.reporting import argument, finding, grouped, merged

_ONLY_ON_VARIABLES = r"\.(assign\w*|scatter_\w+|read_value|value|trainable|initializer)\b"


def findings(flow: Flow) -> Iterator[Finding]:
    for group in grouped(flow.cuts_of("rewrapped-tensor")):
        cut = merged(group)
        wrapper = "`tf.Variable`" if cut.node.writes else "`tf.constant`"
        cause = f"{wrapper} copies the value and forgets how it was computed"
        yield finding(
            cut,
            cause,
            "Use the tensor itself. Only what an optimizer updates needs to be a variable.",
            _fix(flow, cut),
        )


def _fix(flow: Flow, cut: Cut) -> Fix | None:
    edits: dict[Edit, None] = {}
    for node in {node.site.syntax: node for node in cut.nodes}.values():
        if (unwrapped := _unwrap(node)) is None:
            return None
        edits |= dict.fromkeys(unwrapped)
    made = {node.writes for node in cut.nodes if node.writes}
    shared = any(variable.stored or variable.escaped for variable in made)
    asked_for = any(not made.isdisjoint(request.sources) for request in flow.requests)
    # One wrapper inside another is taken off on the next pass.
    outermost = [
        e
        for e in edits
        if not any(o is not e and o.path == e.path and o.start <= e.start < e.end <= o.end for o in edits)
    ]
    return Fix("Use the tensor itself", "unsafe" if shared or asked_for else "safe", tuple(outermost))


def _unwrap(node: Node) -> list[Edit] | None:
    module, call, variable = node.site.module, node.site.syntax, node.writes
    value = argument(call, 0, "initial_value", "initializer", "value")
    if (
        value is None
        or not isinstance(call, ast.Call)
        or any(keyword.arg is None for keyword in call.keywords)
    ):
        return None
    if variable is not None:
        scope = editing.enclosing(module, call, (ast.ClassDef,) if variable.stored else (ast.FunctionDef,))
        text = module.document.text if scope is module.tree else module.lines_of(scope)
        name = re.escape(variable.name) + r"(\[.*\])?" if variable.name else r"\)"
        if variable.written or re.search(name + _ONLY_ON_VARIABLES, text):
            return None
    elif argument(call, 2, "shape"):
        return None
    dtype = argument(call, 6 if variable else 1, "dtype")
    is_tensor = (
        len(node.inputs) == 1
        and not isinstance(value, (ast.List, ast.Tuple, ast.ListComp))
        and (
            (node.inputs[0].effect is Effect.OP and node.inputs[0].site.syntax is value)
            or (node.inputs[0].kind is Kind.TENSOR and node.inputs[0].name == getattr(value, "id", None))
        )
    )
    code = editing.text_of(module, value)
    if is_tensor and dtype is None:
        parent = module.parents[call]
        bare = isinstance(parent, (ast.Assign, ast.Return, ast.keyword)) or call in getattr(
            parent, "args", ()
        )
        return [
            editing.replace(
                module, call, code if bare and editing.stands_alone(code) else editing.operand(module, value)
            )
        ]
    alias, imports = editing.tensorflow_alias(module, call)
    function = "cast" if dtype else "convert_to_tensor"
    code += f", {editing.text_of(module, dtype)}" if dtype else ""
    return [*imports, editing.replace(module, call, f"{alias}.{function}({code})")]
