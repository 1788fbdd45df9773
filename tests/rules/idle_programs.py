"""The ends of a training step, for the program in test_none_gradient.py."""

SGD = "tf.keras.optimizers.SGD(0.01)"
ADAM = "tf.keras.optimizers.Adam(0.1)"
MOMENTUM = "tf.keras.optimizers.SGD(0.01, 0.9)"
ASK = "grads = tape.gradient(loss, params)\n"
FILL = ASK + "full = [tf.zeros(2) if g is None else g for g in grads]\n"
APPLY = "optimizer.apply_gradients(zip(grads, params))\n"
CLIP = "grads = [g if g is None else tf.clip_by_norm(g, 1.0) for g in grads]\n"
CLIPPED = ASK + CLIP + APPLY
DESCEND = FILL + "for g, p in zip(full, params):\n    p.assign_sub(0.01 * g)"

# The optimizer, the faulty code, and code that trains as the repair must.
SAFE = {
    "plain SGD in one line": (
        SGD,
        "optimizer.apply_gradients(zip(tape.gradient(loss, params), params))",
        DESCEND,
    ),
    "manual update": (SGD, ASK + "for g, p in zip(grads, params):\n    p.assign(p - 0.01 * g)", DESCEND),
    "asked for in the loop's header": (
        SGD,
        "for g, p in zip(tape.gradient(loss, params), params):\n"
        "    change = 0.01 * g\n    p.assign_sub(change)",
        DESCEND,
    ),
    "unpacked": (
        SGD,
        "dt, dl, dr = tape.gradient(loss, [net.trunk, net.left, net.right])\n"
        "net.trunk.assign_sub(0.01 * dt); net.left.assign_sub(0.01 * dl); net.right.assign_sub(0.01 * dr)",
        DESCEND,
    ),
    "one source": (
        SGD,
        "print(tape.gradient(loss, net.left).numpy())",
        FILL + "print(full[1].numpy())",
    ),
    "sources from a call": (
        SGD,
        "def chosen():\n    print('once')\n    return params\n"
        "print(tf.concat(tape.gradient(loss, chosen()), 0))",
        FILL + "print('once')\nprint(tf.concat(full, 0))",
    ),
    "a tuple of sources": (
        SGD,
        "both = (net.left, net.right)\ngrads = tape.gradient(loss, both)\n"
        "tf.nest.map_structure(lambda p, g: p.assign_sub(0.01 * g), both, grads)",
        FILL + "net.left.assign_sub(0.01 * full[1]); net.right.assign_sub(0.01 * full[2])",
    ),
    "summed for Adam": (
        ADAM,
        ASK + "grads = [a + b for a, b in zip(grads, tape.gradient(penalty, params))]\n" + APPLY,
        FILL + "grads = [a + b for a, b in zip(full, tape.gradient(penalty, params))]\n" + APPLY,
    ),
    "accumulated for Adam": (
        ADAM,
        ASK + "for b, g in zip(buffers, grads):\n    b.assign_add(g)\n"
        "optimizer.apply_gradients(zip(buffers, params))",
        FILL + "for b, g in zip(buffers, full):\n    b.assign_add(g)\n"
        "optimizer.apply_gradients(zip(buffers, params))",
    ),
    "clipped for Adam": (ADAM, ASK + "grads = [tf.clip_by_norm(g, 1.0) for g in grads]\n" + APPLY, CLIPPED),
    "scaled, then clipped, for momentum": (
        MOMENTUM,
        ASK
        + "halved = [g / 2.0 for g in grads]\ngrads = [tf.clip_by_norm(2 * h, 1.0) for h in halved]\n"
        + APPLY,
        CLIPPED,
    ),
    "clipped in place": (
        ADAM,
        ASK + "for i in range(len(grads)):\n    grads[i] = tf.clip_by_norm(grads[i], 1.0)\n" + APPLY,
        CLIPPED,
    ),
    "clipped into pairs": (
        ADAM,
        ASK + "pairs = []\nfor g, p in zip(grads, params):\n    g *= 1.0\n    g = tf.clip_by_norm(g, 1.0)\n"
        "    pairs.append((g, p))\noptimizer.apply_gradients(pairs)",
        CLIPPED,
    ),
    "clipped by a helper": (
        ADAM,
        "def clip(g):\n    size = tf.norm(g)\n    return g / tf.maximum(size, 1.0)\n"
        + ASK
        + "grads = [clip(g) for g in grads]\n"
        + APPLY,
        CLIPPED,
    ),
    "clipped through map": (
        ADAM,
        ASK + "grads = list(map(lambda g: tf.clip_by_norm(g, 1.0), grads))\n" + APPLY,
        CLIPPED,
    ),
    "clipped through tf.nest": (
        ADAM,
        ASK + "grads = tf.nest.map_structure(lambda g: g / tf.maximum(tf.norm(g), 1.0), grads)\n" + APPLY,
        CLIPPED,
    ),
    "weight decay by hand, for Adam": (
        ADAM,
        ASK + "grads = [g + 0.5 * p for g, p in zip(grads, params)]\n" + APPLY,
        ASK + "grads = [g if g is None else g + 0.5 * p for g, p in zip(grads, params)]\n" + APPLY,
    ),
    "made dense and cast for Adam": (
        ADAM,
        ASK + "grads = [tf.convert_to_tensor(g) for g in grads]\n"
        "grads = [tf.cast(g, p.dtype) for g, p in zip(grads, params)]\n" + APPLY,
        ASK + APPLY,
    ),
    "a running sum for Adam": (
        ADAM,
        ASK + "buffers = [b + g for b, g in zip(buffers, grads)]\n"
        "optimizer.apply_gradients(zip(buffers, params))",
        FILL
        + "buffers = [b + g for b, g in zip(buffers, full)]\noptimizer.apply_gradients(zip(buffers, params))",
    ),
    "a sum for Adam in which both terms are None": (
        ADAM,
        ASK + "grads = [a + 0.5 * b for a, b in zip(grads, tape.gradient(loss, params))]\n" + APPLY,
        ASK + "grads = [g if g is None else g + 0.5 * g for g in grads]\n" + APPLY,
    ),
    "logged by the caller": (
        ADAM,
        "def ask():\n    return tape.gradient(loss, params)\ngrads = ask()\nprint(tf.stack(grads))\n" + APPLY,
        FILL + "print(tf.stack(full))\n" + APPLY,
    ),
    "logged beside Adam": (
        ADAM,
        ASK + "print([float(tf.norm(g)) for g in grads])\n" + APPLY,
        FILL + "print([float(tf.norm(g)) for g in full])\n" + APPLY,
    ),
    "logged in a loop beside Adam": (
        ADAM,
        ASK + APPLY + "for g in grads:\n    size = tf.norm(g)\n    print(float(size))",
        FILL + APPLY + "for g in full:\n    print(float(tf.norm(g)))",
    ),
    "logged after clipping": (
        ADAM,
        ASK + "grads = [tf.clip_by_norm(g, 1.0) for g in grads]\n" + APPLY + "print(tf.concat(grads, 0))",
        CLIPPED + "print(tf.concat([tf.zeros(2) if g is None else g for g in grads], 0))",
    ),
    "a global norm by hand": (
        ADAM,
        ASK + "size = tf.sqrt(sum(tf.reduce_sum(g ** 2) for g in grads))\n"
        "grads = [g / tf.maximum(size, 1.0) for g in grads]\n" + APPLY,
        ASK + "grads, _ = tf.clip_by_global_norm(grads, 1.0)\n" + APPLY,
    ),
    "tested in one place and not another": (
        SGD,
        ASK + "print([g is None for g in grads])\nprint(tf.concat(grads, 0))",
        FILL + "print([g is None for g in grads])\nprint(tf.concat(full, 0))",
    ),
    "tested only after the op": (
        ADAM,
        ASK + "grads = [tf.clip_by_norm(g, 1.0) for g in grads]\n"
        "optimizer.build(params)\n"
        "optimizer.apply_gradients((g, p) for g, p in zip(grads, params) if g is not None)",
        CLIPPED,
    ),
}

