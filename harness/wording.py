"""What to say of each cause: what happened on that line, and what to write instead."""

from gradfix.harness.observation import Event

Words = tuple[str, str]  # The message and the advice.

_CUTS = {
    "assign-accumulation": (
        "the value is written into a variable here, and no gradient crosses a write",
        "Carry the value in a tensor: `total = total + value`.",
    ),
    "copied-weight": (
        "the weight's value is copied here, and the loss is computed from the copy",
        "Compute the loss from the weight itself, or take the copy's gradient and apply that to the weight.",
    ),
    "derived-source": (
        "the {noun} is a slice or copy made here, and the loss was computed from the original",
        "Ask for the gradient of the original, and slice or reshape that gradient.",
    ),
    "derived-weight": (
        "this tensor is computed from the weight once, in `{what}`, and later steps reuse it",
        "Compute it in `call`, or in a property, so that the tape sees it on every step.",
    ),
    "missing-loss": (
        "the model is compiled with no loss, and adds none of its own",
        "Pass `loss=` to `compile`, or call `add_loss` in the model.",
    ),
    "non-differentiable-op": (
        "`{what}` has no usable gradient",
        "Use a smooth stand-in, such as softmax for argmax or a sigmoid for a comparison, or pass the "
        "gradient straight through: `x + tf.stop_gradient(hard - x)`.",
    ),
    "non-float-source": (
        "the {noun} holds {what}, and only floating-point values have gradients",
        "Create it from floats, or give it `dtype=tf.float32`.",
    ),
    "non-trainable-source": (
        "the {noun} is not trainable, so the tape does not watch it",
        "Ask for `.trainable_variables`, or make the variable trainable.",
    ),
    "numpy-in-tape": (
        "the value leaves TensorFlow here, for NumPy or plain Python, where the tape cannot follow",
        "Compute it with TensorFlow ops.",
    ),
    "opaque-function": (
        "`{what}` runs NumPy code here, which the tape cannot follow",
        "Rewrite the function with TensorFlow ops, or give it a derivative with `tf.custom_gradient`.",
    ),
    "outside-tape": (
        "this line runs while the tape is not recording",
        "Move it inside the tape's `with` block.",
    ),
    "predict-in-tape": (
        "`predict` returns NumPy arrays, which the tape cannot follow",
        "Call the model: `model(x, training=False)`.",
    ),
    "replaced-variable": (
        "this update puts a plain tensor in the variable's place, and the next tape does not watch it",
        "Update the variable in place, with `assign_sub` or `assign`.",
    ),
    "rewrapped-tensor": (
        "a new variable starts from the value here, and has no history",
        "Use the tensor itself.",
    ),
    "symbolic-source": (
        "the {noun} is a symbolic Keras tensor, which holds no value",
        "Watch, and ask for, the tensor that is fed to the model.",
    ),
    "unwatched-source": (
        "the tape does not watch the {noun}",
        "Call `tape.watch` on it inside the block, before its first use.",
    ),
    "variable-snapshot": (
        "the constructor keeps a copy of the variable's value here, and not the variable",
        "Keep the variable, and convert only what is not one.",
    ),
}

_VARIANTS = {
    (
        "derived-weight",
        "earlier step",
    ): "this tensor was computed from the weight on an earlier step, and reused",
    ("derived-weight", "once"): "this tensor is computed from the weight once, and every step reuses it",
    ("unwatched-source", "late"): "the tape starts to watch the {noun} only after it has been used",
    ("non-differentiable-op", "comparison"): "a comparison has no gradient",
    ("non-differentiable-op", "cast"): "the cast to whole numbers here has no gradient",
}
_NO_LABELS = (
    "the model is trained on inputs alone, and its loss needs labels",
    "Pass the labels as `y`, or have the data set yield `(inputs, labels)`.",
)

