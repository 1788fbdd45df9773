"""Questions about the whole project: who mentions a name, and who may call a function."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gradfix.codemods.findings import InputError
from gradfix.codemods.syntax import scopes, tree
from gradfix.codemods.syntax.memo import once
from gradfix.codemods.syntax.modules import Module, Modules, statements_in

Defined = tuple[Module, ast.FunctionDef]
_KERAS_TRACES = frozenset({"call", "train_step", "test_step", "predict_step", "update_state"})
_UPDATES = ("gradient", "minimize", "assign")
_OF_OTHERS = re.compile(rb"\.(?<!self\.)([\w\x80-\xff]+)")
_PLAIN_DECORATORS = ("property", "staticmethod", "classmethod")


def _contents(modules: Modules, paths: Iterable[Path]) -> Iterator[tuple[Path, bytes]]:
    for path in paths:
        with contextlib.suppress(InputError):
            yield path, modules.project.data(path)


def modules_with(modules: Modules, own: Module, *words: str) -> list[Module]:
    """`own`, then every other file whose code has all these names. The bytes only save parsing."""
    # In a notebook's JSON a whole word may follow an escape, as in `\\nword`.
    whole = [rf"{w}\b(?<![^\\]\w{w})".encode() for w in map(re.escape, words) if w.isascii()]
    others = ((path, data) for path, data in _contents(modules, modules.project.files) if path != own.path)
    paths = (path for path, data in others if all(re.search(pattern, data) for pattern in whole))
    return [own, *(m for m in filter(None, map(modules.at, paths)) if scopes.words(m).issuperset(words))]


def import_name(module: Module) -> str:
    return module.path.parent.name if module.is_package else module.path.stem


def importers(modules: Modules, own: Module, name: str) -> list[Module]:
    """`own`, then the files that may take this name from it."""
    return modules_with(modules, own, name, import_name(own))


def is_imported(modules: Modules, own: Module, name: str) -> bool:
    """Whether another file may hold on to what a global of this one stands for."""
    return any(
        scopes.attributes(other, name) or any(alias.name in (name, "*") for alias in scopes.imports(other))
        for other in importers(modules, own, name)[1:]
    )


def attribute_mentions(modules: Modules, own: Module, name: str) -> list[tuple[Module, ast.Attribute]]:
    """Each `anything.name` in the project."""
    return [(m, found) for m in modules_with(modules, own, name) for found in scopes.attributes(m, name)]


def references(modules: Modules, own: Module, function: ast.FunctionDef) -> list[tuple[Module, ast.AST]]:
    """Whatever may stand for a function: its name, an attribute so called, or an import under a new name."""
    name, is_method = function.name, isinstance(own.parents[function], ast.ClassDef)
    home = scopes.home(own, function, name)
    found: list[tuple[Module, ast.AST]] = [(own, mention) for mention in scopes.mentions(own, home, name)]
    if is_method:
        found += attribute_mentions(modules, own, name)
    for other in importers(modules, own, name)[1:] if home is own.tree else ():
        for node in ast.walk(other.tree):
            is_renamed = isinstance(node, ast.alias) and node.name == name and node.asname
            if is_renamed or (tree.word(node) == name and not scopes.library_name(other, node)):
                found.append((other, node))
    return found


def heirs(modules: list[Module], cls: ast.ClassDef) -> dict[ast.ClassDef, Module]:
    """The classes in these files that may derive from this one, however indirectly."""
    found: dict[ast.ClassDef, Module] = {}
    family = [cls]
    for base in family:
        fresh = {heir: m for m in modules for heir in _by_base(m).get(base.name, ()) if heir not in family}
        found |= fresh
        family += fresh
    return found


@once
def _by_base(module: Module) -> dict[str, list[ast.ClassDef]]:
    renamed = {alias.asname: alias.name for alias in scopes.imports(module)}
    found: dict[str, list[ast.ClassDef]] = {}
    for cls in (s for s in statements_in(module.tree.body, nested=True) if isinstance(s, ast.ClassDef)):
        for word in map(tree.word, tree.find(cls.bases, (ast.Name, ast.Attribute))):
            found.setdefault(renamed.get(word, word), []).append(cls)
    return found


def with_callers(names: set[str], functions: list[Defined]) -> set[str]:
    """These names, and those of the functions that mention one of them, however indirectly."""
    words = [(function.name, set(map(tree.word, ast.walk(function)))) for _, function in functions]
    while more := {name for name, used in words if used & names} - names:
        names = names | more
    return names


def step_functions(modules: Iterable[Module]) -> list[Defined]:
    """All but constructors, which run before any step."""
    return [
        (module, statement)
        for module in modules
        for statement in statements_in(module.tree.body, nested=True)
        if isinstance(statement, ast.FunctionDef) and statement.name not in ("__init__", "build")
    ]


def may_be_traced(places: Iterable[tuple[Module, ast.AST]], modules: list[Module]) -> bool:
    """Whether a graph may run one of these places. Keras 3 traces a layer's first call in any program."""
    around = [tree.enclosing(module, place) for module, place in places]
    functions = step_functions(modules)
    names = with_callers({getattr(scope, "name", "__init__") for scope in around} - {"__init__"}, functions)
    for module, function in functions:
        is_hook = function.name in _KERAS_TRACES and bool(getattr(module.parents[function], "bases", None))
        is_wrapped = any(tree.word(found) not in _PLAIN_DECORATORS for found in function.decorator_list)
        if function.name in names and (is_hook or is_wrapped):
            return True
    if not any(_traces(module) for module in modules):
        return False
    # A function that is handed on, or that runs without being named, may end up anywhere.
    return (
        "__call__" in names
        or any(isinstance(scope, ast.Lambda) for scope in around)
        or any(
            getattr(module.parents[node], "func", None) is not node
            or isinstance(tree.enclosing(module, node), ast.Lambda)
            for module in modules
            for node in ast.walk(module.tree)
            if tree.word(node) in names
        )
    )


def _traces(module: Module) -> bool:
    imports = (scopes.origin(module, alias) for alias in scopes.imports(module))
    return (
        any(scopes.attributes(module, name) for name in ("function", "fit", "map"))
        or "tf.function" in imports
    )


@once
def _updating(modules: Modules) -> dict[Path, set[bytes]]:
    """The attributes that each updating file may name on another object. The bytes only save parsing."""
    words = [b"set_value", *(f".{word}".encode() for word in _UPDATES)]
    files = (file for file in _contents(modules, modules.updating) if any(word in file[1] for word in words))
    return {path: set(_OF_OTHERS.findall(data)) for path, data in files}


@once
def _updates(module: Module) -> bool:
    """Whether it trains or assigns anything."""
    words = scopes.words(module)
    return any("set_value" in w or (w.startswith(_UPDATES) and scopes.attributes(module, w)) for w in words)


def updaters(modules: Modules, own: Module, attribute: str) -> list[Module]:
    """`own`, then the files that may set or train another object's attribute of this name."""
    paths = (path for path, found in _updating(modules).items() if attribute.encode() in found)
    others = filter(None, (modules.at(path) for path in paths if path != own.path))
    return [own, *(other for other in others if _updates(other) and _borrows(other, own, attribute))]


def _borrows(module: Module, owner: Module, attribute: str) -> bool:
    """Whether it names the attribute on another object, and has none of its own by that name."""
    uses = scopes.attributes(module, attribute)
    is_set = any(isinstance(use.ctx, ast.Store) for use in uses)
    is_own = is_set and import_name(owner) not in scopes.words(module)
    return not is_own and any(tree.word(use.value) != "self" for use in uses)
