"""Programs for the editor to open."""

BROKEN = """\
import tensorflow as tf

w = tf.Variable(3.0)
with tf.GradientTape() as tape:
    y = w * w
loss = y + 1.0
grad = tape.gradient(loss, w)
"""
FIXED = BROKEN.replace("\nloss", "\n    loss")

# Characters of two, three and four bytes stand before the cut, on its line.
WIDE = """\
import tensorflow as tf
\f
w = tf.Variable(3.0)  # \u2028 is no line end
with tf.GradientTape() as tape:
    y = w * w
    z = len("é€😀") * tf.Variable(y)
grad = tape.gradient(z, w)
"""

UNSAFE = """\
import tensorflow as tf

w = tf.Variable(3.0)
with tf.GradientTape() as tape:
    y = w * w
loss = 0.0
for scale in (1.0, 2.0):
    print(scale)
    loss = loss + y * scale
grad = tape.gradient(loss, w)
"""

HELPER = """\
import tensorflow as tf


def penalty(y):
    return tf.Variable(y) * 2.0
"""
CALLER = """\
import tensorflow as tf
from helper import penalty

w = tf.Variable(3.0)
with tf.GradientTape() as tape:
    loss = penalty(w * w)
grad = tape.gradient(loss, w)
"""

ADDS_TO_ARGUMENT = """\
import tensorflow as tf


def add_error(total, w, x):
    total.assign_add((w * x - 1.0) ** 2)
"""
PASSES_ACCUMULATOR = """\
import tensorflow as tf
from helper import add_error

w = tf.Variable(3.0)
with tf.GradientTape() as tape:
    total = tf.Variable(0.0)
    for x in (1.0, 2.0):
        add_error(total, w, x)
grad = tape.gradient(total, w)
"""
