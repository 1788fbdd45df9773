"""Adding to an owner's list what it holds, while all the code that uses it stays. All raise NoFix."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradfix.codemods.findings import Edit
from gradfix.codemods.flow.graph import Site, is_variable
from gradfix.codemods.flow.libraries import holders, weights
from gradfix.codemods.flow.listings import Hidden, Way
from gradfix.codemods.flow.python import containers
from gradfix.codemods.flow.values import Function, Instance, Map, Method, Partial, Seq, Value
from gradfix.codemods.flow.verdict.listed import Unlisted, born, in_constructor
from gradfix.codemods.rewrite import editing, expressions, methods
from gradfix.codemods.rewrite.snippet import NoFix, attempt, require
from gradfix.codemods.syntax import scopes, tree

_DEQUE_ONLY = ("appendleft", "popleft", "extendleft", "rotate", "maxlen")
_ON_KERAS_3 = 'if hasattr({}.keras, "Variable"):  # Keras 3 lists only its own. They share the storage.'
_LIST_OF_MODULE = """
@property
def {listing}(self):
    # tf.Module does not list the weights of Keras 3 layers.
    layers = self._flatten(predicate=lambda held: isinstance(held, {tf}.keras.layers.Layer))
    found = [*super().{listing}, *(w for layer in layers for w in layer.{listing})]
    return tuple({{id(w): w for w in found}}.values())
"""


def by_attribute(cut: Unlisted) -> list[Edit]:
    """One more attribute, which holds the same things in a way that is listed."""
    first, stored = cut.hidden, cut.hidden.stored
    alike = [h for h in cut.listing.hidden if (h.holder, h.attribute) == (first.holder, first.attribute)]
    kept = first.holder.slots.get(first.attribute)
    if first.way is Way.CLOSURE and (edit := attempt(_kept_by_name, first)):
        return [edit]
    if kept is None or stored is None or not isinstance(stored.syntax, ast.Attribute):
        raise NoFix
    module, path = stored.module, ast.unparse(stored.syntax)
    match tree.assigned_value(module, stored.syntax):
        case ast.Call(func=maker, args=[] | [_], keywords=[]) if scopes.words(module).isdisjoint(_DEQUE_ONLY):
            if scopes.imported_name(module, maker) == "collections.deque":
                return [editing.replace(module, maker, "list")]
    tf, imports = editing.library_alias(module, stored.syntax)
    if first.way in (Way.VARIABLE, Way.MODULE) and not any(h.weight.keras_weight for h in alike):
        shared = _shared(alike, kept, path, tf)
        return [_add(alike, stored, "weights", shared, _ON_KERAS_3.format(tf)), *imports]
    if first.way is Way.ITEM:
        return [_add(alike, stored, "layers", f"{tf}.nest.flatten({path})"), *imports]
    paths = list(_paths(kept, path, frozenset()))
    require(paths and path not in paths)
    lacks_import = any(found.startswith("inspect.") for found in paths) and "inspect" not in module.bindings
    imports = (editing.add_import(module, "import inspect", stored.syntax),) if lacks_import else ()
    return [_add(alike, stored, "layers", f"[{', '.join(paths)}]"), *imports]


def _add(hidden: list[Hidden], stored: Site, suffix: str, value: str, condition: str = "") -> Edit:
    """Set the attribute once the holder's constructor has made all that it hides."""
    holder, module = hidden[0].holder, stored.module
    # A layer lists its weights whenever it makes them, but a module's variables must be there now.
    makers = [h.held if holders.is_keras(h.held) else h.weight.layer or h.weight for h in hidden]
    own = [in_constructor(maker.site, holder) for maker in makers if born(maker) > holder.born]
    later = next((site for site in own if site and not stored.within(site.frame)), None)
    require(in_constructor(stored, holder) and all(own) and (later or stored).module is module)
    last = tree.holders(module, later.syntax)[-1] if later else tree.statement_of(module, stored.syntax)
    owner, _, name = ast.unparse(stored.syntax).rpartition(".")
    line = f"{owner}.{scopes.fresh_name(module, f'{name}_{suffix}')} = {value}"
    code = f"{condition}\n    {line}" if condition else line
    return methods.append(module, tree.block_of(module, last), code)


def _shared(hidden: list[Hidden], kept: Value, path: str, tf: str) -> str:
    """Keras 3 variables over the same storage. The attribute must hold nothing else."""
    inside = set(filter(is_variable, weights.tracked(kept, trainable_only=False)))
    require(inside == {h.weight for h in hidden} and {*containers.leaves(kept)} == {h.held for h in hidden})
    keywords = {keyword.arg for v in inside for keyword in getattr(v.site.syntax, "keywords", ())}
    require("constraint" not in keywords and len({h.way for h in hidden}) == 1)
    is_single, flat = kept is hidden[0].held, f"{tf}.nest.flatten({path})"
    if hidden[0].way is Way.VARIABLE:
        each = f"for v in {f'[{path}]' if is_single else flat}"
        each += "" if all(v.trainable for v in inside) else " if v.trainable"
    elif is_single:
        each = f"for v in {path}.trainable_variables"
    else:
        each = f"for held in {flat} for v in held.trainable_variables"
    return f"[{tf}.keras.Variable(v) {each}]"


