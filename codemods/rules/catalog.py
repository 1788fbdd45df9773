"""The rules by name. Listing them or reading a page imports none of them."""

from pathlib import Path

SUMMARIES = {
    "assign-accumulation": "`assign_add`, `assign_sub` or `assign` carries the value",
    "derived-source": "the source is a slice or reshape that the target never used",
    "derived-weight": "a tensor is computed from a weight in `build` or `__init__`",
    "non-differentiable-op": "argmax, round, an integer cast or a comparison is on the path",
    "non-float-source": "the source holds integers",
    "non-trainable-source": "`.variables` brings weights that cannot train",
    "none-gradient": "an idle source's None reaches code that cannot take it",
    "numpy-in-tape": "NumPy, SciPy, `math`, `.numpy()` or `float()` is on the path",
    "opaque-function": "`tf.numpy_function`, or `tf.py_function` around NumPy, is on the path",
    "outside-tape": "part of the path runs outside the tape",
    "predict-in-tape": "`model.predict` is on the path",
    "replaced-variable": "an update rebinds a variable's name to a tensor",
    "rewrapped-tensor": "`tf.Variable(tensor)` starts afresh",
    "symbolic-source": "`model.input` is the source",
    "unused-source": "a layer, weight or `y_pred` never reaches the target",
    "unwatched-source": "a tensor source is not watched, or watched late",
    "variable-snapshot": "a constructor converts, casts or copies a variable",
}


def page(rule: str) -> str:
    """The rule's Markdown page."""
    return (Path(__file__).parent / "pages" / f"{rule}.md").read_text(encoding="utf-8")
