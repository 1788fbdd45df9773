"""Loops and comprehensions: short ones run in full, and the rest twice with an unknown item."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Sequence

from gradfix.codemods.flow import guesses, outline
from gradfix.codemods.flow.graph import Request
from gradfix.codemods.flow.machine import Machine
from gradfix.codemods.flow.python import assignment, branches, containers, expressions, iterators, statements
from gradfix.codemods.flow.python.branches import Exit
from gradfix.codemods.flow.values import REST, Const, Items, Map, Scope, Seq, Value
from gradfix.codemods.syntax.modules import bound_names

_SHORT_LOOP = 4
_COSTLY_REST = 4_500  # Steps that the passes still to come would take.
Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def _repeat(
    m: Machine,
    items: Items,
    at: ast.AST,
    body: Callable[[Value], Exit | None],
    block: Sequence[ast.stmt] = (),
) -> tuple[Exit | None, bool]:
    """Run `body` on the items. Returns how it ended, and whether each real pass was walked."""
    pending, exact = list(items.values), items.exact
    is_long = not exact or len(pending) > _SHORT_LOOP
    if at in m.training_loops and is_long and len(pending) > 1:  # An earlier epoch has shown its steps.
        pending, exact = [branches.any_of(m, pending, at, m.tick())], False
    may_repeat = not exact and len(pending) == 1 and at not in m.training_loops
    requests, drawn, shortened = len(m.requests), m.symbolic_calls, False
    m.loop_depth += 1
    earlier_breaks = len(m.frame.broken_off)
    outer, began = m.open_loop_since, Seq().serial
    ending = None
    while pending and ending in (None, Exit.CONTINUE):
        kept, steps, item = len(m.guards), m.steps_in_all(), pending.pop(0)
        m.spend(2)
        m.open_loop_since = outer if exact else began
        ending = body(item)
        m.forget_guards(kept)
        asked = len(m.requests) - requests
        # A path may need two passes to reach the target, but only paths under a tape or into a model matter.
        may_repeat = may_repeat and not (asked > 1 and _next_epoch_is_alike(m, block, m.requests[requests:]))
        matters = asked or m.tapes or (m.deferral and m.may_meet_tape) or m.symbolic_calls > drawn
        if may_repeat and m.steps_left > 0 and matters:
            pending = [containers.another(m, item, at)] if asked or m.loop_depth < 4 else []
        elif (
            len(pending) > 2
            and not shortened
            and ((asked and is_long) or (steps - m.steps_in_all()) * len(pending) > _COSTLY_REST)
        ):
            shortened, exact = True, False
            pending = [branches.any_of(m, pending, at, m.tick()) for _ in range(1 if asked > 1 else 2)]
        may_repeat = False
    m.loop_depth, m.open_loop_since = m.loop_depth - 1, outer
    while len(m.frame.broken_off) > earlier_breaks:
        name, value = m.frame.broken_off.pop()
        slots = m.frame.scope.slots
        m.write(slots, name, branches.any_of(m, [slots.get(name, value), value], at))
    if len(m.requests) > requests + 1:
        m.training_loops.add(at)
    return ending, exact


def _next_epoch_is_alike(m: Machine, block: Sequence[ast.stmt], requests: list[Request]) -> bool:
    """Whether an inner loop has repeated the step, and nothing after it changed what the step reads."""
    last = requests[-1]
    site = last.site.within(m.frame)
    if (
        site is None
        or m.last_store > last.time
        or sum(r.site.syntax is last.site.syntax for r in requests) < 2
    ):
        return False
    module, line = site.module, vars(site.syntax)["lineno"]
    earlier = [outline.of(module, statement) for statement in block if statement.lineno <= line]
    later = [statement for statement in block if statement.lineno > line]
    changed = {
        name
        for statement in later
        if not any(map(guesses.looks_like_metric_reset, outline.of(module, statement).methods))
        for name in bound_names(statement)
    }
    return bool(earlier) and all(changed.isdisjoint(statement.names) for statement in earlier)


def _finish(m: Machine, ending: Exit | None, otherwise: list[ast.stmt]) -> Exit | None:
    if ending is Exit.RETURN:
        return ending
    return None if ending is Exit.BREAK else statements.run_block(m, otherwise)


def run(m: Machine, loop: ast.For | ast.While) -> Exit | None:
    outer = m.repeating_since
    m.repeating_since = outer if m.loop_depth else m.time
    try:
        return _while(m, loop) if isinstance(loop, ast.While) else _for(m, loop)
    finally:
        m.repeating_since = outer


def _for(m: Machine, loop: ast.For) -> Exit | None:
    items = containers.iterate(m, expressions.evaluate(m, loop.iter), loop.iter)

    def body(item: Value) -> Exit | None:
        assignment.assign(m, loop.target, item)
        return statements.run_block(m, loop.body)

    return _finish(m, _repeat(m, items, loop.iter, body, loop.body)[0], loop.orelse)


def _while(m: Machine, loop: ast.While) -> Exit | None:
    def body(_: Value) -> Exit | None:
        if branches.test(m, expressions.evaluate(m, loop.test)) is False:
            return Exit.BREAK
        return statements.run_block(m, loop.body)

    passes = Items((Const(0),), exact=False)
    return _finish(m, _repeat(m, passes, loop.test, body)[0], loop.orelse)


def comprehend(m: Machine, syntax: Comprehension) -> Value:
    results: list[Value] = []
    keys: list[Value] = []
    exact = True

    def nest(generators: list[ast.comprehension]) -> None:
        nonlocal exact
        if not generators:
            if isinstance(syntax, ast.DictComp):
                keys.append(expressions.evaluate(m, syntax.key))
            element = syntax.value if isinstance(syntax, ast.DictComp) else syntax.elt
            results.append(expressions.evaluate(m, element))
            return
        first = generators[0]

        def body(item: Value) -> None:
            nonlocal exact
            assignment.assign(m, first.target, item)
            for condition in first.ifs:
                outcome = branches.test(m, expressions.evaluate(m, condition))
                if outcome is False:
                    return
                if outcome is not True:
                    exact = False
                    filtered.append(item)
                    m.assume(outcome)
                    m.note_collected([item])
            nest(generators[1:])

        items = containers.iterate(m, expressions.evaluate(m, first.iter), first.iter)
        walked_all = _repeat(m, items, first.iter, body)[1]
        exact = exact and walked_all

    filtered: list[Value] = []
    frame = m.frame
    outer = frame.scope
    frame.scope = Scope(outer)
    frame.in_comprehension += 1
    with m.deferring() if isinstance(syntax, ast.GeneratorExp) else contextlib.nullcontext():
        nest(syntax.generators)
    frame.scope = outer
    frame.in_comprehension -= 1
    if isinstance(syntax, ast.DictComp):
        if exact and all(isinstance(key, Const) for key in keys):
            return Map({containers.slot_key(key): value for key, value in zip(keys, results, strict=True)})
        return Map({REST: Items(tuple(results), exact=False)})
    # A filter that cannot be decided may drop any item, so none is known to be in the result.
    kept = [m.unknown(syntax, results)] if filtered and containers.holds_variables(results) else results
    made = Seq(kept, exact)
    return iterators.one_shot(m, made, syntax) if isinstance(syntax, ast.GeneratorExp) else made
