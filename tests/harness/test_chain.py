"""Each link of the chain, by the run alone: kept, listed, reached, usable, applied. And later phases."""

import math

import pytest
from descent import troubles, verify

from gradfix.harness import report
from gradfix.harness.verdict import failing_on_warnings

FAULTS = {
    "error recreated-weight: a layer": """
        w = weight()
        def loss():
            return error(Dense(2)(x) @ w)  # here
        descend(loss, [w])
    """,
    "error recreated-weight: a variable": """
        w = weight()
        def loss():
            mixer = tf.Variable(tf.random.normal((2, 2)))  # here
            return error(x @ mixer @ w)
        descend(loss, [w])
    """,
    "warning recreated-weight: a constant start in the forward pass": """
        w = weight()
        for _ in range(4):
            with tf.GradientTape() as tape:
                bias = tf.Variable([0.0])  # here
                loss = error(x @ w + bias)
            for one, gradient in zip([w, bias], tape.gradient(loss, [w, bias])):
                one.assign_sub(0.05 * gradient)
    """,
    "warning recreated-weight: trained beside a weight that lasts": """
        w = weight()
        for _ in range(4):
            bias = tf.Variable([0.0])  # here
            descend(lambda: error(x @ w + bias), [w, bias], 1)
    """,
    "warning recreated-weight: one helper trains two lists in turn": """
        critic, maker = weight(), weight()
        for _ in range(4):
            bias = tf.Variable([0.0])  # here
            descend(lambda: error(x @ critic), [critic], 1)
            descend(lambda: error(x @ maker + bias), [maker, bias], 1)
    """,
    "warning recreated-weight: no weight lasts": """
        for _ in range(4):
            w = tf.Variable(tf.random.normal((2, 1)))  # here
            descend(lambda: error(x @ w), [w], 1)
    """,
    "warning recreated-weight: a layer before the tape, in no list": """
        w = weight()
        for _ in range(4):
            norm = keras.layers.LayerNormalization()  # here
            descend(lambda: error(norm(x) @ w), [w], 1)
    """,
    "error recreated-weight: a built model refuses it": """
        class Model(keras.Model):
            def call(self, v):
                self.last = Dense(1)  # here
                return self.last(v)
        model = Model()
        model(x), model(x)
    """,
    "warning untracked-weight: built in a graph": """
        body = net()
        head = Dense(1)  # here
        tf.function(lambda: descend(lambda: error(head(body(x))), body.trainable_variables, 2))()
    """,
    "error untracked-weight: in a plain object": """
        class Gate:
            def __init__(self):
                self.inner = Dense(2)
        class Model(keras.Model):
            def __init__(self):
                super().__init__()
                self.gate = Gate()  # here
                self.last = Dense(1)
            def call(self, v):
                return self.last(self.gate.inner(v))
        model = Model()
        model(x)
        descend(lambda: error(model(x)), model.trainable_variables)
    """,
    "error untracked-weight: an empty list": """
        w = weight()
        with tf.GradientTape() as tape:
            loss = error(x @ w)
        keras.optimizers.SGD().apply_gradients(zip(tape.gradient(loss, []), []))  # here
    """,
    "warning untracked-weight: left out of the list": """
        encoder = net(2)
        decoder = net()  # here
        descend(lambda: error(decoder(encoder(x))), encoder.trainable_variables)
    """,
    "warning untracked-weight: only clipped": """
        w = weight()
        gain = tf.Variable(3.0)  # here
        for _ in range(4):
            descend(lambda: error(gain * x @ w), [w], 1)
            gain.assign(tf.clip_by_value(gain, 0.0, 2.0))
    """,
    "warning untracked-weight: drawn at random": """
        w = weight()
        bias = tf.Variable([0.0])  # here
        bias.assign(tf.random.normal([1]))
        descend(lambda: error(x @ w + bias), [w])
    """,
    "warning untracked-weight: a network beside a coefficient": """
        rate = tf.Variable(0.3)
        field = net()  # here
        descend(lambda: error(rate * field(x)), [rate])
    """,
    "warning untracked-weight: a network after a plain kernel": """
        kernel = tf.Variable(tf.eye(2))
        head = net()  # here
        descend(lambda: error(head(tf.tanh(x @ kernel))), [kernel])
    """,
    "error derived-weight: the weight is let go": """
        class Masked(tf.Module):
            def __init__(self):
                self.last, self.first = weight(), tf.Variable(tf.ones((2, 2)))
                self.first = self.first * tf.eye(2)  # here
        model = Masked()
        descend(lambda: error(x @ model.first @ model.last), model.trainable_variables)
    """,
    "error frozen-weight: nothing is left": """
        model = net()
        model.trainable = False  # here
        model.compile("sgd", "mse")
        model.train_on_batch(x, y)
    """,
    "error frozen-weight: thawed after the first fit": """
        model = net()
        model.layers[0].trainable = False
        model.compile("sgd", "mse")
        model.fit(x, y, epochs=10**6, verbose=0)
        model.layers[0].trainable = True  # here
        model.fit(x, y, epochs=10**6, verbose=0)
    """,
    "error missing-loss: no labels": """
        model = net()
        model.compile("sgd", "mse")
        model.fit(x, verbose=0)  # here
    """,
    "error copied-weight: set_weights": """
        model, twin = net(), net()
        def loss():
            twin.set_weights(model.get_weights())  # here
            return error(twin(x))
        descend(loss, model.trainable_variables)
    """,
    "error numpy-in-tape: the loss is a NumPy number": """
        w = weight()
        def loss():
            return np.mean(x @ w)  # here
        descend(loss, [w])
    """,
    "warning numpy-in-tape: a dead term": """
        w = weight()
        def loss():
            values = np.tanh(x @ w)  # here
            return error(x @ w) + 0.1 * tf.reduce_sum(tf.abs(values))
        descend(loss, [w])
    """,
    "error unused-source: a dropped value": """
        w, mixer = weight(), tf.Variable(tf.eye(2))
        def loss():
            mixed = x @ mixer
            mixed = tf.tanh(mixed)  # here
            return error(x @ w)
        descend(loss, [w, mixer])
    """,
    "error zero-gradient: a softmax over one unit": """
        w = weight()
        def loss():
            chance = tf.nn.softmax(x @ w)  # here
            return error(chance)
        descend(loss, [w])
    """,
    "warning zero-gradient: for good": """
        w = weight()
        def loss():
            return tf.nn.relu(-0.15 - tf.reduce_sum(w))  # here
        descend(loss, [w], 30)
    """,
    "error non-finite-gradient: a root at zero": """
        w = weight()
        def loss():
            length = tf.sqrt(tf.reduce_sum((w - w) ** 2))  # here
            return error(x @ w) + length
        tf.function(descend)(loss, [w], 2)
    """,
    "error non-finite-gradient: labels masked too late": """
        w, labels = weight(), tf.constant([[np.nan], [1.0], [0.0], [2.0]])
        def loss():
            squares = tf.square(x @ w - labels)  # here
            return tf.where(tf.math.is_nan(labels), 0.0, squares)
        descend(loss, [w])
    """,
    "warning zero-gradient: only rounding gets through": """
        w, query = weight(), weight()
        def loss():
            attention = tf.nn.softmax(x @ query)  # here
            return error(attention * (x @ w))
        descend(loss, [w, query])
    """,
    "error recreated-weight: a model for each step": """
        while True:
            layer = Dense(1)  # here
            layer.build((None, 2))
            descend(lambda: error(layer(x)), layer.trainable_variables, 1)
    """,
    "warning unapplied-gradient: to a copy": """
        w, copy = weight(), weight()
        for _ in range(4):
            with tf.GradientTape() as tape:
                loss = error(x @ w)
            gradient = tape.gradient(loss, w)
            copy.assign_sub(0.1 * gradient)  # here
    """,
    "error non-differentiable-op: after 250 steps of another call": """
        critic, maker = weight(), weight()
        for step in range(10**6):
            descend(lambda: x @ critic, [critic], 1)
            if step > 250:
                descend(lambda: tf.round(maker), [maker], 1)  # here
    """,
}
ON_KERAS_2 = [case for case in FAULTS if "frozen" in case or "labels" in case or "plain object" in case]

