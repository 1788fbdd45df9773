"""A run, joined with what `check` finds in the same program."""

import pytest
from descent import troubles, verify

from gradfix.harness import report


def test_an_empty_list_is_joined_with_what_check_finds(bench):
    code = """
        model = keras.Sequential([Dense(1, trainable=False)])
        model.compile("sgd", "mse")
        model.train_on_batch(x, y)
        w = weight()
        descend(lambda: tf.round(w), [w])
    """
    assert len(report.by_cause(verify(bench, code).failures)) == 2


def test_a_constant_start_on_every_step_is_joined_with_what_check_finds(bench):
    code = """
        class Shifted(tf.Module):
            def __init__(self):
                self.w = weight()
            def __call__(self, v):
                self.bias = tf.Variable(tf.zeros(1))  # here
                return v @ self.w + self.bias
        model = Shifted()
        for _ in range(4):
            with tf.GradientTape() as tape:
                loss = error(model(x))
            weights = model.trainable_variables
            for one, gradient in zip(weights, tape.gradient(loss, weights)):
                one.assign_sub(0.05 * gradient)
    """
    assert troubles(verify(bench, code)) == {("error", "recreated-weight", bench.line("# here"))}


@pytest.mark.parametrize(("bench", "verdict"), [("keras2", "ok"), ("keras3", "missing")], indirect=["bench"])
def test_check_judges_by_the_keras_that_ran(bench, verdict):
    code = """
        class Scaled(keras.layers.Layer):
            def __init__(self):
                super().__init__()
                self.inner, self.scale = Dense(1), tf.Variable(0.5)
            def call(self, v):
                return self.inner(v) * self.scale
        model = Scaled()
        model(x)
        descend(lambda: error(model(x)), model.trainable_variables, 10**6)
    """
    assert verify(bench, code).verdict == verdict


@pytest.mark.parametrize(
    ("use", "level"), [("assert gradient is None", "warning"), ("print(gradient)", "error")]
)
def test_a_none_that_the_program_asserts_only_warns(bench, use, level):
    code = f"""
        w = weight()
        with tf.GradientTape() as tape:
            loss = tf.round(w)  # here
        gradient = tape.gradient(loss, w)
        {use}
    """
    assert troubles(verify(bench, code)) == {(level, "non-differentiable-op", bench.line("# here"))}


def test_a_finding_that_the_run_did_not_reach_is_not_verified(bench):
    code = """
        def fine_tune(w):
            with tf.GradientTape() as tape:
                loss = tf.round(w)  # here
            return tape.gradient(loss, w)
        w = weight()
        descend(lambda: error(x @ w), [w])
        if np.load.__name__ == "other":
            fine_tune(w)
    """
    result = verify(bench, code)
    finding, call = result.unreached
    assert (result.verdict, finding.rule) == ("unverified", "non-differentiable-op")
    assert (finding.place.line, call.place.line) == (bench.line("# here"), bench.line("# here") + 1)
