"""`.variables` brings weights that cannot train: ask for `.trainable_variables`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradfix.codemods.findings import Edit, Finding, Fix
from gradfix.codemods.flow.analysis import Flow
from gradfix.codemods.flow.cuts import Cut
from gradfix.codemods.flow.modules import Module
from gradfix.codemods.rules import editing
from gradfix.codemods.rules.reporting import finding, grouped, merged


def findings(flow: Flow) -> Iterator[Finding]:
    for group in grouped(flow.cuts_of("non-trainable-source"), lambda cut: cut.site.syntax):
        cut = merged(group)
        listing = getattr(cut.site.syntax, "attr", "variables")
        message = f"`.{listing}` also lists weights that do not train, such as moving statistics, and their gradients are None"
        advice = (
            f"Use `.trainable_{listing}`, here and wherever the gradients are paired with their variables."
        )
        yield finding(cut, message, advice, _fix(cut), whole_message=True)


def _pairs_with_gradients(module: Module, listing: ast.Attribute) -> bool:
    parent = module.parents[listing]
    while isinstance(parent, ast.BinOp):
        parent = module.parents[parent]
    if not isinstance(parent, ast.Call):
        return False
    function = ast.unparse(parent.func).rpartition(".")[2]
    # `zip(target.variables, online.variables)` copies one model into another.
    alike = all(getattr(given, "attr", None) == listing.attr for given in parent.args)
    return function in ("apply", "gradient", "minimize") or (function == "zip" and not alike)


def _fix(cut: Cut) -> Fix | None:
    module, origin, statement = cut.site.module, cut.site.syntax, cut.site.statement
    if not isinstance(origin, ast.Attribute) or statement is None:
        return None
    scope = editing.enclosing(module, origin)
    alike = [n for n in ast.walk(module.tree) if isinstance(n, ast.Attribute) and n.attr == origin.attr]
    owners = {ast.unparse(n) for n in alike if n in set(ast.walk(statement))}
    near = [n for n in alike if editing.enclosing(module, n) is scope and ast.unparse(n) in owners]
    changed = [n for n in near if n in set(ast.walk(statement)) or _pairs_with_gradients(module, n)]
    uses = [use.site for gradient in cut.request.gradients.values() for use in gradient.uses]
    if any(isinstance(module.parents[n], ast.Subscript) for n in near) or any(
        u.module is not module for u in uses
    ):
        return None
    # The gradients may be returned, and paired with the same list under another name.
    users = {editing.enclosing(module, use.syntax) for use in uses} - {scope}
    far = [n for n in alike if editing.enclosing(module, n) in users and _pairs_with_gradients(module, n)]
    edits = []
    for listing in (*changed, *far):
        end = editing.span(module, listing)[1]
        edits.append(Edit(module.path, end - len(listing.attr), end, f"trainable_{listing.attr}"))
    direct = (
        statement is cut.request.site.statement and bool(uses) and not users and len(changed) == len(near)
    )
    return Fix("Use the trainable weights", "safe" if direct else "unsafe", tuple(edits))
