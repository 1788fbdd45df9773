"""The record that a walk leaves: values as nodes, tapes, and gradient requests."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Hashable, Iterable, KeysView
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeGuard, TypeVar

from gradfix.codemods.flow.constants import Constants
from gradfix.codemods.flow.values import Condition, Instance, Namespace, Slots, Value
from gradfix.codemods.flow.values import Frame as Frame
from gradfix.codemods.flow.values import Guard as Guard
from gradfix.codemods.flow.values import Site as Site
from gradfix.codemods.syntax.modules import Modules

_Step = TypeVar("_Step")


class Kind(Constants):
    TENSOR: ClassVar[Kind]
    TENSORS: ClassVar[Kind]  # A tensor, or a tuple or dict of them.
    VARIABLE: ClassVar[Kind]
    ARRAY: ClassVar[Kind]  # A NumPy array or a Python number.
    DATASET: ClassVar[Kind]
    UNKNOWN: ClassVar[Kind]


class Effect(Constants):
    PASS: ClassVar[Effect]  # No op need run: an alias, an item, an attribute.
    OP: ClassVar[Effect]  # Carries a gradient only while a tape records.
    CALL: ClassVar[Effect]  # Code that the analysis cannot see.
    STOP: ClassVar[Effect]  # Detached on purpose.


class Reach(Constants, first=0):
    """What unseen code may read besides its arguments."""

    NOTHING: ClassVar[Reach]
    ESCAPED: ClassVar[Reach]  # Whatever was handed to unseen code.
    GLOBALS: ClassVar[Reach]
    EVERYTHING: ClassVar[Reach]


@dataclass(slots=True, eq=False)
class Block:
    """One stretch of recording. `site.statement` is the `with`, if there is one."""

    site: Site
    start: int
    end: int | None = None


@dataclass(slots=True, eq=False)
class Tape(Value):
    site: Site
    born: int
    watches_variables: bool = True
    loose: bool = False  # Unseen code holds it, so it may record and watch anything.
    blocks: list[Block] = field(default_factory=list)
    pauses: list[Block] = field(default_factory=list)
    watched: dict[Node, tuple[int, Site]] = field(default_factory=dict)
    leaks: list[Node] = field(default_factory=list)  # Tensors left with unseen code while it recorded.
    discards: list[Value] = field(default_factory=list)  # What was unpacked into a dummy name meanwhile.
    picks: list[list[Guard]] = field(default_factory=list)  # What selected each callee from several.
    model_calls: list[tuple[Value, Site]] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Deferral:
    """The time during which a callback ran. Its real caller may run it under any other tape."""

    start: int
    end: int | None = None


@dataclass(slots=True, eq=False)
class Use:
    """Code that takes a gradient: an op that cannot take None, or an optimizer."""

    site: Site
    node: Node  # The gradient, as this code got it.
    optimizer: Value | None = None


@dataclass(slots=True, eq=False)
class Update:
    """One call of an optimizer: the gradients and weights that it got, and the pairs, if each is known."""

    site: Site
    nodes: list[Node]
    pairs: list[tuple[Node, Node]]


@dataclass(slots=True, eq=False)
class Gradient:
    """What the program does with one source's gradient. `uses` leaves out those behind a test for None."""

    source: Node
    uses: list[Use] = field(default_factory=list)
    tested: bool = False
    filtered: bool = False  # It was collected only where it is not None.
    zero_filled: bool = False
    expected_none: bool = False  # The program asserts that it is None.


# A node's fields, by job. They share one object, since a walk makes nodes by the hundred thousand.


@dataclass(eq=False)
class _Op(Value):
    """How it was made."""

    __slots__ = ()
    time: int
    op: str
    inputs: tuple[Node, ...]
    kind: Kind
    effect: Effect
    site: Site
    tapes: tuple[Tape, ...]
    slots: Slots
    cut: str | None = None  # The rule that names this op, if no gradient crosses it.
    dtype: str | None = None
    condition: Condition | None = None  # Picks the first input or the second.
    deferral: Deferral | None = None
    gradient: Gradient | None = None
    shown: bool = False  # A run saw a gradient cut on this line, for want of a tape.
    replayed_at: Site | None = None  # The model call that ran this copy of a symbolic node.


