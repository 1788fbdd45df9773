"""What Keras and `tf.Module` base classes do for the objects built on them."""

from __future__ import annotations

import ast
from collections.abc import Callable

from gradfix.codemods.flow import guesses, registry
from gradfix.codemods.flow.graph import Effect, Kind, Node, Reach
from gradfix.codemods.flow.libraries import builtin_layers, functional, holders, training, variables, weights
from gradfix.codemods.flow.libraries.weights import KERAS, LOSSES
from gradfix.codemods.flow.machine import CONTENT, Machine, contents, listed
from gradfix.codemods.flow.python import calls, classes, containers
from gradfix.codemods.flow.values import (
    FALSE,
    NONE,
    TRUE,
    Call,
    Const,
    Function,
    Instance,
    Items,
    Method,
    Partial,
    Seq,
    Value,
    constant,
    is_none,
)
from gradfix.codemods.syntax import names

# Attributes of a Keras object that hold no weight and no value made from one.
_SETTINGS = frozenset(
    """name dtype compute_dtype variable_dtype dtype_policy _compute_dtype input_shape output_shape units
    filters supports_masking input_spec trainable optimizer metrics distribute_strategy stop_training
    name_scope state_size iterations learning_rate lr""".split()
)
_INERT = """summary save save_weights count_params get_config add_metric add_update reset_states reset_state
    reset_metrics compute_output_shape compute_mask export compute_metrics get_metrics_result
    __setattr__""".split()
LAYERS, _OWN_WEIGHTS, _BUILT, _BUILDING = "layers", "<weights>", "<built>", "<building>"
_SHAPES = ("input", "<inputs>", "batch_input_shape", "batch_shape")
_BARE_BASES = ("", "Layer", "Model", "Module", "Functional", "Sequential", "AbstractRNNCell")


def is_builtin(instance: Instance) -> bool:
    """Whether it is, or extends, a concrete layer of Keras such as `Dense`."""
    return instance.family == "layer" and names.last(instance.library_class) not in _BARE_BASES


def construct(m: Machine, library_class: str, call: Call) -> Instance:
    instance = Instance(None, names.family(library_class), m.site(call.at), m.tick(), library_class)
    m.earn(100)
    m.scopes.append(instance.slots)
    _initialize(m, instance, call)
    return instance


def _initialize(m: Machine, instance: Instance, call: Call) -> None:
    """The library's own `__init__`."""
    instance.arguments = {**dict(enumerate(call.args)), **call.kwargs}  # type: ignore[dict-item]
    if call.spread:
        instance.arguments["**"] = Seq(call.spread)
    if instance.cls and instance.cls.has_unknown_base:
        containers.absorb(m, instance, call.everything())
    if trainable := call.kwargs.get("trainable"):
        m.write(instance.slots, "trainable", trainable)
        training.set_trainable(m, instance, trainable, call.at)
    if names.last(instance.library_class) == "Sequential":
        given = containers.iterate(m, call.get(0, "layers") or Seq(), call.at)
        m.write(instance.slots, LAYERS, stack := Seq(given.values, given.exact))
        _build_if_shaped(m, instance, stack, call.at)
    elif instance.family == "model":
        functional.initialize(m, instance, call)
    elif is_builtin(instance):
        builtin_layers.initialize(m, instance, call)


def _build_if_shaped(m: Machine, model: Instance, stack: Seq, at: ast.AST) -> None:
    """A Sequential that knows its input's shape builds each layer as it arrives. Its input is no layer."""
    first = next(iter(stack.items.values), NONE)
    if getattr(first, "op", "") == "Input" or getattr(first, "library_class", "").endswith("InputLayer"):
        m.write(stack.slots, 0, Items(stack.items.values[1:], stack.items.exact))
        model.arguments["input_shape"] = first
    if any(str(key).startswith(_SHAPES) for key in model.arguments | getattr(first, "arguments", {})):
        _build_each(m, stack, Call(at))


def _build_each(m: Machine, stack: Seq, call: Call) -> None:
    for layer in stack.items.values:
        if isinstance(layer, Instance):
            build(m, layer, call)


