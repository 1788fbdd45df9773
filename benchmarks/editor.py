"""The language server's time from an edit to its diagnostics, and its memory over many edits.

Run it on Linux as `python benchmarks/editor.py [--memory-lines N]`. It exits 1 if a target is missed.
"""

import argparse
import ast
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

LINES = 2000
TIMED_EDITS = 20
MEMORY_EDITS = 1000
MEMORY_LINES = 170
TARGETS = {"edit_to_diagnostics": 10.0, "edit_to_diagnostics_cpu": 10.0, "memory_growth": 1.1}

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


def program(edit: int, lines: int = LINES) -> str:
    """About this many lines, new with each edit. After an odd edit, one loss lies outside its tape."""
    models = -(-lines // MODEL.count("\n"))
    faulty = edit // 2 % models if edit % 2 else None
    parts = (MODEL.format(n=n, units=64 + edit, indent="" if n == faulty else "    ") for n in range(models))
    return HEADER + "".join(parts)


class Editor:
    """The least of an editor, so that the time is the server's. It has one file open."""

    def __init__(self, server: subprocess.Popen[bytes], uri: str) -> None:
        assert server.stdin and server.stdout
        self._input, self._output, self._pid, self._uri = server.stdin, server.stdout, server.pid, uri
        self._send("initialize", {"capabilities": {}, "initializationOptions": {"debounce": 0}}, id=1)
        self._receive()
        opened = {"uri": uri, "languageId": "python", "version": 0, "text": ""}
        self._send("textDocument/didOpen", {"textDocument": opened})

    def edit(self, number: int, text: str) -> None:
        """Replace the text and wait for its diagnostics, which must be the right ones."""
        document = {"uri": self._uri, "version": number}
        self._send("textDocument/didChange", {"textDocument": document, "contentChanges": [{"text": text}]})
        while (params := self._receive().get("params", {})).get("version") != number:
            pass
        if [diagnostic["code"] for diagnostic in params["diagnostics"]] != ["outside-tape"] * (number % 2):
            raise RuntimeError(f"edit {number} got the wrong diagnostics: {params['diagnostics']}")

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self._pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_kilobytes(self) -> int:
        pages = int(Path(f"/proc/{self._pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") // 1024

    def _send(self, method: str, params: object, **request: int) -> None:
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **request}).encode()
        self._input.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self._input.flush()

    def _receive(self) -> Any:
        headers = list(itertools.takewhile(bytes.strip, self._output))
        if not headers:
            raise RuntimeError("the server has gone")
        length = next(int(line.split(b":")[1]) for line in headers if line.startswith(b"Content-Length"))
        return json.loads(self._output.read(length))


@contextlib.contextmanager
def editing() -> Iterator[Editor]:
    command = [sys.executable, "-m", "gradfix", "lsp"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=folder) as server,
    ):
        yield Editor(server, (Path(folder) / "models.py").as_uri())


def timed(work: Callable[[], object], cpu_clock: Callable[[], float]) -> tuple[float, float]:
    """Seconds on the wall and of CPU. Freeing the result is not counted."""
    wall, cpu = time.perf_counter(), cpu_clock()
    _kept = work()
    return time.perf_counter() - wall, cpu_clock() - cpu


def latency() -> dict[str, float]:
    """The median time from an edit to its diagnostics, over that of `ast.parse` of the same text.

    On a busy machine, only the ratio of CPU times means anything.
    """
    edits, parses = [], []
    with editing() as editor:
        for number in range(1, TIMED_EDITS + 1):
            text = program(number)
            edits.append(timed(partial(editor.edit, number, text), editor.cpu_seconds))
            time.sleep(0.5)  # A pause in typing, in which the server collects its garbage.
            parses.append(timed(partial(ast.parse, text), time.process_time))

    def ratio(some: list[tuple[float, float]], clock: int) -> float:
        return statistics.median(one[clock] for one in some) / statistics.median(one[clock] for one in parses)

    return {
        "edit_to_diagnostics": ratio(edits, 0),
        "edit_to_diagnostics_cpu": ratio(edits, 1),
        "edit_with_a_finding_cpu": ratio(edits[::2], 1),
    }


def memory_growth(lines: int) -> float:
    """The server's peak resident memory in the last tenth of the edits, over that in the second tenth."""
    sizes = []
    with editing() as editor:
        for number in range(1, MEMORY_EDITS + 1):
            editor.edit(number, program(number, lines))
            if number % 10 == 0:
                sizes.append(editor.resident_kilobytes())
    tenth = len(sizes) // 10
    return max(sizes[-tenth:]) / max(sizes[tenth : 2 * tenth])


def measure(memory_lines: int = MEMORY_LINES) -> dict[str, float]:
    """The ratios that TARGETS bounds, and one for comparison."""
    return {**latency(), "memory_growth": memory_growth(memory_lines)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--memory-lines", type=int, default=MEMORY_LINES, help="the size of the file edited for memory"
    )
    ratios = measure(max(parser.parse_args().memory_lines, 1))
    for name, ratio in ratios.items():
        print(f"{name:24} {ratio:5.2f}" + (f"  (at most {TARGETS[name]:g})" if name in TARGETS else ""))
    sys.exit(any(ratios[name] > target for name, target in TARGETS.items()))


if __name__ == "__main__":
    main()
