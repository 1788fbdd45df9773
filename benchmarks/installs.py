"""Install the peers and the real code into the cache folder, once for each list of pins."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from timing import BenchmarkError

HERE = Path(__file__).resolve().parent


def peers(cache: Path) -> Path:
    """The folder that holds the commands `ruff`, `fixit` and `torchfix`."""
    folder, pins = cache / "gradfix-peers", HERE / "peers.txt"
    create = [sys.executable, "-m", "venv", folder]
    _install(folder, pins, [create, [folder / "bin" / "python", "-m", "pip", "install", "-r", pins]])
    return folder / "bin"


def corpus(cache: Path) -> Path:
    folder, pins = cache / "gradfix-corpus", HERE / "packages.txt"
    pip = [peers(cache) / "python", "-m", "pip"]  # gradfix's own environment may have no pip.
    _install(folder, pins, [[*pip, "install", "--no-deps", "--no-compile", "--target", folder, "-r", pins]])
    return folder


def _install(folder: Path, pins: Path, steps: Sequence[Sequence[str | Path]]) -> None:
    receipt = folder / pins.name  # Written last, so that an interrupted install starts again.
    if receipt.exists() and receipt.read_bytes() == pins.read_bytes():
        return
    print(f"Installing {pins.name} into {folder}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    for step in steps:
        done = subprocess.run(step, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if done.returncode:
            raise BenchmarkError(f"could not install {pins}:\n{done.stdout[-1500:]}")
    shutil.copyfile(pins, receipt)
