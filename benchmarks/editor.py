"""The language server's time from an edit to its diagnostics, and its memory over many edits.

Run it as `python benchmarks/editor.py [--edits N]`. It exits 1 if a target is missed.
"""

import argparse
import ast
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

LINES = 2000
TARGETS = {"edit_to_diagnostics": 10.0, "memory_growth": 1.1}

HEADER = '''\
"""Sequence models and their training loops."""

import numpy as np
import tensorflow as tf
from tensorflow import keras

DROPOUT = 0.1
'''

MODEL = '''

class Attention{n}(keras.layers.Layer):
    """Scaled dot-product attention with a learned gate."""

    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.units = units
        self.query = keras.layers.Dense(units)
        self.key = keras.layers.Dense(units)
        self.dropout = keras.layers.Dropout(DROPOUT)

    def build(self, input_shape):
        self.kernel = self.add_weight(name="kernel", shape=(input_shape[-1], self.units))
        self.gate = self.add_weight(name="gate", shape=(self.units,), initializer="ones")

    def call(self, inputs, mask=None, training=False):
        scores = tf.matmul(self.query(inputs), self.key(inputs), transpose_b=True)
        scores = scores / np.sqrt(self.units)
        if mask is not None:
            scores += (1.0 - tf.cast(mask[:, None, :], scores.dtype)) * -1e9
        weights = self.dropout(tf.nn.softmax(scores, axis=-1), training=training)
        return tf.matmul(weights, inputs @ self.kernel) * tf.sigmoid(self.gate)

    def get_config(self):
        return {{**super().get_config(), "units": self.units}}


class Classifier{n}(keras.Model):
    """Embeds tokens, attends to them and pools the result."""

    def __init__(self, vocabulary, classes, units={units}):
        super().__init__()
        self.embedding = keras.layers.Embedding(vocabulary, units)
        self.blocks = [Attention{n}(units) for _ in range(2)]
        self.norm = keras.layers.LayerNormalization(epsilon=1e-6)
        self.head = keras.layers.Dense(classes)

    def call(self, tokens, training=False):
        hidden = self.embedding(tokens)
        for block in self.blocks:
            hidden = self.norm(hidden + block(hidden, training=training))
        return self.head(tf.reduce_mean(hidden, axis=1))


def load_data_{n}(path, batch_size=32):
    """Padded token ids and their labels, shuffled."""
    with np.load(path) as archive:
        tokens, labels = archive["tokens"], archive["labels"]
    if len(tokens) != len(labels):
        raise ValueError(f"{{path}}: {{len(tokens)}} examples but {{len(labels)}} labels")
    dataset = tf.data.Dataset.from_tensor_slices((tokens, labels))
    return dataset.shuffle(10_000).batch(batch_size).prefetch(tf.data.AUTOTUNE)


def evaluate_{n}(model, dataset):
    correct = total = 0
    for tokens, labels in dataset:
        guesses = np.argmax(model(tokens).numpy(), axis=-1)
        correct += int(np.sum(guesses == labels.numpy()))
        total += len(guesses)
    return correct / max(total, 1)


def train_{n}(path, epochs=10, decay=1e-4):
    """Train with weight decay and clipping, and keep the best accuracy."""
    dataset = load_data_{n}(path)
    model = Classifier{n}(vocabulary=8000, classes=10)
    optimizer = keras.optimizers.Adam(learning_rate=1e-3)
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    mean_loss = keras.metrics.Mean()
    best = 0.0

    for epoch in range(epochs):
        mean_loss.reset_state()
        for tokens, labels in dataset:
            with tf.GradientTape() as tape:
                logits = model(tokens, training=True)
                penalty = tf.add_n([tf.nn.l2_loss(w) for w in model.trainable_variables])
            {indent}loss = cross_entropy(labels, logits) + decay * penalty
            grads = tape.gradient(loss, model.trainable_variables)
            grads, _ = tf.clip_by_global_norm(grads, 5.0)
            optimizer.apply_gradients(zip(grads, model.trainable_variables))
            mean_loss.update_state(loss)

        best = max(best, evaluate_{n}(model, dataset))
        print(f"epoch {{epoch}}: loss {{mean_loss.result():.4f}}, best accuracy {{best:.3f}}")
    return model
'''


