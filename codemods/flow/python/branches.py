"""Tests that cannot be decided: run both sides, and merge what they did."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import ClassVar

from gradfix.codemods.flow.constants import Constants
from gradfix.codemods.flow.graph import Effect, Guard, Kind, Node, Reach
from gradfix.codemods.flow.machine import Machine
from gradfix.codemods.flow.state import Journal
from gradfix.codemods.flow.values import (
    FALSE,
    REST,
    TRUE,
    Choice,
    Condition,
    Const,
    Fact,
    Instance,
    Items,
    Map,
    Ref,
    Seq,
    Value,
    alternatives,
    is_none,
)

_MAX_CHOICE_SIZE = 24
_MAX_TENSOR_CHOICE_SIZE = 3


class Exit(Constants):
    """How a block ended, if not by running off its end."""

    CONTINUE: ClassVar[Exit]
    BREAK: ClassVar[Exit]
    RETURN: ClassVar[Exit]
    RAISE: ClassVar[Exit]


Side = Callable[[], Exit | None]


def key_of(value: Value) -> Hashable:
    """Equal for two values that are known to be the same."""
    if type(value) is Node:
        return value.key or value
    if type(value) is Const:
        return "constant", repr(value.value)
    if type(value) is Ref:
        return value.name
    if type(value) is Choice and value.size <= 4:
        return value.condition.key, key_of(value.yes), key_of(value.no)
    return value


def varies(value: Value) -> int:
    if type(value) is Choice:
        return max(value.condition.varies, varies(value.yes), varies(value.no))
    return value.varies if type(value) is Node else 0


def undecided(varying: int = 0) -> Condition:
    return Condition(object(), varying)


def test(m: Machine, value: Value) -> bool | Guard:
    """The value's truth, or the condition on which it is true."""
    if type(value) is Choice:
        value = m.narrow(value)
    if type(value) is Const:
        return bool(value.value)
    if type(value) is Node:
        key, side = value.key or value, True
        if isinstance(key, tuple) and key[0] is True:  # `a != b` is the other side of `a == b`.
            key, side = (False, *key[1:]), False
        if (known := m.assumed.get(key)) is not None:
            return known == side
        return Condition(key, value.varies, value.kind is not Kind.ARRAY), side
    if type(value) is Seq:
        if value.items.exact:
            return bool(value.items.values)
    elif type(value) is Map:
        if REST not in value.slots:
            return bool(value.slots)
    elif type(value) is Choice:
        yes, no = test(m, value.yes), test(m, value.no)
        if isinstance(yes, bool) and isinstance(no, bool):
            return yes if yes == no else (value.condition, yes)
    elif type(value) is not Ref:
        return True
    # A container's key is its content, since it may have changed since the last test.
    key = value.items if isinstance(value, Seq) else object() if isinstance(value, Map) else key_of(value)
    known = m.assumed.get(key)
    return (Condition(key, varies(value), kinds(value) != {Kind.ARRAY}), True) if known is None else known


def boolean(outcome: bool | Guard, *, negate: bool = False) -> Value:
    if isinstance(outcome, bool):
        return TRUE if outcome != negate else FALSE
    return Choice(outcome[0], TRUE, FALSE) if outcome[1] != negate else Choice(outcome[0], FALSE, TRUE)


def choose(m: Machine, guard: Guard, taken: Value, otherwise: Value) -> Value:
    if taken is otherwise or (type(taken) in (Const, Ref) and key_of(taken) == key_of(otherwise)):
        return taken
    if type(taken) is Items and type(otherwise) is Items:
        return _merge_items(m, guard, taken, otherwise)
    yes, no = (taken, otherwise) if guard[1] else (otherwise, taken)
    size = (yes.size if type(yes) is Choice else 1) + (no.size if type(no) is Choice else 1)
    choice = Choice(guard[0], yes, no, size)
    return choice if size <= _MAX_TENSOR_CHOICE_SIZE else _collapse(m, choice)


def _merge_items(m: Machine, guard: Guard, taken: Items, otherwise: Items) -> Items:
    if any(
        getattr(value, "kind", None) is Kind.VARIABLE for value in set(taken.values) ^ set(otherwise.values)
    ):
        m.picks_sources.add(guard[0].key)
    if taken.exact and otherwise.exact and len(taken.values) == len(otherwise.values):
        pairs = zip(taken.values, otherwise.values, strict=True)
        return Items(tuple(choose(m, guard, *pair) for pair in pairs))
    return Items(tuple(dict.fromkeys(taken.values + otherwise.values)), exact=False)


def _collapse(m: Machine, choice: Choice) -> Value:
    """Keep choices small, since whatever is done with one is done once for each side."""
    m.spend(choice.size)
    nodes: list[Node] = []
    if _collect_mergeable(choice, nodes) and len(set(nodes)) > 1:
        found = {node.kind for node in nodes}
        merged = m.node(
            "merged", choice_site(m), [choice], found.pop() if len(found) == 1 else Kind.UNKNOWN, Effect.PASS
        )
        merged.reach, merged.varies = max(node.reach for node in nodes), varies(choice)
        return merged
    if choice.size <= _MAX_CHOICE_SIZE:
        return choice
    options = list({key_of(option): option for option in alternatives(choice)}.values())
    if len(options) <= _MAX_CHOICE_SIZE // 4:
        return any_of(m, options, choice_site(m))
    return _any_record(m, options, choice_site(m)) or m.unknown(choice_site(m), [choice], Reach.EVERYTHING)


def _collect_mergeable(value: Value, found: list[Node]) -> bool:
    """Whether every option is a node that need not be told from the others."""
    if type(value) is Choice:
        return _collect_mergeable(value.yes, found) and _collect_mergeable(value.no, found)
    if type(value) is not Node or value.kind is Kind.VARIABLE or value.gradient or value.weights_of:
        return False
    found.append(value)
    return True