@registry.instance_attribute.otherwise
def _attribute(m: Machine, instance: Instance, name: str, at: ast.AST) -> Value | None:
    family = instance.family
    if name in weights.LISTS and (copy := holders.copy_to_add_to(m, name, at)):
        return copy
    if name in weights.LISTS and family in weights.TRACKING:
        listing = holders.listing(m, instance, at, trainable_only=name.startswith("trainable"))
        # Frozen weights still get gradients through `.variables`, and programs train them so on purpose.
        listing.origin = None if name.startswith("trainable") or weights.has_frozen(instance) else m.site(at)
        return listing
    if family not in KERAS:
        is_method = family in _OTHER_METHODS and instance.cls is None and name not in _SETTINGS
        return Method(instance, name) if is_method else None
    if name in _METHODS:
        return Method(instance, name)
    if name == "built":
        return instance.slots.get(_BUILT, FALSE)
    if name == "loss" and not is_none(loss := instance.arguments.get(holders.COMPILED_LOSS)):
        return loss
    if name == "losses":
        return Seq(training.added_losses(m, instance, at), exact=False)
    if name in functional.ENDPOINTS:
        return functional.endpoint(m, instance, name, at)
    if name in _SETTINGS:
        return instance.slots.setdefault(name, m.unknown(at, reach=Reach.ESCAPED))
    return builtin_layers.weight(m, instance, name, at) if is_builtin(instance) else None


@registry.stored.register
def _stored(m: Machine, owner: Value, name: str, value: Value, at: ast.AST) -> None:
    if name == "trainable":
        training.set_trainable(m, owner, value, at)
    if type(owner) is Instance and type(value) is not Const and owner.family in weights.TRACKING:
        holders.note_store(m, owner, name, value, at)


@registry.may_derive.otherwise
def _may_derive(instance: Instance, name: str) -> bool | None:
    if is_builtin(instance):
        return not guesses.looks_like_size(name)
    if not instance.cls or name not in _SETTINGS:
        return None
    return None if instance.imagined and name in classes.attribute_writers(instance.cls) else False


def method(m: Machine, instance: Value, name: str, call: Call) -> Value | None:
    """A method that the project does not define for this object."""
    if type(instance) is not Instance:
        return None
    if name == "__init__":
        registry.initialize.ask(m, instance, call)
        return NONE
    family = instance.family
    if family in KERAS and name not in ("add", "add_weight", "compile", "get_weights"):
        instance.ran.add(holders.USED)
    model = _METHODS.get(name) if family in KERAS else _OTHER_METHODS.get(family)
    if result := model and model(m, instance, name, call):
        return result
    if family == "optimizer":
        return m.unknown(call.at, call.everything(), Reach.NOTHING)
    seen_by_library = family and not (instance.cls and instance.cls.has_unknown_base)
    return calls.unseen(m, call, Reach.NOTHING if seen_by_library else Reach.ESCAPED, instance)


def _add_weight(m: Machine, layer: Instance, name: str, call: Call) -> Value:
    # Keras 2 and 3 order the parameters differently, so only keywords can be read.
    trainable = variables.trainability(call) if len(call.args) < 4 else None
    weight = variables.new(m, call.at, "add_weight", trainable)
    weight.keras_weight, weight.layer = True, layer
    weight.dtype = variables.named_dtype(call.kwargs.get("dtype"))
    m.append(layer.slots, _OWN_WEIGHTS, weight)
    if not is_none(call.kwargs.get("regularizer")):
        m.append(layer.slots, weights.REGULARIZED, weight)
    return weight


def _add_loss(m: Machine, layer: Instance, name: str, call: Call) -> Value:
    m.append(layer.slots, LOSSES, *call.args[:1])
    return NONE


def _change_stack(m: Machine, model: Instance, name: str, call: Call) -> Value | None:
    if not isinstance(stack := model.slots.get(LAYERS), Seq):
        return None
    containers.list_method(m, stack, "append" if name == "add" else name, call)
    _build_if_shaped(m, model, stack, call.at)
    return NONE


def _numbers(m: Machine, layer: Instance, name: str, call: Call) -> Value:
    """A method that returns arrays or floats which depend on the weights."""
    if name.startswith("predict"):
        build(m, layer, call)
    elif name != "get_weights" and not m.tapes:
        return m.plain(call.at)
    read = [call.get(0, "x") or NONE, weights.of_instance(m, layer, call.at)]
    return m.node(name, call.at, read, Kind.ARRAY, cut=_RETURN_NUMBERS[name])


def _fill(m: Machine, layer: Instance, name: str, call: Call) -> Value:
    weights.note_copy(m, layer, name, call)
    return m.plain(call.at)


def build(m: Machine, layer: Instance, call: Call) -> None:
    slots = layer.slots
    if layer.family not in KERAS or slots.get(_BUILT) is TRUE or _BUILDING in slots:
        return
    if constant(slots.get("built")) is True or "build" in layer.ran:
        return
    slots[_BUILDING] = TRUE
    # What `build` computes is kept for later steps, unless the layer itself is made anew under the tape.
    with m.setting(tapes=tuple(tape for tape in m.tapes if tape.born < layer.born), symbolic=False):
        builder = classes.bound(m, layer, "build") or Method(layer, "build")
        calls.call(m, builder, call.given(m.plain(call.at)))
    del slots[_BUILDING]
    m.write(slots, _BUILT, TRUE)


