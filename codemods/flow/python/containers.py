"""Lists, tuples and dicts, and the items of tensors and unknown objects."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from gradfix.codemods.flow import registry
from gradfix.codemods.flow.graph import Effect, Kind, Node
from gradfix.codemods.flow.machine import CONTENT, Machine, contents, listed, parts
from gradfix.codemods.flow.python import assignment, attributes, branches, calls, classes, iterators
from gradfix.codemods.flow.values import (
    NONE,
    REST,
    Call,
    Choice,
    Const,
    Instance,
    Items,
    Map,
    Seq,
    Value,
    alternatives,
    constant,
    is_none,
)

_KIND_OF_PART = {Kind.DATASET: Kind.TENSORS, Kind.VARIABLE: Kind.TENSOR}


def slot_key(key: Value) -> Hashable:
    value = constant(key)
    return repr(value) if isinstance(value, slice) else value


def holds_variables(values: Iterable[Value]) -> bool:
    return any(isinstance(value, Node) and value.kind is Kind.VARIABLE for value in values)


def part_of(m: Machine, whole: Node, key: Any, at: ast.AST) -> Value:
    """An item or attribute of something whose content is unknown. The same key gives the same part."""
    if key is not None and key in whole.slots:
        return m.narrow(whole.slots[key])
    kind = _KIND_OF_PART.get(whole.kind, whole.kind)
    part = m.node("part", at, [whole], kind, Effect.PASS)
    part.parent, part.reach = whole, whole.reach
    part.gradient, part.weights_of = whole.gradient, whole.weights_of
    registry.new_part.ask(whole, key, part)
    if key is not None and CONTENT not in whole.slots:
        whole.slots[key] = part
    return part


def another(m: Machine, item: Value, at: ast.AST) -> Value:
    """The next item of a loop whose items are alike."""
    if isinstance(item, Seq) and item.items.exact:
        return Seq(another(m, value, at) for value in item.items.values)
    if not (isinstance(item, Node) and item.op in ("part", "plain") and item.varies):
        return item
    twin = part_of(m, item.parent, None, at) if item.parent else m.plain(at)
    if isinstance(twin, Node):
        twin.varies = twin.time
    return twin


def iterate(m: Machine, value: Value, at: ast.AST) -> Items:
    value = m.narrow(value)
    if type(value) is Seq:
        items = iterators.take(m, value, at) if value.passes else value.items
        return items if items.exact or items.values else iterate(m, m.unknown(at), at)
    if isinstance(text := constant(value), str) and 0 < len(text) < 10:
        return Items(tuple(map(Const, text)))
    if type(value) is Map:
        keys = [m.plain(at) if key is REST else Const(key) for key in value.slots]
        return Items(tuple(keys), REST not in value.slots)
    if type(value) is Choice:
        if is_none(value.yes) or is_none(value.no):
            return iterate(m, value.no if is_none(value.yes) else value.yes, at)
        merged = branches.choose(
            m, (value.condition, True), iterate(m, value.yes, at), iterate(m, value.no, at)
        )
        assert type(merged) is Items
        return merged
    if type(value) is Instance and (method := classes.bound(m, value, "__iter__")):
        result = calls.call(m, method, Call(at))
        value = result if type(result) is Seq else m.unknown(at, [result, value])
        return iterate(m, value, at)
    whole = value if type(value) is Node else m.unknown(at, [value])
    item = part_of(m, whole, None, at)
    if type(item) is Node:
        item.varies = item.time
    return Items((item,), exact=False)


def zip_items(m: Machine, columns: list[Items], call: Call) -> list[tuple[Value, ...]]:
    """Rows of items that go together. Columns of unknown length are padded with any of their items."""
    known = [len(column.values) for column in columns if column.exact]
    count = min(known) if len(known) == len(columns) else max(len(column.values) for column in columns)
    count = min([count, *known])
    padded = []
    for column in columns:
        if column.exact or len(column.values) == count:
            padded.append(column.values[:count])
        elif len(column.values) == 1:
            padded.append(tuple(another(m, column.values[0], call.at) for _ in range(count)))
        else:
            padded.append((branches.any_of(m, column.values, call.at),) * count)
    return list(zip(*padded, strict=True))


def unpack(m: Machine, value: Value, count: int, starred: int | None, at: ast.AST) -> list[Value]:
    value = m.narrow(value)
    if isinstance(value, Choice):
        sides = [unpack(m, side, count, starred, at) for side in (value.yes, value.no) if not is_none(side)]
        guard = (value.condition, True)
        return [branches.choose(m, guard, *pair) for pair in zip(sides[0], sides[-1], strict=True)]
    if isinstance(value, Node):
        return [part_of(m, value, ("item", index), at) for index in range(count)]
    items = iterate(m, value, at)
    values = list(items.values)
    if items.exact and starred is None and len(values) == count:
        return values
    if items.exact and starred is not None and len(values) >= count - 1:
        end = len(values) - (count - starred - 1)
        return [*values[:starred], Seq(values[starred:end]), *values[end:]]
    return [Seq(values, False) if i == starred else _some(m, values, at) for i in range(count)]


def _some(m: Machine, values: Sequence[Value], at: ast.AST) -> Value:
    """An item from an unknown position."""
    return (
        branches.any_of(m, values, at) if values and branches.are_records(values) else m.unknown(at, values)
    )


def load(m: Machine, container: Value, index: Value, at: ast.AST) -> Value:
    if type(container) is Choice:
        return branches.each(m, container, lambda option: load(m, option, index, at))
    if isinstance(container, (Seq, Map)) and type(index) is Choice:
        return branches.each(m, index, lambda option: load(m, container, option, at))
    if type(container) is Seq:
        return m.narrow(_item(m, container.items, index, at))
    if type(container) is Map:
        return m.narrow(_entry(m, container, index, at) or m.unknown(at, [container]))
    if type(container) is Node:
        return _subscript(m, container, index, at)
    if type(container) is Instance and (method := classes.bound(m, container, "__getitem__")):
        return calls.call(m, method, Call(at, [index]))
    return m.plain(at) if isinstance(constant(container), str) else m.unknown(at, [container])


def _item(m: Machine, items: Items, index: Value, at: ast.AST) -> Value:
    position = constant(index)
    if items.exact and isinstance(position, (int, slice)):
        try:
            found = items.values[position]
        except (IndexError, TypeError, ValueError):
            return m.unknown(at, items.values)
        return Seq(found) if isinstance(found, tuple) else found
    if isinstance(position, slice) or (isinstance(index, Node) and index.op == "slice"):
        # Which variables such a slice holds is unknown, so none of them is known to be a source.
        return Seq([m.unknown(at, items.values)] if holds_variables(items.values) else items.values, False)
    if isinstance(index, Seq) or (not items.exact and holds_variables(items.values)):
        return m.unknown(at, items.values)
    if not items.exact:
        return branches.any_of(m, items.values, at)
    return branches.any_of(m, items.values, at, branches.varies(index), index)


def _entry(m: Machine, mapping: Map, key: Value, at: ast.AST) -> Value | None:
    rest = listed(mapping.slots, REST)
    if isinstance(key, Const):
        known = mapping.slots.get(slot_key(key))
        options = [*([known] if known else []), *rest]
        return branches.any_of(m, options, at) if options else None
    options = list(values_of(mapping).values)
    varying, index = (0, None) if rest else (branches.varies(key), key)
    return branches.any_of(m, options, at, varying, index) if options else None


def _subscript(m: Machine, whole: Node, index: Value, at: ast.AST) -> Value:
    if whole.kind is Kind.UNKNOWN and (modelled := registry.node_item.ask(whole)):
        return modelled
    sliced_like_array = isinstance(index, Seq) and any(
        isinstance(constant(part), slice) or constant(part) is ... or getattr(part, "op", "") == "slice"
        for part in index.items.values
    )
    if sliced_like_array or (whole.kind in (Kind.TENSOR, Kind.VARIABLE, Kind.ARRAY) and whole.op != "plain"):
        kind = Kind.TENSOR if whole.kind in (Kind.VARIABLE, Kind.TENSORS) else whole.kind
        picked = [node for node in m.nodes_in(index, at) if node.from_variable]
        indices = [m.node("integer cast", at, picked, cut="non-differentiable-op")] if picked else []
        piece = m.node("subscript", at, [whole, *indices], kind)
        piece.parent, piece.dtype = whole, whole.dtype
        return piece
    return part_of(m, whole, ("item", slot_key(index)) if isinstance(index, Const) else None, at)


def store(m: Machine, container: Value, index: Value, value: Value, at: ast.AST) -> None:
    options = alternatives(m.narrow(container))
    m.note_collected([value])
    for option in options:
        certain = len(options) == 1 and isinstance(index, Const)
        registry.added.ask(m, option, "item", value, at)
        if isinstance(option, Map):
            if certain:
                assignment.note_rebinding(m, option.slots.get(slot_key(index)), value, at)
                m.write(option.slots, slot_key(index), value)
            else:
                m.append(option.slots, REST, value)
        elif isinstance(option, Seq):
            values, position = list(option.items.values), constant(index)
            if certain and option.items.exact and isinstance(position, int) and abs(position) < len(values):
                assignment.note_rebinding(m, values[position], value, at)
                values[position] = value
                m.write(option.slots, 0, Items(tuple(values)))
            else:
                m.append(option.slots, 0, value)
        elif (
            isinstance(option, Node)
            and option.kind is Kind.ARRAY
            and option.op.startswith(("np.", ".numpy", "array.", "predict"))
        ):
            absorb(m, option, [m.node("array item", at, [value], Kind.ARRAY, cut="numpy-in-tape")])
        elif getattr(option, "attribute", "") == "__dict__":
            attributes.hand_over(m, option, value, at)
        else:
            absorb(m, option, [value])
            calls.escape([value])


def absorb(m: Machine, holder: Value, values: list[Value]) -> None:
    """Let an object whose content is unknown hold `values` from now on."""
    held = [value for value in values if not isinstance(value, Const) and value is not holder]
    while held and isinstance(holder, (Node, Instance)):
        if isinstance(holder, Instance):
            m.append(holder.slots, CONTENT, *held)
            break
        held = [m.as_node(Seq(held), holder.site.syntax)]
        content = m.as_node(Seq([*held, holder.slots.get(CONTENT, NONE)]), holder.site.syntax)
        m.write(holder.slots, CONTENT, Items((content,), exact=False))
        if holder.parent is None or holder.op != "part":
            break
        holder = holder.parent


def values_of(mapping: Map) -> Items:
    known = [value for key, value in mapping.slots.items() if key is not REST]
    return Items((*known, *listed(mapping.slots, REST)), REST not in mapping.slots)


def update(m: Machine, mapping: Map, other: Value) -> None:
    if not isinstance(other, Map):
        pairs = isinstance(other, Seq) and all(isinstance(pair, Seq) for pair in other.items.values)
        for pair in other.items.values if isinstance(other, Seq) and pairs else ():
            key, value = unpack(m, pair, 2, None, branches.choice_site(m))
            store(m, mapping, key, value, branches.choice_site(m))
        if not pairs:
            m.append(mapping.slots, REST, m.unknown(branches.choice_site(m), [other]))
        return
    for key, value in list(other.slots.items()):
        if key is REST:
            m.append(mapping.slots, REST, *listed(other.slots, REST))
        else:
            m.write(mapping.slots, key, value)


def list_method(m: Machine, sequence: Seq, name: str, call: Call) -> Value:
    items = sequence.items
    if name in ("append", "add", "extend", "update") and call.args:
        m.note_collected(call.args)
        registry.added.ask(m, sequence, name, call.args[0], call.at)
        more = Items((call.args[0],)) if name in ("append", "add") else iterate(m, call.args[0], call.at)
        m.grow(sequence, Items(items.values + more.values, items.exact and more.exact))
    elif name == "copy":
        return Seq(items.values, items.exact)
    elif name == "clear":
        m.write(sequence.slots, 0, Items())
    elif name == "reverse":
        m.write(sequence.slots, 0, Items(items.values[::-1], items.exact))
    elif name == "pop" and items.exact and items.values and constant(call.get(0) or Const(-1)) in (0, -1):
        first = constant(call.get(0)) == 0
        m.write(sequence.slots, 0, Items(items.values[1:] if first else items.values[:-1]))
        return items.values[0 if first else -1]
    elif name in ("index", "count"):
        return m.plain(call.at)
    else:
        if name in ("insert", "appendleft"):
            m.append(sequence.slots, 0, *call.args[-1:])
        elif name in ("pop", "popleft", "remove", "sort"):
            kept = [m.unknown(call.at, items.values)] if holds_variables(items.values) else items.values
            m.write(sequence.slots, 0, Items(tuple(kept), exact=False))
        return _some(m, [*items.values, *(() if name == "pop" else call.everything())], call.at)
    return NONE


def dict_method(m: Machine, mapping: Map, name: str, call: Call) -> Value:
    values = values_of(mapping)
    if name == "values":
        return Seq(values.values, values.exact)
    if name == "keys":
        return Seq(iterate(m, mapping, call.at).values, values.exact)
    if name == "items":
        keys: list[Value] = [Const(key) for key in mapping.slots if key is not REST]
        keys += [m.plain(call.at) for _ in listed(mapping.slots, REST)]
        return Seq(map(Seq, zip(keys, values.values, strict=True)), values.exact)
    if name == "copy":
        return Map(dict(mapping.slots))
    if name == "update":
        for other in (*call.args, *call.spread, Map(dict(call.kwargs))):
            update(m, mapping, other)
        return NONE
    if name in ("get", "pop", "setdefault") and call.args:
        key, default = call.args[0], call.get(1) or NONE
        found = _entry(m, mapping, key, call.at)
        for slot, value in list(mapping.slots.items()) if name == "pop" else ():
            if slot is not REST and holds_variables(leaves(value)) and slot == constant(key, slot):
                m.write(mapping.slots, slot, m.unknown(call.at, [value]))  # No longer sure to be a source.
        if found and isinstance(key, Const) and slot_key(key) in mapping.slots:
            return found
        if name == "setdefault":
            registry.added.ask(m, mapping, name, default, call.at)
            store(m, mapping, key, default, call.at)
        return branches.choose(m, (branches.undecided(), True), found, default) if found else default
    return m.unknown(call.at, [mapping, *call.everything()])


def leaves(value: Value) -> list[Value]:
    """What `tf.nest.flatten` would give, with every side of each choice."""
    return [
        leaf for leaf in contents([value], objects=False) if not isinstance(leaf, (Seq, Map, Items, Choice))
    ]


def map_leaves(m: Machine, value: Value, change: Callable[[Value], Value]) -> Value:
    """A structure of the same shape, with each of its leaves changed."""
    value = m.narrow(value)
    if not isinstance(value, (Seq, Map, Items, Choice)):
        return change(value)
    m.spend(1)
    inner = [map_leaves(m, part, change) for part in parts(value)]
    if isinstance(value, Map):
        return Map(dict(zip(value.slots, inner, strict=True)))
    if isinstance(value, Choice):
        return branches.choose(m, (value.condition, True), *inner)
    return Seq(inner, value.items.exact) if isinstance(value, Seq) else Items(tuple(inner), value.exact)
