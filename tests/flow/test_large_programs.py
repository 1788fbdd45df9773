"""The walk's economies must not cost a finding, nor make one."""

import textwrap

import pytest
from rules.programs import findings, laid_out

from gradfix.codemods.check import check
from gradfix.codemods.options import Options
from gradfix.codemods.source.discovery import open_project

HEAD = "import tensorflow as tf\n"
CONFIGURE = "        self.configure(config)\n"
SETUP = "".join(f"        self.option{n} = config.get('option{n}') or {n}\n" for n in range(20))


def marked(program):
    return [number for number, line in enumerate(program.splitlines(), 1) if "# lost here" in line]


def lines(program):
    return [finding.location.line for finding in findings(program)]


@pytest.mark.parametrize("helpers", [0, 15, 100], ids=["small", "over the budget", "far over"])
def test_a_costly_constructor_does_not_hide_a_tape(helpers):
    program = f"""{HEAD}
class Agent(tf.Module):
    def __init__(self, config, network):
        self.network = network
{CONFIGURE * helpers}
    def configure(self, config):
{SETUP}
    def train(self, x):
        with tf.GradientTape() as tape:
            error = self.network(x) - 1
        loss = tf.reduce_mean(error)  # lost here
        return tape.gradient(loss, self.network.trainable_variables)
"""
    assert lines(program) == marked(program)


def test_a_costly_constructor_may_replace_a_default_of_its_class():
    program = f"""{HEAD}
class Agent(tf.Module):
    hard = True
    def __init__(self, config):
{CONFIGURE * 100}
        self.hard = False
    def configure(self, config):
{SETUP}
    def train(self, w):
        with tf.GradientTape() as tape:
            tape.watch(w)
            y = tf.round(w) if self.hard else w * w
        return tape.gradient(y, w)
    @staticmethod
    def pretrain(x, y):
        model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
        model.compile("sgd", lambda truth, guess: tf.round(guess))  # lost here
        model.fit(x, y)
"""
    assert lines(program) == marked(program)


def test_a_costly_method_leaves_the_others_their_object():
    program = f"""{HEAD}
class Agent(tf.Module):
    def __init__(self):
        self.w = tf.Variable(1.0)
        self.scale = tf.exp(self.w)  # lost here
    def configure(self, config):
{SETUP}
    def first(self, config):
{CONFIGURE * 300}
        with tf.GradientTape() as tape:
            y = self.w * self.w
        return tape.gradient(y, self.w)
    def second(self, x):
        with tf.GradientTape() as tape:
            y = self.scale * x
        return tape.gradient(y, self.w)
"""
    assert lines(program) == marked(program)


@pytest.mark.parametrize(("trains", "expected"), [("True", [7]), ("index > 2", [])])
def test_the_place_of_a_cut_in_a_deep_stack_counts(trains, expected):
    program = f"""{HEAD}net = tf.keras.Sequential()
for index in range(23):
    for _ in range(9):
        net.add(tf.keras.layers.Dense(4, trainable={trains}))
    if index == 2:
        net.add(tf.keras.layers.Lambda(lambda t: tf.round(t)))
with tf.GradientTape() as tape:
    loss = net(tf.ones((2, 4)))
tape.gradient(loss, net.trainable_variables)
"""
    assert lines(program) == expected


STACK = f"""{HEAD}
class Block(tf.keras.layers.Layer):
    def __init__(self, config):
        super().__init__()
{SETUP}
    def build(self, shape):
        self.raw = self.add_weight(shape=(1,))
        IN_BUILD
    def call(self, x):
        return x * SCALE

blocks = []
for index in range(20):
    blocks.append(Block(settings))
for step in range(3):
    with tf.GradientTape() as tape:
        x = tf.ones((2, 1))
        LOOP
            x = BLOCK(x)
    grads = tape.gradient(x, [w for block in blocks for w in block.trainable_weights])
    print(tf.add_n(grads))
"""


@pytest.mark.parametrize(
    ("loop", "block"),
    [
        ("for block in blocks:", "block"),
        ("for i in range(20):", "blocks[i]"),
        ("for i in range(len(blocks)):", "blocks[i]"),
    ],
)
def test_a_deep_stack_of_blocks_is_followed(loop, block):
    program = STACK.replace("LOOP", loop).replace("BLOCK", block)
    assert lines(program.replace("IN_BUILD", "").replace("SCALE", "tf.exp(self.raw)")) == []
    faulty = program.replace("IN_BUILD", "self.scale = tf.exp(self.raw)  # lost here")
    assert lines(faulty.replace("SCALE", "self.scale")) == marked(faulty)


