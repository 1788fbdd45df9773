"""The words without which code starts no walk, and the search for them in a file's raw text.

The text may show words that the syntax lacks, but never the reverse, so the search only saves time.
"""

import functools
import re

from gradfix.codemods.syntax import names

# Methods that may ask for a gradient.
REQUESTS = """gradient jacobian batch_jacobian minimize fit fit_generator train_on_batch value_and_gradient
    fit_surrogate_posterior""".split()
REQUEST = re.compile(rf"\.\s*+(?:{'|'.join(REQUESTS)})\s*\((?!\)`)")  # A message may name `fit()`.
_UPDATE = re.compile(rf"\.\s*+(?:assign|{'|'.join(REQUESTS)})")

# Other libraries have `fit` and `minimize` too. Those count only in a module with one of these words.
TRAINING = ("tensorflow", "keras", "epochs", "var_list", "compile", "gradient", "jacobian", "train_on_batch")

OWN_WEIGHTS = ("add_weight", "add_variable", "Variable", "TransformedVariable", "variable")
INHERITED, BARE_BASES = "super().build", ("Layer", "Model", "Module")  # The `build` of these makes no weight.
_BORROWED_WEIGHTS = ("kernel", "embeddings", INHERITED)
_CUTS = ("numpy", "predict", "predict_on_batch", "argmax", "argmin", "round", "floor", "ceil")
_OPAQUE = ("numpy_function", "py_function")
# Once a layer is built, its forward pass is walked for one of these, or for a weight in unusual company.
IN_FORWARD_PASS = (*_CUTS, *_OPAQUE, *OWN_WEIGHTS, "assign", "assign_add", "assign_sub", "where")
# A class is walked with no training loop in sight if, for any row, it has a word from each column.
_LAYERS = (
    (("def call", "def build", "def __call__"), OWN_WEIGHTS),
    (("def build",), _BORROWED_WEIGHTS),
    (("def call",), (*_CUTS, *_OPAQUE, "deque")),
)
# How the names of Keras's layers with weights start. A class is also walked if its `call` makes one.
WEIGHTED_LAYERS = (
    *("Dense", "EinsumDense", "Conv", "SeparableConv", "DepthwiseConv", "Embedding", "PReLU"),
    *("LSTM", "GRU", "SimpleRNN", "MultiHeadAttention", "GroupQueryAttention"),
    *("BatchNormalization", "LayerNormalization", "GroupNormalization", "RMSNormalization"),
)
LAYER_WORDS = {word for row in _LAYERS for column in row for word in column if word.isidentifier()}
_ATTRIBUTE = re.compile(rf"\.\s*+({'|'.join(sorted(LAYER_WORDS))})\b(?<!numpy(?=\.))")
_METHOD = re.compile(r"def ++(call|build|__call__)\b")
_INHERITED = re.compile(r"\)\s*+\.\s*+build\b")
_BARE_CLASS = re.compile(rf"class \w+\((?:\w+\.)*(?:{'|'.join(BARE_BASES)})\):")
_DEFINITION = re.compile(r"\n(?=class |def )")
_ALIAS = re.compile(r"(\w+|\*)(?:[\s\\]+as[\s\\]+(\w+))?")
_CALL = re.compile(r"def +call\b")
_NEW_LAYER = re.compile(rf"(?:{'|'.join(WEIGHTED_LAYERS)})\w*\s*\(")

_TOP_LEVEL_CODE = re.compile(
    r"\n[A-Za-z_](?:(?<=i)f\b|(?<=f)or\b|(?<=w)(?:hile|ith)\b|(?<=t)ry\b|(?!ef |lass |rom )[^\n(]*+\()"
)
_UNINDENTED = re.compile(r"\n[^ \t\n#]")
_IMPORT_OR_COMMENT = re.compile(r"\n(?:(?:from|import) [\w., ]+|#.*)(?=\n)")
_DEFINED = re.compile(r"(?:def|class)[\s\\]+(?=(\w+))")
_WORD = re.compile(r"\w+")
_IMPORT = re.compile(r"import(?:[ \t]|\\\n)++(\([^)]*+\)|[^\n#;\\]*+(?:\\\n[^\n#;\\]*+)*+)")
_FROM = re.compile(r"from[ \t]+(\.*)([\w.]*)[ \t]+$")
_LONGEST_FROM = 1000  # Bounds what is searched, and cached, of a very long line.
_STORE = re.compile(r"(?:\.\s*\w(?<!self\.\w)\w*|\])\s*(?::[^=\n]*)?=(?!=)")
_COMMENT_OR_BRACKET = re.compile(r"#.*|[()\\]")


def _code(text: str) -> str | None:
    """The text less its docstrings, which are full of examples, if its quotes leave no doubt."""
    parts = text.split('"""')
    if len(parts) % 2 == 0 or "'''" in text or any(map(_may_be_quoted, parts[:-1:2])):
        return None
    return '""'.join(parts[::2])


