"""A fix rests on what the walk ran. Other code may catch its errors, override it, or call it otherwise."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from gradfix.codemods.flow.graph import Site, Tape
from gradfix.codemods.flow.values import Class, Function, Partial, Value
from gradfix.codemods.rewrite.seen import Runs, Seen, words
from gradfix.codemods.syntax import names, scopes, search, tree
from gradfix.codemods.syntax.memo import once
from gradfix.codemods.syntax.modules import DEFINITIONS, Module, statements_in

_FOLLOWED_LIBRARIES = ("tf", "keras", "tfp", "functools", "gradfix")
_FOLLOWED_CALLS = (
    *("run", "compile", "minimize", "add", "getattr", "hasattr", "setattr"),
    *("property", "setter", "staticmethod", "classmethod", "abstractmethod"),
)
# Context managers of libraries, known to let every error pass.
_PLAIN_MANAGERS = words(
    """GradientTape stop_recording device name_scope variable_scope init_scope control_dependencies scope
    as_default open File ZipFile TemporaryDirectory NamedTemporaryFile nullcontext closing redirect_stdout
    catch_warnings errstate printoptions no_grad tqdm trange Pool ThreadPoolExecutor"""
)
_RUN_MODELS = ("fit", "predict", "evaluate", "train_on_batch")
_RUN_UNNAMED = ("call", "__call__", "train_step")


def may_be_caught(seen: Seen, module: Module, code: ast.AST) -> bool:
    """By any of its callers, whether the walk ran that call or only the text shows it."""
    return not _guarded(seen, module).isdisjoint(tree.ancestors(module, code))


def users(seen: Seen, sites: Iterable[Site]) -> Iterator[tuple[ast.AST, str]]:
    """Code that may run the functions around these sites in ways that the walk did not, and what it gets."""
    for frame in (site.frame for site in sites):
        yield from _users_of(seen, frame.function, frame.receiver) if frame.function else ()


@once
def _users_of(seen: Seen, function: Function, receiver: Value | None) -> list[tuple[ast.AST, str]]:
    module = function.namespace.module
    wrappers = (getattr(d, "func", d) for d in getattr(function.syntax, "decorator_list", ()))
    found: list[ast.AST] = [wrapper for wrapper in wrappers if not _is_followed(seen, module, wrapper)]
    found += [*_handed_out(seen, function), *_taking_whole(seen, module)]
    if not function.owner:
        return [(code, function.name) for code in found]
    found += [*_overriding(seen, function.owner), *_handed_out(seen, receiver or function.owner)]
    return [(code, function.owner.syntax.name) for code in found]


def _handed_out(seen: Seen, value: Value) -> Iterator[ast.Call]:
    for read in seen.reads(value):
        module = seen.module_of(read)
        if (call := tree.call_around(module, read)) and not _is_followed(seen, module, call.func):
            # A plain function, such as `sorted`, may call a function, but only looks at an object.
            yield from [call] * (isinstance(value, Function) or seen.kind_of(module, call) > Runs.LAYER)


def _is_followed(seen: Seen, module: Module, callee: ast.expr) -> bool:
    return (
        names.root(scopes.imported_name(module, callee)) in _FOLLOWED_LIBRARIES
        or tree.word(callee) in _FOLLOWED_CALLS
        or any(isinstance(value, (Function, Class, Partial)) for value in seen.values(callee))
        or any(isinstance(binder, ast.FunctionDef) for binder in scopes.binders(module, callee))
    )


@once
def _taking_whole(seen: Seen, module: Module) -> list[ast.Call]:
    """As `getattr(losses, name)` does, which may give anything in the module."""
    calls = (
        tree.call_around(other, mention)
        for other in seen.world(module)
        for alias in scopes.imports(other)
        if names.last(alias.name) == search.import_name(module)
        for mention in scopes.mentions(other, other.tree, scopes.bound_name(alias) or "")
    )
    return [call for call in calls if call and not seen.turns(call)]


def _overriding(seen: Seen, owner: Class) -> Iterator[ast.AST]:
    """The methods of its descendants that stand in for one that it has or calls, and never ran."""
    known = {getattr(node, "name", tree.word(node)) for node in ast.walk(owner.syntax)}
    heirs = search.heirs(seen.world(owner.namespace.module), owner.syntax)
    methods = (m for heir in heirs for m in heir.body if isinstance(m, ast.FunctionDef))
    return (m for m in methods if m.name in known and not any(map(seen.turns, ast.walk(m))))


@once
def _guarded(seen: Seen, module: Module) -> set[ast.AST]:
    """The statements under a handler, and the functions that they may run."""
    world = seen.world(module)
    pending: list[tuple[Module, ast.AST]] = [
        (owner, statement)
        for owner in world
        for block in statements_in(owner.tree.body, nested=True)
        if isinstance(block, (ast.Try, ast.TryStar, ast.With)) and _catches(seen, owner, block)
        for statement in block.body
    ]
    statements = [statement for _, statement in pending]
    inner = seen.during(statements).difference(tree.find(statements, ast.expr))
    ran = {tree.enclosing(seen.module_of(part), part) for part in inner}
    by_name = dict[str, list[search.Defined]]()
    for defined in search.step_functions(world) if pending else ():
        by_name.setdefault(defined[1].name, []).append(defined)
    for owner, code in pending:
        pending += (found for word in _may_run(seen, owner, code) for found in by_name.pop(word, ()))
    return {code for _, code in pending} | {scope for scope in ran if not isinstance(scope, ast.Module)}


def _may_run(seen: Seen, module: Module, code: ast.AST) -> Iterator[str]:
    """The names of functions that the code may run. What it calls, but nothing defines, may be a model."""
    for part in ast.walk(code):
        yield tree.word(part)
        if isinstance(part, ast.Call) and not (seen.turns(part) or scopes.imported_name(module, part.func)):
            is_object = not tree.receiver(part) and not seen.functions(module, part)
            yield from _RUN_UNNAMED if is_object or tree.callee_word(part) in _RUN_MODELS else ()


def _catches(seen: Seen, module: Module, block: ast.Try | ast.TryStar | ast.With) -> bool:
    if isinstance(block, ast.With):
        return not all(_is_plain_manager(seen, module, item.context_expr) for item in block.items)
    leaves = tree.find(block.finalbody, (ast.Return, ast.Break, ast.Continue))
    return bool(leaves) or not all(map(_lets_errors_pass, block.handlers))


def _is_plain_manager(seen: Seen, module: Module, manager: ast.expr) -> bool:
    name, word = scopes.imported_name(module, getattr(manager, "func", manager)), tree.callee_word(manager)
    is_tape = any(isinstance(value, Tape) for value in seen.values(manager))
    if is_tape or names.root(name) in (*_FOLLOWED_LIBRARIES, "builtins"):
        return True
    own = [
        (owner, statement)
        for owner in seen.world(module)
        if owner is module or search.import_name(owner) in scopes.words(module)
        for statement in _definitions(owner).get(word, ())
    ]
    return all(_never_swallows(*defined) for defined in own) if own else word in _PLAIN_MANAGERS


@once
def _definitions(module: Module) -> dict[str, list[ast.stmt]]:
    found: dict[str, list[ast.stmt]] = {}
    for statement in statements_in(module.tree.body, nested=True):
        if isinstance(statement, DEFINITIONS):
            found.setdefault(statement.name, []).append(statement)
    return found


def _never_swallows(module: Module, manager: ast.stmt) -> bool:
    """Allowed: an `__exit__` that returns nothing, and a generator with at most a `finally` at its yield."""
    if isinstance(manager, ast.ClassDef):
        exits = [method for method in manager.body if getattr(method, "name", "") == "__exit__"]
        results = (statement.value for statement in tree.find(exits, ast.Return) if statement.value)
        return bool(exits) and all(isinstance(r, ast.Constant) and not r.value for r in results)
    around = (block for pause in tree.find(manager, ast.Yield) for block in tree.holders(module, pause))
    may_catch = any(isinstance(block, ast.With) or getattr(block, "handlers", None) for block in around)
    is_generator = [*map(tree.word, vars(manager)["decorator_list"])] == ["contextmanager"]
    return is_generator and not may_catch and not tree.find(manager, (ast.Return, ast.Break, ast.YieldFrom))


def _lets_errors_pass(handler: ast.ExceptHandler) -> bool:
    is_interrupt = handler.type is not None and tree.word(handler.type) == "KeyboardInterrupt"
    return is_interrupt or isinstance(handler.body[0], ast.Raise)
