import ast
import json
import subprocess

import pytest
from command_line import COMMAND, DERIVED, DERIVED_LINE, ROUNDED

import gradfix as library


@pytest.fixture
def fixed(gradfix):
    """What the plainly saved program becomes."""
    status, out, _ = gradfix("fix", "-", stdin=DERIVED)
    assert status == 0
    assert out != DERIVED
    return out


def as_notebook(code):
    sources = ["!pip install tensorflow\n%env A=1", *code.rstrip("\n").split("\n\n\n")]
    sources[-1] = "%%time\n" + sources[-1]
    cells = [{"cell_type": "code", "outputs": [], "source": source.splitlines(True)} for source in sources]
    return json.dumps({"cells": cells, "nbformat": 4}, indent=1).encode()


FORMS = {
    "plain.py": str.encode,
    "crlf.py": lambda code: code.replace("\n", "\r\n").encode(),
    "cr.py": lambda code: code.replace("\n", "\r").encode(),
    "bom and spaces.py": lambda code: code.encode("utf-8-sig"),
    "cookie.py": lambda code: f"# coding: latin-1\n{code}".replace("scale", "échelle").encode("latin-1"),
    "名前.py": lambda code: code.replace("scale", "倍率").encode(),
    "tabs.py": lambda code: code.replace("    ", "\t").encode(),
    "two.py": lambda code: code.replace("    ", "  ").encode(),
    "unended.py": lambda code: code.rstrip("\n").encode(),
    "feeds.py": lambda code: code.replace("\n\n\n", "\n\f\n\f").encode(),
    "book.ipynb": as_notebook,
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gets_the_same_repair_from_fix_and_from_diff(gradfix, folder, fixed, name):
    path, form = folder / name, FORMS[name]
    path.write_bytes(form(DERIVED))
    status, patch, _ = gradfix("diff")
    assert (status, path.read_bytes()) == (1, form(DERIVED))
    subprocess.run(["git", "apply"], input=patch.encode(errors="surrogateescape"), check=True)
    assert path.read_bytes() == form(fixed)

    path.write_bytes(form(DERIVED))
    assert gradfix("fix").status == 0
    assert path.read_bytes() == form(fixed)
    assert gradfix("diff") == (0, "", "Nothing to fix in 1 file.\n")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"ones")\n        self.scale', '"ones"); self.scale'),
        ("self.scale = tf.exp", "self.scale = \\\n            tf.exp"),
    ],
    ids=["semicolon", "continuation"],
)
def test_every_layout_gets_the_same_repair(gradfix, fixed, old, new):
    assert old in DERIVED
    status, out, _ = gradfix("fix", "-", stdin=DERIVED.replace(old, new))
    assert (status, ast.dump(ast.parse(out))) == (0, ast.dump(ast.parse(fixed)))


def test_a_one_line_body_is_repaired(gradfix):
    status, out, _ = gradfix("fix", "-", stdin=DERIVED.replace("inputs):\n        return", "inputs): return"))
    build, *others = ast.parse(out).body[1].body
    assert (status, "tf.exp" in ast.unparse(build)) == (0, False)
    assert any("tf.exp(self.log_scale)" in ast.unparse(method) for method in others)


def test_a_notebook_finding_gives_cell_and_line(gradfix, folder):
    (folder / "a.ipynb").write_bytes(as_notebook(DERIVED))
    assert gradfix("check", "--format", "concise").out.startswith("a.ipynb:cell 3:4:")
    line = int(gradfix("check", "--format", "github").out.split("line=")[1].split("::")[0])
    assert "tf.exp(" in (folder / "a.ipynb").read_text().split("\n")[line - 1]


