"""Every loss here is quadratic in `w`, so only its whole gradient has `gradient * w == 2 * loss`."""

import textwrap

import pytest
from rules.accumulation_programs import SAFE, UNSAFE
from rules.accumulation_untouched import CLEAN, NO_FIX
from rules.programs import MAIN, findings, fixed, run

RULE = "assign-accumulation"
PRELUDE = """\
import numpy as np
import tensorflow as tf

w = tf.Variable(1.5)
xs = [tf.constant(1.0), tf.constant(2.0), tf.constant(-3.0)]


def report(loss, gradient):
    whole = gradient is not None and abs(float(gradient) * float(w) - 2 * float(loss)) < 1e-3
    print(round(float(loss), 3), "whole" if whole else "lost")


"""


STEPS = """\
for _ in range(2):
    with tf.GradientTape() as tape:
        loss = forward()
    report(loss, tape.gradient(loss, w))
"""
TRACED_STEPS = """\
@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = forward()
    return loss, tape.gradient(loss, w)
for _ in range(2):
    report(*step())
"""


def program(body):
    if isinstance(body, dict):
        return {name: program(text) if name == MAIN else textwrap.dedent(text) for name, text in body.items()}
    return PRELUDE + textwrap.dedent(body).replace("TRACED_STEPS\n", TRACED_STEPS).replace("STEPS\n", STEPS)


def assert_repaired(before, after):
    assert findings(after) == []
    for keras in (3, 2) if "keras.Model" in str(before) else (3,):
        old, new = run(before, keras), run(after, keras)
        assert (old.error, new.error) == (None, None)
        assert "lost" in old.stdout
        assert new.stdout == old.stdout.replace("lost", "whole")


@pytest.mark.parametrize("name", SAFE)
def test_safe_fix_keeps_every_value_and_restores_the_whole_gradient(name):
    before = program(SAFE[name])
    assert {finding.rule for finding in findings(before)} == {RULE}
    assert_repaired(before, fixed(before))


@pytest.mark.parametrize("name", UNSAFE)
def test_a_guess_needs_unsafe(name):
    before = program(UNSAFE[name])
    assert fixed(before) == before
    assert_repaired(before, fixed(before, unsafe=True))


@pytest.mark.parametrize("name", NO_FIX)
def test_advice_where_no_rewrite_is_right(name):
    advice, body = NO_FIX[name]
    found = findings(program(body))
    assert found
    assert all(finding.rule == RULE and finding.fix is None for finding in found)
    assert any(advice in finding.advice for finding in found)


@pytest.mark.parametrize("name", CLEAN)
def test_look_alike_is_left_alone(name):
    assert findings(program(CLEAN[name])) == []


def in_tape(lines):
    body = textwrap.indent(textwrap.dedent(lines), "    ")
    return program(f"with tf.GradientTape() as tape:\n{body}\nreport(total, tape.gradient(total, w))\n")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("total.assign_sub(w - 1)", "total = total - (w - 1)"),
        ("total.assign_add(w + 1)  # why", "total = total + (w + 1)  # why"),
        ("total.assign_add(w if xs else 2 * w)", "total = total + (w if xs else 2 * w)"),
        ("total.assign_add(delta=w * w, name='é')", "total = total + w * w"),
        ("é = 'é'; total.assign_add((w * w)); é = 1", "é = 'é'; total = total + w * w; é = 1"),
        ("for x in xs: total.assign_add(w * x)", "for x in xs: total = total + w * x"),
        ("total.assign_add(w *\n    w)", "total = total + (w *\n    w)"),
        ("total.assign_add(  # a\n    w * w,  # b\n)", "total = total + (  # a\n    w * w  # b\n)"),
        ("total.assign_add(\n    w * w,  # b\n    name='n',\n)", "total = total + (  # b\n    w * w)"),
        ("total = total.assign_add(w * w)", "total = total + w * w"),
        ("total.assign(w)", "total = tf.convert_to_tensor(w, dtype=total.dtype)"),
        ("tf.compat.v1.assign_add(total, w * w)", "total = total + w * w"),
    ],
)
def test_an_update_keeps_its_layout(old, new):
    assert fixed(in_tape(f"total = tf.Variable(0.0)\n{old}")) == in_tape(f"total = tf.constant(0.0)\n{new}")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("total = tf.Variable(0.0, False, name='t')", "total = tf.constant(0.0)"),
        ("total: tf.Tensor = tf.Variable(tf.zeros(()))", "total: tf.Tensor = tf.zeros(())"),
        ("total = tf.Variable(np.float32(0))", "total = tf.convert_to_tensor(np.float32(0))"),
        ("total = tf.Variable(0, dtype='float32')", "total = tf.constant(0, dtype='float32')"),
        ("total, n = tf.Variable(0.0), tf.Variable(0)", "total, n = tf.constant(0.0), tf.Variable(0)"),
        ("total = tf.Variable(\n    0.0,  # start\n)", "total = tf.constant(\n    0.0,  # start\n)"),
    ],
)
def test_a_creation_keeps_its_value_and_dtype(old, new):
    assert fixed(in_tape(f"{old}\ntotal.assign_add(w * w)")) == in_tape(f"{new}\ntotal = total + w * w")


def test_aliases_and_tabs_stay():
    before = (
        "import tensorflow.compat.v2 as flow\n"
        "from tensorflow import Variable\n"
        "def step(w):\n"
        "\twith flow.GradientTape() as tape:\n"
        "\t\ttotal = Variable(0.0)\n"
        "\t\tloss = total.assign_add(w * w)\n"
        "\treturn tape.gradient(loss, w)\n"
        "step(Variable(1.0))\n"
    )
    after = before.replace("Variable(0.0)", "flow.constant(0.0)")
    assert fixed(before) == after.replace(
        "loss = total.assign_add(w * w)", "total = total + w * w\n\t\tloss = total"
    )


def test_the_message_names_the_variable_and_the_source():
    (found,) = findings(in_tape("total = tf.Variable(0.0)\ntotal.assign_sub(w * w)"))
    assert "`assign_sub`" in found.message
    assert "`total`" in found.message
    assert found.message.endswith("no gradient reaches `w`")
    assert "`total = total - term`" in found.advice
