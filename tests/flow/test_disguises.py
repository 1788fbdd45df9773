"""Comments, unused strings, new names and reformatting change no finding and no repair."""

import ast
import builtins
import io
import random
import re
import tokenize
from pathlib import Path

import pytest
from rules.programs import MAIN, findings, fixed
from rules.variation_files import files, variations

SURVEY = [variation for variation in variations() if variation.rule == "survey"]
FAULTY, CLEAN = ([one for one in SURVEY if one.expectation == kind] for kind in ("lost", "works"))
FIXTURES = sorted((Path(__file__).parents[2] / "fixtures").glob("*/*.py"))
PROGRAMS = {
    f"{path.parent.name}/{path.stem}": path.read_text(encoding="utf-8")
    for path in FIXTURES
    if not path.stem.endswith(".after")
} | {one.name: files(one.program)[MAIN] for one in FAULTY + CLEAN[::4] if len(files(one.program)) == 1}
# What an analysis that read the text might look for.
LURES = """tf.Session() tf.compat.v1.placeholder( zeros float64 mixed_float16 run_eagerly=True stop_gradient
    custom_gradient Adam yield global tape.gradient(y,x) model.fit(x) add_weight( np.mean( .numpy() self.w
    .trainable_variables metrics=Loss __dict__ getattr(self,name) @tf.function import_torch""".split()


def lure(draw):
    return " ".join(draw.sample(LURES, 12))


def commented(text, draw):
    lines = text.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.NEWLINE and token.start[0] <= len(lines):
            lines[token.start[0] - 1] += f"  # {lure(draw)}"
    return "\n".join(lines)


def with_a_string(text, draw):
    return f"{text}\nNOTE = {lure(draw)!r}\n"


def reformatted(text, draw):
    """Python's own layout, without comments, and with a line for each argument of some calls."""
    lines = (text := ast.unparse(ast.parse(text))).split("\n")
    for token in reversed(list(tokenize.generate_tokens(io.StringIO(text).readline))):
        if token.string == "(" and draw.random() < 0.3 and "f'" not in token.line:
            row, column = token.end
            lines[row - 1] = f"{lines[row - 1][:column]}\n        {lines[row - 1][column:]}"
    return "\n".join(lines) + "\n"


def renamed(text, draw):
    """Variables, parameters, functions and import aliases, unless an attribute or keyword shares the name."""
    nodes = list(ast.walk(ast.parse(text)))
    bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    bound |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.asname for node in nodes if isinstance(node, ast.alias) and node.asname}
    kept = {"self", "cls", "training", "mask", "y_true", "y_pred", *vars(builtins)}  # Keras names some.
    for node in nodes:
        if isinstance(node, (ast.Attribute, ast.keyword, ast.Constant)):
            kept.add(getattr(node, "attr", None) or getattr(node, "arg", None) or node.value)
        elif isinstance(node, (ast.alias, ast.ImportFrom)):
            kept.update((getattr(node, "name", None) or node.module or "").split("."))
        elif isinstance(node, ast.JoinedStr):
            kept.update(inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name))
        elif isinstance(node, ast.ClassDef):
            kept.update(getattr(inner, "name", None) for inner in node.body)
    old = sorted(bound - kept)
    new = dict(zip(old, (f"v{number}" for number in draw.sample(range(1000, 9999), len(old))), strict=True))
    lines = text.split("\n")
    for token in reversed(list(tokenize.generate_tokens(io.StringIO(text).readline))):
        if token.type == tokenize.NAME and token.string in new:
            (row, start), (_, end) = token.start, token.end
            lines[row - 1] = lines[row - 1][:start] + new[token.string] + lines[row - 1][end:]
    return "\n".join(lines)


def outcome(text):
    """Each finding by its statement's number, and the repaired program's syntax without names or strings."""
    starts = sorted(node.lineno for node in ast.walk(ast.parse(text)) if isinstance(node, ast.stmt))
    found = sorted(
        (
            sum(start <= finding.location.line for start in starts),
            finding.rule,
            finding.fix.safety if finding.fix else "",
        )
        for finding in findings(text)
    )
    repaired = ast.parse(fixed(text, unsafe=True) if any(safety for _, _, safety in found) else "")
    body = [statement for statement in repaired.body if not ast.unparse(statement).startswith("NOTE = ")]
    return found, [type(node).__name__ for statement in body for node in ast.walk(statement)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_disguise_changes_nothing(name):
    plain, draw = PROGRAMS[name], random.Random(name)
    if re.search(r"def .*\): \w", plain):  # With no room in such a body, a repair may rightly go elsewhere.
        plain = ast.unparse(ast.parse(plain))
    text = plain
    for disguise in (renamed, reformatted, commented, with_a_string):
        text = disguise(text, draw)
    assert outcome(text) == outcome(plain), text


UNLISTED = """
import keras
import tensorflow as tf
class Scale(keras.layers.Layer):
    def build(self, shape):
        self.gain = tf.Variable(0.5)
    def call(self, inputs):
        return inputs * self.gain
"""


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ("shown = [layer.gain]", ["untracked-weight"]),
        ("shown = [layer.gain]  # tape.gradient(loss, shown)", ["untracked-weight"]),
        ("shown = [layer.gain]\ntape.gradient(loss, shown)", []),
    ],
)
def test_a_comment_in_another_file_changes_nothing(other, expected):
    found = findings(
        {"scale.py": UNLISTED, "other.py": f"from scale import Scale\nlayer = Scale()\n{other}\n"}
    )
    assert [finding.rule for finding in found] == expected
