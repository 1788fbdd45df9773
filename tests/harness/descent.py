"""Small programs that train by plain descent, and what `verify` says of them."""

from gradfix.harness.examination import examine

# No stray variable and no stray gradient call: either would keep the run going, or have it traced.
PRELUDE = """\
import numpy as np
import tensorflow as tf

keras = tf.keras
Dense = keras.layers.Dense
x = tf.constant([[1.0, 2.0], [-0.5, 0.25], [1.5, -1.0], [0.3, 0.7]])
y = tf.constant([[0.5], [-1.0], [2.0], [0.1]])


def net(outputs=1):
    return keras.Sequential([keras.Input((2,)), Dense(3, "tanh"), Dense(outputs)])


def weight():
    return tf.Variable([[0.43], [-0.71]])


def error(out):
    return tf.reduce_mean((out - y) ** 2)

"""
DESCEND = """
def descend(loss, weights, steps=4):
    for _ in range(steps):
        with tf.GradientTape() as tape:
            value = loss()
        for one, gradient in zip(weights, tape.gradient(value, weights)):
            if gradient is not None:
                one.assign_sub(0.05 * gradient)

"""


def verify(bench, code, **settings):
    bench.write(code, prelude=PRELUDE + DESCEND * ("descend" in code))
    return examine(bench.runner, bench.program(**settings)).verification


def troubles(result):
    errors = {("error", one.rule, one.line) for one in result.failures}
    return errors | {("warning", one.rule, one.line) for one in result.warnings}