def program(edit: int) -> str:
    """2,000 lines that differ with each edit. After an odd edit, one loss lies outside its tape."""
    models = -(-LINES // MODEL.count("\n"))
    faulty = edit // 2 % models if edit % 2 else None
    parts = (MODEL.format(n=n, units=64 + edit, indent="" if n == faulty else "    ") for n in range(models))
    return HEADER + "".join(parts)


class Client:
    """The least of an editor, so that the time is the server's."""

    def __init__(self, server: subprocess.Popen[bytes]) -> None:
        assert server.stdin and server.stdout
        self._input, self._output = server.stdin, server.stdout

    def send(self, method: str, params: object, **request: int) -> None:
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **request}).encode()
        self._input.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self._input.flush()

    def receive(self) -> Any:
        headers = list(itertools.takewhile(bytes.strip, self._output))
        if not headers:
            raise RuntimeError("the server has gone")
        length = next(int(line.split(b":")[1]) for line in headers if line.startswith(b"Content-Length"))
        return json.loads(self._output.read(length))

    def diagnostics(self, version: int) -> Any:
        while (params := self.receive().get("params", {})).get("version") != version:
            pass
        return params["diagnostics"]


def resident_kilobytes(pid: int) -> int:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)]))


def measure(edits: int = 1000) -> dict[str, float]:
    """Ratios: each edit's time to that of `ast.parse` of the same text, and memory late to early."""
    ratios, memory = [], []
    command = [sys.executable, "-m", "gradfix", "lsp"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=folder) as server,
    ):
        client, uri = Client(server), (Path(folder) / "models.py").as_uri()
        client.send("initialize", {"capabilities": {}, "initializationOptions": {"debounce": 0}}, id=1)
        client.receive()
        opened = {"uri": uri, "languageId": "python", "version": 0, "text": program(0)}
        client.send("textDocument/didOpen", {"textDocument": opened})
        client.diagnostics(0)
        for edit in range(1, edits + 1):
            text = program(edit)
            change = {"textDocument": {"uri": uri, "version": edit}, "contentChanges": [{"text": text}]}
            started = time.perf_counter()
            client.send("textDocument/didChange", change)
            found = client.diagnostics(edit)
            answered = time.perf_counter()
            tree = ast.parse(text)
            ratios.append((answered - started) / (time.perf_counter() - answered))
            del tree
            if [diagnostic["code"] for diagnostic in found] != ["outside-tape"] * (edit % 2):
                raise RuntimeError(f"edit {edit} got the wrong diagnostics: {found}")
            if edit % max(edits // 100, 1) == 0:
                memory.append(resident_kilobytes(server.pid))
    tenth = len(memory) // 10
    return {
        "edit_to_diagnostics": statistics.median(ratios),
        "edit_to_diagnostics_clean": statistics.median(ratios[1::2]),
        "edit_to_diagnostics_with_a_cut": statistics.median(ratios[::2]),
        # The first tenth is the warm-up, in which the rules are imported.
        "memory_growth": max(memory[-tenth:]) / max(memory[tenth : 2 * tenth]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=1000)
    edits = parser.parse_args().edits
    if edits < 10:
        parser.error("--edits must be at least 10")
    ratios = measure(edits)
    for name, ratio in ratios.items():
        print(f"{name:32} {ratio:5.2f}" + (f"  (at most {TARGETS[name]:g})" if name in TARGETS else ""))
    sys.exit(any(ratios[name] > target for name, target in TARGETS.items()))


if __name__ == "__main__":
    main()
