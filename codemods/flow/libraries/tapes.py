"""Gradient tapes: when they record, what they watch, and what they are asked."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from gradfix.codemods.flow import registry
from gradfix.codemods.flow.graph import Block, Effect, Gradient, Kind, Node, Request, Tape, ancestry, kind_of
from gradfix.codemods.flow.libraries import models, variables
from gradfix.codemods.flow.machine import Machine
from gradfix.codemods.flow.python import containers
from gradfix.codemods.flow.values import NONE, Call, Const, Seq, Value, alternatives, constant, is_none
from gradfix.codemods.syntax import names

REQUESTS = ("gradient", "jacobian", "batch_jacobian")
_REDUCTIONS = ("reduce_", "mean", "sum", "norm")


@dataclass(slots=True, eq=False)
class _Pause(Value):
    tape: Tape


def create(m: Machine, name: str, call: Call) -> Tape:
    automatic = call.get(1, "watch_accessed_variables")
    return Tape(m.site(call.at), m.tick(), watches_variables=constant(automatic) is not False)


def _start(m: Machine, tape: Tape, at: ast.AST) -> None:
    tape.blocks.append(Block(m.site(at), m.tick()))
    m.tapes, m.steps_to_refund = (*m.tapes, tape), 0
    m.earn(0 if m.shallow else 2_000)


def _stop(m: Machine, tape: Tape) -> None:
    if tape.blocks:
        tape.blocks[-1].end = m.tick()
    m.tapes = tuple(other for other in m.tapes if other is not tape)


@contextlib.contextmanager
def recording(m: Machine, at: ast.AST) -> Iterator[Tape]:
    """A tape that a library would open for the user."""
    _start(m, tape := Tape(m.site(at), m.tick()), at)
    try:
        yield tape
    finally:
        _stop(m, tape)


@registry.enter.register
def _enter(m: Machine, manager: Value, at: ast.AST, undo: registry.Undo) -> Value | None:
    recorders = [option for option in alternatives(m.narrow(manager)) if isinstance(option, Tape)]
    for tape in recorders:
        _start(m, tape, at)
        undo.append(functools.partial(_stop, m, tape))
    if recorders:
        return recorders[0] if len(recorders) == 1 else manager
    if isinstance(manager, _Pause):
        manager.tape.pauses.append(pause := Block(m.site(at), m.tick()))
        undo.append(lambda: setattr(pause, "end", m.tick()))
    elif isinstance(manager, Node) and getattr(manager.callee, "attribute", "") == "gradient_override_map":
        before, m.custom_gradient = m.custom_gradient, True
        undo.append(lambda: setattr(m, "custom_gradient", before))
    return None


def method(m: Machine, tape: Value, name: str, call: Call) -> Value | None:
    if type(tape) is not Tape:
        return None
    target, sources = call.get(0, "target"), call.get(1, "sources", "source")
    if name in REQUESTS and target and sources:
        mode = call.get(3 if name == "gradient" else 2, "unconnected_gradients")
        zeros = bool(call.spread) if is_none(mode) else variables.word(mode).lower() != "none"
        weighting = call.get(2, "output_gradients") if name == "gradient" else None
        return request(m, tape, name, call.at, target, sources, asks_zeros=zeros, weighting=weighting or NONE)
    if name == "watch":
        for leaf in containers.leaves(Seq(call.everything())):
            node = leaf if isinstance(leaf, Node) else m.as_node(leaf, call.at)
            tape.watched.setdefault(node, (m.tick(), m.site(call.at)))
        return NONE
    if name in ("__enter__", "_push_tape"):
        _start(m, tape, call.at)
        return tape
    if name in ("__exit__", "_pop_tape"):
        _stop(m, tape)
        return NONE
    return _Pause(tape) if name == "stop_recording" else m.unknown(call.at, call.everything())


def is_asked_like_one(unknown: Node, call: Call) -> bool:
    """Whether an unknown object with a `gradient` method is a tape: it watches, or deals in tensors."""
    target, sources = call.get(0, "target"), call.get(1, "sources", "source")
    given = containers.leaves(Seq([target, sources])) if target and sources else []
    nodes = (leaf for leaf in given if isinstance(leaf, Node))
    has_tensors = any(node.kind is Kind.TENSOR or node.weights_of or node.from_variable for node in nodes)
    return has_tensors or "watch" in unknown.slots


def _find_late_losses(tape: Tape, target: Node) -> None:
    """Unseen code might hand back a loss that it is given, but not a prediction and its labels."""
    end = tape.blocks[-1].end if tape.blocks else None
    for node in ancestry([target], since=end) if end else ():
        given = node.inputs[1:]
        if node.callee and len(given) == len(getattr(node.site.syntax, "args", ())) == 2:
            recorded = [parent for parent in given if tape in parent.tapes]
            if recorded and all(map(_is_prediction, recorded)) and all(p.op != "plain" for p in given):
                node.effect = Effect.OP


def _is_prediction(node: Node) -> bool:
    """Whether it comes from a model, a layer or a weight with no reduction since."""
    while node.inputs and not node.callee:
        if "loss" in node.op or names.last(node.op).startswith(_REDUCTIONS):
            return False
        if node.op.startswith("keras.layers.") or node.op == "model":
            return True
        node = max(node.inputs, key=lambda parent: (parent.from_variable, bool(parent.tapes), parent.time))
    return node.callee.holds_weights if node.callee else node.kind is Kind.VARIABLE


def request(
    m: Machine,
    tape: Tape,
    style: str,
    at: ast.AST,
    target: Value,
    sources: Value,
    *,
    asks_zeros: bool = False,
    weighting: Value = NONE,
) -> Value:
    """Record a request, and return gradients in the shape of `sources`."""
    leaves = [leaf for leaf in containers.leaves(m.narrow(sources)) if not isinstance(leaf, Const)]
    nodes = {leaf: leaf if isinstance(leaf, Node) else m.unknown(at, [leaf]) for leaf in leaves}
    time, end = m.tick(), m.as_node(target, at)
    asked = Request(m.walk, style, m.site(at), time, tape, end, [*nodes.values()], sources, [*m.guards])
    _find_late_losses(tape, end)
    asked.asks_zeros, asked.is_traced, asked.repeating_since = asks_zeros, m.traced, m.repeating_since or time
    # A target that is a constant or None is more likely a gap in the walk than in the program.
    if (tape.blocks or tape.loose) and (end.op != "group" or end.inputs):
        m.requests.append(asked)
        m.asked_from.update(site.frame.function.syntax for site in asked.site.stack() if site.frame.function)

    def gradient_of(leaf: Value) -> Value:
        if not (source := nodes.get(leaf)):
            return leaf
        kind = Kind.TENSORS if source.kind in (Kind.UNKNOWN, Kind.TENSORS) else Kind.TENSOR
        node = m.node("gradient", at, [end, weighting], kind, Effect.OP)
        node.gradient, node.after_gradient = asked.gradients.setdefault(source, Gradient(source)), True
        return node

    return containers.map_leaves(m, sources, gradient_of)


@models("tf.gradients")
def _symbolic_gradients(m: Machine, call: Call, ys: Value, xs: Value) -> Value | None:
    """In a traced function, `tf.gradients` sees every op."""
    if not m.traced or len(call.everything()) > 2:
        return None
    gradients = request(m, Tape(m.site(call.at), 0, loose=True), "gradients", call.at, ys, xs)
    return Seq([gradients]) if kind_of(gradients) is Kind.TENSOR else gradients


registry.method.register(method)