SOUND = {
    "a target network": """
        w, target = weight(), weight()
        target.assign(w)
        descend(lambda: error(x @ w - x @ target), [w])
    """,
    "an image, scored by a network": """
        judge, image = net(), tf.Variable(x)
        descend(lambda: error(judge(tf.tanh(image))) + tf.reduce_sum(image**2), [image])
    """,
    "a decay, a running maximum and a multiplier that is clipped": """
        w, heat, most, price = weight(), tf.Variable(1.0), tf.Variable(9.0), tf.Variable(1.0)
        for _ in range(4):
            descend(lambda: price * error(heat * x @ w) / most, [w], 1)
            heat.assign(tf.maximum(heat * 0.9, 0.1))
            most.assign(tf.maximum(most, error(x @ w)))
            price.assign(tf.maximum(price, 0.0))
            price.assign_add(0.01)
    """,
    "a head that joins at step 50": """
        w, head, steps = weight(), weight(), iter(range(60))
        descend(lambda: error(x @ w) + (error(x @ head) if next(steps) >= 50 else 0), [w, head], 60)
    """,
    "an actor and a critic with one list": """
        policy, value = weight(), weight()
        for _ in range(3):
            action = tf.constant((x @ policy).numpy())
            with tf.GradientTape(persistent=True) as tape:
                losses = error(x @ policy), error(x @ value * action)
            policy.assign_sub(0.1 * tape.gradient(losses[0], [policy, value])[0])
            value.assign_sub(0.1 * tape.gradient(losses[1], [policy, value])[1])
    """,
    "prices in the hundreds of thousands": """
        w = weight()
        descend(lambda: error(x @ w - 450_000), [w])
    """,
    "an ensemble whose members are made on first use and trained in turn": """
        members = {}
        for step in range(36):
            if step % 6 not in members:
                members[step % 6] = net()
            member = members[step % 6]
            descend(lambda: error(member(x)), member.trainable_variables, 1)
    """,
    "accumulation": """
        w, total = weight(), 0
        for step in range(1, 10**6):
            with tf.GradientTape() as tape:
                loss = error(x @ w)
            total += tape.gradient(loss, w)
            if step % 20 == 0:
                w.assign_sub(1e-3 * total)
    """,
    "loss scaling by hand": """
        w, scale = weight(), 2.0**20
        while True:
            with tf.GradientTape() as tape:
                loss = scale * error(tf.cast(tf.cast(x @ w, tf.float16), tf.float32))
            gradient = tape.gradient(loss, w) / scale
            if np.isfinite(gradient).all():
                w.assign_sub(0.01 * gradient)
            else:
                scale /= 2
    """,
    "a bias that cancels, and an adapter that starts at zero": """
        w, bias, up = weight(), tf.Variable([0.0]), tf.Variable([[0.0]])
        critic = lambda v: tf.reduce_mean(v @ w @ up + bias)
        descend(lambda: critic(x) - critic(x + 1), [w, bias, up])
    """,
    "a new copy for each task": """
        w = weight()
        for _ in range(4):
            copy = tf.Variable(w)
            descend(lambda: error(x @ copy), [copy], 1)
            w.assign(0.5 * (w + copy))
    """,
    "a GAN that toggles its critic, and reads its history": """
        maker, critic = Dense(2), keras.Sequential([keras.Input((2,)), Dense(1)])
        critic.compile("sgd", "mse")
        losses = critic.fit(x, y, epochs=8, verbose=0).history["loss"]
        print(losses[7])
        critic.trainable = False
        both = keras.Sequential([maker, critic])
        both.compile("sgd", "mse")
        for _ in range(3):
            both.train_on_batch(x, y)
            critic.trainable = True
            critic.train_on_batch(x, y)
            critic.trainable = False
    """,
}