def _may_be_quoted(before: str) -> bool:
    line = before[before.rfind("\n") + 1 :]
    return "#" in line or "'" in line or '"' in line


def may_update(text: str) -> bool:
    """Whether the file may train or assign a variable. One that `asks` may."""
    return bool(_UPDATE.search(text)) or "set_value" in text


def asks(text: str) -> bool:
    if not REQUEST.search(text):
        return False
    code = _code(text) or text
    return bool(REQUEST.search(code)) and any(word in code for word in TRAINING)


def may_lose_a_weight(words: set[str]) -> bool:
    """Whether a class with these words is worth walking with no training loop."""
    return any(not any(map(words.isdisjoint, row)) for row in _LAYERS)


def has_layers(text: str) -> bool:
    """Whether a file with this text may hold such a class."""
    if not _METHOD.search(text):
        return False
    code = _code(text)
    imported = {
        alias or word: word
        for name, alias in _ALIAS.findall(",".join(_IMPORT.findall(text)))
        for word in (LAYER_WORDS if name == "*" else LAYER_WORDS & {name})
    }
    for piece in _DEFINITION.split(code) if code else [text]:
        if methods := _METHOD.findall(piece):
            words = {*_ATTRIBUTE.findall(piece), *(f"def {method}" for method in methods)}
            words.update(
                word for name, word in imported.items() if re.search(rf"{name}\b(?<!\w{name})", piece)
            )
            if _INHERITED.search(piece) and not (code and _BARE_CLASS.match(piece)):
                words.add(INHERITED)
            if may_lose_a_weight(words) or makes_layers(piece):
                return True
    return False


def makes_layers(text: str) -> bool:
    """Whether a `call` may make a layer with weights. It ends at the next method or class, if not before."""
    for call in _CALL.finditer(text):
        indent = text[text.rfind("\n", 0, call.start()) + 1 : call.start()]
        ends = (text.find(start, call.end()) for start in (f"\n{indent}def ", "\nclass ", "\ndef "))
        if _NEW_LAYER.search(text, call.end(), min((end for end in ends if end > 0), default=len(text))):
            return True
    return False


def may_be_program(text: str) -> bool:
    """Whether running the file could reach anything that it imports."""
    return bool(_TOP_LEVEL_CODE.search(text))


def may_run(text: str, imported: set[str]) -> bool:
    """Whether the top level may call one of these imported names, or anything that the file defines."""
    code = _code(text)
    if code is None or "\\\ndef " in code or "\\\nclass " in code:
        return True
    head, *definitions = _DEFINITION.split(code)
    tails = (piece[after.start() :] for piece in definitions if (after := _UNINDENTED.search(piece)))
    words = set(_WORD.findall(_IMPORT_OR_COMMENT.sub("", "".join(("\n", head, *tails)))))
    is_renamed = any(re.search(rf"{name}[\s\\]+as\b", code) for name in imported)
    return is_renamed or not (words.isdisjoint(imported) and words.isdisjoint(_DEFINED.findall(code)))


def may_store_in_imports(text: str) -> bool:
    """Whether the file may assign to an attribute or item of something that it imports."""
    imported = set(_WORD.findall(",".join(_IMPORT.findall(text))))
    for store in _STORE.finditer(text):
        target = text[text.rfind("\n", 0, store.start()) + 1 : store.end()][-_LONGEST_FROM:]
        is_continued = target.count("]") + target.count(")") > target.count("[") + target.count("(")
        if is_continued or target.lstrip().startswith(".") or not imported.isdisjoint(_WORD.findall(target)):
            return True
    return False


def imports_in(text: str) -> list[tuple[int, str]]:
    """Each module of the project that the text may import, as a level and a dotted name."""
    found: list[tuple[int, str]] = []
    for match in _IMPORT.finditer(text):
        end = match.start()
        start = text.rfind("\n", 0, end)
        while start > 0 and text[start - 1] == "\\" and end - start < _LONGEST_FROM:
            start = text.rfind("\n", 0, start)
        found += _imported(text[start + 1 : end][-_LONGEST_FROM:], match[1])
    return found


@functools.lru_cache(maxsize=8192)
def _imported(before: str, after: str) -> tuple[tuple[int, str], ...]:
    """For the text on either side of one `import`."""
    listed = [words[0] for part in _COMMENT_OR_BRACKET.sub(" ", after).split(",") if (words := part.split())]
    origin = _FROM.search(before.replace("\\\n", " "))
    if origin is None:
        return tuple((0, name) for name in listed if not names.is_library(name))
    level, module = len(origin[1]), origin[2]
    if not level and names.is_library(module):
        return ()
    return ((level, module), *((level, f"{module}.{name}".lstrip(".")) for name in listed))