def _inherited_build(m: Machine, layer: Instance, name: str, call: Call) -> Value:
    if is_builtin(layer):
        builtin_layers.build(m, layer, call.at)
    elif isinstance(stack := layer.slots.get(LAYERS), Seq) and layer.cls is None:
        _build_each(m, stack, call)
    elif layer.family == "model" and _BUILDING not in layer.slots and "build" not in layer.ran:
        _call_layer(m, layer, name, call.given(m.node("input", call.at, (), Kind.TENSORS, Effect.PASS)))
    m.write(layer.slots, _BUILT, TRUE)
    return NONE


def _call_layer(m: Machine, layer: Instance, name: str, call: Call) -> Value:
    build(m, layer, call)
    for tape in m.tapes:
        tape.model_calls.append((layer, m.site(call.at)))
    if LOSSES in layer.slots and layer.cls:  # Only those given as functions outlast a call.
        lasting = tuple(filter(calls.is_callable, listed(layer.slots, LOSSES)))
        m.write(layer.slots, LOSSES, Items(lasting, exact=False))
    given = [] if m.symbolic else contents(call.everything(), objects=False)
    if not any(type(value) is Node and value.symbolic for value in given):
        return _forward(m, layer, call)
    m.symbolic_calls += 1
    with m.setting(symbolic=True):
        return functional.mark_output(m, layer, _forward(m, layer, call), given, call.at)


def _forward(m: Machine, layer: Instance, call: Call) -> Value:
    own = classes.bound(m, layer, "call")
    told = m.training_told or "training" in call.kwargs or bool(call.spread) or len(call.args) > 1
    if isinstance(own, Partial) and isinstance(own.function, Function):
        signature = own.function.syntax.args
        unsaid = [parameter.arg for parameter in signature.args[1 + len(call.args) :] + signature.kwonlyargs]
        # Keras fills these in from the enclosing call, if there is one.
        inherited = ("training", "mask") if told or m.symbolic or m.deferral else ("mask",)
        implied = {name: m.context_flag(name, call.at) for name in inherited if name in unsaid}
        call = Call(call.at, call.args, {**implied, **call.kwargs}, call.spread)
        told = told or "training" in unsaid
    outer, m.training_told = m.training_told, told
    try:
        return calls.call(m, own, call) if own else _inherited_call(m, layer, "call", call)
    finally:
        m.training_told = outer


def _inherited_call(m: Machine, layer: Instance, name: str, call: Call) -> Value:
    if is_builtin(layer):
        return builtin_layers.call(m, layer, call)
    if functional.is_functional(layer):
        return functional.replay(m, layer, call)
    if names.last(layer.library_class) != "Sequential" or LAYERS not in layer.slots or CONTENT in layer.slots:
        return calls.unseen(m, call, Reach.ESCAPED, layer)
    value = call.get(0, "inputs") or m.unknown(call.at, call.everything())
    for inner in containers.iterate(m, layer.slots[LAYERS], call.at).values:
        value = calls.call(m, inner, call.given(value))
    return value


_Model = Callable[[Machine, Instance, str, Call], Value | None]
_RETURN_NUMBERS = {
    **dict.fromkeys(("predict", "predict_on_batch"), "predict-in-tape"),
    **dict.fromkeys(("evaluate", "test_on_batch"), "numpy-in-tape"),
    "get_weights": "copied-weight",
}
# Of a layer or a model.
_METHODS: dict[str, _Model] = {
    "__call__": _call_layer,
    "call": _inherited_call,
    "build": _inherited_build,
    "add_loss": _add_loss,
    "get_initial_state": lambda m, layer, name, call: None,  # Unseen, but it reads no other layer.
    "compile": training.compile_model,
    "train_step": training.train_step,
    **dict.fromkeys(("fit", "fit_generator", "train_on_batch"), training.fit_model),
    **dict.fromkeys(("compute_loss", "compiled_loss"), training.compute_loss),
    **dict.fromkeys(("add_weight", "add_variable"), _add_weight),
    **dict.fromkeys(("add", "pop"), _change_stack),
    **dict.fromkeys(("set_weights", "load_weights"), _fill),
    **dict.fromkeys(_RETURN_NUMBERS, _numbers),
    **dict.fromkeys(_INERT, lambda m, layer, name, call: m.plain(call.at)),
}
_OTHER_METHODS: dict[str, _Model] = {
    "optimizer": training.optimizer_method,
    "loss": training.loss_method,
    "metric": training.metric_method,
}
registry.initialize.otherwise(_initialize)
registry.method.otherwise(method)
