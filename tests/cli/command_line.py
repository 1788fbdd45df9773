"""Faulty programs, and ways to run the command line on them."""

import os
import subprocess
import sys
from typing import NamedTuple

DERIVED = """\
import tensorflow as tf


class Scale(tf.keras.layers.Layer):
    def build(self, input_shape):
        self.log_scale = self.add_weight(shape=(), initializer="ones")
        self.scale = tf.exp(self.log_scale)

    def call(self, inputs):
        return inputs * self.scale


layer = Scale()
for step in range(3):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(layer(tf.ones((2, 3))))
    print(tape.gradient(loss, layer.trainable_weights))
"""
DERIVED_LINE = 7

ROUNDED = """\
import tensorflow as tf

w = tf.Variable(1.5)
with tf.GradientTape() as tape:
    loss = tf.round(w)
print(tape.gradient(loss, w))
"""

CLEAN = ROUNDED.replace("tf.round", "tf.square")
COMMAND = [sys.executable, "-m", "gradfix"]


class Result(NamedTuple):
    status: int
    out: str
    err: str


def on_a_terminal(*arguments, **environment):
    """All that the command prints when stdout and stderr are a terminal."""
    reader, writer = os.openpty()
    environment = os.environ | {"TERM": "xterm"} | environment
    with subprocess.Popen([*COMMAND, *arguments], stdout=writer, stderr=writer, env=environment):
        os.close(writer)
        output = b""
        try:
            while chunk := os.read(reader, 4096):
                output += chunk
        except OSError:  # How Linux says that the other end has closed.
            pass
    os.close(reader)
    return output.decode().replace("\r\n", "\n")
