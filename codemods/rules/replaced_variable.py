"""`v = v - lr * g` puts a tensor in a variable's place: update the variable instead."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradfix.codemods.findings import Edit, Finding, Fix
from gradfix.codemods.flow.analysis import Flow
from gradfix.codemods.flow.cuts import Cut
from gradfix.codemods.flow.modules import Module
from gradfix.codemods.rules import editing, moving
from gradfix.codemods.rules.reporting import finding, grouped, merged, names_of

_IN_PLACE = {ast.Add: "assign_add", ast.Sub: "assign_sub"}
_SYMBOLS = {ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.MatMult: "@", ast.Mod: "%"}
_ADVICE = "Change the variable in place, with `v.assign_sub(step)` or `v.assign(new_value)`."


def findings(flow: Flow) -> Iterator[Finding]:
    for group in grouped(flow.cuts_of("replaced-variable")):
        cut = merged(group)
        message = f"this replaces the variable {names_of(cut.sources)} with a plain tensor, which the next tape does not watch"
        yield finding(cut, message, _ADVICE, _fix(cut), whole_message=True)


def _fix(cut: Cut) -> Fix | None:
    module, statement = cut.site.module, cut.site.statement
    edit = None
    if isinstance(statement, ast.AugAssign):
        edit = _augmented(module, statement)
    elif isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        edit = _assignment(module, statement, cut)
    if edit is None:
        return None
    # Whoever else holds the variable now sees it change.
    is_update = cut.node.after_gradient and not _is_kept(module, cut)
    return Fix("Update the variable in place", "safe" if is_update else "unsafe", (edit,))


def _is_kept(module: Module, cut: Cut) -> bool:
    """Whether the name's successive values are collected or copied, as a history of them would be."""
    spelled = ast.unparse(cut.site.syntax)
    for node in ast.walk(editing.enclosing(module, cut.site.syntax)):
        held: list[ast.expr] = []
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("append", "insert"):
            held = node.args
        elif isinstance(node, ast.Assign):
            held = [node.value]
        if any(
            ast.unparse(part) == spelled for value in held for part in (value, *getattr(value, "elts", ()))
        ):
            return True
    return False


def _augmented(module: Module, statement: ast.AugAssign) -> Edit | None:
    target, op = editing.text_of(module, statement.target), type(statement.op)
    if op in _IN_PLACE:
        return editing.replace(
            module, statement, f"{target}.{_IN_PLACE[op]}({editing.text_of(module, statement.value)})"
        )
    if op in _SYMBOLS:
        value = editing.operand(module, statement.value)
        return editing.replace(module, statement, f"{target}.assign({target} {_SYMBOLS[op]} {value})")
    return None


def _update(module: Module, target: ast.expr, value: ast.expr) -> str:
    name = editing.text_of(module, target)
    # `assign_sub` does not broadcast, so it takes only a step that has the shape of a gradient.
    if (
        isinstance(value, ast.BinOp)
        and type(value.op) in _IN_PLACE
        and not isinstance(value.right, ast.Constant)
    ):
        if ast.unparse(value.left) == ast.unparse(target):
            return f"{name}.{_IN_PLACE[type(value.op)]}({editing.text_of(module, value.right)})"
    return f"{name}.assign({editing.text_of(module, value)})"


def _assignment(module: Module, statement: ast.Assign, cut: Cut) -> Edit | None:
    target, value = statement.targets[0], statement.value
    newline = "\n" + editing.indent_of(module, statement)
    if isinstance(target, (ast.Tuple, ast.List)):
        if not isinstance(value, (ast.Tuple, ast.List)) or len(value.elts) != len(target.elts):
            return None
        spelled = [ast.unparse(item) for item in target.elts]
        reads = [
            {ast.unparse(node) for node in ast.walk(item) if isinstance(node, ast.expr)}
            for item in value.elts
        ]
        if any(spelled[i] not in read or read & set(spelled[:i]) for i, read in enumerate(reads)):
            return None
        updates = [_update(module, *pair) for pair in zip(target.elts, value.elts, strict=True)]
        return editing.replace(
            module, statement, (newline if editing.owns_lines(module, statement) else "; ").join(updates)
        )
    if isinstance(value, ast.ListComp):
        return _loop(module, statement, value, newline)
    if isinstance(value, (ast.List, ast.Tuple)) or cut.node.site.within(cut.site.frame) is None:
        return None
    if (
        cut.sources[0].name != ast.unparse(target)
        and len(cut.sources) > 1
        and not isinstance(target, ast.Subscript)
    ):
        return None
    return editing.replace(module, statement, _update(module, target, value))


def _loop(module: Module, statement: ast.Assign, value: ast.ListComp, newline: str) -> Edit | None:
    """`params = [p - lr * g for p, g in zip(params, grads)]`"""
    loop, spelled = value.generators[0], ast.unparse(statement.targets[0])
    columns = (
        loop.iter.args if isinstance(loop.iter, ast.Call) and ast.unparse(loop.iter.func) == "zip" else []
    )
    names = getattr(loop.target, "elts", [])
    own = [name for name, column in zip(names, columns, strict=False) if ast.unparse(column) == spelled]
    if len(own) != 1 or len(value.generators) > 1 or loop.ifs or not editing.owns_lines(module, statement):
        return None
    # A loop's names, unlike a comprehension's, stay bound afterwards.
    inside, leaked = set(ast.walk(value)), moving.footprint(module, loop.target).writes
    scope = editing.enclosing(module, statement)
    private = {
        n
        for c in ast.walk(scope)
        if isinstance(c, (ast.ListComp, ast.GeneratorExp)) and leaked <= moving.footprint(module, c).writes
        for n in ast.walk(c)
    }
    if any(getattr(node, "id", None) in leaked and node not in inside | private for node in ast.walk(scope)):
        return None
    header = f"for {editing.text_of(module, loop.target)} in {editing.text_of(module, loop.iter)}:"
    return editing.replace(
        module, statement, header + newline + editing.indent_unit(module) + _update(module, own[0], value.elt)
    )
