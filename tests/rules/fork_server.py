"""Import TensorFlow once, then run each program named on stdin in a fork of this process.

Knows nothing of gradfix, so that it can judge it.
"""

import json
import os
import runpy
import signal
import sys
import traceback
from pathlib import Path

import tensorflow as tf


def run(program):
    missing = []
    ask = tf.GradientTape.gradient

    def gradient(*args, **kwargs):
        result = ask(*args, **kwargs)
        missing.append(sum(g is None for g in tf.nest.flatten(result)))
        return result

    gradient.autograph_info__ = None
    tf.GradientTape.gradient = gradient
    os.chdir(program.parent)
    sys.path.insert(0, str(program.parent))
    sys.argv = [str(program)]
    for descriptor, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(program.with_suffix(suffix), os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    signal.alarm(240)
    error = None
    try:
        runpy.run_path(str(program), run_name="__main__")
    except BaseException:
        error = traceback.format_exc(limit=-3)
    sys.stdout.flush()
    sys.stderr.flush()
    program.with_suffix(".json").write_text(json.dumps({"missing": missing, "error": error}))


def main():
    tf.keras.layers.Dense  # noqa: B018  Keras loads on first use.
    for line in sys.stdin:
        program = Path(line.rstrip("\n"))
        if any("tensorflow_probability" in path.read_text() for path in program.parent.glob("*.py")):
            import tensorflow_probability  # noqa: F401
        if (child := os.fork()) == 0:
            try:
                run(program)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        print("done", flush=True)


if __name__ == "__main__":
    main()
