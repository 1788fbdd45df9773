"""One spelling for each library name, however it was imported."""

import functools
import re
import sys

_ROOTS = {
    "tensorflow": "tf",
    "tensorflow_probability": "tfp",
    "keras": "keras",
    "tf_keras": "keras",
    "numpy": "np",
    "scipy": "scipy",
}
_STANDARD_PACKAGES = """asyncio collections concurrent ctypes email html http importlib json logging
    multiprocessing os tkinter unittest urllib xml""".split()
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^tf\.compat\.v[12](?=\.|$)", "tf"),
        (r"^tf\.(python\.|contrib\.)?keras(?=\.|$)", "keras"),
        (r"^tf\.(losses|optimizers|metrics|initializers)(?=\.|$)", r"keras.\1"),
        (r"^(keras|tfp)\.(src|python|api)(?=\.|$)", r"\1"),
        (r"^tfp\.internal\.tf_keras(?=\.|$)", "keras"),
    )
]
LOSS_ABBREVIATIONS = ("MSE", "MAE", "KLD", "MAPE", "MSLE")  # Functions, for all their capitals.
_MODELLED = frozenset({"tf", "tfp", "keras", "np", "scipy", "math", "builtins"})


def library_root(module: str) -> str | None:
    """The short name of a library that the analysis knows, and so never reads."""
    return _ROOTS.get(module.partition(".")[0])


def is_library(module: str) -> bool:
    """Whether it is never looked for in the project. `code.model` is, as Python's `code` is no package."""
    top, dot, _ = module.partition(".")
    return top in _ROOTS or (top in sys.stdlib_module_names and (not dot or top in _STANDARD_PACKAGES))


def imported(module: str) -> str:
    root, *rest = module.split(".")
    # A module that happens to be called `tf` or `np` is not the library.
    name = _ROOTS.get(root) or (f"_{root}" if root in _ROOTS.values() else root)
    for part in rest:
        name = member(name, part)
    return name


@functools.lru_cache(maxsize=8192)
def member(name: str, attribute: str) -> str:
    dotted = f"{name}.{attribute}"
    for pattern, replacement in _RESPELLINGS:
        dotted = pattern.sub(replacement, dotted)
    return dotted


def root(name: str) -> str:
    return name.partition(".")[0]


@functools.lru_cache(maxsize=8192)
def last(name: str) -> str:
    return name.rpartition(".")[2]


def is_modelled(name: str) -> bool:
    return root(name) in _MODELLED


@functools.lru_cache(maxsize=2048)
def family(name: str) -> str:
    """Which kind of trainable or training object a library class makes, if any."""
    library, short = root(name), last(name)
    if not short[:1].isupper() or short in LOSS_ABBREVIATIONS:
        return ""
    if library == "keras":
        if short in ("Model", "Sequential", "Functional"):
            return "model"
        for part, found in (("losses", "loss"), ("optimizers", "optimizer"), ("metrics", "metric")):
            if f".{part}." in name and ".schedules." not in name:
                return found
        if short == "LossScaleOptimizer":
            return "optimizer"
        if short == "Loss":
            return "loss"
        return "layer" if short == "Layer" or (".layers." in name and short != "InputSpec") else ""
    if library == "tf":
        return "module" if short == "Module" else "optimizer" if short.endswith("Optimizer") else ""
    if library == "tfp":
        return "" if ".layers." in name else "tfp"
    return "record" if name == "typing.NamedTuple" else ""
