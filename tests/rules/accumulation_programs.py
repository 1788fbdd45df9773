"""Repairable programs for test_assign_accumulation.py, which defines `w`, `xs`, `report` and the steps."""

SAFE = {
    "closure": '''
def forward():
    total = tf.Variable(0.0)
    def add(x):
        """One term."""
        total.assign_add((w * x) ** 2)
    for x in xs:
        add(x)
    return total * 1.0
STEPS
''',
    "two accumulators and a counter": """
def forward():
    fit, penalty, count = tf.Variable(0.0), tf.Variable(0.0), tf.Variable(0.0)
    for x in xs:
        fit.assign_add((w * x) ** 2)
        penalty.assign_sub(w * w * x - w * w)
        count.assign_add(1.0)
    return (fit + penalty.read_value()) / count
STEPS
""",
    "one accumulator feeds another": """
def forward():
    total, row = tf.Variable(0.0), tf.Variable(0.0)
    for x in xs:
        row.assign(0)
        for y in xs:
            row.assign_add(w * x + w * y)
        total.assign_add(row.read_value() ** 2)
    return total
STEPS
""",
    "branches and a while loop": """
def forward():
    total, i = tf.Variable(0.0), 0
    while i < 3:
        if xs[i] > 0:
            total.assign_add(w * w)
        else:
            total.assign_sub(w * w * xs[i])
        i += 1
    return total
STEPS
""",
    "dict of accumulators": """
def forward():
    parts = {"fit": tf.Variable(0.0), "size": tf.Variable(0.0)}
    for x in xs:
        parts["fit"].assign_add((w * x) ** 2)
        parts["size"].assign_add(w * w)
    return tf.add_n(list(parts.values()))
STEPS
""",
    "list of accumulators": """
def forward():
    sums = [tf.Variable(0.0) for _ in range(2)]
    for i, x in enumerate(xs):
        sums[i % 2].assign_add((w * x) ** 2)
    return sums[0] + 2 * sums[1]
STEPS
""",
    "comprehension for its effect": """
def forward():
    total = tf.Variable(0.0)
    [total.assign_add((w * x) ** 2) for x in xs]
    return total
STEPS
""",
    "the write is returned": """
def forward():
    total = tf.Variable(0.0)
    total.assign_add(w * w)
    return 2.0 * total.assign_add(w * w)
STEPS
""",
    "the caller reads the value": """
def summed():
    total = tf.Variable(0.0)
    total.assign_add(w * w)
    return total, 3
def forward():
    total, count = summed()
    return total.read_value() / count
STEPS
""",
    "a vector from a list": """
def forward():
    pair = tf.Variable([0.0, 0.0])
    pair.assign([w, 2 * w])
    pair.assign_add([w, w])
    return tf.reduce_sum(pair ** 2)
STEPS
""",
    "made by a factory": """
def zero():
    return tf.Variable(0.0, trainable=False)
def forward():
    total = zero()
    for x in xs:
        total.assign_add((w * x) ** 2)
    return total / 3
STEPS
""",
    "helper shared with a logging total": """
def add(total, x) -> None:
    if x is None:
        return
    total.assign_add((w * x) ** 2)
def forward():
    loss, seen = tf.Variable(0.0), tf.Variable(0.0)
    for x in xs:
        add(loss, x)
        add(x=2 * x, total=seen)
    print(seen.numpy())
    return loss
STEPS
""",
    "helpers in a chain, with two accumulators": """
def add(total, x):
    total.assign_add((w * x) ** 2)
def add_both(first, second, x):
    add(first, x)
    second.assign_add(w * w)
def forward():
    a, b = tf.Variable(0.0), tf.Variable(0.0)
    for x in xs:
        add_both(a, b, x)
    return a + b
STEPS
""",
    "helper that returns its argument": """
class Objective:
    def add(self, total, x):
        total.assign_add((w * x) ** 2)
        return total
def forward():
    total, objective = tf.Variable(0.0), Objective()
    objective.add(total, xs[0])
    loss = objective.add(total, xs[1])
    return loss + total
STEPS
""",
    "helper in another file": {
        "terms.py": """
def add(total, term):
    total.assign_add(term ** 2)
""",
        "program.py": """
import terms
def forward():
    total = tf.Variable(0.0)
    for x in xs:
        terms.add(total, w * x)
    return total
STEPS
""",
    },
    "global that a helper fills": """
total = tf.Variable(0.0)
def add(x):
    total.assign_add((w * x) ** 2)
def forward():
    total.assign(0.0)
    for x in xs:
        add(x)
    return total / 3
STEPS
print(total.numpy())
""",
    "beside an unrelated traced function": """
@tf.function
def double(x):
    return 2 * x
total = tf.Variable(0.0)
def add(x):
    total.assign_add((w * x) ** 2)
def forward():
    total.assign(0.0)
    add(xs[0])
    add(double(xs[1]))
    return total / 2
STEPS
""",
    "a name that was a counter first": """
total = tf.Variable(0)
total.assign_add(1)
print(isinstance(total, tf.Variable))
total = tf.Variable(0.0)
with tf.GradientTape() as tape:
    total.assign_add(w * w)
report(total, tape.gradient(total, w))
""",
    "reset after the step": """
total = tf.Variable(0.0)
for _ in range(2):
    with tf.GradientTape() as tape:
        for x in xs:
            total.assign_add((w * x) ** 2)
    report(total, tape.gradient(total, w))
    total.assign(tf.zeros_like(total))
""",
    "in a checkpoint": """
total = tf.Variable(0.0)
checkpoint = tf.train.Checkpoint(total=total)
for _ in range(2):
    total.assign(0.0)
    with tf.GradientTape() as tape:
        tape.watch(total)
        for x in xs:
            total.assign_add((w * x) ** 2)
    report(total, tape.gradient(total, w))
    print(checkpoint.total.numpy(), total.name)
""",
    "imported by another file": {
        "state.py": """
import tensorflow as tf
total = tf.Variable(0.0)
def show():
    print(total.numpy())
""",
        "program.py": """
from state import show, total
def forward():
    total.assign(0.0)
    for x in xs:
        total.assign_add((w * x) ** 2)
    return total * 1.0
STEPS
show()
""",
    },
    "traced, with an early return and a reader": """
total = tf.Variable(0.0)
peak = tf.Variable(0.0)
def note():
    peak.assign_add(total)
def forward():
    total.assign(0.0)
    for i, x in enumerate(xs):
        total.assign_add((w * x) ** 2)
        note()
        if i == 1:
            return total * 1.0
    return total * 2.0
TRACED_STEPS
print(total.numpy(), peak.numpy())
""",
    "traced over a dataset, reset by a method": """
class Trainer:
    def __init__(self):
        self._total = tf.Variable(0.0, trainable=False)
    def reset(self):
        self._total.assign(0.0)
    def forward(self):
        self.reset()
        total = 3.0
        for x in tf.stack(xs):
            self._total.assign_add((w * x) ** 2)
        return self._total / total
trainer = Trainer()
forward = trainer.forward
TRACED_STEPS
print(trainer._total.numpy())
""",
    "a cache of the last output": """
class Net(tf.Module):
    def __init__(self):
        self.last = tf.Variable(0.0, trainable=False)
    def __call__(self):
        self.last.assign(w * 2.0)
        return tf.square(self.last)
forward = Net()
TRACED_STEPS
print(forward.last.numpy())
""",
    "methods of a plain class": """
class Sum:
    def __init__(self):
        self.total = tf.Variable(0.0)
    def add(self, term):
        self.total.assign_add(term)
    def result(self):
        return self.total.read_value()
def forward():
    terms = Sum()
    for x in xs:
        terms.add((w * x) ** 2)
    return terms.result()
STEPS
""",
    "a Keras weight": """
class Net(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.total = self.add_weight(name="total", shape=(), initializer="zeros", trainable=False)
    def call(self, inputs):
        self.total.assign(tf.cast(tf.constant(0.0, tf.float64), tf.float32))
        for i in range(3):
            self.total.assign_add((w * inputs[i]) ** 2)
        return self.total / 3.0
net = Net()
def forward():
    return net(tf.stack(xs))
STEPS
print(net.total.numpy(), len(net.weights))
""",
    "a dict that a loop resets": """
parts = {name: tf.Variable(0.0) for name in ("fit", "size")}
def forward():
    for part in parts.values():
        part.assign(0.0)
    for x in xs:
        parts["fit"].assign_add((w * x) ** 2)
        parts["size"].assign_add(w * w)
    return parts["fit"] + parts["size"]
STEPS
""",
    "an attribute handed to a helper": """
def add(total, x):
    total.assign_add((w * x) ** 2)
class Trainer:
    def __init__(self):
        self.total = tf.Variable(0.0)
    def forward(self):
        self.total.assign(0.0)
        for x in xs:
            add(self.total, x)
        return self.total / 3
forward = Trainer().forward
STEPS
""",
    "a Keras variable that casts": """
def forward():
    total = tf.keras.Variable(0.0, dtype="float64")
    total.assign_add(w * w)
    return total.value * 2.0
STEPS
""",
}

UNSAFE = {
    "a Keras weight under mixed precision": """
class Net(tf.keras.Model):
    def __init__(self):
        super().__init__(dtype="mixed_float16")
        self.total = self.add_weight(name="total", shape=(), initializer="zeros", trainable=False)
    def call(self, inputs):
        self.total.assign(0.0)
        for _ in range(2):
            self.total.assign_add(w * w)
        return tf.cast(self.total * inputs, tf.float32)
net = Net()
def forward():
    return net(xs[1])
STEPS
""",
    "beside a moving average": """
scale = tf.Variable(1.0)
def forward():
    total = tf.Variable(0.0)
    total.assign_add(w * w)
    scale.assign(0.9 * scale + 0.1 * w)
    return total / scale
STEPS
""",
    "a module loses a saved variable": """
class Sum(tf.Module):
    def __init__(self):
        self.total = tf.Variable(0.0, trainable=False)
    def add(self, term):
        self.total.assign_add(term)
terms = Sum()
def forward():
    terms.total.assign(0.0)
    for x in xs:
        terms.add((w * x) ** 2)
    return terms.total / 3
STEPS
""",
}