@dataclass(eq=False)
class _Descent:
    """What it takes on from any of its inputs."""

    __slots__ = ()
    varies: int = 0
    after_gradient: bool = False
    from_variable: bool = False
    symbolic: bool = False  # Part of a functional model's graph.


@dataclass(eq=False)
class _Naming:
    """Where the program keeps it."""

    __slots__ = ()
    name: str = ""
    key: Hashable = None  # Equal for nodes that are known to have the same value.
    parent: Node | None = None  # The object of which this is an item or attribute.
    attribute: str = ""
    replaces: tuple[Node, Site] | None = None  # The variable whose name this tensor took, and where.
    stored: tuple[tuple[Instance, str, Site], ...] = ()  # Attributes that were set to this node.


@dataclass(eq=False)
class _Weight:
    """Of a variable."""

    __slots__ = ()
    layer: Instance | None = None  # The layer that owns this weight, or made this symbolic output.
    trainable: bool | None = True
    keras_weight: bool = False
    is_global: bool = False
    written: bool = False
    writes: Node | None = None  # The variable that this node stores a value in.


@dataclass(eq=False)
class _Unseen:
    """What is known of an unknown object, or of a call into code that cannot be read."""

    __slots__ = ()
    reach: Reach = Reach.NOTHING
    escaped: bool = False
    callee: Node | None = None
    anchors: tuple[Value, ...] = ()  # Held, but carrying no gradient.
    holds_weights: bool = False  # Its weights were asked for.
    weights_of: Node | None = None
    is_keras_model: bool = False
    is_deferred: bool = False  # TFP's stand-in for a tensor, which reads its variables on each use.


@dataclass(slots=True, eq=False, repr=False)
class Node(_Unseen, _Weight, _Naming, _Descent, _Op):
    """A tensor, a variable, an array or an unknown object, with the nodes that it came from."""

    def __repr__(self) -> str:
        return f"<{self.op} {self.name} #{self.time} line {getattr(self.site.syntax, 'lineno', 0)}>"


@dataclass(slots=True, eq=False)
class Request:
    """A gradient that the program asks for.

    `style` is the tape method's name, `minimize`, `fit`, or `library` where a layer or loss
    has no training loop in sight.
    """

    walk: Walk
    style: str
    site: Site
    time: int
    tape: Tape
    target: Node
    sources: list[Node]
    sources_value: Value
    guards: list[Guard]
    asks_zeros: bool = False
    is_traced: bool = False
    repeating_since: int = 0  # An index or counter from before this time is the same on every step.
    gradients: dict[Node, Gradient] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Walk:
    """What all the requests of one walk share, and a repair reads."""

    modules: Modules
    namespaces: dict[Path, Namespace]  # The modules that it entered.
    requests: list[Request]
    evaluated: list[tuple[ast.expr, Value, int]]  # Each expression's value, and the time.
    index: Any = None  # That of `rewrite/seen.py`, which lasts as long as the walk's record.


def kind_of(value: Value | None) -> Kind | None:
    return value.kind if type(value) is Node else None


def is_variable(value: Value | None) -> TypeGuard[Node]:
    return type(value) is Node and value.kind is Kind.VARIABLE


def by_time(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=operator.attrgetter("time"))


def reachable(roots: Iterable[_Step], step: Callable[[_Step], Iterable[_Step]]) -> KeysView[_Step]:
    """The roots and all that `step` leads to from them, as a set that keeps the order of discovery."""
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        for following in step(pending.pop()):
            if following not in found:
                found[following] = None
                pending.append(following)
    return found.keys()


def sites_in(frame: Frame, nodes: Iterable[Node]) -> list[Site]:
    """Where the frame ran each of the nodes that it did run."""
    return [site for node in nodes if (site := (node.replayed_at or node.site).within(frame))]


def ancestry(nodes: Iterable[Node], since: int = 0) -> list[Node]:
    """The nodes and all that they came from, back to the time `since`, oldest first."""
    seen = set(nodes)
    pending = list(seen)
    while pending:
        for parent in pending.pop().inputs:
            if parent not in seen and parent.time >= since:
                seen.add(parent)
                pending.append(parent)
    return by_time(seen)


def aliases(node: Node) -> set[Node]:
    """The node and those that it may be, or be part of, with no op in between."""
    passing = (Effect.PASS, Effect.CALL)
    return set(reachable([node], lambda n: n.inputs if n.effect in passing and n.cut is None else ()))
