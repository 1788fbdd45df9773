"""Real headless Neovim, with the set-up that docs/editors.md gives."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from editor_samples import WIDE

pytestmark = pytest.mark.skipif(not shutil.which("nvim"), reason="Neovim is not on PATH")

ROOT = Path(__file__).parents[2]
SET_UP, FIX_ON_SAVE = re.findall(
    r"```lua\n(.*?)```", (ROOT / "docs/editors.md").read_text("utf-8"), re.DOTALL
)


def repair_in_neovim(path, way):
    """What Neovim underlined before it repaired and saved the file."""
    init = path.with_name("init.lua")
    init.write_text(SET_UP + FIX_ON_SAVE * (way == "on save"))
    homes = {
        f"XDG_{kind}_HOME": str(path.parent.parent / kind) for kind in ("CONFIG", "DATA", "STATE", "CACHE")
    }
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    script = Path(__file__).with_name("neovim_session.lua")
    run = subprocess.run(
        [shutil.which("nvim"), "--headless", "-n", "-u", init, "-l", script, path, way],
        env={**os.environ, **homes, "PATH": search_path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def test_a_broken_fixture_is_repaired_saved_and_then_verifies(project):
    fixture = ROOT / "fixtures/outside-tape/loss_after_block.py"
    path = Path(shutil.copy(fixture, project))
    cut = repair_in_neovim(path, "quick fix")
    assert cut["rule"] == "outside-tape"
    assert fixture.read_text().split("\n")[cut["line"] - 1].endswith("# lost here")
    assert path.read_bytes() == fixture.with_suffix(".after.py").read_bytes()
    verified = subprocess.run(
        [sys.executable, "-m", "gradfix", "verify", path], capture_output=True, text=True
    )
    assert verified.returncode == 0, verified.stdout + verified.stderr


@pytest.mark.parametrize("way", ["command", "on save"])
def test_wide_characters_and_crlf(project, way):
    path, broken = project / "train.py", WIDE.replace("\n", "\r\n").encode()
    path.write_bytes(broken)
    assert repair_in_neovim(path, way) == {"rule": "rewrapped-tensor", "line": 6, "text": "tf.Variable(y)"}
    assert path.read_bytes() == broken.replace(b"tf.Variable(y)", b"y")