def choice_site(m: Machine) -> ast.AST:
    return m.frame.statement or m.frame.namespace.module.tree


def any_of(
    m: Machine, options: Sequence[Value], at: ast.AST, varying: int = 0, index: Value | None = None
) -> Value:
    """One of `options`. Picks by the same `index` fall on the same position."""
    if len(set(options)) < len(options):
        index = None
    options = list(dict.fromkeys(options))
    if len(options) > _MAX_CHOICE_SIZE and (record := _any_record(m, options, at)):
        return record
    if not options or len(options) > _MAX_CHOICE_SIZE:
        return m.unknown(at, options, Reach.EVERYTHING if options else Reach.GLOBALS)
    if len(options) > 1 and all(isinstance(option, Const) for option in options):
        number = m.plain(at)
        number.varies = varying
        return number
    m.spend(len(options))
    result = options[-1]
    for position, option in reversed(list(enumerate(options[:-1]))):
        size = getattr(option, "size", 1) + getattr(result, "size", 1)
        condition = Condition(("at", position, key_of(index)), varying) if index else undecided(varying)
        result = Choice(condition, option, result, size)
    if isinstance(result, Choice) and result.size > _MAX_TENSOR_CHOICE_SIZE:
        return _collapse(m, result)
    return result


def are_records(values: Sequence[Value]) -> bool:
    return all(type(value) is Instance and value.cls is not None and value.cls.is_record for value in values)


def _any_record(m: Machine, options: Sequence[Value], at: ast.AST) -> Instance | None:
    """One record for many of a class. An unknown in their place would let any field stand for any other."""
    records = [option for option in options if isinstance(option, Instance)]
    if not are_records(options) or len({record.cls for record in records}) > 1:
        return None
    m.spend(len(records))
    names = dict.fromkeys(name for record in records for name in record.slots)
    held = {name: any_of(m, [r.slots[name] for r in records if name in r.slots], at) for name in names}
    return dataclasses.replace(records[-1], slots=held)


def _attempt(m: Machine, guard: Guard, side: Side) -> tuple[Exit | None, Journal]:
    """Run one side, undo it, and return how it ended and what it wrote."""
    outer, kept, tapes = m.journal, len(m.guards), m.tapes
    journal: Journal = {}
    m.journal = journal
    m.assume(guard)
    try:
        ending = side()
    finally:
        m.journal = outer
        m.forget_guards(kept)
    if m.tapes is not tapes:
        for tape in set(tapes) ^ set(m.tapes):
            tape.loose = True
    for place, (slots, key, old) in journal.items():
        journal[place] = (slots, key, slots[key])
        if old is None:
            del slots[key]
        else:
            slots[key] = old
    m.steps_left -= len(journal)
    return ending, journal


def fork(m: Machine, guard: Guard, taken: Side, otherwise: Side | None) -> Exit | None:
    opposite = (guard[0], not guard[1])
    first_end, first = _attempt(m, guard, taken)
    second_end, second = _attempt(m, opposite, otherwise) if otherwise else (None, {})
    m.spend(4)
    if not (first or second or first_end or second_end):
        return None
    if first_end is Exit.BREAK and second_end in (None, Exit.CONTINUE):
        _set_aside(m, first)
    elif second_end is Exit.BREAK and first_end in (None, Exit.CONTINUE):
        _set_aside(m, second)
    local = m.frame.scope.slots if m.frame.function else None
    for place, (slots, key, _) in (first | second).items():
        yes = no = None
        if not first_end or _outlasts(first_end, slots is local):
            yes = first[place][2] if place in first else slots.get(key)
        if not second_end or _outlasts(second_end, slots is local):
            no = second[place][2] if place in second else slots.get(key)
        if merged := choose(m, guard, yes, no) if yes and no else yes or no:
            m.write(slots, key, merged)
    if first_end and second_end:
        return min(first_end, second_end)
    if first_end or second_end:
        remaining = opposite if first_end else guard
        m.assume(Fact(remaining) if Exit.RAISE in (first_end, second_end) else (remaining[0], remaining[1]))
    return None


def _set_aside(m: Machine, written: Journal) -> None:
    """Later passes of a loop must not see the names that a side set before its `break`."""
    for place in [place for place, entry in written.items() if entry[0] is m.frame.scope.slots]:
        _, name, value = written.pop(place)
        m.frame.broken_off += [(name, value)] if value else []


def _outlasts(ending: Exit, is_local: bool) -> bool:
    """Whether later code can see what a side wrote before it ended so."""
    return ending is not Exit.RAISE and not (ending is Exit.RETURN and is_local)


def either(m: Machine, guard: Guard, taken: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    results: list[Value] = []
    fork(m, guard, lambda: results.append(taken()), lambda: results.append(otherwise()))
    return choose(m, guard, *results)


def each(m: Machine, value: Value, action: Callable[[Value], Value]) -> Value:
    """Apply `action` to whichever object `value` is. A side that is None would crash, so it is not taken."""
    if type(value) is not Choice or type(value := m.narrow(value)) is not Choice:
        return action(value)
    yes, no = value.yes, value.no
    if is_none(yes) or is_none(no):
        return each(m, no if is_none(yes) else yes, action)
    return either(m, (value.condition, True), lambda: each(m, yes, action), lambda: each(m, no, action))


def kinds(value: Value) -> set[Kind]:
    """The kinds that a value may have. Python numbers and containers count as arrays."""
    if type(value) is Node:
        return {value.kind}
    if type(value) is Choice:
        return {kind for option in alternatives(value) for kind in kinds(option)}
    return {Kind.ARRAY if type(value) in (Const, Seq) else Kind.UNKNOWN}
