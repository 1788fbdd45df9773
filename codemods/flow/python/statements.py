"""Walking statements."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable
from typing import Any

from gradfix.codemods.flow import guesses, registry
from gradfix.codemods.flow.graph import Node
from gradfix.codemods.flow.machine import Machine, parts
from gradfix.codemods.flow.python import (
    assertions,
    assignment,
    branches,
    calls,
    classes,
    expressions,
    imports,
    loops,
    operators,
)
from gradfix.codemods.flow.python.branches import Exit
from gradfix.codemods.flow.values import NONE, Call, Class, Const, Fact, Instance, Map, Method, Seq, Value
from gradfix.codemods.syntax import tree

_NEVER_RETURN = frozenset({"raise", "sys.exit", "builtins.exit", "builtins.quit", "os._exit"})


def run_block(m: Machine, body: list[ast.stmt]) -> Exit | None:
    frame = m.frame
    outer = frame.statement
    ending = None
    for statement in body:
        if handler := _HANDLERS.get(type(statement)):
            frame.statement = statement
            m.steps_left -= 1
            if m.steps_left < 0:
                m.spend(0)
            if ending := handler(m, statement):
                break
    frame.statement = outer
    # One failed notebook cell or guard does not end the walk of a module.
    return None if outer is None and frame.function is None else ending


def _expression(m: Machine, statement: ast.Expr) -> Exit | None:
    syntax = statement.value
    if type(syntax) is ast.Constant:
        return None
    if guesses.looks_like_assertion(tree.callee_word(syntax)):
        value, _ = assertions.evaluate(m, syntax)
    else:
        value = expressions.evaluate(m, syntax)
    # Outside any branch, the code that follows is there to be run some day.
    return Exit.RAISE if type(value) is Node and value.op in _NEVER_RETURN and m.journal is not None else None


def _delete(m: Machine, statement: ast.Delete) -> None:
    for target in statement.targets:
        if isinstance(target, ast.Attribute):
            owner = expressions.evaluate(m, target.value)
            if isinstance(owner, Instance) and target.attr in owner.slots:
                m.write(owner.slots, target.attr, m.unknown(target, [owner]))
        elif isinstance(target, ast.Subscript):
            container = expressions.evaluate(m, target.value)
            if isinstance(container, (Seq, Map)):
                calls.call(m, Method(container, "pop"), Call(target, [expressions.evaluate(m, target.slice)]))


def _assign(m: Machine, statement: ast.Assign) -> None:
    syntax = statement.value
    value = expressions.evaluate(m, syntax)
    for target in statement.targets:
        if type(syntax) is ast.BinOp and isinstance(value, (Const, Seq)) and _is_operand(target, syntax):
            grows_unboundedly = isinstance(value, Seq) and m.open_loop_since
            value = Seq(parts(value), exact=False) if grows_unboundedly else _counter(m, statement, value)
        assignment.assign(m, target, value)


def _is_operand(target: ast.expr, operation: ast.BinOp) -> bool:
    return any(tree.same(target, side) for side in (operation.left, operation.right))


def _annotated(m: Machine, statement: ast.AnnAssign) -> None:
    if statement.value:
        assignment.assign(m, statement.target, expressions.evaluate(m, statement.value))


def _augmented(m: Machine, statement: ast.AugAssign) -> None:
    old, operand = expressions.evaluate(m, statement.target), expressions.evaluate(m, statement.value)
    value = operators.binary(m, statement.op, old, operand, statement)
    if isinstance(old, Seq) and isinstance(value, Seq) and isinstance(statement.op, ast.Add):
        m.grow(old, value.items)
    else:
        assignment.assign(m, statement.target, _counter(m, statement, value))


def _counter(m: Machine, at: ast.AST, value: Value) -> Value:
    """A loop is walked only a few times, so a number that counts its steps is not to be trusted."""
    if not isinstance(value, Const) or not isinstance(value.value, (int, float)):
        return value
    count = m.plain(at)
    count.varies = count.time
    return count


def _return(m: Machine, statement: ast.Return) -> Exit:
    value = expressions.evaluate(m, statement.value) if statement.value else NONE
    m.frame.returns.append((m.guards[m.frame.first_guard :], value))
    return Exit.RETURN


def _if(m: Machine, statement: ast.If) -> Exit | None:
    if assertions.fails(statement.body[0]):
        tested, _ = assertions.evaluate(m, statement.test, holds=False)
    else:
        tested = expressions.evaluate(m, statement.test)
    outcome = branches.test(m, tested)
    if type(outcome) is bool:
        block = statement.body if outcome else statement.orelse
        return run_block(m, block) if block else None
    if not statement.orelse and isinstance(statement.body[0], ast.Raise):  # A check of the arguments.
        m.assume(Fact((outcome[0], not outcome[1])))
        return None
    otherwise = (lambda: run_block(m, statement.orelse)) if statement.orelse else None
    return branches.fork(m, outcome, lambda: run_block(m, statement.body), otherwise)


def _any_block(m: Machine, blocks: list[list[ast.stmt]]) -> Exit | None:
    if len(blocks) == 1:
        return run_block(m, blocks[0])
    guard = (branches.undecided(), True)
    return branches.fork(m, guard, lambda: run_block(m, blocks[0]), lambda: _any_block(m, blocks[1:]))


def _match(m: Machine, statement: ast.Match) -> Exit | None:
    subject = expressions.evaluate(m, statement.subject)
    for case in statement.cases:
        for pattern in ast.walk(case.pattern):
            if name := getattr(pattern, "name", None) or getattr(pattern, "rest", None):
                m.write(m.frame.scope.slots, name, m.unknown(statement, [subject]))
    return _any_block(m, [*(case.body for case in statement.cases), []])


def _try(m: Machine, statement: ast.Try) -> Exit | None:
    body = statement.body + statement.orelse
    if any(isinstance(inner, (ast.Import, ast.ImportFrom)) for inner in statement.body):
        ending = run_block(m, body)
    else:
        ending = _any_block(m, [body, *(handler.body for handler in statement.handlers)])
    return run_block(m, statement.finalbody) or ending


def _with(m: Machine, statement: ast.With) -> Exit | None:
    undo: registry.Undo = []
    for item in statement.items:
        manager = expressions.evaluate(m, item.context_expr)
        entered = _enter(m, manager, item.context_expr, undo)
        if item.optional_vars:
            assignment.assign(m, item.optional_vars, entered)
    expects_error = guesses.looks_like_expecting_error(tree.callee_word(statement.items[0].context_expr))
    with assertions.expecting_errors(m) if expects_error else contextlib.nullcontext():
        ending = run_block(m, statement.body)
    for action in reversed(undo):
        action()
    return ending


def _enter(m: Machine, manager: Value, at: ast.AST, undo: registry.Undo) -> Value:
    if modelled := registry.enter.ask(m, manager, at, undo):
        return modelled
    if isinstance(manager, Instance) and (opening := classes.bound(m, manager, "__enter__")):
        if closing := classes.bound(m, manager, "__exit__"):
            undo.append(lambda: calls.call(m, closing, Call(at, [NONE, NONE, NONE])))
        return calls.call(m, opening, Call(at))
    if isinstance(manager, Seq):  # A generator under `contextlib.contextmanager`.
        return branches.any_of(m, manager.items.values, at)
    return manager


def _function(m: Machine, statement: ast.FunctionDef) -> None:
    function = calls.with_defaults(m, calls.define(m, statement))
    m.write(m.frame.scope.slots, statement.name, function)
    if m.frame.function:
        m.closures.append(function)


def _class(m: Machine, statement: ast.ClassDef) -> None:
    m.write(m.frame.scope.slots, statement.name, Class(statement, m.frame.namespace, m.frame.scope))


def _outer_names(m: Machine, statement: ast.Global | ast.Nonlocal) -> None:
    scope, top = m.frame.scope, m.frame.namespace.scope
    scope.outer_names = scope.outer_names or {}
    for name in statement.names:
        owner = top if isinstance(statement, ast.Global) else scope.parent
        while owner and owner is not top and name not in owner.slots:
            owner = owner.parent
        if owner is top:
            imports.global_of(m, m.frame.namespace, name)
        scope.outer_names[name] = owner or top


_HANDLERS: dict[type[ast.stmt], Callable[[Machine, Any], Exit | None]] = {
    ast.Expr: _expression,
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Return: _return,
    ast.If: _if,
    ast.Match: _match,
    ast.Try: _try,
    ast.TryStar: _try,
    ast.With: _with,
    ast.AsyncWith: _with,
    ast.FunctionDef: _function,
    ast.AsyncFunctionDef: _function,
    ast.ClassDef: _class,
    ast.Global: _outer_names,
    ast.Nonlocal: _outer_names,
    ast.For: lambda m, statement: loops.run(m, statement),
    ast.AsyncFor: lambda m, statement: loops.run(m, statement),
    ast.While: lambda m, statement: loops.run(m, statement),
    ast.Import: lambda m, statement: imports.bind(m, statement),
    ast.ImportFrom: lambda m, statement: imports.bind(m, statement),
    ast.Assert: lambda m, statement: assertions.run(m, statement),
    ast.Delete: _delete,
    ast.Raise: lambda m, statement: Exit.RAISE,
    ast.Break: lambda m, statement: Exit.BREAK,
    ast.Continue: lambda m, statement: Exit.CONTINUE,
}