STOPPED = (
    "`tf.stop_gradient` lies on every path to the loss",
    "If that is meant, leave it out of the gradient call.",
)
IDLE = "it is idle on some steps, and its gradient is then None", ""
IDLE_HERE = "it is idle at this gradient call, and gets its gradient at another", ""
IDLE_AND_FATAL = (
    "a weight is idle on some steps, and the program cannot take its None",
    "Skip the None, or use zeros where they do not change training.",
)
RIGHTLY_ZERO = "this loss does not change with it", ""
FAINT = (
    "every gradient of this call is within rounding of zero",
    "Look for a softmax over one unit, a flat activation, or values on a very small scale.",
)
MAYBE_ZERO = "its gradient may be only rounding error; `gradfix verify` traces the run to tell", ""
SCALED = "the gradient overflowed, as it may while the loss scale settles", ""
RECREATED = (
    "this line makes new weights on every step, so nothing that they learn is kept",
    "Create the layer or variable once, in `__init__` or `build`, and keep it on the model.",
)
RECREATED_VARIABLE = (
    "this line makes a new variable on every step, so it cannot learn from one step to the next",
    "If it is a weight, create it once and keep it. If not, use a tensor or `trainable=False`.",
)
NOT_KEPT = "it is made anew on every step, which suits an input, a copy or a state, and not a weight", ""
UNAPPLIED = (
    "the gradient is computed here, and the weight never changes",
    "Pass it to the optimizer with its weight. A `zip` can be read only once: make it a list.",
)
APPLIED_TO_OTHERS = (
    "this update changes other weights, and the ones whose gradients were computed never change",
    "Pair the gradients with the list that was given to `gradient`.",
)
NO_CHANGE = "this update leaves every weight as it was", "Check that the learning rate is above zero."
FIXED = "it feeds the loss, and is not being trained", ""
NO_SOURCES = (
    "the list of weights is empty, so nothing is trained",
    "List the weights that the loss is computed from. A Keras model has none until it is first called.",
)
FLAGS = {
    "idle": (
        "this freezes every weight of a model that is then trained at {request}",
        "Set `trainable = True` before that call, and freeze it again after. Keras 3 goes by the flag as it "
        "stands at the first step, not at `compile`.",
    ),
    "thawed": (
        "the weights are made trainable here, but the step at {request} was compiled without them",
        "Call `compile`, or define the `tf.function`, again after changing `trainable`.",
    ),
    "overruled": (
        "the weights are made trainable here, but another flag keeps them out of the step at {request}",
        "Set `trainable = True` on each frozen layer, and on every model that holds it.",
    ),
    "frozen": (
        "the weights are frozen here, but the step at {request} was compiled before, and still trains them",
        "Call `compile`, or define the `tf.function`, again after changing `trainable`.",
    ),
}


def describe(rule: str, what: str, noun: str = "weight") -> Words:
    message, advice = _NO_LABELS if (rule, what) == ("missing-loss", "labels") else _CUTS[rule]
    return _VARIANTS.get((rule, what), message).format(what=what, noun=noun), advice


def dead_term(rule: str, what: str) -> Words:
    message, advice = describe(rule, what)
    return f"a term of the loss trains nothing: {message}", advice


def unused(noun: str, *, is_traced: bool, is_dropped: bool, is_alone: bool) -> Words:
    if not is_traced:
        return f"the {noun} has no gradient, and the cause was not located", ""
    if noun == "input":
        return (
            "the loss is not computed from this tensor",
            "Compute both in one forward pass, inside the tape. For a layer's output, build one model that "
            "returns it beside the prediction.",
        )
    way_out = "" if is_alone else ", or leave the weight out of the gradient call"
    if is_dropped:
        return "the value computed here never reaches the loss", f"Use it in what follows{way_out}."
    return "the loss is not computed from this weight", f"Use it in the forward pass{way_out}."


def hidden(holder: str, attribute: str) -> Words:
    return (
        f"`{holder}` holds the weight in `{attribute}`, and leaves it out of `trainable_variables`",
        "Make weights with `add_weight`, and keep layers as attributes of a Keras layer, or in a list or "
        "dict. Or add the weight to the gradient call yourself.",
    )


def unlisted(request: str) -> Words:
    return (
        f"the weight made here feeds the loss at {request}, but is in no list, and nothing trains it",
        "Add it to the weights that are trained. If it is meant to stay as it is, set `trainable=False`.",
    )


def zero(clue: Event | None, since: int = 0) -> Words:
    when = f"from step {since} on" if since else "on every step"
    if clue is None:
        return f"the gradient is zero {when}", ""
    if clue["how"] == "cancelled":
        return f"the gradient is zero {when}: what comes back to this line cancels out", ""
    advice = {
        "softmax": "A softmax over one unit is always 1: use a sigmoid, or a unit for each class.",
        "relu": "Every unit is below zero: lower the learning rate, or use a leaky ReLU.",
    }.get(clue["what"], "Look for a clip, a flat activation, a factor of zero or a loss over one class.")
    return f"the gradient is zero {when}: {_op(clue)} passes nothing back", advice


def non_finite(clue: Event | None, step: int, *, is_skipped: bool) -> Words:
    message = f"the gradient holds NaN or infinity, first on step {step}"
    message += ", though the program keeps it out of the weight" * is_skipped
    if clue is None:
        return message, "Look for a root, norm, log or division at zero."
    if clue["how"] == "input":
        return (
            f"{message}: the values that come in here already do",
            "Clean the data before any arithmetic: a mask afterwards does not keep NaN out of the gradient.",
        )
    if clue["how"] == "backward":
        return (
            f"{message}: {_op(clue)} has no finite slope at its input",
            "Keep its input away from that point, as in `tf.sqrt(x + 1e-12)`.",
        )
    return (
        f"{message}: {_op(clue)} gives one here",
        "Keep its input in range, even on the unused side of a `tf.where`. If the values grow from step to "
        "step, lower the learning rate.",
    )


def _op(clue: Event) -> str:
    return f"`{clue['what']}`" + f" in layer `{clue['layer']}`" * bool(clue["layer"])