def test_a_step_is_followed_whichever_strategy_runs_it():
    program = f"""{HEAD}
w = tf.Variable(1.0)
def squash(x):
    return tf.round(x)  # lost here
def step(f):
    with tf.GradientTape() as tape:
        loss = f(w)
    return tape.gradient(loss, w)
strategy = tf.distribute.MirroredStrategy() if many else tf.distribute.get_strategy()
strategy.run(step, args=(squash,))
"""
    assert lines(program) == marked(program)


def test_a_setting_of_a_built_in_layer_holds_no_weight():
    program = f"""{HEAD}import math
class Attention(tf.keras.layers.MultiHeadAttention):
    def call(self, x):
        return super().call(x, x) / math.sqrt(float(self._key_dim))
layer = Attention(num_heads=2, key_dim=4)
with tf.GradientTape() as tape:
    y = layer(tf.ones((1, 2, 3)))
tape.gradient(y, layer.trainable_weights)
"""
    assert findings(program, strict=True) == []


LADDER = "".join(f"    elif mode == {n}:\n        y = w * {n}\n" for n in range(1, 900))
BUSY = "    for _ in range(4):\n" + "        y = y + helper(w)\n" * 3000


@pytest.mark.parametrize(
    ("body", "wrapped", "place"),
    [
        (f"    if mode == 0:\n        y = w\n{LADDER}", False, "the top level"),
        (f"    if mode == 0:\n        y = w\n{LADDER}", True, "`step`"),
        (BUSY, True, "`step`"),
        ("    y = helper(w)\n", True, None),
    ],
    ids=["long elif", "long elif in a function", "many calls", "small"],
)
def test_a_spent_budget_gives_a_note(body, wrapped, place):
    step = f"y = w = tf.Variable(1.0)\nwith tf.GradientTape() as tape:\n{body}tape.gradient(y, w)\n"
    step = "def step():\n" + textwrap.indent(step, "    ") if wrapped else step
    files = {"big.py": f"{HEAD}def helper(x):\n    return x * x\n{step}", "other.py": "import big\n"}
    with laid_out(files) as root:
        notes = check(open_project([root]), Options()).notes
        assert check(open_project([root / "other.py"]), Options()).notes == ()
    assert [(note.path.name, place in note.message) for note in notes] == [("big.py", True)] * bool(place)


@pytest.mark.parametrize("library", ["numpy", "tensorflow"])
def test_only_a_program_that_leads_to_tensorflow_gets_a_note(library):
    own = "class Net:\n    def gradient(self, y):\n        return y\n"
    work = f"for w in data:\n    if mode == 0:\n        y = w\n{LADDER}Net().gradient(y)\n"
    files = {"big.py": f"from base import *\n{own}{work}", "base.py": f"import {library}  # Not keras.\n"}
    with laid_out(files) as root:
        assert bool(check(open_project([root]), Options()).notes) == (library == "tensorflow")


STEP = f"""{HEAD}def train(loss_of):
    w = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        loss = loss_of(w)
    return tape.gradient(loss, w)
"""
CUT = "lambda w: tf.constant(w.numpy())"


@pytest.mark.parametrize(
    "script",
    [
        f"from step import train\ndef other():\n    pass\n# def comment():\ntrain({CUT})\n",
        f"from step import train as go\nif __name__ == '__main__':\n    go({CUT})\n",
        f"import step\nclass Job:\n    def go(self):\n        step.train({CUT})\nJob().go()\n",
        f"import step\nif True:\n    note = '''\ndef quoted():\n    '''\n    step.train({CUT})\n",
    ],
    ids=["after a function", "renamed", "through a method", "after a string"],
)
def test_a_script_that_reaches_a_gradient_elsewhere_is_not_filtered_out(script):
    found = findings({"step.py": STEP, "program.py": HEAD + script})
    assert [finding.location.path.name for finding in found] == ["program.py"]


def test_the_many_paths_through_residual_blocks_are_not_followed_one_by_one():
    program = f"""{HEAD}import sys
def block(h):
    return h * 2.0 if sys.stdin.readline() else h + 1.0
h = w = tf.Variable(1.0)
with tf.GradientTape() as tape:
    for _ in range(20):
        h = h + block(h)
    loss = tf.sqrt(h).numpy()  # lost here
tape.gradient(loss, w)
"""
    assert lines(program) == marked(program)
