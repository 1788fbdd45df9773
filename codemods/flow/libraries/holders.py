"""Which holders a layer or module does not look into, on each Keras."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from gradfix.codemods.flow import registry
from gradfix.codemods.flow.graph import Effect, Kind, Node, is_variable
from gradfix.codemods.flow.libraries import models, weights
from gradfix.codemods.flow.libraries.weights import KERAS, TRACKING
from gradfix.codemods.flow.listings import Hidden, Listing, Way
from gradfix.codemods.flow.machine import Machine, contents, parts
from gradfix.codemods.flow.python import classes
from gradfix.codemods.flow.values import (
    Call,
    Const,
    Function,
    Import,
    Instance,
    Map,
    Method,
    Partial,
    Ref,
    Seq,
    Value,
    constant,
)
from gradfix.codemods.syntax import keras_version, names, tree
from gradfix.codemods.syntax.memo import once

COMPILED_LOSS = "<loss>"
USED = "<used>"  # Among the methods that ran, for any of the library's that may build a layer.
_ONLY_ON = {Way.VARIABLE: 3, Way.MODULE: 3, Way.KERAS: 3, Way.ITEM: 3, Way.SET: 2}
_CONTAINERS = {"deque": Way.DEQUE, "set": Way.SET}
_DRAWS = ("normal", "uniform", "truncated_normal", "random_normal", "random_uniform", "randn", "rand")
_OWN_TRACKING = (*weights.LISTS, "__setattr__")
_SETTINGS = (Const, Ref, Import)


def keras(m: Machine) -> int:
    return keras_version.of(m.modules, (namespace.module for namespace in m.namespaces.values()))


def listing(m: Machine, owner: Instance, at: ast.AST, *, trainable_only: bool = True) -> Seq:
    """What the owner really lists."""
    meant = weights.of_instance(m, owner, at, trainable_only=trainable_only).items
    missing = hidden(m, owner)
    unlisted = {found.weight for found in missing}
    # Something must stand for the list in a request.
    values = tuple([v for v in meant.values if v not in unlisted] or [weights.the_rest(m, owner, at, [])])
    is_unused = not owner.escaped and USED not in owner.ran
    m.lists.listings.append(Listing(owner, m.site(at), m.tick(), values, missing, trainable_only, is_unused))
    return Seq(values, meant.exact and not unlisted)


def is_keras(value: Value | None) -> bool:
    return type(value) is Instance and value.family in KERAS


def hidden(m: Machine, owner: Instance) -> list[Hidden]:
    """The variables that the owner holds and does not list, and the random tensors in their place."""
    found: list[Hidden] = []
    seen: set[Value] = set()
    # All that is listed comes first, so what is left is hidden by every way that leads to it.
    for start, holder, attribute, way in list(_barred(m, owner, seen)):
        stored = m.lists.stores.get((holder, attribute))
        pending: list[tuple[Value, Node | Instance | None]] = [(start, None)]
        while pending:
            value, held = pending.pop()
            if value in seen:
                continue
            seen.add(value)
            if type(value) is Node or (type(value) is Instance and value.family in TRACKING):
                held = held or value
                is_weight = is_variable(value) or way is Way.TENSOR
                if type(value) is Node and is_weight and value not in m.lists.shared:
                    found.append(Hidden(value, way, holder, attribute, held, stored))
            inside = _nameless_inputs(value) if type(value) is Node and way is Way.RESULT else _inside(value)
            pending += [(inner, held) for inner in reversed(inside) if _may_hold(inner)]
    return found


def _barred(m: Machine, owner: Instance, seen: set[Value]) -> Iterator[tuple[Value, Instance, str, Way]]:
    """Where the owner's search for weights stops. All that it does find is added to `seen`."""
    pending: list[tuple[Value, Instance, str, Way | None]] = [(owner, owner, "", None)]
    version = 0
    while pending:
        value, holder, attribute, way = pending.pop()
        if value in seen:
            continue
        way = way or _barrier(m, value, holder)
        if way and (way not in _ONLY_ON or _ONLY_ON[way] == (version := version or keras(m))):
            yield value, holder, attribute, way
            continue
        seen.add(value)
        if type(value) is not Instance or value.family not in TRACKING:
            pending += [(v, holder, attribute, None) for v in reversed(_inside(value)) if _may_hold(v)]
        elif _is_plain_to_see(value):
            pending += [(v, value, "", way) for v, way in reversed(_in_reach(m, value))]
            pending += [(v, value, name, None) for name, v in reversed(value.slots.items()) if _may_hold(v)]


