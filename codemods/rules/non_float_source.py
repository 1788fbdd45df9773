"""A weight or input holds integers, which have no gradient: make them floats."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradfix.codemods.findings import Edit, Finding, Fix
from gradfix.codemods.flow.graph import Kind, Node, ancestry
from gradfix.codemods.flow.libraries.variables import is_integral
from gradfix.codemods.flow.machine import CONTENT, listed
from gradfix.codemods.flow.verdict.analysis import Flow
from gradfix.codemods.flow.verdict.cuts import Cut
from gradfix.codemods.reporting import finding, grouped, merged, names_of
from gradfix.codemods.rewrite import calls, editing, safety
from gradfix.codemods.rewrite.snippet import attempt, require
from gradfix.codemods.syntax import tree

# The functions that make a tensor, each with the position of its `dtype`.
_MAKERS = {
    "tf.Variable": 6,
    "add_weight": 9,
    "tf.range": 3,
    **dict.fromkeys(("tf.constant", "tf.convert_to_tensor", "tf.ones", "tf.zeros"), 1),
}
_TAKES_INDICES = ("gather", "gather_nd", "one_hot", "embedding_lookup", "Embedding", "range")


def findings(flow: Flow) -> Iterator[Finding]:
    for cut in map(merged, grouped(flow.cuts_of("non-float-source"), lambda cut: cut.site.syntax)):
        message = f"only floats have gradients, and there are integers in {names_of(cut.sources)}"
        partners = _partners(cut)
        if partners is None:
            advice = "An index has no gradient: ask for that of the values, or embeddings, that it picks."
        elif cut.node.op == "tf.Variable" and _misplaced_dtype(cut.site.syntax):
            advice = "Write `dtype=` before the type: the second parameter of `tf.Variable` is `trainable`."
        else:
            advice = "Write the numbers as floats, such as `3.0`, or pass `dtype=tf.float32`."
        yield finding(cut, message, advice, attempt(_fix, partners) if partners else None, whole_message=True)


def _misplaced_dtype(call: ast.AST) -> ast.expr | None:
    second = tree.argument(call, 1)
    return second if second is not None and "float" in ast.unparse(second) else None


def _partners(cut: Cut) -> list[Node] | None:
    """The sources and the integer tensors that meet them, which must change too. None for an index."""
    reached, partners = set(cut.sources), list(cut.sources)
    for node in ancestry([cut.request.target]):
        if reached.isdisjoint(node.inputs) or node.op == "tf.cast":
            continue
        if node.op.rpartition(".")[2] in _TAKES_INDICES:
            return None
        reached.add(node)
        partners += [parent for parent in node.inputs if is_integral(parent.dtype) and parent not in reached]
    return partners


def _fix(partners: list[Node]) -> Fix:
    edits: list[Edit] = []
    for node in partners:  # The list grows as it is read.
        origins = _integer_origins(node)
        partners += (origin for origin in origins if origin not in partners)
        made = _as_float(node, is_converted=bool(origins)) if node.op in _MAKERS else []
        require(made or origins)
        edits += made
    return safety.unsafe("Use floats", edits, "other code may need the integers")


def _integer_origins(node: Node) -> list[Node]:
    """The integer tensors that the node is made from. No `dtype` argument converts those."""
    starts = [start for start in listed(node.slots, CONTENT)[:1] if isinstance(start, Node)]
    parents = [*node.inputs, *(parent for start in starts for parent in start.inputs)]
    return [p for p in parents if is_integral(p.dtype) and p.kind in (Kind.TENSOR, Kind.VARIABLE)]


def _as_float(node: Node, *, is_converted: bool) -> list[Edit]:
    module, call = node.site.module, node.site.syntax
    if not isinstance(call, ast.Call) or not (call.args or call.keywords):
        return []
    if node.op == "tf.Variable" and (misplaced := _misplaced_dtype(call)) and len(call.args) == 2:
        return [editing.insert(module, editing.span(module, misplaced)[0], "dtype=")]
    dtype = tree.argument(call, _MAKERS[node.op], "dtype")
    value = tree.argument(call, 0, "initial_value", "value")
    if dtype is None and is_converted:
        return []
    if dtype is None and value and node.op != "tf.range" and (numbers := _integer_literals(value)):
        return [editing.replace(module, number, f"{number.value!r}.0") for number in numbers]
    alias, imports = editing.library_alias(module, call)
    if dtype is not None:
        return [*imports, editing.replace(module, dtype, f"{alias}.float32")]
    return [*imports, calls.add_keyword(module, call, "dtype", f"{alias}.float32")]


def _integer_literals(value: ast.expr) -> list[ast.Constant]:
    """The numbers of a value that is written out in full."""
    numbers = tree.find(value, ast.Constant)
    is_plain = tree.is_literal(value) and not tree.find(value, ast.BinOp)
    return numbers if is_plain and all(type(number.value) is int for number in numbers) else []