@pytest.mark.usefixtures("no_static_help")
@pytest.mark.parametrize(
    ("bench", "case"),
    [("keras3", case) for case in FAULTS]
    + [("keras2", case) for case in ON_KERAS_2]
    + [(other, case) for other in ("oldest", "newest") for case in FAULTS if "refuses" not in case],
    indirect=["bench"],
)
def test_a_broken_link_is_named(bench, case):
    level, rule = case.partition(":")[0].split()
    result = verify(bench, FAULTS[case])
    assert troubles(result) == {(level, rule, bench.line("# here"))}, bench.output
    assert result.verdict == ("missing" if level == "error" else "ok")
    assert failing_on_warnings(result).verdict == "missing"


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_program_neither_fails_nor_warns(bench, case):
    result = verify(bench, SOUND[case])
    assert (failing_on_warnings(result).verdict, troubles(result)) == ("ok", set()), bench.output


def test_a_new_variable_for_each_step_is_not_said_to_learn(bench):
    code = """
        w = weight()
        for _ in range(4):
            noise = tf.Variable(tf.random.normal((4, 2)))  # here
            descend(lambda: -error((x + noise) @ w), [noise], 1)
            attack = x + noise
            descend(lambda: error(attack @ w), [w], 1)
    """
    result = verify(bench, code)
    assert report.summary(result) == "Verified over 3 steps: 1 weight learns."
    (note,) = result.notes
    assert "not shown to learn: `noise`" in note and f"program.py:{bench.line('# here')}:" in note


def test_weights_that_fit_builds_are_seen_to_move(bench):
    code = "model = keras.Sequential([Dense(1)])\nmodel.compile('sgd', 'mse')\nmodel.fit(x, y, epochs=3)"
    assert report.summary(verify(bench, code)) == "Verified over 3 steps: 2 weights learn."


def test_a_weight_says_how_far_it_moved(bench):
    code = "w, scale = weight(), weight()\nscale.assign(w)\ndescend(lambda: w * scale, [w], 2)"
    result = verify(bench, code)
    learner, fixed = result.sources
    length = math.hypot(0.43, 0.71)
    assert (learner.size, learner.moved) == pytest.approx((length, 2 * 0.05 * length))
    assert [step for step, _ in learner.norms] == [1, 2]
    assert (fixed.status, fixed.moved) == ("fixed", 0)
    assert report.summary(result) == "Verified over 2 steps: 1 weight learns."


@pytest.mark.usefixtures("no_static_help")
def test_all_steps_explains_a_late_nan(bench):
    code = """
        w = weight()
        @tf.function
        def step(left):
            descend(lambda: error(x @ w) + tf.sqrt(left * tf.reduce_sum(w**2)), [w], 1)  # here
        for left in tf.range(400.0, -5, -1):
            step(left)
    """
    assert verify(bench, code).verdict == "ok"
    result = verify(bench, code, steps=math.inf)
    assert troubles(result) == {("error", "non-finite-gradient", bench.line("# here"))}
    assert "first on step 401" in result.failures[0].message and len(result.failures[0].norms) < 80