def test_what_remains_is_located_in_the_file_on_disk(gradfix, folder):
    rest = ROUNDED.removeprefix("import tensorflow as tf\n")
    code = DERIVED.replace("self.scale = tf.exp(", "self.scale = tf.exp(\n") + rest
    (folder / "a.py").write_text(code)
    for command, stream in (("diff", "err"), ("fix", "out")):
        result = gradfix(command)
        line = (folder / "a.py").read_text().split("\n").index("    loss = tf.round(w)") + 1
        assert result.status == 1
        assert f"--> a.py:{line}:12\n" in getattr(result, stream)


def test_only_files_under_the_path_are_edited(gradfix, folder, fixed):
    for name in ("a.py", "b.py"):
        (folder / name).write_text(DERIVED)
    status, out, err = gradfix("fix", "a.py")
    assert (status, (folder / "a.py").read_text(), (folder / "b.py").read_text()) == (0, fixed, DERIVED)
    assert out.startswith(f"a.py:{DERIVED_LINE}:")
    assert err.startswith("Fixed 1 finding in 1 file (+")


def test_files_that_cannot_be_handled_do_not_stop_the_others(gradfix, folder, fixed):
    for name, code in (("a.py", DERIVED), ("broken.py", DERIVED + "def ("), ("locked.py", DERIVED)):
        (folder / name).write_text(code)
    (folder / "locked.py").chmod(0o444)
    status, out, err = gradfix("fix")
    assert (status, (folder / "a.py").read_text(), (folder / "locked.py").read_text()) == (2, fixed, DERIVED)
    assert "error: broken.py: syntax error" in err
    assert "error: locked.py: cannot be written" in err
    assert "Fixed 1 finding in 1 file" in err
    assert "--> locked.py" in out


@pytest.mark.parametrize(("data", "status"), [(b"x = 1\r\n", 0), (b"def (", 2), (b"\xff\0", 2)])
def test_standard_input_always_comes_back(gradfix, folder, data, status):
    result = gradfix("fix", "--stdin-filename", "a.py", stdin=data)
    assert (result.status, result.out.encode(errors="surrogateescape")) == (status, data)
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("answers", "repaired"), [("y\nn\ny\n", "ac"), ("what\n\nn\na\n", "bc"), ("y\nq\n", "a"), ("", "")]
)
def test_interactive(gradfix, folder, fixed, answers, repaired):
    for name in "abc":
        (folder / f"{name}.py").write_text(DERIVED)
    status, _, err = gradfix("fix", "--interactive", stdin=answers)
    assert status == 1
    assert "-        self.scale = tf.exp(self.log_scale)\n" in err
    for name in "abc":
        assert (folder / f"{name}.py").read_text() == (fixed if name in repaired else DERIVED)


def test_a_bare_verify_runs_the_configured_program(folder, fixed):
    (folder / "train.py").write_text(DERIVED)
    (folder / "pyproject.toml").write_text('[tool.gradfix]\nverify = "train.py"\n')
    done = subprocess.run([*COMMAND, "fix", "--verify", "--steps", "2"], capture_output=True, text=True)
    assert (done.returncode, (folder / "train.py").read_text()) == (0, fixed), done.stderr
    assert "lost" in done.stdout + done.stderr


def test_the_library_checks_and_fixes(gradfix, folder, fixed):
    path = folder / "a.py"
    path.write_text(DERIVED)
    (finding,) = library.check(path).findings
    assert (finding.rule, finding.location.path, finding.location.line) == (
        "derived-weight",
        path,
        DERIVED_LINE,
    )
    assert library.check(ignore="derived-weight") == library.Report()
    assert library.check(["missing.py"]).errors[0].path == folder / "missing.py"
    with pytest.raises(ValueError, match="did you mean"):
        library.check(select=["derived"])

    preview = library.fix(write=False)
    assert (preview.diff.decode(), path.read_text()) == (gradfix("diff").out, DERIVED)
    assert library.fix() == preview == library.FixResult((finding,), (), (), (path,), preview.diff)
    assert path.read_text() == fixed


def test_every_public_name_exists():
    assert [getattr(library, name).__name__ for name in library.__all__] == library.__all__
    assert not hasattr(library, "nothing")
