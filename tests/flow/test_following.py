"""The analysis agrees with real TensorFlow on each way in which a value can travel.

Each snippet holds `CUT(...)`. With `tf.identity` there it must be silent and lose nothing. With a real cut
there, it must point at that line, and TensorFlow must return None.
"""

import textwrap

import pytest
from rules.programs import findings, run

HEAD = """\
import collections, contextlib, dataclasses, functools, typing
import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import backend as K, layers
x = tf.constant([[1.0, 2.0], [0.5, -1.0]])
y = tf.constant([[1.0], [0.0]])
w = tf.Variable([0.5, -1.0])
"""


def taped(before, inside, sources="w"):
    body = textwrap.indent(textwrap.dedent(inside).strip("\n"), "    ")
    block = f"with tf.GradientTape() as tape:\n{body}\ntape.gradient(loss, {sources})\n"
    return f"{textwrap.dedent(before)}\n{block}"


def of_model(definition, call="model(x)"):
    return taped(definition, f"loss = tf.reduce_sum({call})", "model.trainable_variables")


def fitted(definition, loss="'mse'"):
    return f"{textwrap.dedent(definition)}\nmodel.compile('sgd', {loss})\nmodel.fit(x, y, verbose=0)\n"


CUT_LAYER = """
class Middle(layers.Layer):
    def call(self, inputs):
        return CUT(inputs)
"""
SNIPPETS = {
    "dict": taped("", "parts = {'a': CUT(w * x), 'b': x}\nloss = sum(v for v in parts.values())"),
    "dict key": taped("", "parts = {'a': CUT(w * x), 'b': w}\nloss = parts['a']"),
    "unpacking": taped("", "first, *rest = [w * 2, CUT(w * x), x]\nloss = rest[0]"),
    "star arguments": taped(
        "def f(*a, **k):\n    return a[1] + k['z']", "loss = f(*[w, CUT(w * x)], **{'z': x})"
    ),
    "closure": taped("def make(v):\n    return lambda t: CUT(t * v)\nf = make(w)", "loss = f(x)"),
    "nonlocal": taped(
        "def f():\n    total = 0.0\n    def add(t):\n        nonlocal total\n        total += CUT(t)\n"
        "    add(w * x)\n    return total",
        "loss = f()",
    ),
    "global": taped("def f():\n    global loss\n    loss = CUT(w * x)", "f()"),
    "partial": taped("def f(a, b):\n    return CUT(a * b)\ng = functools.partial(f, b=w)", "loss = g(x)"),
    "generator": taped(
        "def f():\n    for i in range(2):\n        yield CUT(w * i)\ng = f()", "loss = sum(g)"
    ),
    "lazy comprehension": taped("terms = (CUT(w * t) for t in [1.0, 2.0])", "loss = sum(terms)"),
    "while": taped("", "i, loss = 0, 0.0\nwhile i < 3:\n    loss = loss + CUT(w * x)\n    i += 1"),
    "carried": taped("", "a = loss = x\nfor i in range(100):\n    loss, a = a, CUT(w * x)"),
    "try": taped("", "try:\n    loss = CUT(w * x)\nfinally:\n    pass"),
    "recursion": taped("def f(t, n):\n    return t if n == 0 else f(t * x, n - 1)", "loss = CUT(f(w, 5))"),
    "named tuple": taped(
        "class Pair(typing.NamedTuple):\n    a: object\n    b: object", "loss = Pair(w, b=CUT(w * x)).b"
    ),
    "namedtuple": taped("Pair = collections.namedtuple('Pair', 'a b')", "loss = Pair(w, b=CUT(w * x)).b"),
    "dataclass": taped("@dataclasses.dataclass\nclass Box:\n    a: object", "loss = Box(CUT(w * x)).a"),
    "property": taped(
        "class A:\n    @property\n    def v(self):\n        return CUT(w * x)\nclass B(A):\n    pass",
        "loss = B().v",
    ),
    "super": taped(
        "class A:\n    def f(self, t):\n        return CUT(t)\nclass B(A):\n    def f(self, t):\n"
        "        return super().f(t * w)",
        "loss = B().f(x)",
    ),
    "getattr": taped("class A:\n    pass\na = A()\nsetattr(a, 'v', w)", "loss = CUT(getattr(a, 'v') * x)"),
    "decorator": taped(
        "def log(f):\n    @functools.wraps(f)\n    def inner(*a):\n        return f(*a)\n    return inner\n"
        "@log\ndef f(t):\n    return CUT(t * w)",
        "loss = f(x)",
    ),
    "decorator that adds a path": taped(
        "def scaled(f):\n    def inner(t):\n        return f(t) + CUT(w * 2)\n    return inner\n"
        "@scaled\ndef f(t):\n    return t",
        "loss = f(x)",
    ),
    "cond": taped("", "loss = tf.cond(x[0, 0] > 0, lambda: CUT(w * x), lambda: x)"),
    "while_loop": taped(
        "", "_, loss = tf.while_loop(lambda i, t: i < 2, lambda i, t: (i + 1, CUT(t * w)), [0, x])"
    ),
    "map_fn": taped("", "loss = tf.map_fn(lambda row: CUT(row * w), x)"),
    "scan": taped("", "loss = tf.scan(lambda a, row: a + CUT(row * w), x)"),
    "TensorArray": taped(
        "", "rows = tf.TensorArray(tf.float32, 1).write(0, CUT(w * x))\nloss = rows.stack()"
    ),
    "nest": taped("", "loss = tf.nest.flatten(tf.nest.map_structure(lambda t: CUT(t * x), {'a': w}))"),
    "backend": taped("", "loss = K.mean(K.square(CUT(w * x)))"),
    "persistent attribute tape": """
class Trainer:
    def forward(self):
        with tf.GradientTape() as self.tape:
            self.loss = CUT(w * x)
    def backward(self):
        return self.tape.gradient(self.loss, w)
trainer = Trainer()
trainer.forward()
trainer.backward()
""",
    "context manager": """
@contextlib.contextmanager
def recording():
    with tf.GradientTape() as tape:
        yield tape
with recording() as tape:
    loss = CUT(w * x)
tape.gradient(loss, w)
""",
    "ExitStack": """
with contextlib.ExitStack() as stack:
    tape = stack.enter_context(tf.GradientTape())
    loss = CUT(w * x)
tape.gradient(loss, w)
""",
    "strategy": """
def step(batch):
    with tf.GradientTape() as tape:
        loss = CUT(w * batch)
    tape.gradient(loss, w)
tf.distribute.get_strategy().run(step, args=(x,))
""",
    "dataset": """
for a, b in tf.data.Dataset.from_tensor_slices((x, y)).batch(1):
    with tf.GradientTape() as tape:
        tape.watch(a)
        loss = CUT(a * w) - b
    tape.gradient(loss, a)
""",
    "sequential": of_model(
        CUT_LAYER + "model = keras.Sequential([layers.Dense(2), Middle(), layers.Dense(1)])"
    ),
    "sequential add": of_model(
        CUT_LAYER + "model = keras.Sequential()\nmodel.add(layers.Dense(2))\nmodel.add(Middle())"
    ),
    "functional": of_model(
        CUT_LAYER
        + "i = keras.Input((2,))\nh = Middle()(layers.Dense(2)(i))\n"
        + "model = keras.Model(i, layers.Dense(1)(h))"
    ),
    "two inputs": of_model(
        CUT_LAYER + "a, b = keras.Input((2,)), keras.Input((2,))\n"
        "model = keras.Model([a, b], layers.Add()([Middle()(layers.Dense(2)(a)), layers.Dense(2)(b)]))",
        "model([x, x])",
    ),
    "nested models": of_model(
        CUT_LAYER + "i = keras.Input((2,))\ninner = keras.Model(i, Middle()(layers.Dense(2)(i)))\n"
        "j = keras.Input((2,))\nmodel = keras.Model(j, layers.Dense(1)(inner(j)))"
    ),
    "lambda layer": of_model("model = keras.Sequential([layers.Dense(2), layers.Lambda(lambda t: CUT(t))])"),
    "activation": of_model("def act(t):\n    return CUT(t)\nmodel = layers.Dense(2, activation=act)"),
    "list of layers": of_model(
        """
class Stack(keras.Model):
    def __init__(self, n):
        super().__init__()
        self.blocks = [layers.Dense(2) for _ in range(n)]
    def call(self, t, training=False):
        for i in range(len(self.blocks)):
            t = self.blocks[i](t)
        return CUT(t)
model = Stack(30)
"""
    ),
    "module": of_model(
        """
class Net(tf.Module):
    def __init__(self):
        self.kernels = {name: tf.Variable([1.0, 2.0]) for name in 'ab'}
    def __call__(self, t):
        return CUT(t * self.kernels['a']) + self.kernels['b']
model = Net()
"""
    ),
    "added loss": taped(
        """
class Penalised(layers.Layer):
    def build(self, shape):
        self.v = self.add_weight(shape=(2,))
    def call(self, t):
        self.add_loss(tf.reduce_sum(CUT(self.v * 2)))
        return t
model = keras.Sequential([Penalised(), layers.Dense(1)])
""",
        "loss = tf.reduce_sum(model(x)) + sum(model.losses)",
        "model.trainable_variables",
    ),
    "fit with a loss function": fitted(
        "def error(t, p):\n    return tf.abs(t - CUT(p))\nmodel = keras.Sequential([layers.Dense(1)])",
        "error",
    ),
    "fit with a loss class": fitted(
        "class Error(keras.losses.Loss):\n    def call(self, t, p):\n        return tf.abs(t - CUT(p))\n"
        "model = keras.Sequential([layers.Dense(1)])",
        "Error()",
    ),
    "fit with a loss factory": fitted(
        "def make(k):\n    def error(t, p):\n        return k * CUT(p)\n    return error\n"
        "i = keras.Input((2,))\nmodel = keras.Model(i, layers.Dense(1)(i))",
        "[make(2.0)]",
    ),
}


def program(name, function):
    return HEAD + SNIPPETS[name].replace("CUT(", f"{function}(")


@pytest.mark.parametrize("name", SNIPPETS)
def test_a_live_path_is_silent(name):
    text = program(name, "tf.identity")
    assert findings(text) == []
    outcome = run(text)
    assert (outcome.error, sum(outcome.missing)) == (None, 0)


@pytest.mark.parametrize("name", SNIPPETS)
def test_a_cut_is_found_on_its_line(name):
    text = program(name, "tf.floor")
    line = next(number for number, code in enumerate(text.splitlines(), 1) if "tf.floor(" in code)
    assert [(f.rule, f.location.line) for f in findings(text)] == [("non-differentiable-op", line)]
    assert sum(run(text).missing) > 0
