"""What a verification hands to every output."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Status = Literal["ok", "lost", "unused", "intermittent", "zero", "non-finite"]
Verdict = Literal["ok", "missing", "unverified"]


@dataclass(frozen=True)
class Place:
    """A line of the user's code. In a notebook, `line` counts from the top of `cell`."""

    path: Path
    line: int
    cell: int | None = None


@dataclass(frozen=True)
class Link:
    """One stretch of the path from a source to its target: what ran there, and whether it is the cut."""

    place: Place
    what: str
    cut: bool = False


@dataclass(frozen=True)
class Source:
    """One variable or tensor at one gradient call.

    `path` and `line` give the cut or, when there is none, the gradient call. `fails` tells an error from
    a warning. `norm` is the gradient's L2 norm on the last step that had one.
    """

    name: str
    status: Status
    path: Path
    line: int
    request: Place
    cell: int | None = None
    rule: str | None = None
    message: str = ""
    advice: str = ""
    fails: bool = False
    norm: float | None = None
    shape: tuple[int | None, ...] | None = None
    created: Place | None = None
    chain: tuple[Link, ...] = ()


@dataclass(frozen=True)
class Verification:
    """`reason` says why a run is `unverified`; `notes` hold what else the user should know."""

    verdict: Verdict
    steps: int = 0
    sources: tuple[Source, ...] = ()
    reason: str = ""
    notes: tuple[str, ...] = ()


class VerifyError(Exception):
    """The program could not be started: it is not there, or its interpreter or TensorFlow is not."""


class Cancelled(Exception):
    """The `cancel` event was set. The program has been stopped and cleaned up after."""
