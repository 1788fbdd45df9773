"""Looking names up through scopes, imports and the project's other modules."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from pathlib import Path

from gradfix.codemods.flow import guesses
from gradfix.codemods.flow.graph import Frame, Reach
from gradfix.codemods.flow.machine import Machine
from gradfix.codemods.flow.python import statements
from gradfix.codemods.flow.values import (
    Choice,
    Const,
    Import,
    Instance,
    Map,
    Namespace,
    Ref,
    Scope,
    Seq,
    Slots,
    Value,
)
from gradfix.codemods.syntax import names
from gradfix.codemods.syntax.modules import Module, bound_by

_BUILTINS = {name: Ref(f"builtins.{name}") for name in dir(builtins) if not name.startswith("__")}
_STAR = "*"
_IMPORTS = (ast.Import, ast.ImportFrom)


def bind(m: Machine, statement: ast.Import | ast.ImportFrom) -> None:
    for name, value in _imported(m.frame.namespace.module, statement):
        m.write(m.frame.scope.slots, name, value)


def _imported(importer: Module, statement: ast.stmt) -> Iterator[tuple[str, Import]]:
    for alias in vars(statement)["names"]:
        name, dotted = bound_by(statement, alias)
        if not isinstance(statement, ast.ImportFrom):
            yield name, Import(importer, dotted)
        elif name != _STAR:
            yield name, Import(importer, statement.module or "", statement.level, alias.name)


def look_up(m: Machine, name: str, at: ast.AST) -> Value:
    scope = m.frame.scope
    while scope.parent is not None:
        if name in scope.slots:
            return resolved(m, scope.slots[name])
        scope = scope.parent
    namespace = m.frame.namespace
    found = scope.slots.get(name)
    if type(found) is Import and found.resolved and (name in namespace.asked or not namespace.lazy):
        return found.resolved  # As most are, such as `tf`.
    if found is None and name in _BUILTINS and name not in namespace.module.bindings:
        return _BUILTINS[name]
    found = global_of(m, namespace, name)
    if found is None:
        if name == "__name__":
            is_script = namespace.is_main and not namespace.lazy
            return Const("__main__" if is_script else namespace.module.path.stem)
        found = _BUILTINS.get(name)
        if guesses.looks_like_library(name) and _STAR in namespace.module.bindings:
            found = Ref(name)
        if found is None:
            found = scope.slots[name] = m.unknown(at, reach=Reach.EVERYTHING)
    return found


def leads_to_other_module(m: Machine, callee: ast.expr) -> bool:
    """Whether a dotted name starts with a top-level import of something other than a known library."""
    while isinstance(callee, ast.Attribute):
        callee = callee.value
    if not isinstance(callee, ast.Name) or (callee.id in m.frame.scope.slots and m.frame.function):
        return False
    binders = m.frame.namespace.module.bindings.get(callee.id, ())
    if len(binders) != 1 or not isinstance(statement := binders[0], (ast.Import, ast.ImportFrom)):
        return False
    if isinstance(statement, ast.ImportFrom) and statement.level:
        return not guesses.looks_like_library(callee.id)
    dotted = statement.module or "" if isinstance(statement, ast.ImportFrom) else statement.names[0].name
    return not names.is_library(dotted) and not guesses.looks_like_library(callee.id)


def resolved(m: Machine, value: Value) -> Value:
    if type(value) is Choice:
        value = m.narrow(value)
    if type(value) is not Import:
        return value
    if value.resolved is None:
        value.resolved = Ref(f"_unresolved.{value.module}.{value.name}")  # Stands while an import cycle runs.
        source = _module(m, value.importer, value.module, value.level)
        if value.name is None:
            value.resolved = source
        elif isinstance(source, Namespace):
            # `from . import x` in a package's own `__init__` means the submodule.
            own = source.module.path == value.importer.path
            found = _submodule(m, source, value.name) if own else member(m, source, value.name)
            value.resolved = found or value.resolved
        else:
            value.resolved = Ref(names.member(source.name, value.name))
    return value.resolved


def member(m: Machine, namespace: Namespace, name: str) -> Value | None:
    return global_of(m, namespace, name) or _submodule(m, namespace, name)


def global_of(m: Machine, namespace: Namespace, name: str) -> Value | None:
    slots = namespace.scope.slots
    if namespace.lazy and name not in namespace.asked:
        _bind_lazily(m, namespace, name)
    if name in slots:
        return resolved(m, slots[name])
    if name in _BUILTINS or name.startswith("_") or (_STAR + name) in namespace.asked:
        return None
    namespace.asked.add(_STAR + name)
    found = _from_star_imports(m, namespace, name)
    if found is not None:
        slots[name] = found
    return found


def _bind_lazily(m: Machine, namespace: Namespace, name: str) -> None:
    namespace.asked.add(name)
    module, slots = namespace.module, namespace.scope.slots
    binders = module.bindings.get(name, ())
    is_rebound = name in module.rebound_globals
    if len(binders) == 1 and type(binders[0]) in _IMPORTS and not is_rebound:  # As most are.
        slots.setdefault(name, dict(_imported(module, binders[0]))[name])
        return
    if namespace.ran.issuperset(binders) and not is_rebound:
        return
    frame = Frame(namespace, namespace.scope, depth=m.frame.depth + 1)
    fresh: dict[str, object] = {"tapes": (), "journal": None, "guards": [], "assumed": {}, "deferral": None}
    fresh |= {"symbolic": False, "custom_gradient": False, "in_wrapper": False}
    with m.setting(frame=frame, at_top_level=True, **fresh):
        for statement in binders:
            if statement not in namespace.ran:
                namespace.ran.add(statement)
                statements.run_block(m, [statement])
        if is_rebound and isinstance(slots.get(name), (Const, Seq, Map)):
            slots[name] = m.unknown(module.tree, [slots[name]], Reach.EVERYTHING)
        unsettle(m, slots, module.tree)
        if isinstance(holder := slots.get(name), (Map, Instance)):
            unsettle(m, holder.slots, module.tree)


def unsettle(m: Machine, slots: Slots, at: ast.AST) -> None:
    """Forget the first values of settings that another module overwrites."""
    for name in m.unsettled:
        if type(slots.get(name)) is Const:
            slots[name] = m.plain(at)


def _from_star_imports(m: Machine, namespace: Namespace, name: str) -> Value | None:
    libraries = []
    for statement in reversed(namespace.module.bindings.get(_STAR, ())):
        if isinstance(statement, ast.ImportFrom):
            source = _module(m, namespace.module, statement.module or "", statement.level)
            if isinstance(source, Ref):
                libraries.append(source.name)
            elif (found := global_of(m, source, name)) is not None:
                return found
    if not libraries or not all(names.root(library) == "keras" for library in libraries):
        return None
    if guesses.looks_like_keras_export(name):
        return Ref(f"keras.{name}")
    sole = len(libraries) == 1 and (name[0].isupper() or libraries[0] != "keras.layers")
    return Ref(names.member(libraries[0], name)) if sole and namespace.is_main else None


def _module(m: Machine, importer: Module, dotted: str, level: int) -> Namespace | Ref:
    if level or not names.is_library(dotted):
        found = _namespace(m, m.modules.locate(importer.path, dotted, level))
        if found is not None:
            return found
    return Ref(f"_unresolved.{dotted}" if level else names.imported(dotted))


def _submodule(m: Machine, package: Namespace, name: str) -> Namespace | None:
    if not package.module.is_package:
        return None
    return _namespace(m, m.modules.locate(package.module.path, name, level=1))


def _namespace(m: Machine, path: Path | None) -> Namespace | None:
    if path is not None and path not in m.namespaces and (module := m.modules.at(path)) is not None:
        m.namespaces[path] = Namespace(module, Scope(None))
    return m.namespaces.get(path) if path else None
