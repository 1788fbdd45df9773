"""Adding code to the methods of a layer."""

from __future__ import annotations

import ast
import textwrap

from gradfix.codemods.findings import Edit
from gradfix.codemods.rewrite import editing
from gradfix.codemods.rewrite.snippet import require
from gradfix.codemods.syntax import tree
from gradfix.codemods.syntax.modules import Module


def own(cls: ast.ClassDef, name: str) -> ast.FunctionDef | None:
    """The method as this very class defines it."""
    return next((s for s in cls.body if isinstance(s, ast.FunctionDef) and s.name == name), None)


def append(module: Module, block: list[ast.stmt], code: str) -> Edit:
    """Add lines, indented by fours, to the end of a block. Raises NoFix if it may be left early."""
    scope = tree.enclosing(module, block[0])
    require(all(tree.enclosing(module, found) is not scope for found in tree.find(block, ast.Return)))
    require(editing.starts_line(module, block[0]))
    indent, code = editing.indent_of(module, block[0]), editing.in_own_style(module, code.rstrip("\n"))
    return editing.insert(module, editing.line_end(module, block[-1]), textwrap.indent(f"{code}\n", indent))
