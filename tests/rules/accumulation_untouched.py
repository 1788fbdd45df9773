"""Programs that no fix changes. test_assign_accumulation.py defines `w`, `xs`, `report` and the steps."""

# A part of the advice, and the program.
NO_FIX = {
    "carried state": (
        "from one step to the next",
        """
state = tf.Variable(0.0)
def forward():
    state.assign(tf.tanh(state + w))
    return state ** 2
STEPS
""",
    ),
    "never reset": (
        "from one step to the next",
        """
total = tf.Variable(0.0)
def step():
    with tf.GradientTape() as tape:
        total.assign_add(w * w)
    return tape.gradient(total, w)
""",
    ),
    "slice writes": (
        "tf.stack",
        """
def forward():
    out = tf.Variable(tf.zeros(3))
    for i, x in enumerate(xs):
        out[i].assign(w * x)
    return tf.reduce_sum(out)
STEPS
""",
    ),
    "only one of two could be repaired": (
        "tf.stack",
        """
def forward():
    total, out = tf.Variable(0.0), tf.Variable(tf.zeros(3))
    total.assign_add(w * w)
    out.scatter_nd_add([[0]], [w * w])
    return total + tf.reduce_sum(out)
STEPS
""",
    ),
    "a metric as the loss": (
        "keep the metric for reporting",
        """
def forward():
    mean = tf.keras.metrics.Mean()
    mean.update_state(w * w)
    return mean.result()
STEPS
""",
    ),
    "a generated kernel": (
        "forward pass",
        """
layer = tf.keras.layers.Dense(1)
layer.build((None, 1))
def forward():
    layer.kernel.assign(w * tf.ones((1, 1)))
    return layer(tf.ones((1, 1)))
STEPS
""",
    ),
    "traced, and filled by another function": (
        "returning it",
        """
total = tf.Variable(0.0)
def add(x):
    total.assign_add((w * x) ** 2)
    return total * 1.0
def forward():
    total.assign(0.0)
    add(xs[0])
    return add(xs[1])
TRACED_STEPS
""",
    ),
    "another name sees the later writes": (
        "returning it",
        """
def forward():
    total = tf.Variable(0.0)
    logs = {"loss": total}
    total.assign_add(w * w)
    return logs["loss"] * 1.0
STEPS
""",
    ),
    "a helper with a result of its own": (
        "returning it",
        """
def add(total, x):
    total.assign_add((w * x) ** 2)
    return x
def forward():
    total = tf.Variable(0.0)
    print(add(total, xs[0]))
    return total
STEPS
""",
    ),
    "a traced function reads it": (
        "returning it",
        """
total = tf.Variable(0.0)
def add(x):
    total.assign_add((w * x) ** 2)
def doubled():
    return 2 * total
show = tf.function(doubled)
def forward():
    total.assign(0.0)
    add(xs[0])
    return total / 2
STEPS
print(show())
""",
    ),
    "written in a lambda": (
        "returning it",
        """
def forward():
    total = tf.Variable(0.0)
    tf.cond(w > 0, lambda: total.assign_add(w * w), lambda: total.assign_sub(w))
    return total
STEPS
""",
    ),
    "filled by a layer, which Keras traces": (
        "returning it",
        """
class Block(tf.keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.extra = tf.Variable(0.0, trainable=False)
    def call(self, x):
        self.extra.assign_add(w * x)
        return x
block = Block()
def forward():
    block.extra.assign(0.0)
    block(xs[0])
    return block.extra * 1.0
STEPS
""",
    ),
}

CLEAN = {
    "a moving average beside the loss": """
baseline = tf.Variable(0.0)
def forward():
    baseline.assign(0.9 * baseline + 0.1 * w)
    return (w - baseline) ** 2
STEPS
""",
    "detached on purpose": """
kept = tf.Variable(0.0)
def forward():
    kept.assign(tf.stop_gradient(w * 2))
    return kept * w
STEPS
""",
    "a gradient buffer": """
buffer = tf.Variable(0.0)
for x in xs:
    with tf.GradientTape() as tape:
        loss = (w * x) ** 2
    buffer.assign_add(tape.gradient(loss, w))
w.assign_sub(0.1 * buffer)
""",
    "state stored after its use": """
state = tf.Variable(0.0)
def forward():
    new = tf.tanh(state + w)
    state.assign(new)
    return new ** 2
STEPS
""",
}
