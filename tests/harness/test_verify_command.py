"""The command line around the harness. All but the last test borrow the shared TensorFlow."""

import contextlib
import functools
import json
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gradfix.cli.app import application

CUT = """
    print("hello")
    many = [tf.Variable(0.1 * i, name=f"v{i}") for i in range(300)]
    def loss():
        return tf.round(tf.add_n(many)) * w  # cut
    train(loss, [w, *many])
"""

DERIVED = """
    class Scaled(keras.layers.Layer):
        def build(self, input_shape):
            self.raw = self.add_weight(name="raw", shape=(2,))
            self.scale = tf.exp(self.raw)
        def call(self, inputs):
            return inputs * self.scale
    layer = Scaled()
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(x))
        tape.gradient(loss, layer.trainable_weights)
"""


@pytest.fixture
def gradfix(bench, monkeypatch):
    def borrow(python, progress, output):
        bench.runner.output = output
        return contextlib.nullcontext(bench.runner)

    monkeypatch.setattr("gradfix.cli.verify_run.Runner", borrow)
    monkeypatch.chdir(bench.folder)
    return lambda *words: CliRunner().invoke(application(), words, catch_exceptions=False)


def test_html_is_one_page_with_the_faulty_line(gradfix, bench):
    bench.write(DERIVED)
    result = gradfix("verify", "--format", "html", "program.py")
    assert result.exit_code == 1
    assert result.stdout.startswith("<!doctype html>")
    assert "self.scale = tf.exp(self.raw)" in result.stdout


def test_another_backend_is_refused_by_name(gradfix, bench):
    bench.write("import keras as real\nreal.backend.backend = lambda: 'torch'\nnet()")
    result = gradfix("verify", "program.py")
    assert result.exit_code == 2
    assert "PyTorch, and that backend is not supported" in result.stderr


def test_one_cut_gives_one_message_and_a_short_table(bench, gradfix):
    bench.write(CUT)
    done = gradfix("verify", "program.py")
    assert done.exit_code == 1
    assert done.stdout.count("non-differentiable-op") == 1 and len(done.stdout.splitlines()) < 40
    assert f"--> program.py:{bench.line('# cut')}" in done.stdout and "and 296 more" in done.stdout
    assert done.stderr == "hello\nFailed over 3 steps: 1 fault, affecting 300 of 301 weights.\n"


def test_formats(bench, gradfix):
    bench.write("print('hello')\ntrain(lambda: tf.round(w), [w])")
    line = bench.line("tf.round")
    report = json.loads(gradfix("verify", "--format", "json", "--steps", "2", "-m", "program").stdout)
    assert (report["version"], report["verdict"], report["steps"]) == (1, "missing", 2)
    wanted = {
        "name": "w",
        "status": "lost",
        "rule": "non-differentiable-op",
        "path": "program.py",
        "line": line,
    }
    assert report["sources"][0].items() >= wanted.items()
    assert gradfix("verify", "--format", "concise", "program.py").stdout.startswith(
        f"program.py:{line}: non-"
    )
    assert gradfix("verify", "--format", "github", "program.py").stdout.startswith("::error file=program.py,")


def test_all_steps_are_watched_and_a_warning_fails_on_request(bench, gradfix):
    bench.write("""
        other, sgd = tf.Variable(1.0), keras.optimizers.SGD()
        for step in range(60):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(x @ w) + tf.nn.relu(other + 50.0 - 2.0 * step)
            sgd.apply_gradients(zip(tape.gradient(loss, [w, other]), [w, other]))
    """)
    done = gradfix("verify", "--steps", "all", "--format", "json", "program.py")
    report = json.loads(done.stdout)
    assert (done.exit_code, report["steps"]) == (0, 60)
    assert [one["line"] for one in report["unreached"]] == [bench.line("# request")]
    assert [(one["warns"], one["moved"] > 0) for one in report["sources"]] == [(False, True), (True, True)]
    done = gradfix("verify", "--steps", "all", "--fail-on-warning", "--format", "concise", "program.py")
    assert done.exit_code == 1 and len(done.stdout.splitlines()) == 1


