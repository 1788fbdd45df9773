"""Check, fix and really run small programs. A program is its text, or a dict of file names and texts."""

import atexit
import functools
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gradfix.codemods.check import check
from gradfix.codemods.options import Options
from gradfix.codemods.patch.loop import plan_fixes
from gradfix.codemods.source.discovery import open_project

MAIN = "program.py"


@dataclass
class Outcome:
    """`missing` counts the None gradients of each tape request."""

    stdout: str
    stderr: str
    missing: list
    error: str | None


@contextmanager
def laid_out(program):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        for name, text in (program if isinstance(program, dict) else {MAIN: program}).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(textwrap.dedent(text), encoding="utf-8")
        yield root


def findings(program, **options):
    with laid_out(program) as root:
        report = check(open_project([root]), Options(**options))
    assert not report.errors
    return list(report.findings)


def fixed(program, *, unsafe=False, **options):
    """The program after `gradfix fix`, in the form in which it was given."""
    with laid_out(program) as root:
        project = open_project([root])
        patch = plan_fixes(project, Options(**options), unsafe=unsafe)
        assert not patch.errors
        assert not patch.dropped
        patched = project.with_overlay(patch.documents)
        texts = {path.relative_to(root).as_posix(): patched.data(path).decode() for path in project.targets}
    return texts if isinstance(program, dict) else texts[MAIN]


@functools.cache
def _server(keras):
    settings = {
        "TF_USE_LEGACY_KERAS": str(int(keras == 2)),
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "OMP_NUM_THREADS": "1",
    }
    server = subprocess.Popen(
        [sys.executable, str(Path(__file__).with_name("fork_server.py"))],
        env=os.environ | settings | {"CUDA_VISIBLE_DEVICES": "", "PYTHONDONTWRITEBYTECODE": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    atexit.register(server.kill)
    return server


def run(program, keras=3):
    """Run on real TensorFlow, with Keras 3 or, for `keras=2`, tf-keras."""
    server = _server(keras)
    with laid_out(program) as root:
        main = root / MAIN
        print(main, file=server.stdin, flush=True)
        assert server.stdout.readline() == "done\n", "TensorFlow could not be started"
        stdout, stderr, result = (
            main.with_suffix(suffix).read_text() for suffix in (".out", ".err", ".json")
        )
    return Outcome(stdout, stderr, **json.loads(result))
