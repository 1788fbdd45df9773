"""Moving statements into a `with` block without changing what any statement sees."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass

from gradfix.codemods.findings import Edit
from gradfix.codemods.flow.modules import Module
from gradfix.codemods.rules import editing

_CHANGES_WEIGHTS = re.compile(
    r"\.(assign\w*|apply_gradients|apply|minimize|fit|train_on_batch|\w+_weights)\("
)
_DRAWS = re.compile(r"random|\.sample\(|\bnext\(")
_JUMPS = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom, ast.Raise, ast.Global, ast.Nonlocal)


@dataclass(frozen=True)
class Footprint:
    reads: frozenset[str]
    writes: frozenset[str]
    calls: bool
    draws: bool
    is_barrier: bool  # It may change weights or leave the block, so nothing may pass it.

    def clashes(self, other: Footprint) -> bool:
        return bool(
            self.writes & (other.reads | other.writes)
            or other.writes & self.reads
            or (self.draws and other.calls)
            or (other.draws and self.calls)
        )


def _root(expression: ast.AST) -> str | None:
    while isinstance(expression, (ast.Attribute, ast.Subscript)):
        expression = expression.value
    return expression.id if isinstance(expression, ast.Name) else None


def footprint(module: Module, syntax: ast.AST) -> Footprint:
    reads, writes = set(), set()
    nodes = list(ast.walk(syntax))
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            reads.add(node.id)
        elif isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del)):
            writes.add(_root(node))
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef, ast.alias)):
            writes.add(getattr(node, "asname", None) or node.name.partition(".")[0])
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            writes |= _mutated_by(module, node.value)
        if isinstance(node, ast.AugAssign):
            reads.add(_root(node.target) or "")
    text = editing.text_of(module, syntax)
    return Footprint(
        frozenset(reads),
        frozenset(filter(None, writes)),
        calls=any(isinstance(node, ast.Call) for node in nodes),
        draws=bool(_DRAWS.search(text)),
        is_barrier=bool(_CHANGES_WEIGHTS.search(text)) or any(isinstance(node, _JUMPS) for node in nodes),
    )


def _mutated_by(module: Module, call: ast.Call) -> set[str | None]:
    """A call whose result is dropped is made for its effect: on its object, or else on its arguments."""
    root = _root(call.func)
    imported = any(isinstance(s, (ast.Import, ast.ImportFrom)) for s in module.bindings.get(root or "", ()))
    if root == "print" or imported:
        return set()
    return {root} if isinstance(call.func, ast.Attribute) else {_root(argument) for argument in call.args}


def select(module: Module, run: list[ast.stmt], needed: dict[ast.stmt, ast.AST]) -> list[ast.stmt] | None:
    """The statements that must travel, so that the needed ones can pass the rest.

    `run` starts furthest from the block. `needed` maps a statement to the part of it that travels.
    """
    travelling: list[ast.stmt] = []
    carried: list[Footprint] = []
    for statement in run:
        own = footprint(module, needed.get(statement, statement))
        if statement in needed or any(own.clashes(other) for other in carried):
            travelling.append(statement)
            carried.append(own)
        if own.is_barrier and carried:
            return None
    return travelling


def chunks(module: Module, run: list[ast.stmt], start: int) -> dict[ast.stmt, str]:
    """Each statement's lines, with the comments and blank lines above it, from offset `start` on."""
    found = {}
    for statement in run:
        end = editing.line_end(module, statement)
        found[statement] = module.document.text[start:end]
        start = end
    return found


def comments_above(module: Module, statement: ast.stmt) -> int:
    """The offset at which the comment lines directly above a statement start."""
    text, start = module.document.text, editing.line_start(module, statement)
    block = editing.block_of(module, statement)
    floor = editing.line_end(module, block[index - 1]) if (index := block.index(statement)) else start
    while start > floor and text[(above := text.rfind("\n", 0, start - 1) + 1) : start].lstrip().startswith(
        "#"
    ):
        start = above
    return start


def unfold(module: Module, block: ast.With) -> tuple[str, str, str]:
    """A `with` statement as its header lines, its body lines, and the body's indentation."""
    text, first = module.document.text, block.body[0]
    start, end = editing.line_start(module, block), editing.line_end(module, block)
    if editing.starts_line(module, first):
        split = editing.line_start(module, first)
        while text[(above := text.rfind("\n", 0, split - 1) + 1) : split].lstrip().startswith("#"):
            split = above
        return text[start:split], text[split:end], editing.indent_of(module, first)
    indent, split = (
        editing.indent_of(module, block) + editing.indent_unit(module),
        editing.span(module, first)[0],
    )
    return text[start:split].rstrip(" \t\\\n") + "\n", indent + text[split:end], indent


def split_lines(module: Module, run: list[ast.stmt]) -> list[Edit]:
    """Edits that give each statement of a block, joined by semicolons, a line of its own."""
    return [
        Edit(module.path, editing.span(module, left)[1], editing.span(module, right)[0], "\n" + indent)
        for left, right in zip(run, run[1:], strict=False)
        if not editing.starts_line(module, right)
        for indent in [editing.indent_of(module, run[0])]
    ]
