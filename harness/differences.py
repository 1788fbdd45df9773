"""Compare gradients with finite differences, to find one that exists but is wrong."""

from dataclasses import replace
from typing import NamedTuple

from gradfix.harness.examination import Examination
from gradfix.harness.program import Program
from gradfix.harness.results import Verification
from gradfix.harness.runner import Runner

_DISTANCES = (1e-2, 1e-3)  # A kink, such as a ReLU's, spoils the first; rounding spoils the second.
_TOLERANCE = 0.05
_ROUNDING = 5e-7  # Of a float32 loss.
_MOST_RUNS = 32


class _Slopes(NamedTuple):
    """The first gradient call: each variable's slot, and its position and slope along one direction."""

    site: int
    loss: float
    along: dict[int, tuple[int, float, float]]


def with_differences(runner: Runner, program: Program, examination: Examination) -> Verification:
    """The verification, with a note where the loss does not move as the gradient says."""
    verification = examination.verification
    if verification.verdict == "unverified":
        return verification
    comparison = _Comparison(runner, replace(program, allow_writes=False))
    note = comparison.note(
        {(one.site.number, one.facts["slot"]): source.name for one, source in examination.judged}
    )
    return replace(verification, notes=(*verification.notes, note))


class _NotComparable(Exception):
    pass


class _Comparison:
    def __init__(self, runner: Runner, program: Program) -> None:
        self._runner, self._program = runner, program
        self._runs = 0

    def note(self, names: dict[tuple[int, int], str]) -> str:
        try:
            self._base = self._measure([], 0.0)
            if not self._base.along:
                raise _NotComparable("no variable of the first gradient call has a gradient")
            if abs(self._measure([], 0.0).loss - self._base.loss) > _ROUNDING * abs(self._base.loss):
                raise _NotComparable("the program does not repeat")
            wrong = self._suspects(list(self._base.along))
        except _NotComparable as why:
            return f"finite differences could not be taken: {why}"
        if not wrong:
            return "finite differences agree with the first gradient call"
        listed = ", ".join(
            names.get((self._base.site, self._base.along[number][0]), "?") for number in wrong[:8]
        )
        return (
            f"finite differences disagree with the gradient of {listed}{' and others' * (len(wrong) > 8)}: "
            "part of the path is cut, by mistake or on purpose; `gradfix check --strict` may show where"
        )

    def _suspects(self, numbers: list[int]) -> list[int]:
        """Halve a group that disagrees, while runs remain."""
        if any(self._agrees(numbers, distance) for distance in _DISTANCES):
            return []
        if len(numbers) == 1 or self._runs >= _MOST_RUNS:
            return numbers
        middle = len(numbers) // 2
        return self._suspects(numbers[:middle]) + self._suspects(numbers[middle:]) or numbers

    def _agrees(self, numbers: list[int], distance: float) -> bool:
        ahead, behind = self._measure(numbers, distance), self._measure(numbers, -distance)
        if not ahead.along.keys() == behind.along.keys() == self._base.along.keys():
            raise _NotComparable("the program does not repeat")
        # Measured, since the program may load or project its weights after creating them.
        moves = {number: ahead.along[number][1] - behind.along[number][1] for number in numbers}
        if any(abs(move - 2 * distance) > distance / 2 for move in moves.values()):
            raise _NotComparable("the program sets its weights after creating them")
        terms = [self._base.along[number][2] * move for number, move in moves.items()]
        allowed = (
            _TOLERANCE * sum(term**2 for term in terms) ** 0.5
            + _ROUNDING * abs(self._base.loss)
            + distance**3
        )
        return bool(abs(ahead.loss - behind.loss - sum(terms)) <= allowed)

    def _measure(self, numbers: list[int], distance: float) -> _Slopes:
        self._runs += 1
        job = self._program.job(nudged=numbers, distance=distance, eager=True, quiet=True)
        for event in self._runner.run(job, "Taking finite differences"):
            if event["event"] == "slopes":
                along = {number: (slot, position, slope) for slot, number, position, slope in event["along"]}
                return _Slopes(event["site"], event["loss"], along)
        raise _NotComparable("the program does not run eagerly")
