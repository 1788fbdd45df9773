"""What each statement of one method reads and writes, and which writes a read can see."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradfix.codemods.syntax import scopes, tree
from gradfix.codemods.syntax.modules import DEFINITIONS, Module, assignment_targets, statements_in

# A local's name, or an attribute of `self` with a leading dot.
Key = str
Writes = set[ast.stmt | None]
ASSIGNMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign)
MUTATORS = ("append", "extend", "insert", "update", "setdefault", "pop", "remove", "clear", "reverse", "sort")
LAZY = (ast.Lambda, ast.FunctionDef)


def is_attribute(key: Key) -> bool:
    return key.startswith(".")


def header(statement: ast.stmt) -> list[ast.AST]:
    """A statement's own syntax, without the blocks under it."""
    if isinstance(statement, DEFINITIONS):
        return [statement]
    blocks = (ast.stmt, ast.ExceptHandler, ast.match_case)
    annotation = getattr(statement, "annotation", None)
    return [c for c in ast.iter_child_nodes(statement) if not isinstance(c, blocks) and c is not annotation]


def walk_header(statement: ast.stmt) -> Iterator[ast.AST]:
    return (node for part in header(statement) for node in ast.walk(part))


class Body:
    def __init__(self, module: Module, function: ast.FunctionDef) -> None:
        self.module = module
        self.function = function
        self.parameters = tree.parameters(function)
        self.me = self.parameters[0]
        self.statements = list(statements_in(function.body))
        self.order = {statement: index for index, statement in enumerate(self.statements)}
        self.writes = {statement: dict(self._writes(statement)) for statement in self.statements}
        self._reaching: dict[Key, dict[ast.stmt | None, Writes]] = {}

    def key(self, syntax: ast.AST) -> Key | None:
        """None for a name that a comprehension or an inner function keeps to itself."""
        if isinstance(syntax, ast.Attribute) and getattr(syntax.value, "id", None) == self.me:
            return f".{syntax.attr}"
        if not isinstance(syntax, ast.Name) or syntax.id == self.me or self.is_inner(syntax):
            return None
        return syntax.id

    def is_inner(self, name: ast.Name) -> bool:
        return scopes.home(self.module, name) in self.around(name)

    def is_local(self, key: Key) -> bool:
        return scopes.home(self.module, self.statements[0], key) is self.function

    def around(self, syntax: ast.AST) -> Iterator[ast.AST]:
        """What encloses the syntax within the method, innermost first."""
        while (syntax := self.module.parents[syntax]) is not self.function:
            yield syntax

    def statement_of(self, syntax: ast.AST) -> ast.stmt:
        """For code in an inner function, its `def`."""
        return next(s for s in self.around(syntax) if isinstance(s, ast.stmt) and s in self.order)

    def holders(self, statement: ast.stmt) -> list[ast.stmt]:
        """The compound statements around a statement, innermost first."""
        return [outer for outer in self.around(statement) if isinstance(outer, ast.stmt)]

    def loops(self, statement: ast.stmt) -> list[ast.stmt]:
        return [outer for outer in self.holders(statement) if isinstance(outer, tree.LOOPS)]

    def repeating(self, statement: ast.stmt) -> list[ast.stmt]:
        """The loops that run a statement's header more than once."""
        return [*self.loops(statement), *([statement] if isinstance(statement, ast.While) else [])]

    def _writes(self, statement: ast.stmt) -> Iterator[tuple[Key, bool]]:
        """Each key that changes, and whether its old value is gone."""
        if isinstance(statement, DEFINITIONS):
            yield statement.name, True
            return
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            yield from ((scopes.bound_name(alias) or "", True) for alias in statement.names)
        if isinstance(statement, ast.AnnAssign) and statement.value is None:
            return
        targets = statement.targets if isinstance(statement, ast.Delete) else assignment_targets(statement)
        changed = [(target, not isinstance(statement, ast.AugAssign)) for target in targets]
        for node in walk_header(statement):
            if isinstance(node, ast.NamedExpr):
                changed.append((node.target, False))
            elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in MUTATORS:
                changed.append((vars(node.func)["value"], False))
        for target, whole in changed:
            while not self.key(target) and isinstance(target, (ast.Subscript, ast.Attribute)):
                target, whole = target.value, False
            key = self.key(target)
            if key and (whole or not scopes.imported_name(self.module, target)):
                yield key, whole

    def reads(self, *parts: ast.AST) -> list[tuple[Key, ast.expr]]:
        found: list[tuple[Key, ast.expr]] = []
        for node in (node for part in parts for node in ast.walk(part)):
            if isinstance(node, (ast.Name, ast.Attribute)) and (key := self.key(node)):
                parent = self.module.parents[node]
                if not isinstance(node.ctx, ast.Store) or isinstance(parent, ast.AugAssign):
                    found.append((key, node))
        return found

    def definitions(self, key: Key) -> list[ast.stmt]:
        return [statement for statement in self.statements if key in self.writes[statement]]

    def later(self, key: Key, use: ast.stmt) -> list[ast.stmt]:
        """The writes that may run after a statement has read the key."""
        loops = self.repeating(use)
        return [
            write
            for write in self.definitions(key)
            if any(loop in loops for loop in self.loops(write))
            or (self.order[write] >= self.order[use] and not self._exclusive(write, use))
        ]

    def reaching(self, key: Key, use: ast.stmt | None) -> list[ast.stmt | None]:
        """The writes whose value a statement, or else the caller, may see. None is the value on entry."""
        if key not in self._reaching:
            self._reaching[key] = {}
            self._reaching[key][None] = self._follow(key, self.function.body, {None})
        return sorted(self._reaching[key][use], key=lambda write: self.order[write] if write else -1)

    def _follow(self, key: Key, block: list[ast.stmt], writes: Writes) -> Writes:
        """Note the writes that each statement sees, and give those that are left after the block."""
        for statement in block:
            self._reaching[key][statement], is_whole = writes, self.writes[statement].get(key)
            after: Writes = {statement} if is_whole else writes if is_whole is None else writes | {statement}
            if isinstance(statement, ast.If):
                writes = self._follow(key, statement.body, after) | self._follow(key, statement.orelse, after)
            elif isinstance(statement, ast.With):
                writes = self._follow(key, statement.body, after)
            elif inside := statements_in([statement])[1:]:  # Any part of a loop or a `try` may have run.
                writes = writes | after | {other for other in inside if key in self.writes[other]}
                repeated = [statement] if isinstance(statement, ast.While) else []
                self._reaching[key] |= dict.fromkeys([*inside, *repeated], writes)
                self._follow(key, getattr(statement, "body", []), after if is_whole else writes)
            else:
                writes = set() if isinstance(statement, ast.Raise) else after
        return writes

    def varies(self, key: Key, use: ast.stmt) -> bool:
        """Whether a loop that repeats the statement sets the key."""
        loops, writes = self.repeating(use), filter(None, self.reaching(key, use))
        return any(loop in loops for write in writes for loop in (write, *self.loops(write)))

    def first_change(self, key: Key) -> ast.stmt:
        """The statement at the method's top level before which the key still has its value on entry."""
        return tree.holders(self.module, self.definitions(key)[0])[-1]

    def is_read_late(self, read: ast.expr) -> bool:
        return any(isinstance(outer, LAZY) for outer in self.around(read))

    def is_bound(self, syntax: ast.expr) -> bool:
        """Whether it is a name that is sure to have a value, and so can be read a little earlier."""
        key, use = self.key(syntax) or ".", self.statement_of(syntax)
        return not is_attribute(key) and (key in self.parameters or None not in self.reaching(key, use))

    def precedes(self, first: ast.stmt, second: ast.stmt | None) -> bool:
        """Whether `first` has always run by the time `second` does, or by the method's end."""
        return (second is None or self.order[first] < self.order[second]) and self.runs_with(first, second)

    def runs_with(self, first: ast.stmt, second: ast.stmt | None) -> bool:
        """Whether `first` runs, earlier or later, whenever `second` does."""
        while isinstance(outer := self.module.parents[first], ast.With):
            first = outer
        block = tree.block_of(self.module, first)
        return block is self.function.body or (
            second is not None and any(s in block for s in (second, *self.holders(second)))
        )

    def _exclusive(self, first: ast.stmt, second: ast.stmt) -> bool:
        """Whether the two lie on different sides of one `if`."""
        sides = {
            self.module.parents[s]: tree.block_of(self.module, s)
            for s in (first, *self.holders(first))
            if isinstance(self.module.parents[s], ast.If)
        }
        return any(s not in sides.get(self.module.parents[s], [s]) for s in (second, *self.holders(second)))

    def is_elif(self, statement: ast.stmt) -> bool:
        outer = self.module.parents[statement]
        is_aligned = isinstance(outer, ast.If) and outer.col_offset == statement.col_offset
        return is_aligned and isinstance(statement, ast.If)