def _paths(value: Value, path: str, seen: frozenset[Value]) -> Iterator[str]:
    """Code for each layer or variable behind plain objects, modules and functions, or for a list of them."""
    if value in seen:
        return
    seen |= {value}
    leaves = containers.leaves(value)
    if any(holders.is_keras(leaf) or is_variable(leaf) for leaf in leaves):
        yield f"list({path})" if getattr(value, "maker", "") else path
    elif isinstance(value, Instance):
        for name, inner in value.slots.items():
            yield from _paths(inner, f"{path}.{name}", seen) if name.isidentifier() else ()
    elif isinstance(value, (Seq, Map)) and len({getattr(leaf, "cls", leaf) for leaf in leaves}) == 1:
        item, items = f"part{len(seen)}", f"{path}.values()" if isinstance(value, Map) else path
        inner_paths = [list(_paths(leaf, item, seen)) for leaf in leaves]
        if inner_paths[0] and all(found == inner_paths[0] for found in inner_paths):
            yield f"[[{', '.join(inner_paths[0])}] for {item} in {items}]"
    elif isinstance(value, Method):
        yield f"{path}.__self__"
    elif isinstance(value, Partial) and not value.args:
        yield from _paths(value.function, f"{path}.func", seen)
    elif isinstance(value, Function) and value.scope.parent:
        for name, inner in holders.named_by(value).items():
            if value.scope.slots.get(name) is inner:
                yield from _paths(inner, f'inspect.getclosurevars({path}).nonlocals["{name}"]', seen)


def _kept_by_name(hidden: Hidden) -> Edit:
    """Also keep in an attribute what the constructor can name."""
    held, cls, made = hidden.held, hidden.holder.cls, hidden.held.site.statement
    if not (cls and (init := methods.own(cls.syntax, "__init__")) and held.name.isidentifier()):
        raise NoFix
    module = cls.namespace.module
    binders = scopes.binders(module, init.body[-1], held.name)
    require([tree.statement_of(module, binder) for binder in binders] == [made])
    require(made in init.body or (made in module.tree.body and born(held) < hidden.holder.born))
    name = scopes.fresh_name(module, held.name) if scopes.attributes(module, held.name) else held.name
    return methods.append(module, init.body, f"{tree.parameters(init)[0]}.{name} = {held.name}")


def by_property(cut: Unlisted) -> list[Edit]:
    """Of the module whose list is asked for."""
    cls, listing = cut.listing.owner.cls, tree.word(cut.listing.site.syntax)
    if cls is None or not isinstance(cut.hidden.held, Instance) or not listing.endswith("variables"):
        raise NoFix
    module = cls.namespace.module
    tf, imports = editing.library_alias(module, cls.syntax)
    return [methods.append(module, cls.syntax.body, _LIST_OF_MODULE.format(listing=listing, tf=tf)), *imports]


def by_reading_late(cut: Unlisted) -> list[Edit]:
    """Read the weights afresh at each use of the kept list or, if it joins several, once after the tape."""
    module, keeping, tape = cut.site.module, cut.site.statement, cut.request.tape.site
    if not (isinstance(keeping, ast.Assign) and (block := tape.statement) and tape.module is module):
        raise NoFix
    (kept, *others), value, end = keeping.targets, keeping.value, block.end_lineno or 0
    uses = [use for use in scopes.same_place(module, kept) if use is not kept]
    require(uses and all(use.lineno > end and isinstance(use.ctx, ast.Load) for use in uses))
    require(_only_lists(value) and not others)
    for name in {name.id for name in tree.find(value, ast.Name)} - {tree.root_of(kept)}:
        require(len({binder for use in (kept, *uses) for binder in scopes.binders(module, use, name)}) < 2)
    is_near = all(tree.enclosing(module, use) is tree.enclosing(module, block) for use in uses)
    is_ahead = is_near and all(tree.always_runs(module, block, use) for use in uses)
    if is_ahead and isinstance(kept, ast.Name) and not tree.is_reference(value):
        return [editing.insert_after(module, block, ast.unparse(keeping))]
    return [expressions.replace(module, use, "$0", value) for use in uses]


def _only_lists(value: ast.expr) -> bool:
    """Whether it names weights or lists of them, and at most joins those."""
    match value:
        case ast.BinOp(left, ast.Add(), right):
            return _only_lists(left) and _only_lists(right)
        case ast.List(parts) | ast.Tuple(parts) | ast.Call(ast.Name("list" | "tuple"), parts):
            return all(_only_lists(part.value if isinstance(part, ast.Starred) else part) for part in parts)
    return tree.is_reference(value)
