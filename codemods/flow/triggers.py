"""The words without which a file starts no walk. Light enough to test before anything is parsed."""

import re

REQUEST = re.compile(r"\.(?:gradient|jacobian|batch_jacobian|minimize|fit|fit_generator|train_on_batch)\s*\(")
CALLED_NAME = re.compile(r"(\w+)\s*[(),]")
_GRAPH_MODE = (
    "Session(",
    "disable_eager_execution",
    "disable_v2_behavior",
    ".placeholder(",
    "compat.v1 as tf\n",
)
_FRAMEWORK = ("tensorflow", "keras", "GradientTape", "tape.", ".compile(", "epochs=")
_ASKS = (".gradient", "jacobian", ".minimize", ".fit", ".train_on_batch")
_TOP_LEVEL_CALL = re.compile(r"\n(?:(?:if|for|while|with|try)\b|(?!def |class )[A-Za-z_][^\n(]*\()")
_METHODS = ("def call", "def __call__", "def build")
_WEIGHTS = ("add_weight", "add_variable", "Variable(", ".kernel", "super().build", ").build(")
_CUTS = re.compile(r"\.numpy\(|\bnp\.\w|\.predict|argm(?:ax|in)|round\(|floor\(|ceil\(|_function\(|\.assign")
_IMPORT = re.compile(r"import[ \t]+(\([^)]*\)|(?:[^\n#;\"]*\\\n)*[^\n#;\"]*)")
_FROM = re.compile(r"from[ \t]+(\.*)([\w.]*)[ \t]+$")


def may_lose_a_weight(text: str) -> bool:
    """Whether a class with this text, or a file that holds one, is worth walking with no training loop."""
    if "class " not in text:
        return False
    if any(word in text for word in _WEIGHTS[:4]):
        return True
    return any(word in text for word in _METHODS) and (
        any(word in text for word in _WEIGHTS) or bool(_CUTS.search(text))
    )


def asks(text: str) -> bool:
    """Whether the text may ask TensorFlow for a gradient. Other libraries have `fit` and `minimize` too."""
    return (
        any(word in text for word in _FRAMEWORK)
        and any(word in text for word in _ASKS)
        and bool(REQUEST.search(text))
    )


def may_be_program(text: str) -> bool:
    """Whether running the file could reach anything that it imports."""
    return bool(_TOP_LEVEL_CALL.search(text))


def is_graph_mode(text: str) -> bool:
    """Under a session, a tensor derived from a weight is computed afresh on each run."""
    return any(word in text for word in _GRAPH_MODE)


def imports_in(text: str) -> list[tuple[int, str]]:
    """Each module that the text may import, as a level and a dotted name."""
    found = []
    for match in _IMPORT.finditer(text):
        start = match.start()
        origin = _FROM.search(text, text.rfind("\n", 0, start) + 1, start)
        listed = [
            words[0] for part in re.sub(r"#.*|[()\\]", " ", match[1]).split(",") if (words := part.split())
        ]
        if origin:
            found.append((len(origin[1]), origin[2]))
            found += [(len(origin[1]), f"{origin[2]}.{name}".lstrip(".")) for name in listed]
        else:
            found += [(0, name) for name in listed]
    return found
