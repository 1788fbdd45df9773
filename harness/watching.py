"""Watch a block of code in this process: `watch` reports, and `assert_gradients` raises."""

import builtins
import contextlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from types import TracebackType
from typing import TYPE_CHECKING, Any

from gradfix.harness import report
from gradfix.harness.excerpts import inert
from gradfix.harness.look import Look
from gradfix.harness.probe import backend
from gradfix.harness.probe.patches import Patches
from gradfix.harness.results import Source, Verification

if TYPE_CHECKING:
    from rich.text import Text

    from gradfix.harness.vigil import Vigil

_FRAMEWORKS = ("tensorflow", "keras", "tf_keras")
FIRST_CALLS = 10  # What `trace` follows.


class _Plain(Look):
    def text(self, text: str, *styles: str) -> str:
        return inert(text)


class _Rich(Look):
    def text(self, text: str, *styles: str) -> str:
        from rich.style import Style

        return Style.parse(" ".join(styles)).render(inert(text))


@dataclass(frozen=True, repr=False)
class Watched(Verification):
    """What `watch` saw, filled in when its block ends. It shows itself in a notebook, in rich and as text."""

    def _text(self, look: Look) -> str:
        notes = (f"note: {look.text(note)}" for note in self.notes)
        return "\n".join([*report.lines(self, look), *notes, look.text(report.summary(self))])

    def __repr__(self) -> str:
        return self._text(_Plain())

    def __rich__(self) -> "Text":
        from rich.text import Text

        return Text.from_ansi(self._text(_Rich()))

    def _repr_html_(self) -> str:
        from gradfix.harness.picture.page import fragment

        return fragment(self)


class Watch:
    """`place` is the user's line that began it. `announces` prints each fault as it appears, and `concludes`
    says what is left at the end, on stderr or on the block's exception."""

    def __init__(
        self,
        place: tuple[str, int],
        allow_unused: Iterable[str],
        traced_calls: float,
        *,
        announces: bool = True,
        concludes: bool = True,
    ) -> None:
        self._place, self._allow_unused, self._traced_calls = place, list(allow_unused), traced_calls
        self._announces, self._concludes = announces, concludes

    def __enter__(self) -> Watched:
        self._run = Watched("unverified", reason="the block has not ended")
        self._vigil: Vigil | None = None
        self._said: set[object] = set()
        self._waiting = Patches()
        if _is_loaded():
            self._begin()
        else:
            # The block may choose a Keras or a device before it imports TensorFlow, so that is left to it.
            self._waiting.wrap(builtins, "__import__", self._on_import)
        return self._run

    def _on_import(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        module = original(*args, **kwargs)
        if _is_loaded() and builtins.__import__ is not original:
            self._waiting.close()
            self._begin()
        return module

    def _begin(self) -> None:
        from gradfix.harness.vigil import Vigil

        on_fault = self._announce if self._announces else None
        self._vigil = Vigil(self._allow_unused, self._place, self._traced_calls, on_fault)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._waiting.close()
        crash = error if isinstance(error, Exception) else None  # An interrupt only ends the training.
        result = Verification("unverified", reason="the block never imported TensorFlow")
        if self._vigil:
            result = self._vigil.end(crash)
        if not result.sources and (refusal := backend.refusal()):
            result = replace(result, verdict="unverified", reason=refusal)
        vars(self._run).update(vars(result))
        if not self._concludes:
            return
        if crash and (result.failures or result.unreached):
            crash.add_note("\n".join(["", "gradfix:", *self._explanation(result.failures, result)]))
        elif not crash and (result.verdict != "ok" or result.warnings or result.notes or self._said):
            _say(*self._explanation(self._unsaid(result.sources), result))

    def _explanation(self, sources: Iterable[Source], result: Verification) -> list[str]:
        notes = (f"note: {inert(note)}" for note in result.notes)
        return [*report.causes(list(sources), _Plain()), *notes, inert(report.summary(result))]

    def _announce(self, so_far: Verification) -> None:
        if fresh := self._unsaid(so_far.failures):
            _say(f"so far, after {so_far.steps} steps:", *report.causes(fresh, _Plain()))

    def _unsaid(self, sources: Iterable[Source]) -> list[Source]:
        keyed = [((one.name, one.status, one.rule), one) for one in sources]
        fresh = [one for key, one in keyed if key not in self._said]
        self._said.update(key for key, _ in keyed)
        return fresh


def _is_loaded() -> bool:
    specs = (getattr(sys.modules.get(name), "__spec__", None) for name in _FRAMEWORKS)
    return "tensorflow" in sys.modules and not any(getattr(spec, "_initializing", False) for spec in specs)


def _say(*lines: str) -> None:
    """Not through `warnings`, which a filter can turn into an exception."""
    with contextlib.suppress(OSError, ValueError):
        print("\ngradfix: " + "\n".join(lines).rstrip(), file=sys.stderr, flush=True)


@contextlib.contextmanager
def asserting(
    place: tuple[str, int], allow_unused: Iterable[str], fail_on_warning: bool
) -> Iterator[Watched]:
    __tracebackhide__ = True
    crash = None
    try:
        with Watch(place, allow_unused, math.inf, announces=False, concludes=False) as run:
            yield run
    except Exception as error:
        if run.verdict != "missing":
            raise
        crash = error
    if run.verdict != "ok" or (fail_on_warning and run.warnings):
        look = _Plain()
        lines = [inert(report.summary(run)), "", *report.lines(run, look), *map(inert, run.notes)]
        raise AssertionError("\n".join(lines).rstrip()) from crash