def _barrier(m: Machine, value: Value, holder: Instance) -> Way | None:
    """Why the holder would not see this value, if its Keras is one on which that matters."""
    on_layer = holder.family in KERAS
    if on_layer and value in m.lists.slipped:
        return Way.ITEM
    if value.keras_weight if type(value) is Node else is_keras(value):
        return Way.KERAS if holder.family == "module" else None  # TFP needs Keras 2, and lists those.
    if type(value) is Instance and value.family not in TRACKING:
        return None if value.family == "record" else Way.OBJECT
    if type(value) in (Function, Partial, Method):
        return Way.CLOSURE
    if type(value) is Node and _is_drawn(value, holder):
        return Way.TENSOR
    if type(value) is Node and _nameless_inputs(value):
        return Way.RESULT
    if not on_layer:
        return None
    if type(value) is Node and value.kind is Kind.VARIABLE:  # `K.variable` is an idiom of Keras 2.
        return None if tree.callee_word(value.site.syntax) == "variable" else Way.VARIABLE
    if type(value) is Node:
        return Way.MODULE if value.op.startswith("tfp.") and ".layers." not in value.op else None
    return Way.MODULE if type(value) is Instance else _CONTAINERS.get(getattr(value, "maker", ""))


def _is_drawn(node: Node, holder: Instance) -> bool:
    """Whether the holder's constructor drew this tensor at random, and at most scaled it."""
    function = node.site.frame.function
    if node.from_variable or not node.stored or not function or function.name not in classes.CONSTRUCTORS:
        return False
    drawn = (node, *node.inputs) if node.op in ("Mult", "Div") else (node,)
    return node.site.frame.receiver is holder and node.kind is not Kind.ARRAY and any(map(is_random, drawn))


def _nameless_inputs(node: Node) -> list[Node]:
    """The variables in `self.gain = 0.1 * tf.Variable(...)`, which nothing but the result holds."""
    if not node.from_variable or node.effect is not Effect.OP or node.op.startswith("tfp."):
        return []
    made = (parent for parent in node.inputs if parent.site.statement is node.site.statement)
    return [v for v in made if v.op == "tf.Variable" and v.kind is Kind.VARIABLE and not v.keras_weight]


def is_random(node: Node) -> bool:
    """A draw, or what an initializer returns."""
    maker = node.callee.op if node.callee else ""
    is_initializer = maker.startswith("keras.initializers.") or maker.endswith("_initializer")
    return is_initializer or names.last(node.op) in _DRAWS


def _inside(value: Value) -> Sequence[Value]:
    if type(value) is Node:
        return weights.tracked(value)[1:] if value.kind is Kind.UNKNOWN else ()
    if type(value) is Function:
        return [*value.defaults.values(), *named_by(value).values()]
    return () if type(value) is Instance and not _is_plain_to_see(value) else parts(value)


def _may_hold(value: Value) -> bool:
    """False for most settings: a constant, or a bare unknown."""
    return value.op not in ("unknown", "plain") if type(value) is Node else type(value) not in _SETTINGS


