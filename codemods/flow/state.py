"""The state of a walk, one class for each job. Each builds on the last, and `Machine` on them all."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gradfix.codemods.flow.graph import Deferral, Tape
from gradfix.codemods.flow.values import Choice, Frame, Function, FunctionSyntax, Guard, Site, Slots, Value

Journal = dict[tuple[int, Any], tuple[Slots, Any, Value | None]]
_OVERDRAFT = 3_000  # Steps in which to finish the functions already entered.
_DETOUR = 2_000


class Exhausted(Exception):
    """The walk from one entry has used up its steps."""


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class Budget:
    """How much further the walk may go."""

    steps_left: int = 0
    steps_to_earn: int = 0
    steps_to_refund: int = 0
    detours: set[FunctionSyntax] = field(default_factory=set)  # Refunded once, as a data loader is.
    shallow: bool = False  # Other modules matter only where a weight is handed to them.
    gave_up: bool = False
    # The functions, or top levels, whose gradient or forward pass was out of the budget's reach.
    unfinished: dict[ast.AST, None] = field(default_factory=dict)

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < -_OVERDRAFT:
            raise Exhausted

    def steps_in_all(self) -> int:
        """Earning leaves it as it is, so its fall is what some code cost."""
        return self.steps_left + self.steps_to_earn

    def earn(self, steps: int) -> None:
        """A walk that meets variables and tapes is worth more steps than one that reads settings."""
        if self.steps_left > 0:
            steps = steps if steps < self.steps_to_earn else self.steps_to_earn
            self.steps_left += steps
            self.steps_to_earn -= steps

    def refund(self, function: FunctionSyntax, steps_left: int, steps_to_earn: int) -> bool:
        """Give back the cost of a long call that earned nothing, given the figures from before it."""
        cost = steps_left - self.steps_left
        if cost < _DETOUR or steps_to_earn != self.steps_to_earn or self.steps_to_refund <= 0:
            return False
        self.steps_left, self.steps_to_refund = steps_left, self.steps_to_refund - cost
        self.detours.add(function)
        return True


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class Branching(Budget):
    """The undecided tests that the walk is inside, and how to undo what it does there."""

    guards: list[Guard] = field(default_factory=list)
    assumed: dict[Hashable, bool] = field(default_factory=dict)
    journal: Journal | None = None
    by_default: dict[Hashable, bool] = field(default_factory=dict)  # How tests of optional parameters go.
    picks_sources: set[Hashable] = field(default_factory=set)  # Conditions that chose among variables.

    def write(self, slots: Slots, key: Any, value: Value) -> None:
        """Every change to the program's state goes through here, so that a branch can be undone."""
        if self.journal is not None:
            self.journal.setdefault((id(slots), key), (slots, key, slots.get(key)))
        slots[key] = value

    def assume(self, guard: Guard) -> None:
        if guard[0].key not in self.assumed:
            self.guards.append(guard)
            self.assumed[guard[0].key] = guard[1]

    def forget_guards(self, keep: int) -> None:
        while len(self.guards) > keep:
            del self.assumed[self.guards.pop()[0].key]

    def narrow(self, value: Value) -> Value:
        """The side of a choice that the branches taken so far imply."""
        while type(value) is Choice and (side := self.assumed.get(value.condition.key)) is not None:
            value = value.yes if side else value.no
        return value


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class Progress(Branching):
    """What the walk has met so far, which decides what is still worth walking."""

    entered: set[FunctionSyntax] = field(default_factory=set)
    asked_from: set[FunctionSyntax] = field(default_factory=set)  # Those that ran while a gradient was asked.
    closures: list[Function] = field(default_factory=list)
    training_loops: set[ast.AST] = field(default_factory=set)
    symbolic_calls: int = 0
    last_store: int = 0  # When an attribute, or a name of an outer scope, was last set.
    rebound_variable: bool = False


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class Position(Progress):
    """Where the walk is, and what encloses it."""

    frame: Frame
    time: int = 1
    at_top_level: bool = False
    loop_depth: int = 0
    repeating_since: int | None = None  # When the code that runs on every step began.
    open_loop_since: int = 0  # The serial of the first list made in a loop of unknown length.
    tapes: tuple[Tape, ...] = ()
    deferral: Deferral | None = None
    may_meet_tape: bool = False  # Deferred, and not as the program's main function.
    custom_gradient: bool = False
    symbolic: bool = False
    training_told: bool = False  # An enclosing layer call has a value for `training`.
    traced: bool = False  # The code may run under `tf.function`.
    in_wrapper: bool = False  # `tf.numpy_function` or `tf.py_function` runs the code.

    def leave_tapes_unfinished(self) -> None:
        for tape in () if self.shallow else self.tapes:
            frame = tape.site.frame
            self.unfinished.setdefault(
                frame.function.syntax if frame.function else frame.namespace.module.tree
            )

    def tick(self) -> int:
        self.time += 1
        return self.time

    def site(self, at: ast.AST) -> Site:
        return Site(self.frame, at, self.frame.statement)

    def setting(self, **state: Any) -> _Setting:
        """For a `with` block in which these fields have these values."""
        return _Setting(self, state)

    @contextlib.contextmanager
    def deferring(self) -> Iterator[None]:
        """Walk now what really runs later, perhaps under a tape: a callback or a generator."""
        deferral = Deferral(self.tick())
        # As in `app.run(main)`, whose result is dropped.
        is_program = self.frame.function is None and type(self.frame.statement) is ast.Expr
        with self.setting(deferral=self.deferral or deferral, may_meet_tape=not is_program):
            yield
        deferral.end = self.tick()


class _Setting:
    def __init__(self, machine: Position, state: dict[str, Any]) -> None:
        self._machine, self._state = machine, state

    def _swap(self, *_: object) -> None:
        for name, value in self._state.items():
            self._state[name] = getattr(self._machine, name)
            setattr(self._machine, name, value)

    __enter__ = __exit__ = _swap
