"""Find the gradient calls in the user's loaded files, to tell which have not run."""

from __future__ import annotations

import ast
import functools
import linecache
import re
import warnings
from collections.abc import Iterable

_METHODS = "gradient|gradients|jacobian|batch_jacobian|minimize|fit|train_on_batch"
_MENTION = re.compile(rf"\.\s*({_METHODS})\s*\(")
_OTHER_LIBRARIES = re.compile(r"(np|numpy|jnp|torch|jax|scipy|sympy|optimize)\b")
_FIT_KEYWORDS = {"epochs", "batch_size", "steps_per_epoch", "validation_data", "callbacks"}


@functools.lru_cache(maxsize=256)
def parse(text: str) -> ast.Module:
    """The syntax of a loaded file, or an empty module."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def text_of(path: str) -> str:
    return "".join(linecache.getlines(path))


def never_run(paths: Iterable[str], lines_run: set[tuple[str, int]]) -> list[tuple[str, int]]:
    return [
        (path, first)
        for path in sorted(paths)
        for first, last in _gradient_calls(path)
        if not any((path, line) in lines_run for line in range(first, last + 1))
    ]


@functools.cache
def _gradient_calls(path: str) -> list[tuple[int, int]]:
    text = text_of(path)
    nodes = ast.walk(parse(text)) if _MENTION.search(text) else ()
    calls = [node for node in nodes if isinstance(node, ast.Call) and _asks_for_gradients(node)]
    return sorted({(call.lineno, call.end_lineno or call.lineno) for call in calls})


def _asks_for_gradients(call: ast.Call) -> bool:
    if not isinstance(call.func, ast.Attribute) or not re.fullmatch(_METHODS, call.func.attr):
        return False
    receiver = ast.unparse(call.func.value)
    if call.func.attr == "fit":  # Scalers and estimators have one too.
        return "model" in receiver.lower() or any(keyword.arg in _FIT_KEYWORDS for keyword in call.keywords)
    return not _OTHER_LIBRARIES.match(receiver)