def test_the_configured_program_and_the_programs_own_options(bench, gradfix):
    bench.write("import sys\nprint(sys.argv[1:])\ntrain(lambda: w * w, [w])")
    bench.write('[tool.gradfix]\nverify = "program.py --fast"', "pyproject.toml", prelude="")
    configured, named = gradfix("verify"), gradfix("verify", "program.py", "--steps", "-h")
    assert (configured.exit_code, named.exit_code) == (0, 0)
    assert configured.stderr.startswith("['--fast']") and named.stderr.startswith("['--steps', '-h']")
    assert "--steps went to the program" in named.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name a program"),
        (["--steps", "0", "program.py"], "or `all`"),
        (["absent.py"], "absent.py: no such file"),
        (["--layer", "net()", "program.py"], "go together"),
        (["--layer", "net()", "--input-shape", "two", "program.py"], "not a shape"),
        (["--layer", "Absent()", "--input-shape", "4,2", "program.py"], "cannot evaluate"),
        (["program.py"], "asked for no gradient"),
    ],
)
def test_what_verifies_nothing_exits_2(bench, gradfix, words, message):
    bench.write("")
    done = gradfix("verify", *words)
    assert done.exit_code == 2 and message in done.stderr


def test_diff_then_fix_show_the_cause_the_patch_and_the_proof_once(bench, gradfix):
    path = bench.write("print('chatter')" + textwrap.dedent(DERIVED))
    before = path.read_text()
    done = gradfix("diff", "--verify", "program.py", "--show-output")
    assert (done.exit_code, path.read_text()) == (1, before) and done.stdout.startswith(("--- ", "diff "))
    assert "chatter" in done.stderr and done.stderr.count("derived-weight") == 1
    done = gradfix("fix", "program.py", "--verify=")
    assert done.exit_code == 0 and path.read_text() != before
    assert done.output.count("derived-weight") == done.output.count("\n-        self.scale = tf.exp") == 1
    assert "chatter" not in done.output and len(done.output.splitlines()) < 32
    assert ["scaled/raw", "lost", "ok"] in [line.split() for line in done.stderr.splitlines()]
    assert gradfix("verify", "program.py").exit_code == 0


def test_a_proof_is_not_claimed_for_a_file_that_could_not_be_written(bench, gradfix):
    bench.write(DERIVED).chmod(0o444)
    done = gradfix("fix", "--verify", "program.py")
    assert done.exit_code == 2 and "holds only with the whole patch" in done.stderr


def test_output_that_was_held_back_shows_after_a_crash(bench, gradfix):
    bench.write("print('chatter\\n' * 50)\nopen('absent')")
    done = gradfix("fix", "--verify", "program.py")
    assert done.exit_code == 2 and 0 < done.stderr.count("chatter") < 30
    assert "\n      open('absent')\n" in done.stderr and "Nothing to fix" not in done.stderr


def test_a_fault_with_no_fix_is_given_once(bench, gradfix):
    bench.write("with tf.GradientTape() as tape:\n    z = tf.round(w)\ntape.gradient(z, w)")
    done = gradfix("fix", "--verify", "program.py")
    assert done.exit_code == 1 and done.output.count("non-differentiable-op") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_no_process_and_no_temporary_file(tmp_path, how):
    code = "import os, tempfile, time\nprint(os.getpid(), tempfile.gettempdir())\ntime.sleep(60)"
    (tmp_path / "waits.py").write_text(f"{code}\nprint('woke up')")
    command = [sys.executable, "-m", "gradfix", "verify", "waits.py"]
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=heed
    ) as process:
        pid, temporary = process.stderr.readline().split()
        process.send_signal(how)
        rest = process.stderr.read()
    assert "Traceback" not in rest
    assert "woke up" not in rest
    left, deadline = [Path("/proc", pid), Path(temporary).parent], time.monotonic() + 20
    while any(path.exists() for path in left) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(path.exists() for path in left)