def _in_reach(m: Machine, layer: Instance) -> list[tuple[Value, Way]]:
    """What its training step can use, and no attribute need hold."""
    found: list[tuple[Value, Way]] = []
    if layer.library_class.endswith(".Lambda"):
        found += [(given, Way.CLOSURE) for given in layer.arguments.values()]
    if (loss := layer.arguments.get(COMPILED_LOSS)) and not is_keras(loss):
        found.append((loss, Way.LOSS))
    if layer.cls and layer.family in KERAS:
        if forward := classes.member(m, layer.cls, "call"):
            found.append((forward, Way.CLOSURE))
        shared = [value for cls in layer.cls.lineage for value in cls.slots.values()]
        found += [(value, Way.CLASS) for value in shared if type(value) in (Instance, Seq, Map)]
    return found


def _is_plain_to_see(instance: Instance) -> bool:
    """False if it is frozen, lists its weights in a way of its own, or has no weights to train."""
    if instance.family not in TRACKING and instance.family not in ("", "record", "loss"):
        return False
    for cls in instance.cls.lineage if instance.cls else ():
        if cls.has_unknown_base or not cls.slots.keys().isdisjoint(_OWN_TRACKING):
            return False
    return constant(instance.slots.get("trainable")) is not False


@once
def _words(function: ast.AST) -> tuple[str, ...]:
    mentions = tree.find(function, ast.Name)
    own = {*tree.parameters(function), *(name.id for name in mentions if isinstance(name.ctx, ast.Store))}
    return tuple(dict.fromkeys(name.id for name in mentions if name.id not in own))


def named_by(function: Function) -> dict[str, Value]:
    """What it reads from the scopes around it."""
    found = {}
    for word in _words(function.syntax):
        scope = function.scope
        while word not in scope.slots and scope.parent:
            scope = scope.parent
        if word in scope.slots:
            found[word] = scope.slots[word]
    return found


def note_store(m: Machine, owner: Instance, name: str, value: Value, at: ast.AST) -> None:
    """Keras 3 swaps a list or dict for a copy that it watches."""
    m.lists.stores[owner, name] = m.site(at)
    if owner.family in KERAS and type(value) is Instance:
        m.lists.slipped.discard(value)
    elif owner.family in KERAS and type(value) in (Seq, Map):
        statement = m.frame.statement
        spelled = [*getattr(statement, "targets", ()), getattr(statement, "value", None)]
        original = next((syntax.id for syntax in spelled if type(syntax) is ast.Name), "")
        for held in contents([value], objects=False):
            m.lists.slipped.discard(held)
            if type(held) in (Seq, Map):
                m.lists.watched[held] = original if held is value else ""


@registry.added.register
def _add(m: Machine, container: Value, how: str, value: Value, at: ast.AST) -> None:
    if container not in m.lists.watched:
        return
    original = m.lists.watched[container]
    is_seen = original is not None and how != "setdefault" and not (how == "item" and type(container) is Seq)
    for held in contents([value], objects=False):
        if type(held) in (Seq, Map):
            m.lists.watched.setdefault(held, None)
        elif is_keras(held) and (not is_seen or original == getattr(tree.receiver(at), "id", None)):
            m.lists.slipped.add(held)


def copy_to_add_to(m: Machine, name: str, at: ast.AST) -> Value | None:
    """In `layer.trainable_weights.append(w)`, nothing else ever holds the list."""
    call = getattr(m.frame.statement, "value", at)
    is_added_to = tree.receiver(call) is at and tree.callee_word(call) in ("append", "extend", "insert")
    if not (is_added_to and name.startswith("trainable_")):
        return None
    m.lists.copies.append((m.site(at), copy := Seq()))
    return copy


@models("types.SimpleNamespace")
def _namespace(m: Machine, call: Call) -> Value | None:
    is_known = not (call.args or call.spread)
    return Instance(None, "", m.site(call.at), m.tick(), slots={**call.kwargs}) if is_known else None


@models("inspect.getclosurevars")
def _closure(m: Machine, call: Call, func: Value) -> Value | None:
    if not isinstance(func, Function):
        return None
    return _namespace(m, Call(call.at, kwargs={"nonlocals": Map({**named_by(func)})}))
