"""The project's modules: finding them by import, and an index of what each one binds."""

from __future__ import annotations

import ast
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path

from gradfix.codemods.findings import InputError
from gradfix.codemods.source.document import Document
from gradfix.codemods.source.project import Project

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SIMPLE = frozenset({ast.Assign, ast.Expr, ast.Return, ast.Import, ast.ImportFrom, ast.AugAssign})
_SIMPLE_OR_DEFINITION = _SIMPLE.union(DEFINITIONS)
_BARREN = ("ctx", "id", "attr", "arg", "kind", "type_comment")
# For each kind of node, the fields that may hold others. A context, which all trees share, is left out.
FIELDS = {
    kind: tuple(name for name in kind._fields if name not in _BARREN and kind is not ast.Constant)
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST)
}
# Syntax trees take about a hundred times their text, so this bounds the memory of a large run.
_CACHED_CHARACTERS = 2_400_000
# Many files import the same few modules.
_join = lru_cache(maxsize=4096)(os.path.join)
_path = lru_cache(maxsize=4096)(Path)


class Module:
    """A parsed file. A folder with no `__init__.py` is a module with no text."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.path = document.path
        self.tree = document.tree
        self._yields: dict[ast.AST, bool] = {}
        self._around: dict[ast.expr, ast.stmt | None] = {}
        self._stored: dict[ast.AST, frozenset[str]] = {}

    @property
    def is_package(self) -> bool:
        return self.path.name == "__init__.py"

    @cached_property
    def bindings(self) -> dict[str, list[ast.stmt]]:
        """The top-level statements that bind or change each name. Star imports are under `*`."""
        found: dict[str, list[ast.stmt]] = {}
        for statement in self.tree.body:
            for name in set(bound_names(statement)):
                found.setdefault(name, []).append(statement)
        return found

    @cached_property
    def rebound_globals(self) -> frozenset[str]:
        """Names that some function rebinds through `global`."""
        if "global " not in self.document.text:
            return frozenset()
        declarations = (s for s in statements_in(self.tree.body, nested=True) if isinstance(s, ast.Global))
        return frozenset(name for declaration in declarations for name in declaration.names)

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        """Outer nodes first. Operators and contexts, which all trees share, are left out."""
        found: dict[ast.AST, ast.AST] = {}
        pending: list[ast.AST] = [self.tree]
        for parent in pending:
            for name in FIELDS[type(parent)]:
                held = getattr(parent, name)
                for child in held if type(held) is list else (held,):
                    if type(child) in FIELDS and name != "op" and name != "ops":
                        found[child] = parent
                        pending.append(child)
        return found

    def statement_around(self, node: ast.expr) -> ast.stmt | None:
        if node in self._around:
            return self._around[node]
        place = (node.lineno, node.col_offset)
        found, body = None, self.tree.body
        while inner := [
            s
            for s in statements_in(body)
            if (s.lineno, s.col_offset) <= place < (s.end_lineno or 0, s.end_col_offset or 0)
        ]:
            found = inner[-1]
            body = found.body if isinstance(found, DEFINITIONS) else []
        return self._around.setdefault(node, found)

    def attributes_stored(self, function: ast.AST) -> frozenset[str]:
        """The attributes that a function assigns to, on any object."""
        if function not in self._stored:
            body = function.body if isinstance(function, DEFINITIONS) else []
            targets = (t for s in statements_in(body, nested=True) for t in assignment_targets(s))
            self._stored[function] = frozenset(t.attr for t in targets if isinstance(t, ast.Attribute))
        return self._stored[function]

    def may_yield(self, function: ast.AST) -> bool:
        if function not in self._yields:
            mentioned = "yield" in self.lines_of(function)
            yields = (ast.Yield, ast.YieldFrom)
            self._yields[function] = mentioned and any(isinstance(n, yields) for n in nodes_in(function))
        return self._yields[function]

    def lines_of(self, node: ast.AST) -> str:
        """The whole lines that a statement or expression spans."""
        starts, end = self.document.line_starts, getattr(node, "end_lineno", 0)
        start = starts[getattr(node, "lineno", 1) - 1]
        return self.document.text[start : starts[end] if end < len(starts) else None]


def statements_in(body: list[ast.stmt], *, nested: bool = False) -> list[ast.stmt]:
    """Each statement of a block and of the blocks in it. `nested` also enters functions and classes."""
    found: list[ast.stmt] = []
    _collect(body, _SIMPLE if nested else _SIMPLE_OR_DEFINITION, found)
    return found


def _collect(body: list[ast.stmt], closed: frozenset[type], found: list[ast.stmt]) -> None:
    for statement in body:
        found.append(statement)
        if type(statement) in closed:
            continue
        for name in ("body", "orelse", "finalbody"):
            if block := getattr(statement, name, None):
                _collect(block, closed, found)
        for clause in getattr(statement, "handlers", None) or getattr(statement, "cases", ()):
            _collect(clause.body, closed, found)


def nodes_in(syntax: ast.AST) -> list[ast.AST]:
    """What `ast.walk` gives, but for contexts, in a third of the time."""
    found = [syntax]
    for node in found:
        for name in FIELDS[type(node)]:
            held = getattr(node, name)
            if type(held) is list:
                found += [child for child in held if type(child) in FIELDS]
            elif type(held) in FIELDS:
                found.append(held)
    return found


def assignment_targets(statement: ast.stmt) -> list[ast.expr]:
    """What a statement assigns to, with tuples taken apart."""
    if isinstance(statement, ast.Assign):
        pending = list(statement.targets)
    elif isinstance(statement, (ast.AugAssign, ast.AnnAssign, ast.For)):
        pending = [statement.target]
    elif isinstance(statement, ast.With):
        pending = [item.optional_vars for item in statement.items if item.optional_vars]
    else:
        return []
    targets = []
    while pending:
        target = pending.pop(0)
        if isinstance(target, (ast.Tuple, ast.List)):
            pending += target.elts
        elif isinstance(target, ast.Starred):
            pending.append(target.value)
        else:
            targets.append(target)
    return targets


def imported_as(statement: ast.stmt, alias: ast.alias) -> str:
    """The dotted name that an import asks for. That of a relative one starts with a dot."""
    dotted = ".".join(filter(None, (getattr(statement, "module", None), alias.name)))
    return "." * getattr(statement, "level", 0) + dotted


def bound_by(statement: ast.stmt, alias: ast.alias) -> tuple[str, str]:
    """The name that an import binds, and the dotted name of what it binds it to."""
    top = alias.name.partition(".")[0]
    is_package = isinstance(statement, ast.Import) and not alias.asname
    return alias.asname or top, top if is_package else imported_as(statement, alias)


def bound_names(top: ast.stmt) -> Iterator[str]:
    for statement in (top,) if type(top) in _SIMPLE_OR_DEFINITION else statements_in([top]):
        if isinstance(statement, DEFINITIONS):
            yield statement.name
        elif isinstance(statement, (ast.Import, ast.ImportFrom)):
            yield from (bound_by(statement, alias)[0] for alias in statement.names)
        else:
            changed = assignment_targets(statement)
            if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
                method = statement.value.func
                if isinstance(method, ast.Attribute) and isinstance(method.value, ast.Name):
                    changed = [method]
            for target in changed:
                while isinstance(target, (ast.Attribute, ast.Subscript)):
                    target = target.value
                if isinstance(target, ast.Name):
                    yield target.id


class Modules:
    """Loads each module when a path first leads into it. `dependents` finds all that may import a file.

    Only the `updating` files may train or assign a variable.
    """

    def __init__(
        self, project: Project, dependents: Callable[[Path], set[Path]], updating: list[Path]
    ) -> None:
        self.project, self.dependents, self.updating = project, dependents, updating
        self._loaded: OrderedDict[Path, Module] = OrderedDict()
        self._characters = 0
        self._listings: dict[str, frozenset[str]] = {}
        self._located: dict[tuple[str, str, int], list[Path]] = {}
        self._roots: dict[str, list[str]] = {}

    def document(self, path: Path) -> Document:
        """Raises InputError."""
        return self._loaded[path].document if path in self._loaded else self.project.document(path)

    def load(self, path: Path, document: Document | None = None) -> Module:
        """Raises InputError."""
        if path in self._loaded:
            self._loaded.move_to_end(path)
            return self._loaded[path]
        module = self._loaded[path] = Module(document or self.project.document(path))
        self._characters += len(module.document.text)
        while self._characters > _CACHED_CHARACTERS and len(self._loaded) > 1:
            self._characters -= len(self._loaded.popitem(last=False)[1].document.text)
        return module

    def locate(self, importer: Path, dotted: str, level: int = 0) -> Path | None:
        """The file behind an import. A bare folder gets the path that its `__init__.py` would have."""
        folder = os.path.dirname(importer)
        key = (folder, dotted, level)
        if key not in self._located:
            starts = map(str, importer.parents[level - 1 : level]) if level else self._search_path(folder)
            parts = dotted.split(".") if dotted else []
            found = [path for start in starts if (path := self._descend(start, parts))]
            if len(found) > 1:
                found.sort(
                    key=lambda path: os.path.basename(path) not in self._listing(os.path.dirname(path))
                )
            self._located[key] = [_path(path) for path in found]
        for file in self._located[key]:
            # A package may import from itself. Any other file that does means a library of the same name.
            if level or file.name == "__init__.py" or file != importer:
                return file
        return None

    def at(self, path: Path) -> Module | None:
        """The module at a located path, unless it cannot be read."""
        if path.name not in self._listing(str(path.parent)):
            return Module(Document(path, b""))
        try:
            return self.load(path)
        except InputError:
            return None

    def _descend(self, folder: str, parts: list[str]) -> str | None:
        for index, part in enumerate(parts):
            listing = self._listing(folder)
            if index == len(parts) - 1 and f"{part}.py" in listing:
                inner = _join(folder, part)
                if part not in listing or "__init__.py" not in self._listing(inner):
                    return f"{inner}.py"
            if part not in listing:
                return None
            folder = _join(folder, part)
        return _join(folder, "__init__.py")

    def _search_path(self, start: str) -> list[str]:
        if start not in self._roots:
            root, folder = self.project.root, Path(start)
            above = [parent for parent in folder.parents if parent.is_relative_to(root)]
            packages = [f for f in (folder, *folder.parents) if "__init__.py" in self._listing(str(f))]
            # Inside a package a sibling is imported by its full name, unless the file runs as a script.
            outside = [f for f in (folder, *above) if f not in packages]
            beside_top = [packages[-1].parent] if packages else []
            in_order = (*outside, *beside_top, root / "src", folder, *above)
            self._roots[start] = list(dict.fromkeys(map(str, in_order)))
        return self._roots[start]

    def _listing(self, folder: str) -> frozenset[str]:
        if folder not in self._listings:
            try:
                entries = os.listdir(folder)
            except OSError:
                entries = []
            unsaved = [path.name for path in self.project.overlay if str(path.parent) == folder]
            self._listings[folder] = frozenset([*entries, *unsaved])
        return self._listings[folder]
