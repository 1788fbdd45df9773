"""Where the analysis cannot prove a cut, it says nothing."""

import pytest
from rules.programs import findings, run

HEAD = """\
import sys
import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers
x = tf.constant([[1.0, 2.0], [0.5, -1.0]])
w = tf.Variable([0.5, -1.0])
"""
WORKING = {
    "a term that joins late": """
aux = tf.Variable(1.0)
step = 0
for _ in range(50):
    step += 1
    with tf.GradientTape() as tape:
        loss = w * x + (aux if step > 0 else 0.0)
    tape.gradient(loss, [w, aux])
""",
    "a buffer that fills": """
seen = []
for _ in range(40):
    seen.append(1.0)
    with tf.GradientTape() as tape:
        loss = w * x if len(seen) > 30 else x
    if len(seen) > 30:
        tape.gradient(loss, w)
""",
    "a frozen layer": """
model = keras.Sequential([layers.Dense(2, trainable=False), layers.Lambda(tf.floor), layers.Dense(1)])
with tf.GradientTape() as tape:
    loss = model(x)
tape.gradient(loss, model.trainable_variables)
""",
    "layers frozen in a loop": """
model = keras.Sequential([layers.Dense(2), layers.Lambda(tf.floor), layers.Dense(1)])
for layer in model.layers[:-1]:
    layer.trainable = False
with tf.GradientTape() as tape:
    loss = model(x)
tape.gradient(loss, model.trainable_variables)
""",
    "a functional model frozen by name": """
i = keras.Input((2,))
h = layers.Lambda(lambda t: tf.floor(t))(layers.Dense(2, name="first")(i))
model = keras.Model(i, layers.Dense(1)(h))
model.get_layer("first").trainable = False
with tf.GradientTape() as tape:
    loss = model(x)
tape.gradient(loss, model.trainable_variables)
""",
    "sources filtered by name": """
a, b = layers.Dense(1, name="head"), layers.Dense(1)
a(x), b(x)
chosen = [v for v in a.trainable_variables + b.trainable_variables if any(v is u for u in a.weights)]
with tf.GradientTape() as tape:
    loss = a(x)
tape.gradient(loss, chosen)
""",
    "a slice of the weights": """
model = keras.Sequential([layers.Dense(2), layers.Lambda(lambda t: tf.floor(t)), layers.Dense(1)])
with tf.GradientTape() as tape:
    loss = model(x)
tape.gradient(loss, model.trainable_variables[-2:])
""",
    "one of the weights": """
model = keras.Sequential([layers.Dense(2), layers.Lambda(lambda t: tf.floor(t)), layers.Dense(1)])
with tf.GradientTape() as tape:
    loss = model(x)
tape.gradient(loss, model.trainable_variables[2])
""",
    "one of several outputs": """
with tf.GradientTape() as tape:
    parts = tf.split(w * x, 2)
    mean, variance = tf.nn.moments(w * x, 0)
tape.gradient([parts[0], variance], w)
""",
    "a cast that changes nothing": """
with tf.GradientTape() as tape:
    loss = w * x
tape.gradient(tf.cast(tf.convert_to_tensor(loss), tf.float32), w)
""",
    "a list of targets joined afterwards": """
with tf.GradientTape() as tape:
    first, second = [w * x], [w * 2]
tape.gradient(first + second, w)
""",
    "an intermediate tensor": """
layer = layers.Dense(2)
with tf.GradientTape() as tape:
    hidden = layer(x)
    loss = hidden * 2
tape.gradient(loss, hidden)
""",
    "a feature map of a functional model": """
i = keras.Input((2,))
h = layers.Dense(2)(i)
model = keras.Model(i, [h, layers.Dense(1)(h)])
with tf.GradientTape() as tape:
    features, scores = model(x)
    loss = scores[:, 0]
tape.gradient(loss, features)
""",
    "a feature map by layer name": """
i = keras.Input((2,))
model = keras.Model(i, layers.Dense(1)(layers.Dense(2, name="hidden")(i)))
probe = keras.Model(model.inputs, [model.get_layer("hidden").output, model.output])
with tf.GradientTape() as tape:
    features, scores = probe([x])
    loss = scores[:, 0]
tape.gradient(loss, features)
""",
    "an attack that watches each step": """
image = x
for _ in range(3):
    with tf.GradientTape() as tape:
        tape.watch(image)
        loss = image * w
    image = image + 0.1 * tf.sign(tape.gradient(loss, image))
""",
    "a gradient penalty": """
critic = layers.Dense(1, "tanh")
with tf.GradientTape() as outer:
    with tf.GradientTape() as inner:
        inner.watch(x)
        score = critic(x)
    penalty = tf.norm(inner.gradient(score, [x])[0])
outer.gradient(penalty, critic.trainable_variables)
""",
    "a watched item": """
batch = {"image": x}
points = [x, x * 2]
for i in range(len(points)):
    with tf.GradientTape() as tape:
        tape.watch(batch["image"])
        tape.watch(points[i])
        loss = batch["image"] * points[i]
    tape.gradient(loss, [batch["image"], points[i]])
""",
    "a watched alias through a branch": """
point = x if len(sys.argv) else x * 2
with tf.GradientTape() as tape:
    tape.watch(point)
    loss = point * point
tape.gradient(loss, point)
""",
    "a source from one branch only": """
v = tf.Variable(2.0)
use_v = len(sys.argv) > 0
with tf.GradientTape() as tape:
    loss = v * x if use_v else w * x
tape.gradient(loss, [v] if use_v else [w])
""",
    "a sampled weight": """
with tf.GradientTape() as tape:
    loss = tf.random.normal([2], mean=w)
tape.gradient(loss, w)
""",
    "a filled tensor": """
v = tf.Variable(2.0)
with tf.GradientTape() as tape:
    loss = tf.fill([2], v)
tape.gradient(loss, v)
""",
    "a layer with its own predict": """
class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(1)
    def predict(self, t):
        return self.dense(t)
net = Net()
with tf.GradientTape() as tape:
    loss = net.predict(x)
tape.gradient(loss, net.trainable_variables)
""",
    "a wrapper layer": """
class Twice(layers.Wrapper):
    def call(self, t):
        return self.layer(t) * 2
model = Twice(layers.Dense(1))
with tf.GradientTape() as tape:
    loss = model(x)
tape.gradient(loss, model.trainable_variables)
""",
    "a loop over self.layers": """
class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.a, self.b = layers.Dense(2), layers.Dense(1)
        self.a.build((None, 2))
    def call(self, t):
        for layer in self.layers:
            t = layer(t)
        return t
model = Net()
with tf.GradientTape() as tape:
    loss = model(x)
tape.gradient(loss, model.trainable_variables)
""",
    "a weight read through the list": """
class Net(layers.Layer):
    def build(self, shape):
        self.add_weight(shape=(2,))
    def call(self, t):
        return t * self.weights[0]
model = Net()
with tf.GradientTape() as tape:
    loss = model(x)
tape.gradient(loss, model.trainable_variables)
""",
    "a distribution built once": """
import tensorflow_probability as tfp
law = tfp.distributions.Normal(w, 1.0)
with tf.GradientTape() as tape:
    loss = law.log_prob(x)
tape.gradient(loss, law.trainable_variables)
""",
    "TensorFlow's own NumPy": """
import tensorflow.experimental.numpy as np
with tf.GradientTape() as tape:
    loss = np.mean(np.square(w * x))
tape.gradient(loss, w)
""",
    "an array times a tensor": """
with tf.GradientTape() as tape:
    loss = np.ones(2, "float32") * (w * x) / np.prod(x.shape)
tape.gradient(loss, w)
""",
}
UNPROVEN = {
    "an unknown callee may read the model": """
def step(model, loss_of, x):
    early = model(x)
    with tf.GradientTape() as tape:
        loss = loss_of(x, early)
    return tape.gradient(loss, model.trainable_variables)
""",
    "an unknown callee may hand back its argument": """
def step(model, finish, x):
    with tf.GradientTape() as tape:
        loss = model(x)
    return tape.gradient(finish(loss), model.trainable_variables)
""",
    "a parameter may be a variable": """
def slope(f, point):
    with tf.GradientTape() as tape:
        value = f(point)
    return tape.gradient(value, point)
""",
    "an unknown object may have its own predict": """
def step(model, x):
    with tf.GradientTape() as tape:
        loss = model.predict(x)
    return tape.gradient(loss, model.trainable_variables)
""",
    "another library holds the tape": """
import elsewhere
tape = tf.GradientTape()
elsewhere.start(tape)
loss = w * x
tape.gradient(loss, w)
""",
    "another library holds the variable": """
import elsewhere
elsewhere.register(w)
with tf.GradientTape() as tape:
    loss = elsewhere.loss(x)
tape.gradient(loss, w)
""",
    "PyTorch": """
import torch
class Net(torch.nn.Module):
    def build(self):
        self.half = self.add_weight() * 0.5
    def call(self, t):
        return np.mean(t.numpy()) * self.half
""",
}


@pytest.mark.parametrize("name", WORKING)
def test_working_code_gets_no_finding(name):
    text = HEAD + WORKING[name]
    assert findings(text) == []
    outcome = run(text)
    assert outcome.error is None
    assert outcome.missing and not any(outcome.missing)


@pytest.mark.parametrize("name", UNPROVEN)
def test_a_path_that_may_exist_gets_no_finding(name):
    assert findings(HEAD + UNPROVEN[name]) == []
