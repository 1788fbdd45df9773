"""Assertions: what they establish, and the gradients that a test expects to be None."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterable, Iterator

from gradfix.codemods.flow import guesses
from gradfix.codemods.flow.graph import Gradient, Node
from gradfix.codemods.flow.machine import Machine, contents
from gradfix.codemods.flow.python import branches, expressions
from gradfix.codemods.flow.values import Fact, Value
from gradfix.codemods.syntax import tree

_NEGATIONS = (ast.Not, ast.IsNot, ast.NotEq, ast.NotIn)


def run(m: Machine, statement: ast.Assert) -> None:
    test = statement.test
    for claim in test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]:
        value, is_about_gradient = evaluate(m, claim)
        # One about a gradient guards nothing: the program fails there instead.
        if not isinstance(outcome := branches.test(m, value), bool) and not is_about_gradient:
            m.assume(Fact(outcome))


def fails(statement: ast.stmt) -> bool:
    called = tree.callee_word(statement.value) if isinstance(statement, ast.Expr) else ""
    return isinstance(statement, ast.Raise) or guesses.looks_like_failing(called)


def evaluate(m: Machine, claim: ast.expr, *, holds: bool = True) -> tuple[Value, bool]:
    """The claim's value, and whether it is about a gradient."""
    since = len(m.evaluated)
    with m.setting(keeps_history=True):
        result = expressions.evaluate(m, claim)
    seen = m.evaluated[since:] if m.requests else []
    indexed = {syntax.value for syntax, _, _ in seen if isinstance(syntax, ast.Subscript)}
    gradients = _gradients_in(value for syntax, value, _ in seen if syntax not in indexed)
    for gradient in gradients if gradients and _says_none(claim) is holds else ():
        gradient.expected_none = True
    return result, bool(gradients)


def _gradients_in(values: Iterable[Value]) -> list[Gradient]:
    return [held.gradient for held in contents(values, objects=False) if type(held) is Node and held.gradient]


def _says_none(claim: ast.expr) -> bool | None:
    """Whether it says that something is None, or that it is not. Each negation turns it round."""
    if isinstance(claim, ast.UnaryOp) and isinstance(claim.operand, (ast.Name, ast.Subscript)):
        return True
    speaks, negations = False, 0
    for node in ast.walk(claim):
        name, is_none = tree.callee_word(node), isinstance(node, ast.Constant) and node.value is None
        speaks |= is_none or guesses.looks_like_none_test(name)
        negations += isinstance(node, _NEGATIONS) + guesses.looks_like_denial(name)
    operands = (
        [claim.left, *claim.comparators] if isinstance(claim, ast.Compare) else getattr(claim, "args", [])
    )
    negations += any(ast.unparse(operand) in ("0", "[]", "False") for operand in operands)
    return negations % 2 == 0 if speaks else None


@contextlib.contextmanager
def expecting_errors(m: Machine) -> Iterator[None]:
    """A block that is meant to raise may be meant to raise on any gradient that it asks for or reads."""
    since, earlier = len(m.evaluated), len(m.requests)
    with m.setting(keeps_history=True):
        yield
    asked = [gradient for request in m.requests[earlier:] for gradient in request.gradients.values()]
    for gradient in asked + _gradients_in(value for _, value, _ in m.evaluated[since:]):
        gradient.expected_none = True
