"""What to say of each cause: what happened on that line, and what to write instead."""

_CUTS = {
    "assign-accumulation": (
        "the value is written into a variable here, and no gradient crosses a write",
        "Carry the value in a tensor: `total = total + value`.",
    ),
    "derived-source": (
        "the source is a slice or copy made here, and the target was computed from the original",
        "Ask for the gradient of the original, and slice or reshape that gradient.",
    ),
    "derived-weight": (
        "this tensor is computed from the weight once, in `{what}`, and later steps reuse it",
        "Compute it in `call`, or in a property, so that the tape sees it on every step.",
    ),
    "non-differentiable-op": (
        "{what} has no usable gradient",
        "Use a smooth stand-in, such as softmax for argmax or a sigmoid for a comparison, or pass the "
        "gradient straight through: `x + tf.stop_gradient(hard - x)`.",
    ),
    "non-float-source": (
        "the source holds {what}, and only floating-point values have gradients",
        "Create it from floats, or give it `dtype=tf.float32`.",
    ),
    "non-trainable-source": (
        "the source is not trainable, so the tape does not watch it",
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
        "the source is a symbolic Keras tensor, which holds no value",
        "Watch, and ask for, the tensor that is fed to the model.",
    ),
    "unwatched-source": (
        "the tape does not watch the source",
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
    ("unwatched-source", "late"): "the tape starts to watch the source only after it has been used",
}

STOPPED = (
    "`tf.stop_gradient` lies on every path to the target",
    "Leave it out of the sources, if that is meant.",
)
UNUSED = (
    "the source never reached the target",
    "Use it in computing the target, or leave it out of the sources.",
)
IDLE = "the source is idle on some steps, and its gradient is then None", ""
IDLE_HERE = "the source is idle at this gradient call, and gets its gradient at another", ""
IDLE_AND_FATAL = (
    "the source is idle on some steps, and the program cannot take its None",
    "Skip the None, or use zeros where they do not change training.",
)
ZERO = "the gradient was zero on every watched step", ""
NON_FINITE = (
    "the gradient holds NaN or infinity",
    "Look for a root, norm, log or division at zero; `tf.debugging.enable_check_numerics()` names the op.",
)
SCALED = "the gradient overflowed, as it may while the loss scale settles", ""


def describe(rule: str, what: str) -> tuple[str, str]:
    """The message and the advice."""
    message, advice = _CUTS[rule]
    return _VARIANTS.get((rule, what), message.format(what=what)), advice
