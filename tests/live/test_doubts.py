"""What a block alone cannot settle: a variable that each step makes anew, and a faint gradient."""

import runpy
import textwrap

import pytest

from gradfix import assert_gradients, watch

PROGRAM = """\
import tensorflow as tf

x = tf.constant([[1.0, 2.0], [-0.5, 0.25], [1.5, -1.0]])


class Model(tf.Module):
    def __init__(self):
        self.w = tf.Variable([[0.43], [-0.71]])

    def __call__(self, v):
{forward}


model = Model()
for _ in range(4):
    {before}
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(x) ** 2)
    weights = model.trainable_variables
    for one, gradient in zip(weights, tape.gradient(loss, weights)):
        one.assign_sub(0.05 * gradient)
"""


@pytest.fixture
def train(tmp_path):
    def run(*forward, before="pass"):
        path = tmp_path / "program.py"
        path.write_text(PROGRAM.format(forward=textwrap.indent("\n".join(forward), " " * 8), before=before))
        runpy.run_path(str(path))

    return run


def test_a_remade_weight_that_check_knows_fails(train):
    forward = "self.bias = tf.Variable(tf.zeros(1))", "return v @ self.w + self.bias"
    with watch() as run:
        train(*forward)
    assert [(one.name, one.rule, one.line) for one in run.failures] == [("bias", "recreated-weight", 11)]
    with pytest.raises(AssertionError, match="recreated-weight"), assert_gradients():
        train(*forward)


def test_a_remade_variable_that_is_trained_warns(train, capsys):
    with watch() as run:
        train("self.state = tf.Variable(tf.zeros(1))", "return v @ self.w + self.state")
    assert (run.verdict, [one.name for one in run.warnings]) == ("ok", ["state"])
    assert "warning[recreated-weight]" in capsys.readouterr().err


@pytest.mark.parametrize("around", [watch, assert_gradients])
def test_a_state_for_each_step_gets_a_note(train, capsys, around):
    with around() as run:
        train("return v @ self.w + state", before="state = tf.Variable(tf.zeros(1))")
    assert (run.verdict, run.warnings, len(run.notes)) == ("ok", (), 1)
    assert ("not shown to learn: `state`" in capsys.readouterr().err) == (around is watch)


@pytest.mark.parametrize("scratch", ["pass", "tf.Variable(0.0).assign_add(tf.reduce_sum(v))"])
def test_a_sound_block_is_silent_and_check_is_not_asked(train, capsys, monkeypatch, scratch):
    monkeypatch.delattr("gradfix.harness.static.findings")
    with watch() as run:
        train(scratch, "return v @ self.w")
    assert (run.verdict, run.notes) == ("ok", ())
    assert "gradfix" not in capsys.readouterr().err


def test_a_faint_gradient_is_not_said_to_learn(train):
    with watch() as run:
        train(
            "if not hasattr(self, 'query'):",
            "    self.query = tf.Variable([[1e-9], [1e-9]])",
            "return v @ self.w + 1e-9 * v @ self.query",
        )
    assert "not shown to learn: `query`" in run.notes[0]
    assert str(run).endswith("Verified over 4 steps: 1 weight learns.")
