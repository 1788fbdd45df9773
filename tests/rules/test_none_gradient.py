"""Each program trains a trunk and, in turn, one of two heads. A repair must train like its reference."""

import textwrap

import pytest
from rules.idle_programs import ADAM, CLEAN, NO_FIX, SAFE, SGD, UNSAFE
from rules.programs import MAIN, findings, fixed, laid_out, run

from gradfix.codemods.check import check
from gradfix.codemods.options import Evidence, Options
from gradfix.codemods.source.discovery import open_project

RULE = "none-gradient"
WIDE = {"select": frozenset({RULE})}
TEMPLATE = """\
import tensorflow as tf

class Net(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.trunk = self.add_weight(name="trunk", shape=(2,), initializer="ones")
        self.left = self.add_weight(name="left", shape=(2,), initializer="ones")
        self.right = self.add_weight(name="right", shape=(2,), initializer="ones")

net = Net()
params = net.trainable_variables
buffers = [tf.Variable(tf.zeros(2)) for _ in params]
optimizer = {optimizer}
for step in range(4):
    with tf.GradientTape(persistent=True) as tape:
        head = net.left if step % 2 else net.right
        loss = tf.reduce_sum((net.trunk * head * [1.0, 2.0] - 3.0) ** 2)
        penalty = tf.reduce_sum(net.trunk ** 2 + net.left ** 2 + net.right ** 2)
{body}
print([p.numpy().round(4).tolist() for p in params])
"""


def program(optimizer, body):
    return TEMPLATE.format(optimizer=optimizer, body=textwrap.indent(textwrap.dedent(body).strip(), "    "))


def assert_trains_like(after, reference, keras=3):
    assert findings(after) == []
    new, wanted = run(after, keras), run(reference, keras)
    assert (new.error, wanted.error) == (None, None)
    assert new.stdout == wanted.stdout


@pytest.mark.parametrize("name", SAFE)
def test_safe_fix_trains_like_the_reference(name):
    optimizer, body, reference = SAFE[name]
    before = program(optimizer, body)
    assert {finding.rule for finding in findings(before)} == {RULE}
    assert_trains_like(fixed(before), program(optimizer, reference))


@pytest.mark.parametrize("name", UNSAFE)
def test_a_guess_needs_unsafe(name):
    optimizer, body, reference = UNSAFE[name]
    before = program(optimizer, body)
    assert fixed(before) == before
    assert_trains_like(fixed(before, unsafe=True), program(optimizer, reference))


@pytest.mark.parametrize("name", NO_FIX)
def test_advice_where_no_rewrite_is_right(name):
    (found,) = findings(program(*NO_FIX[name]))
    assert (found.rule, found.fix) == (RULE, None)
    assert "None" in found.advice


@pytest.mark.parametrize("name", CLEAN)
def test_look_alike_is_left_alone_even_when_selected(name):
    assert findings(program(*CLEAN[name])) == []
    assert findings(program(*CLEAN[name]), **WIDE) == []


def test_zeros_would_have_changed_what_adam_does():
    passed_on = run(fixed(program(ADAM, SAFE["clipped for Adam"][1])))
    as_for_sgd = fixed(program(SGD, SAFE["clipped for Adam"][1]))
    assert "zeros_like" in as_for_sgd
    filled = run(as_for_sgd.replace(SGD, ADAM))
    assert (passed_on.error, filled.error) == (None, None)
    assert passed_on.stdout != filled.stdout


PLAIN = """\
import tensorflow as tf
a, b = tf.Variable(1.0), tf.Variable(2.0)
with tf.GradientTape() as tape:
    loss = {loss}
{request}
a.assign_sub(da)
b.assign_sub(db)
"""
REQUEST = "da, db = tape.gradient(loss, [a, b])"
ZERO = "unconnected_gradients=tf.UnconnectedGradients.ZERO"


def test_a_connected_source_is_reported_only_when_selected():
    text = PLAIN.format(loss="a * b", request=REQUEST)
    assert findings(text) == []
    assert [finding.location.line for finding in findings(text, **WIDE)] == [5]


def test_an_unused_source_is_filled_only_when_selected():
    text = PLAIN.format(loss="a * a", request=REQUEST)
    assert [finding.rule for finding in findings(text)] == ["unused-source"]
    assert fixed(text, unsafe=True) == text
    assert run(text).error
    assert run(fixed(text, **WIDE)).error is None


def test_a_cut_is_never_covered():
    text = PLAIN.format(loss="a * tf.round(b)", request=REQUEST)
    assert [finding.rule for finding in findings(text)] == ["non-differentiable-op"]
    assert findings(text, **WIDE) == []


def test_an_idle_source_beside_an_unused_one_waits_for_it():
    body = """
        grads = tape.gradient(loss, params + [buffers[0]])
        print(tf.concat(grads, 0))
    """
    found = {finding.rule: finding for finding in findings(program(SGD, body))}
    assert found.keys() == {RULE, "unused-source"}
    assert found[RULE].fix is None


