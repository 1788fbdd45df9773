"""What the walk saw each expression evaluate to."""

from __future__ import annotations

import ast
import bisect
from functools import cached_property

from gradfix.codemods.flow.graph import Node, Request, ancestry
from gradfix.codemods.flow.modules import Module
from gradfix.codemods.flow.values import Ref, Value, alternatives


class Record:
    def __init__(self, request: Request) -> None:
        self.modules = [namespace.module for namespace in request.namespaces.values()]
        self.runs: dict[ast.expr, list[tuple[int, Value]]] = {}
        for syntax, value, time in request.evaluated:
            self.runs.setdefault(syntax, []).append((time, value))
        self._values: dict[ast.AST, list[Value]] = {}

    @cached_property
    def nodes(self) -> list[Node]:
        """Oldest first."""
        return ancestry(v for syntax in self.runs for v in self.values(syntax) if isinstance(v, Node))

    def values(self, syntax: ast.AST) -> list[Value]:
        """Over all runs and branches. Empty for code that the walk never reached."""
        if syntax not in self._values:
            runs = self.runs.get(syntax, []) if isinstance(syntax, ast.expr) else []
            self._values[syntax] = list(dict.fromkeys(v for _, value in runs for v in alternatives(value)))
        return self._values[syntax]

    def argument(self, node: Node, position: int, *keywords: str) -> Value | None:
        """What the call that made `node` was given. A method's receiver is not counted."""
        call = node.site.syntax
        if not isinstance(call, ast.Call):
            return None
        named = [keyword.value for keyword in call.keywords if keyword.arg in keywords]
        given = call.args[position] if 0 <= position < len(call.args) else named[0] if named else None
        return None if given is None else self.value_for(node, given)

    def value_for(self, node: Node, part: ast.expr) -> Value:
        """The value of a part of the node's syntax, in the run that made the node."""
        runs = self.runs.get(part, [])
        index = bisect.bisect_left(runs, node.time, key=lambda run: run[0])
        return runs[index - 1][1] if index else Value()

    def library_name(self, syntax: ast.expr) -> str:
        """The canonical name, if the expression always stands for one thing outside the project."""
        names = {value.name if isinstance(value, Ref) else "" for value in self.values(syntax)}
        return names.pop() if len(names) == 1 else ""

    def module_of(self, syntax: ast.AST) -> Module:
        module = next(module for module in self.modules if syntax in module.parents)
        self.modules.remove(module)
        self.modules.insert(0, module)  # Indexing a module's parents is the costly part.
        return module

    def parent(self, syntax: ast.AST) -> ast.AST:
        return self.module_of(syntax).parents[syntax]
