"""Where a walk starts: the top level, functions that nothing calls, and layers with no training loop."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from gradfix.codemods.flow import callers, libraries, outline, triggers
from gradfix.codemods.flow.graph import Effect, Frame, Kind, Node, is_variable
from gradfix.codemods.flow.libraries import holders, layers, ops, tapes, training, variables, weights
from gradfix.codemods.flow.machine import Machine, contents
from gradfix.codemods.flow.python import calls, classes, imports, statements
from gradfix.codemods.flow.state import Exhausted
from gradfix.codemods.flow.values import (
    REST,
    Call,
    Class,
    Function,
    Instance,
    Items,
    Map,
    Partial,
    Seq,
    Value,
    alternatives,
)
from gradfix.codemods.syntax import tree
from gradfix.codemods.syntax.modules import DEFINITIONS, Module, imported_as, statements_in

# Steps after which calls are no longer entered: at first, and at most.
_PROGRAM_BUDGET = (6_000, 150_000)
_ENTRY_BUDGET = (3_000, 15_000)
# A script gets more for each node of its top level, and for each statement of its file.
_STEPS_PER_NODE, _STEPS_PER_STATEMENT = 8, 20
_DEFINITIONS = (*DEFINITIONS, ast.Import, ast.ImportFrom)
_GRAPH_MODE = (
    "Session",
    "InteractiveSession",
    "placeholder",
    "disable_eager_execution",
    "disable_v2_behavior",
)
# The calls that start with these are ops, or the layer's own.
_PLAIN_ROOTS = {"self", "super", "ops", "backend", "tensorflow", "v1", "v2", "keras", "tf_keras"}


def walk(m: Machine, requesting_elsewhere: set[str]) -> None:
    libraries.load()
    module = m.main.module
    functions = callers.requesting(module, set())
    leading = callers.requesting(module, requesting_elsewhere) if requesting_elsewhere else functions
    names = requesting_elsewhere | callers.callable_names(leading)
    script = [statement for statement in module.tree.body if not isinstance(statement, _DEFINITIONS)]
    if any(outline.asks(module, part) for part in script) or outline.calling(module, script, names):
        m.main.lazy = False
        own = _STEPS_PER_NODE * sum(outline.of(module, part).size for part in script)
        own += _STEPS_PER_STATEMENT * len(statements_in(module.tree.body, nested=True))
        first, most = (steps + own for steps in _PROGRAM_BUDGET)
        with m.setting(at_top_level=True):
            _start(m, lambda: statements.run_block(m, module.tree.body), budget=(first, most))
        if m.gave_up or (m.steps_left <= 0 and not m.requests):
            m.unfinished.setdefault(module.tree)
    _call_the_rest(m, functions)
    m.shallow = True
    trained = _trained_classes(m)
    untrained = [
        cls
        for cls in statements_in(module.tree.body)
        if isinstance(cls, ast.ClassDef) and cls.bases and cls not in trained
        if outline.may_lose_a_weight(module, cls)
    ]
    for cls in untrained if untrained and not _is_graph_mode(module) else ():
        _start(m, partial(_drive_class, m, cls))


def _is_graph_mode(module: Module) -> bool:
    """Under a session, a tensor derived from a weight is computed afresh on each run."""
    imported = {imported_as(s, alias) for s in outline.import_statements(module) for alias in s.names}
    if "tensorflow.compat.v1" in imported and imported.isdisjoint(("tensorflow", "tensorflow.compat.v2")):
        return True
    return outline.has(module, module.tree, _GRAPH_MODE)


def _call_the_rest(m: Machine, functions: list[callers.Entry]) -> None:
    module = m.main.module
    asked_in: set[ast.ClassDef] = set()
    costly: set[ast.ClassDef] = set()
    for function, cls in functions:
        if function in m.entered and not _skipped_its_request(m, function):
            continue
        if function not in m.entered and cls in asked_in and not outline.asks(module, function):
            continue  # One more way to a tape of this class that has been seen already.
        before = len(m.requests)
        finished = _start(m, partial(_call_uncalled, m, function, cls, partial(_unless_costly, costly)))
        starved = not finished or (len(m.requests) == before and (m.steps_left <= 0 or cls in costly))
        if cls and starved and outline.opens_tape(module, function):  # Its object may have hidden the tape.
            starved = not _start(m, partial(_call_uncalled, m, function, cls, _left_unmade))
        if (starved or m.steps_left <= 0) and len(m.requests) == before and outline.asks(module, function):
            m.unfinished.setdefault(function)
        if cls and len(m.requests) > before:
            asked_in.add(cls)


def _skipped_its_request(m: Machine, function: callers.Definition) -> bool:
    """Whether the calls seen so far all left the function before its tape."""
    inside = (node for node in statements_in([function], nested=True) if isinstance(node, ast.FunctionDef))
    return outline.opens_tape(m.main.module, function) and m.asked_from.isdisjoint((function, *inside))


def _trained_classes(m: Machine) -> set[ast.ClassDef]:
    """The classes whose weights, or whose sublayers' weights, a real request has asked for."""
    sites = {
        source.site for request in m.requests for source in request.sources if source.kind is Kind.VARIABLE
    }
    makers = [site.frame.receiver for site in sites]
    for request in m.requests:
        if any(source.weights_of for source in request.sources):
            makers += [model for model, _ in request.tape.model_calls]
    return {maker.cls.syntax for maker in makers if isinstance(maker, Instance) and maker.cls}