@pytest.mark.parametrize(("line", "count"), [(5, 1), (6, 0)])
def test_a_run_can_show_that_a_source_is_idle(line, count):
    with laid_out(PLAIN.format(loss="a * b", request=REQUEST)) as root:
        options = Options(evidence=frozenset({Evidence(RULE, root / MAIN, line)}))
        assert len(check(open_project([root]), options).findings) == count


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(loss, [a, b])", f"(loss, [a, b], {ZERO})"),
        ("(loss, (a, b),)", f"(loss, (a, b), {ZERO},)"),
        ("(loss, ([a, b]))", f"(loss, ([a, b]), {ZERO})"),
        ("(loss, [a, b], unconnected_gradients='none')", f"(loss, [a, b], {ZERO})"),
        ("(\n    loss,\n    [a, b],  # both\n)", f"(\n    loss,\n    [a, b],  # both\n    {ZERO},\n)"),
        ("(\n    loss, [a, b]  # both\n)", f"(\n    loss, [a, b], {ZERO}  # both\n)"),
    ],
)
def test_the_keyword_fits_into_the_call(old, new):
    before, after = (PLAIN.format(loss="a * a", request=f"da, db = tape.gradient{c}") for c in (old, new))
    assert fixed(before, **WIDE) == after


def test_a_jacobian_gets_zeros_of_its_own_shape():
    text = """\
        import tensorflow as tf
        a, b = tf.Variable([1.0, 2.0]), tf.Variable([1.0, 2.0, 3.0])
        with tf.GradientTape() as tape:
            out = a * a
        print(tf.concat(tape.jacobian(out, [a, b]), axis=1).shape)
    """
    assert run(fixed(text, **WIDE)).stdout == "(2, 5)\n"


def test_gradients_that_leave_the_function_keep_their_none():
    text = """\
        import tensorflow as tf
        def clipped(model, x):
            with tf.GradientTape() as tape:
                loss = model(x)
            return [tf.clip_by_norm(g, 1.0) for g in tape.gradient(loss, model.trainable_variables)]
    """
    assert "None if g is None else tf.clip_by_norm" in fixed(text, unsafe=True, **WIDE)
    assert fixed(text, **WIDE) == textwrap.dedent(text)


LAYERED = """\
import tensorflow as tf
trunk, heads = tf.keras.layers.Dense(2), [tf.keras.layers.Dense(1), tf.keras.layers.Dense(1)]
x = tf.ones((1, 2))
for head in heads:
    head(trunk(x))
params = trunk.trainable_weights + heads[0].trainable_weights + heads[1].trainable_weights
sums = [tf.zeros_like(p) for p in params]
optimizer = tf.keras.optimizers.Adam()
for step in range(10):
    with tf.GradientTape() as tape:
        loss = heads[step % 2](trunk(x))
    grads = tape.gradient(loss, params)
    for i in range(len(params)):
        {}
    optimizer.apply_gradients(zip({}, params))
"""


@pytest.mark.parametrize(
    ("update", "applied", "repair"),
    [
        ("sums[i] += grads[i]", "sums", "tf.zeros_like(v) if g is None"),
        ("grads[i] = tf.clip_by_norm(grads[i], 1.0)", "grads", "None if grads[i] is None"),
    ],
)
def test_a_loop_by_index_over_built_in_layers(update, applied, repair):
    after = fixed(LAYERED.format(update, applied))
    assert repair in after
    assert findings(after) == []
    assert (run(after).error, run(after, keras=2).error) == (None, None)


@pytest.mark.parametrize(
    "update",
    [
        "if k == 0:\n        ws[0].assign_sub(grads[0])\n    else:\n        ws[1].assign_sub(grads[1])",
        "ws[k].assign_sub(grads[k])",
        "tf.keras.optimizers.SGD().apply_gradients([(grads[k], ws[k])])",
    ],
)
@pytest.mark.parametrize("steps", [2, 100])
def test_only_the_gradient_in_use_is_read(update, steps):
    text = (
        "import tensorflow as tf\nws = [tf.Variable(1.0), tf.Variable(2.0)]\n"
        f"for step in range({steps}):\n    k = step % 2\n    with tf.GradientTape() as tape:\n"
        "        loss = ws[0] ** 2 if k == 0 else ws[1] ** 2\n"
        f"    grads = tape.gradient(loss, ws)\n    {update}\n"
    )
    assert findings(text) == []


def test_a_method_of_the_gradient_is_not_what_gets_tested():
    text = """\
        import tensorflow as tf
        def step(model, optimizer, x):
            with tf.GradientTape() as tape:
                loss = model(x)
            grads = [g.numpy() * 2 for g in tape.gradient(loss, model.trainable_variables)]
            optimizer.apply_gradients(zip(grads, model.trainable_variables))
    """
    assert "[None if g is None else g.numpy() * 2 for" in fixed(text, **WIDE)
