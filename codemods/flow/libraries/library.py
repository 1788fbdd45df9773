"""Calls into TensorFlow, Keras, NumPy and other code outside the project."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable

from gradfix.codemods.flow import registry
from gradfix.codemods.flow.graph import Effect, Kind, Node, Reach, is_variable, kind_of
from gradfix.codemods.flow.libraries import functional, layers, models, ops, probability, tapes, tensors
from gradfix.codemods.flow.libraries.ops import Does
from gradfix.codemods.flow.libraries.variables import inferred_dtype, is_integral, named_dtype, word
from gradfix.codemods.flow.machine import Machine
from gradfix.codemods.flow.python import branches, calls
from gradfix.codemods.flow.values import NONE, Call, Const, Instance, Seq, Value, is_none
from gradfix.codemods.syntax import names

_MAKES_MODEL = ("keras.models.load_model", "keras.saving.load_model", "keras.models.clone_model")
_DISCRETE_DRAWS = ("choice", "multinomial", "binomial", "randint")
_DTYPE_POSITIONS = {"zeros": 1, "ones": 1, "zeros_like": 1, "ones_like": 1, "array": 1, "asarray": 1}


@registry.library_call.otherwise
def _call(m: Machine, name: str, call: Call) -> Value:
    return _general_model(name)(m, name, call)


@functools.lru_cache(maxsize=4096)
def _general_model(name: str) -> Callable[[Machine, str, Call], Value]:
    root, (owner, _, short) = names.root(name), name.rpartition(".")
    if root in ("np", "scipy", "math") or (name.startswith(ops.BUILT_ON_NUMPY) and short[0].islower()):
        return _numpy
    if root not in ("tf", "keras", "tfp"):
        return _standard if root == "builtins" or root in sys.stdlib_module_names else _foreign
    if name.startswith((*probability.OBJECTS, "tf.linalg.LinearOperator")) and short[0].isupper():
        return probability.make
    if short == "GradientTape":
        return tapes.create
    if short == "Input" and root == "keras":
        return functional.new_input
    if names.family(name) not in ("", "tfp"):
        return layers.construct
    if names.family(owner):
        return _unbound_method
    return _dataset if name.startswith("tf.data.") and "Dataset" in name else _op


def _standard(m: Machine, name: str, call: Call) -> Value:
    result = calls.unseen(m, call, Reach.NOTHING, op=name)
    result.varies = result.varies or (m.chance() if names.root(name) == "random" else 0)
    return result


def _foreign(m: Machine, name: str, call: Call) -> Value:
    owner, _, short = name.rpartition(".")
    if short in ("predict", "predict_on_batch", "apply_gradients"):
        return calls.call(m, tensors.attribute(m, m.stranger(owner, call.at), short, call.at), call)
    return tensors.call(m, m.stranger(name, call.at), call)


def _unbound_method(m: Machine, name: str, call: Call) -> Value:
    """As in `Layer.__init__(self)`."""
    if not isinstance(receiver := call.get(0), Instance):
        return _op(m, name, call)
    rest = Call(call.at, call.args[1:], call.kwargs, call.spread)
    return layers.method(m, receiver, names.last(name), rest) or NONE


def _dataset(m: Machine, name: str, call: Call) -> Value:
    return m.node("dataset", call.at, call.everything(), Kind.DATASET, Effect.PASS)


def _op(m: Machine, name: str, call: Call) -> Value:
    does, given = ops.does(name), call.everything()
    if does is Does.METADATA:
        return m.plain(call.at)
    if does is Does.UNKNOWN or calls.any_is_callable(given):
        result = calls.unseen(m, call, Reach.NOTHING, op=name)
        is_application = name.startswith("keras.applications.") and names.last(name)[0].isupper()
        result.is_keras_model = is_application or name in _MAKES_MODEL
        return result
    kind = Kind.TENSORS if does is Does.SEVERAL else Kind.TENSOR
    effect = Effect.STOP if does is Does.STOP else Effect.OP
    cut = "non-differentiable-op" if does is Does.NON_DIFFERENTIABLE else None
    node = m.node(name, call.at, () if does is Does.FRESH else given, kind, effect, cut)
    return _finish(m, node, does, call)


def _numpy(m: Machine, name: str, call: Call) -> Value:
    does, short, given = ops.does(name), names.last(name), call.everything()
    if does is Does.METADATA:
        return m.plain(call.at, given if short.startswith("is") else ())
    holds_objects = "object" in word(call.get(_DTYPE_POSITIONS.get(short, -1), "dtype"))
    if calls.any_is_callable(given) or name in ops.KEEPS_TENSORS or holds_objects:
        return calls.unseen(m, call, Reach.NOTHING, op=name)
    if name == "np.flip" and kind_of(call.get(0)) is Kind.TENSOR:  # It only indexes.
        return m.node("subscript", call.at, call.args[:1])
    is_discrete = does is Does.NON_DIFFERENTIABLE or (does is Does.RANDOM and short in _DISCRETE_DRAWS)
    cut = "non-differentiable-op" if is_discrete else "numpy-in-tape"
    node = m.node(name, call.at, () if does is Does.FRESH else given, Kind.ARRAY, cut=cut)
    return _finish(m, node, does, call)


def _finish(m: Machine, node: Node, does: Does, call: Call) -> Node:
    short = names.last(node.op)
    if does is Does.RANDOM or short == "shuffle":
        node.varies = node.varies or m.chance()
    if not is_none(dtype := call.get(_DTYPE_POSITIONS.get(short, -1), "dtype")):
        node.dtype = named_dtype(dtype)
    elif short in ("range", "arange", "array", "asarray") and not call.spread:
        inferred = inferred_dtype(Seq(call.args if "range" in short else call.args[:1]))
        node.dtype = inferred if is_integral(inferred) else None
    elif short in ("zeros", "ones", "normal", "uniform") and node.kind is Kind.TENSOR and len(call.args) < 2:
        node.dtype = "float32"
    return node


@models("tf.convert_to_tensor", "tf.constant")
def _convert(m: Machine, call: Call, value: Value = NONE, dtype: Value = NONE, *, name: str) -> Value:
    if isinstance(value, Node):
        m.use(value, m.site(call.at))
    if kind_of(value) is Kind.TENSOR:
        return value
    # A tensor is handed back as it is, so only a variable or a list is sure to need an op.
    kinds = branches.kinds(value)
    needs_op = kinds <= {Kind.VARIABLE, Kind.ARRAY} or getattr(value, "is_deferred", False)
    node = m.node(name, call.at, [value], Kind.TENSOR, Effect.OP if needs_op else Effect.CALL)
    if "dtype_hint" not in call.kwargs:
        node.dtype = inferred_dtype(value) if is_none(dtype) else named_dtype(dtype)
    if name == "tf.constant" and kinds == {Kind.VARIABLE} and m.tapes and not m.custom_gradient:
        node.cut = "rewrapped-tensor"
    return node


@models("keras.ops.convert_to_tensor", "keras.backend.convert_to_tensor")
def _keras_convert(m: Machine, call: Call, x: Value = NONE, dtype: Value = NONE) -> Value:
    return _convert(m, call, x, dtype, name="tf.convert_to_tensor") if kind_of(x) in (None, Kind.ARRAY) else x


@models("keras.backend.constant")
def _keras_constant(m: Machine, call: Call, value: Value = NONE, dtype: Value | None = None) -> Value:
    return _convert(m, call, value, dtype or Const("float32"), name="tf.constant")


@models("keras.ops.convert_to_numpy", "keras.backend.eval", "keras.backend.get_value")
def _to_numpy(m: Machine, call: Call) -> Value:
    return m.node(".numpy", call.at, call.everything(), Kind.ARRAY, cut="numpy-in-tape")


@models("tf.cast", "tf.dtypes.cast", "keras.ops.cast", "keras.backend.cast")
def _cast(m: Machine, call: Call, x: Value = NONE, dtype: Value = NONE) -> Value:
    old, new, kinds = getattr(x, "dtype", None), named_dtype(dtype), branches.kinds(x)
    if isinstance(x, Node):
        m.use(x, m.site(call.at))
    if is_integral(new):
        node = m.node("integer cast", call.at, [x], cut="non-differentiable-op")
    elif (old and new and old != new) or getattr(x, "keras_weight", False) or kinds == {Kind.ARRAY}:
        node = m.node("tf.cast", call.at, [x])
    elif is_variable(x) and new and old == new:  # A cast to the same dtype hands back its argument.
        return x
    else:
        kind = Kind.TENSOR if kinds <= {Kind.TENSOR, Kind.TENSORS} else Kind.UNKNOWN
        node = m.node("tf.cast", call.at, [x], kind, Effect.CALL)
    node.dtype = new
    return node


@models("tf.image.convert_image_dtype", "tf.saturate_cast", "tf.dtypes.saturate_cast")
def _rescaling_cast(m: Machine, call: Call, value: Value, dtype: Value) -> Value | None:
    return _cast(m, call, value, dtype) if is_integral(named_dtype(dtype)) else None


@models("tf.add_n", "tf.math.add_n")
def _add_n(m: Machine, call: Call, inputs: Value) -> Value | None:
    """The sum of one tensor is that very tensor."""
    terms = inputs.items.values if isinstance(inputs, Seq) and inputs.items.exact else ()
    is_one = len(terms) == 1 and branches.kinds(terms[0]) == {Kind.TENSOR}
    return terms[0] if is_one and "name" not in call.kwargs else None


@models("tf.image.resize")
def _resize(m: Machine, call: Call) -> Value | None:
    is_area = word(call.get(2, "method")) in ("area", "AREA")
    return m.node("area resize", call.at, call.everything(), cut="non-differentiable-op") if is_area else None


@models("tf.math.confusion_matrix")
def _confusion_matrix(m: Machine, call: Call, *, name: str) -> Value | None:
    """Each cell is a sum of the weights, if it is given any."""
    if is_none(weights := call.get(3, "weights") or NONE):
        return None
    counted = [value for value in call.everything() if value is not weights]
    cells = m.node(name, call.at, counted, cut="non-differentiable-op")
    return m.node("weighted count", call.at, [cells, weights])


@models("tf.clip_by_global_norm")
def _clip_by_global_norm(m: Machine, call: Call, t_list: Value = NONE) -> Value:
    """It takes None, and passes it on."""
    return Seq([t_list, m.node("tf.linalg.global_norm", call.at, [t_list], effect=Effect.CALL)])


@models("tf.linalg.global_norm")
def _global_norm(m: Machine, call: Call) -> Value:
    return calls.unseen(m, call, Reach.NOTHING)


@models("keras.losses.get", "keras.activations.get")
def _get(m: Machine, call: Call, identifier: Value) -> Value | None:
    return identifier if calls.is_callable(identifier) else None


@models(*ops.SELECTS, *ops.NAN_TESTS)
def _select(m: Machine, call: Call, *, name: str) -> Value:
    """`tf.where`, and the tests that steer it. Their anchors keep which argument was which."""
    node = _general_model(name)(m, name, call)
    if isinstance(node, Node) and not m.custom_gradient:
        given = [call.get(0, "condition"), call.get(1, "x", "x1"), call.get(2, "y", "x2")]
        node.op, node.anchors = name, tuple(m.narrow(value) for value in given if value)
    return node