BY_HAND = (
    "for g, b, p in zip(grads, buffers, params):\n{}    b.assign(0.9 * b + g)\n    p.assign_sub(0.01 * b)"
)
LOGGED = (
    "pairs = list(zip(tape.gradient(loss, params), params))\nfor g, p in pairs:\n    {}print(tf.norm(g))\n"
)
UNSAFE = {
    "momentum by hand": (SGD, ASK + BY_HAND.format(""), ASK + BY_HAND.format("    if g is None: continue\n")),
    "logged from the optimizer's pairs": (
        ADAM,
        LOGGED.format("") + "optimizer.apply_gradients(pairs)",
        LOGGED.format("if g is not None: ") + "optimizer.apply_gradients(pairs)",
    ),
    "flattened for Adam": (
        ADAM,
        ASK + "grads = tf.split(tf.concat(grads, 0), 3)\n" + APPLY,
        FILL + "grads = full\n" + APPLY,
    ),
}

NO_FIX = {
    "a list that must stay in step": (
        ADAM,
        "pairs = list(zip(tape.gradient(loss, params), params))\nsizes = [tf.norm(g) for g, _ in pairs]\n"
        "optimizer.apply_gradients(pairs)",
    ),
    "a jacobian of Keras weights": (SGD, "print(tf.concat(tape.jacobian(loss, params), 0))"),
}

