"""Binding values to names, attributes and items."""

from __future__ import annotations

import ast

from gradfix.codemods.flow import guesses
from gradfix.codemods.flow.graph import Effect, Kind, Node
from gradfix.codemods.flow.machine import Machine
from gradfix.codemods.flow.python import attributes, containers, expressions
from gradfix.codemods.flow.values import Instance, Map, Seq, Value

_SHORT_UPDATE = 6
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign)


def assign(m: Machine, target: ast.expr, value: Value) -> None:
    if type(target) is ast.Name:
        scope = m.frame.scope
        if scope.outer_names:
            scope, m.last_store = scope.outer_names.get(target.id, scope), m.time + 1
        is_data = type(value) is Node and value.op == "part" and not value.weights_of
        if (is_data or type(m.frame.statement) in _ASSIGNMENTS) and not m.frame.in_comprehension:
            _name(value, target.id)
        if (old := scope.slots.get(target.id)) and type(old) is type(value):
            note_rebinding(m, old, value, target)
        m.write(scope.slots, target.id, value)
    elif type(target) is ast.Attribute:
        _name(
            value, f"{target.value.id}.{target.attr}" if isinstance(target.value, ast.Name) else target.attr
        )
        attributes.store(m, expressions.evaluate(m, target.value), target.attr, value, target)
    elif type(target) is ast.Subscript:
        container, index = expressions.evaluate(m, target.value), expressions.evaluate(m, target.slice)
        containers.store(m, container, index, value, target)
    elif isinstance(target, (ast.Tuple, ast.List)):
        starred = next((i for i, item in enumerate(target.elts) if type(item) is ast.Starred), None)
        values = containers.unpack(m, value, len(target.elts), starred, target)
        for item, part in zip(target.elts, values, strict=True):
            for tape in m.tapes if guesses.looks_like_dummy(getattr(item, "id", "")) else ():
                tape.discards.append(part)
            assign(m, item.value if type(item) is ast.Starred else item, part)


def _name(value: Value, name: str) -> None:
    if type(value) is Node:
        if not value.name and not (value.layer and value.attribute):  # That goes by its layer's name.
            value.name = name
    elif type(value) is Instance:
        value.name = value.name or name
    elif type(value) is Seq and value.items.exact:
        for index, item in enumerate(value.items.values):
            if getattr(item, "kind", None) is Kind.VARIABLE:
                _name(item, f"{name}[{index}]")


def note_rebinding(m: Machine, old: Value | None, new: Value, target: ast.AST) -> None:
    """Remember a tensor that is computed from a variable and then takes the variable's name."""
    if type(old) is Seq and type(new) is Seq and len(old.items.values) == len(new.items.values):
        for before, after in zip(old.items.values, new.items.values, strict=True):
            if type(after) is Node:
                note_rebinding(m, before, after, target)
    if type(old) is Map and type(new) is Map:
        for key, after in new.slots.items():
            if type(after) is Node:
                note_rebinding(m, old.slots.get(key), after, target)
    if not (type(old) is Node and type(new) is Node and new.effect is Effect.OP):
        return
    # Under a tape that has yet to be asked, this is a step of the forward pass.
    if m.tapes and not (new.after_gradient and m.requests and m.tapes == (m.requests[-1].tape,)):
        return
    variable = old if old.kind is Kind.VARIABLE else old.replaces[0] if old.replaces else None
    if variable is None or new.kind is Kind.VARIABLE:
        return
    nearby = {new}
    for _ in range(_SHORT_UPDATE):
        nearby = {parent for node in nearby if node.gradient is None for parent in node.inputs}
        if old in nearby:
            new.replaces = new.replaces or old.replaces or (variable, m.site(target))
            m.rebound_variable = True
            return