def _start(m: Machine, run: Callable[[], object], budget: tuple[int, int] = _ENTRY_BUDGET) -> bool:
    """Whether the walk came to its end."""
    m.frame, m.tapes, m.journal = Frame(m.main, m.main.scope), (), None
    m.loop_depth = m.open_loop_since = 0
    m.steps_left, m.steps_to_earn = budget[0], budget[1] - budget[0]
    m.steps_to_refund, m.detours = 0 if m.shallow else budget[0], set()
    m.traced, m.repeating_since = False, None
    m.forget_guards(0)
    try:
        run()
        while m.closures:
            closure = m.closures.pop(0)
            if closure.syntax not in m.entered and outline.asks(closure.namespace.module, closure.syntax):
                m.steps_left = max(m.steps_left, _ENTRY_BUDGET[0])
                calls.call(m, closure, calls.with_anything(m, closure.syntax))
    except (Exhausted, RecursionError):  # The requests seen so far still stand.
        m.gave_up = True
        m.leave_tapes_unfinished()
        m.closures.clear()
        return False
    return True


def _class_named(m: Machine, syntax: ast.ClassDef) -> Class:
    found = imports.global_of(m, m.main, syntax.name)
    known = [c for c in alternatives(found) if isinstance(c, Class) and c.syntax is syntax] if found else []
    return classes.prepare(m, known[0] if known else Class(syntax, m.main, m.main.scope))


def _imagine(m: Machine, cls: Class) -> Instance:
    """An instance as any caller might have made and used it."""
    instance = classes.instantiate(m, cls, calls.with_anything(m, cls.syntax), imagined=True)
    writers = classes.attribute_writers(cls)
    for name, value in list(instance.slots.items()):
        if any(isinstance(held, (Node, Instance, Function)) for held in contents([value])):
            continue
        # A placeholder that another method replaces, or an empty container that one fills.
        if writers.get(name, set()) - set(classes.CONSTRUCTORS):
            del instance.slots[name]
        elif isinstance(value, Seq) and not value.items.values:
            value.slots[0] = Items(exact=False)
        elif isinstance(value, Map) and not value.slots:
            value.slots[REST] = Items((m.unknown(cls.syntax),), exact=False)
    return instance


def _unless_costly(costly: set[ast.ClassDef], m: Machine, cls: Class) -> Instance | None:
    """None if making the object takes a whole budget. `costly` remembers those classes."""
    if cls.syntax in costly:
        return None
    costly.add(cls.syntax)  # Until it proves otherwise, since the walk may give up in the constructor.
    instance = _imagine(m, cls)
    if m.steps_left <= 0:
        return None
    costly.remove(cls.syntax)
    return instance


def _left_unmade(m: Machine, cls: Class) -> Instance:
    """An object whose constructor is not walked, and may have replaced any default of its class."""
    instance = classes.unmade(m, cls, cls.syntax, imagined=True)
    classes.forget_defaults(m, instance, cls.syntax)
    return instance


def _call_uncalled(
    m: Machine,
    syntax: callers.Definition,
    owner: ast.ClassDef | None,
    make: Callable[[Machine, Class], Instance | None],
) -> None:
    m.frame.statement = owner or syntax
    callee: Value
    if owner is None:
        callee = calls.define(m, syntax)
    else:
        cls = _class_named(m, owner)
        method = calls.define(m, syntax, cls)
        if method.style.endswith("method"):
            callee = classes.bind(method, cls, cls)
        elif (instance := make(m, cls)) and syntax.name != "__init__":
            callee = Partial(method, (instance,))
            if syntax.name == "train_step" and (prepare := classes.bound(m, instance, "compile")):
                calls.call(m, prepare, calls.with_anything(m, syntax))  # As `fit` requires.
            if outline.opens_tape(m.main.module, syntax):
                m.steps_left = max(m.steps_left, _ENTRY_BUDGET[0])
        else:
            return
    m.repeating_since = m.time
    m.rebound_variable, m.traced = False, syntax.name == "train_step"
    calls.call(m, callee, calls.with_anything(m, syntax))
    if m.rebound_variable:  # The harm shows on the next call.
        calls.call(m, callee, calls.with_anything(m, syntax))


