"""Follow a value that left TensorFlow through the user's statements, by the names that hold it.

Nothing can be traced once it is a plain array or number. This keeps a value that was only logged from
being blamed for one that came back.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .frames import Frame, Stack
from .sites import parse, text_of

_Function = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Statement:
    """A statement less its body. An attribute's name starts with a dot."""

    path: str
    lines: range
    scope: range
    reads: frozenset[str]
    writes: frozenset[str]
    passes: frozenset[str]
    returns: bool
    changes_argument: bool


@functools.lru_cache(maxsize=4096)
def can_return(escape: Stack, entry: Stack) -> bool:
    """Whether a value that escaped at one place can be in use at the other."""
    carriers, attributes = _carriers(escape)
    statements = (_statement_at(frame) for frame in entry)
    return any(statement in carriers or statement.reads & attributes for statement in statements if statement)


def stores_attribute(frame: Frame) -> bool:
    statement = _statement_at(frame)
    return statement is not None and any(name.startswith(".") for name in statement.writes)


@functools.lru_cache(maxsize=1024)
def _carriers(stack: Stack) -> tuple[set[Statement], set[str]]:
    carriers: set[Statement] = set()
    attributes: set[str] = set()
    changed_argument = False
    for frame in reversed(stack):
        start = _statement_at(frame)
        if start is None:
            break
        reached, waiting = {start}, [start]
        while waiting:
            statement = waiting.pop()
            written = (
                statement.writes | statement.passes
                if statement is start and changed_argument
                else statement.writes
            )
            fields = {name for name in written if name.startswith(".")}
            attributes |= fields
            for other in _statements(frame.path):
                names = written if other.lines.start in start.scope else fields
                if other not in reached and other.reads & names:
                    reached.add(other)
                    waiting.append(other)
        carriers |= reached
        is_expression = frame.function.startswith("<") and frame.function != "<module>"
        changed_argument = any(statement.changes_argument for statement in reached)
        if not (is_expression or changed_argument or any(statement.returns for statement in reached)):
            break
    return carriers, attributes


@functools.lru_cache(maxsize=4096)
def _statement_at(frame: Frame) -> Statement | None:
    return next((one for one in reversed(_statements(frame.path)) if frame.line in one.lines), None)


@functools.lru_cache(maxsize=256)
def _statements(path: str) -> list[Statement]:
    tree = parse(text_of(path))
    imports = [node for node in ast.walk(tree) if isinstance(node, (ast.Import, ast.ImportFrom))]
    not_holders = {
        "self",
        *((alias.asname or alias.name).split(".")[0] for node in imports for alias in node.names),
    }

    def visit(node: ast.AST, scope: range, parameters: set[str]) -> Iterator[Statement]:
        if isinstance(node, _Function):
            scope = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            parameters = {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
        if isinstance(node, ast.stmt):
            yield _statement(path, node, scope, parameters, not_holders)
        for child in filter(_is_block, ast.iter_child_nodes(node)):
            yield from visit(child, scope, parameters)

    return list(visit(tree, range(1 << 30), set()))


def _is_block(node: ast.AST) -> bool:
    return isinstance(node, (ast.stmt, ast.ExceptHandler)) or hasattr(node, "pattern")


def _statement(
    path: str, node: ast.stmt, scope: range, parameters: set[str], not_holders: set[str]
) -> Statement:
    children = list(ast.iter_child_nodes(node))
    parts = [part for child in children if not _is_block(child) for part in ast.walk(child)]
    ends = parts if any(map(_is_block, children)) else [node]
    last = max([node.lineno, *(getattr(part, "end_lineno", 0) for part in ends)])
    stored = [part for part in parts if isinstance(getattr(part, "ctx", None), ast.Store)]
    loaded = parts if isinstance(node, ast.AugAssign) else set(parts).difference(stored)
    changed = set(_changed(node, parts)) - not_holders
    return Statement(
        path,
        range(node.lineno, last + 1),
        scope,
        reads=_names(loaded),
        writes=(_names(stored) | changed) - {""},
        passes=_names(argument for part in parts if isinstance(part, ast.Call) for argument in part.args),
        returns=isinstance(node, ast.Return) or any(isinstance(part, ast.Yield) for part in parts),
        changes_argument=bool(changed & parameters),
    )


def _names(nodes: Iterable[ast.AST]) -> frozenset[str]:
    return frozenset(map(_name, nodes)) - {""}


def _changed(statement: ast.stmt, parts: list[ast.AST]) -> Iterator[str]:
    """The containers that a statement fills: `rows[i] = value` and `rows.append(value)`."""
    for part in parts:
        if isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store):
            yield _name(part.value)
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
        yield _name(call.func.value)


def _name(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return (
        node.id if isinstance(node, ast.Name) else f".{node.attr}" if isinstance(node, ast.Attribute) else ""
    )
