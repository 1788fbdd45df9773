"""A softmax or a categorical cross-entropy over one unit, whose result is a constant."""

from __future__ import annotations

import ast

from gradfix.codemods.flow.graph import Kind, Node
from gradfix.codemods.flow.libraries import models
from gradfix.codemods.flow.libraries.variables import word
from gradfix.codemods.flow.machine import Machine
from gradfix.codemods.flow.values import Call, Const, Instance, Seq, Value, constant
from gradfix.codemods.syntax import names

_SOFTMAXES = ("softmax", "log_softmax")
_CROSS_ENTROPIES = ("categorical_crossentropy", "sparse_categorical_crossentropy")
_LOSSES = [name.replace("_", "") for name in _CROSS_ENTROPIES]
_SOFTMAX_SPACES = ("tf.nn", "tf.math", "keras.activations", "keras.ops", "keras.backend")
_LOSS_SPACES = ("keras.losses", "keras.ops", "keras.backend")
_KEEP_WIDTH = frozenset(
    "output Activation Dropout BatchNormalization ReLU LeakyReLU sigmoid tanh relu".split()
)


def _has_one_unit(layer: Instance) -> bool:
    given = layer.arguments
    is_plain = layer.cls is None and "data_format" not in given and "**" not in given
    is_linear = names.last(layer.library_class).startswith(("Dense", "Conv"))
    units = given.get(0) or given.get("units") or given.get("filters")
    return is_plain and is_linear and constant(units) == 1


def _narrow_layer(value: Value | None) -> Instance | None:
    """The layer of one unit that gives the value its last axis."""
    while isinstance(value, Node) and value.inputs:
        if names.last(value.op) not in _KEEP_WIDTH:
            kernel = value.inputs[1] if len(value.inputs) > 1 else value
            is_own = kernel.kind is Kind.VARIABLE and kernel.layer and kernel.layer.library_class == value.op
            return kernel.layer if is_own and kernel.layer and _has_one_unit(kernel.layer) else None
        value = value.inputs[0]
    return None


def _constant(m: Machine, op: str, at: ast.AST, value: Value | None, namer: Instance | None) -> Node | None:
    """Its anchors are the object that names the op, if the call does not, and the layer of one unit."""
    if value is None or (layer := _narrow_layer(value)) is None:
        return None
    node = m.node(op, at, [value], cut="zero-gradient")
    node.anchors = (namer, layer) if namer else (layer,)
    return node


def after_layer(m: Machine, layer: Instance, output: Node, at: ast.AST) -> Node | None:
    given, short = layer.arguments, names.last(layer.library_class)
    if short == "Softmax":
        is_last_axis = constant(given.get(0) or given.get("axis") or Const(-1)) == -1
        inputs = output.inputs[0] if output.inputs and is_last_axis else None
        return _constant(m, "softmax", at, inputs, layer)
    activation = given.get("activation") or given.get({"Dense": 1, "Activation": 0}.get(short, ""))
    return _constant(m, "softmax", at, output, layer) if word(activation) in _SOFTMAXES else None


def compiled_loss(m: Machine, loss: Value, predicted: Value, at: ast.AST) -> Node | None:
    if isinstance(loss, Seq) and len(loss.items.values) == 1:
        loss = loss.items.values[0]
    is_categorical = word(loss).replace("_", "").lower() in _LOSSES
    return _constant(m, "cross-entropy", at, predicted, _narrow_layer(predicted)) if is_categorical else None


def loss_object(m: Machine, loss: Instance, call: Call) -> Node | None:
    if loss.cls or "axis" in loss.arguments or names.last(loss.library_class).lower() not in _LOSSES:
        return None
    return _constant(m, "cross-entropy", call.at, call.get(1, "y_pred"), loss)


@models(*(f"{space}.{op}" for space in _SOFTMAX_SPACES for op in _SOFTMAXES))
def _softmax(m: Machine, call: Call) -> Value | None:
    is_last_axis = constant(call.get(1, "axis") or Const(-1)) == -1 and not call.spread
    return _constant(m, "softmax", call.at, call.get(0, "logits", "x"), None) if is_last_axis else None


@models(*(f"{space}.{op}" for space in _LOSS_SPACES for op in _CROSS_ENTROPIES))
@models("tf.nn.softmax_cross_entropy_with_logits", "tf.nn.sparse_softmax_cross_entropy_with_logits")
def _cross_entropy(m: Machine, call: Call) -> Value | None:
    if len(call.args) > 2 or "axis" in call.kwargs or call.spread:
        return None
    return _constant(m, "cross-entropy", call.at, call.get(1, "y_pred", "logits", "output"), None)