def _drive_class(m: Machine, syntax: ast.ClassDef) -> None:
    """Ask for the gradient that any user of a layer or loss would want."""
    m.frame.statement, m.traced = syntax, True
    cls = _class_named(m, syntax)
    forward = classes.member(m, cls, "__call__" if cls.family == "module" else "call")
    if cls.family not in ("layer", "model", "module", "loss") or not isinstance(forward, Function):
        return
    first_node = len(m.nodes)
    instance = _imagine(m, cls)
    if cls.family == "loss":
        if syntax.name not in outline.among_metrics(m.main.module):
            _drive_loss(m, instance, syntax)
        return

    layers.build(m, instance, calls.with_anything(m, syntax))
    if not _may_lose_one(m, instance, cls, first_node):
        return

    def run() -> Value:
        result = calls.call(m, instance, calls.with_anything(m, syntax))
        losses = (loss for loss in training.added_losses(m, instance, syntax) if isinstance(loss, Node))
        added = [loss for loss in losses if loss.op != "regularizer" and loss.tapes]
        held = (value for value in instance.slots.values() if isinstance(value, Node))
        return Seq([result, *added, *(v for v in held if v.effect is Effect.OP and m.tapes[-1] in v.tapes)])

    with tapes.recording(m, syntax) as tape:
        target = run()
    tapes.request(m, tape, "library", syntax, target, Seq(_private_weights(m, instance, cls)))


def _may_lose_one(m: Machine, instance: Instance, cls: Class, first_node: int) -> bool:
    """Whether the forward pass of a layer that has been built is worth its walk."""
    if any(node.from_variable and node.effect is Effect.OP for node in m.nodes[first_node:]):
        return True
    if outline.makes_layers(m.main.module, cls.syntax) or holders.hidden(m, instance):
        return True
    later = [method for method in classes.methods(cls) if method.name not in classes.CONSTRUCTORS]
    if not any(type(held) is Instance or is_variable(held) for held in weights.tracked(instance)[1:]):
        return any(
            outline.has(method.namespace.module, method.syntax, triggers.OWN_WEIGHTS) for method in later
        )
    own = [name for name, value in instance.slots.items() if is_variable(value)]
    return any(_may_cut(method, own) for method in later)


def _may_cut(method: Function, attributes: list[str]) -> bool:
    """Whether it has an op that cuts, or anything but plain ops in a statement that reads such a weight."""
    module = method.namespace.module
    if outline.has(module, method.syntax, triggers.IN_FORWARD_PASS):
        return True
    near = outline.about(module, method.syntax, attributes)
    if near.words.isdisjoint(attributes):
        return False
    originals, _ = outline.imported(module)
    roots = {originals.get(root, root) for call in near.calls for root in [tree.root_of(call.func)]}
    has_op = any(ops.stand_in(op) or op in ("cast", "constant") for op in near.methods)
    return near.rounds or has_op or not roots <= _PLAIN_ROOTS


def _drive_loss(m: Machine, loss: Instance, at: ast.AST) -> None:
    truth, predicted = (m.node("batch", at, (), Kind.TENSORS, Effect.PASS) for _ in range(2))
    predicted.name = "y_pred"
    with tapes.recording(m, at) as tape:
        target = calls.call(m, loss, Call(at, [truth, predicted]))
    tape.watched[predicted] = (0, m.site(at))
    tapes.request(m, tape, "library", at, target, predicted)


def _private_weights(m: Machine, instance: Instance, cls: Class) -> list[Value]:
    """The trainable weights that have no other way to a loss than the forward pass."""
    held = {name: weights.tracked(value, trainable_only=False) for name, value in instance.slots.items()}
    names = [name for name, values in held.items() if any(map(is_variable, values))]
    unseen = (
        outline.about(method.namespace.module, method.syntax, names).words
        for method in classes.methods(cls)
        if method.syntax not in m.entered or method.name not in instance.ran
    )
    mentioned = outline.read_on_others(m.main.module, names).union(*unseen)
    elsewhere = {value for name in mentioned.intersection(names) for value in held[name]}
    rewritten = {name for name, writers in classes.attribute_writers(cls).items() if writers - instance.ran}
    if any(getattr(instance.slots.get(name), "inputs", ()) for name in rewritten):
        return []
    return [
        weight
        for weight in weights.of_instance(m, instance, cls.syntax).items.values
        if isinstance(weight, Node)
        and weight.kind is Kind.VARIABLE
        and not weight.written
        and not variables.is_integral(weight.dtype)
        and weight not in elsewhere
    ]
