"""The source holds integers, which have no gradient: make them floats."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradfix.codemods.findings import Edit, Finding, Fix
from gradfix.codemods.flow.analysis import Flow
from gradfix.codemods.flow.cuts import Cut
from gradfix.codemods.flow.graph import Kind, Node, ancestry
from gradfix.codemods.flow.variables import is_integral
from gradfix.codemods.rules import editing
from gradfix.codemods.rules.reporting import argument, finding, grouped, merged, names_of

_MAKERS = (
    "tf.Variable",
    "add_weight",
    "tf.constant",
    "tf.convert_to_tensor",
    "tf.range",
    "tf.ones",
    "tf.zeros",
)
_TAKES_INDICES = (
    "gather",
    "gather_nd",
    "one_hot",
    "embedding_lookup",
    "Embedding",
    "reshape",
    "range",
    "tile",
)


def findings(flow: Flow) -> Iterator[Finding]:
    for group in grouped(flow.cuts_of("non-float-source"), lambda cut: cut.site.syntax):
        cut = merged(group)
        message = f"{names_of(cut.sources)} holds integers, and only floats have gradients"
        advice = "Write its numbers as floats, such as `3.0`, or give it `dtype=tf.float32`."
        if cut.node.op == "tf.Variable" and _misplaced_dtype(cut.site.syntax):
            advice = "Write `dtype=` before the type: the second parameter of `tf.Variable` is `trainable`."
        yield finding(cut, message, advice, _fix(cut), whole_message=True)


def _misplaced_dtype(call: ast.AST) -> ast.expr | None:
    second = argument(call, 1)
    return second if second is not None and "float" in ast.unparse(second) else None


def _fix(cut: Cut) -> Fix | None:
    """TensorFlow mixes no integers with floats, so each integer tensor that meets the source changes too."""
    nodes = ancestry([cut.request.target])
    reached, partners = set(cut.sources), list(cut.sources)
    for node in nodes:
        if reached.isdisjoint(node.inputs) or node.op == "tf.cast":
            continue
        if node.op.rpartition(".")[2] in _TAKES_INDICES and node.op != "tf.reshape":
            return None
        reached.add(node)
        partners += [parent for parent in node.inputs if is_integral(parent.dtype) and parent not in reached]
    edits: dict[Edit, None] = {}
    while partners:
        node = partners.pop()
        if node.op not in _MAKERS:
            origins = [parent for parent in node.inputs if is_integral(parent.dtype)]
            if not origins:
                return None
            partners += origins
        elif (made := _as_float(node)) is None:
            return None
        else:
            edits |= dict.fromkeys(made)
    return Fix("Make the source a float", "unsafe", tuple(edits))


def _as_float(node: Node) -> list[Edit] | None:
    module, call = node.site.module, node.site.syntax
    if not isinstance(call, ast.Call) or not (call.args or call.keywords):
        return None
    if node.op == "tf.Variable" and (misplaced := _misplaced_dtype(call)) and len(call.args) == 2:
        return [editing.insert(module, editing.span(module, misplaced)[0], "dtype=")]
    dtype = argument(call, {"tf.Variable": 6, "tf.range": 3, "add_weight": 9}.get(node.op, 1), "dtype")
    value = argument(call, 0, "initial_value", "value")
    literal = (ast.Constant, ast.List, ast.Tuple, ast.UnaryOp, ast.USub, ast.Load)
    if (
        dtype is None
        and value
        and node.op != "tf.range"
        and all(isinstance(n, literal) for n in ast.walk(value))
    ):
        numbers = [n for n in ast.walk(value) if isinstance(n, ast.Constant)]
        return [editing.replace(module, number, f"{number.value!r}.0") for number in numbers]
    starts = node.slots.get("<content>")
    tensors = [
        n for start in getattr(starts, "values", ())[:1] for n in start.inputs if n.kind is Kind.TENSOR
    ]
    if node.op == "tf.Variable" and tensors and dtype is None:
        return _as_float(tensors[0]) if tensors[0].op in _MAKERS else None
    alias, imports = editing.tensorflow_alias(module, call)
    if dtype is not None:
        return None if tensors else [*imports, editing.replace(module, dtype, f"{alias}.float32")]
    last = max((*call.args, *call.keywords), key=lambda given: editing.span(module, given))
    end = editing.span(module, call)[1] - 1
    between = module.document.text[editing.span(module, last)[1] : end]
    return [*imports, editing.insert(module, end, f"{'' if ',' in between else ', '}dtype={alias}.float32")]