CLEAN = {
    "Adam takes None": (ADAM, ASK + APPLY),
    "momentum takes None": (MOMENTUM, ASK + APPLY),
    "weight decay takes None": ("tf.keras.optimizers.SGD(0.01, weight_decay=0.1)", ASK + APPLY),
    "settings from elsewhere": ("tf.keras.optimizers.SGD(**vars(tf.compat.v1.flags.FLAGS))", ASK + APPLY),
    "the global norm takes None": (ADAM, ASK + "grads, size = tf.clip_by_global_norm(grads, 1.0)\n" + APPLY),
    "passed on": (ADAM, CLIPPED),
    "filtered": (
        SGD,
        ASK + "optimizer.apply_gradients((g, p) for g, p in zip(grads, params) if g is not None)",
    ),
    "filtered by a function": (
        SGD,
        ASK + "print(tf.concat(list(filter(lambda g: g is not None, grads)), 0))",
    ),
    "filled": (SGD, DESCEND),
    "filled in place": (
        SGD,
        ASK + "for i, g in enumerate(grads):\n    if g is None:\n        grads[i] = tf.zeros(2)\n" + APPLY,
    ),
    "filled by a helper": (
        SGD,
        "def full(g, p):\n    if g is None:\n        return p * 0\n    return g\n"
        + ASK
        + "grads = list(map(full, grads, params))\n"
        + APPLY,
    ),
    "tested by index": (
        SGD,
        ASK + "for i in range(len(params)):\n    if grads[i] is not None:\n"
        "        params[i].assign_sub(grads[i])",
    ),
    "tested by type": (
        SGD,
        ASK + "for g in grads:\n    if isinstance(g, tf.Tensor):\n        print(g * 2)\n"
        "    if tf.is_tensor(g):\n        print(g * 3)",
    ),
    "tested all at once": (
        SGD,
        ASK + "if all(g is not None for g in grads):\n    print(tf.concat(grads, 0))",
    ),
    "skipped all at once": (SGD, ASK + "if any(g is None for g in grads):\n    continue\n" + APPLY),
    "caught": (
        SGD,
        ASK + "for g in grads:\n    try:\n        print(g * 2)\n    except TypeError:\n        pass",
    ),
    "only the head in use": (
        SGD,
        "used = [net.trunk, head]\ngrads = tape.gradient(loss, used)\nprint(grads)",
    ),
}
