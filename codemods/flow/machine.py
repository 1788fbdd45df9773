"""The machine that a walk runs on: its state, and the making of the record."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from gradfix.codemods.flow.graph import (
    Effect,
    Frame,
    Kind,
    Node,
    Reach,
    Request,
    Site,
    Update,
    Use,
    Walk,
)
from gradfix.codemods.flow.listings import Lists
from gradfix.codemods.flow.state import Position
from gradfix.codemods.flow.values import (
    Choice,
    Instance,
    Items,
    Map,
    Method,
    Namespace,
    Partial,
    Scope,
    Seq,
    Slots,
    Value,
)
from gradfix.codemods.options import Evidence
from gradfix.codemods.syntax.modules import Module, Modules

CONTENT = "<content>"  # What was last stored in a variable, or handed to an unknown object.
_UNRECORDED = ("derived-weight", "variable-snapshot", "outside-tape")


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class Machine(Position):
    """One module's walk. Nothing in it is shared with another module's, so their order cannot matter."""

    modules: Modules
    main: Namespace
    evidence: frozenset[Evidence]
    namespaces: dict[Path, Namespace]
    unsettled: frozenset[str] = frozenset()  # Names of settings that another module overwrites.
    requests: list[Request] = field(default_factory=list)
    applied: list[Use] = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)
    copies: list[tuple[Node, Value]] = field(default_factory=list)  # Each with the model that it filled.
    used_up: dict[Node, Site] = field(default_factory=dict)  # Items that an earlier pass took, and where.
    lists: Lists = field(default_factory=Lists)
    keeps_history: bool = True  # If not, `evaluated` holds only what assertions read.
    evaluated: list[tuple[ast.expr, Value, int]] = field(default_factory=list)
    # The node that last stood for each choice, and the nodes on its two sides.
    eithers: dict[Choice, tuple[tuple[list[Node], list[Node]], Node]] = field(default_factory=dict)
    strangers: dict[str, Node] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    scopes: list[Slots | list[Any]] = field(default_factory=list)  # With `nodes`, what `dismantle` empties.
    walk: Walk = field(init=False)

    def __post_init__(self) -> None:
        self.walk = Walk(self.modules, self.namespaces, self.requests, self.evaluated)

    @classmethod
    def starting_in(cls, module: Module, modules: Modules, evidence: frozenset[Evidence]) -> Machine:
        main = Namespace(module, Scope(None), is_main=True)
        frame = Frame(main, main.scope)
        return cls(modules=modules, main=main, evidence=evidence, namespaces={module.path: main}, frame=frame)

    def dismantle(self) -> None:
        """Break the record's cycles. Freeing it this way costs far less than leaving it to the collector."""
        self.evaluated.clear()
        self.requests.clear()
        self.walk.index = None
        for node in self.nodes:
            del node.inputs, node.site, node.slots, node.key, node.weights_of
        for slots in (*self.scopes, *(namespace.scope.slots for namespace in self.namespaces.values())):
            slots.clear()
        for held in fields(self):
            delattr(self, held.name)

    def append(self, slots: Slots, key: Any, *values: Value) -> None:
        self.write(slots, key, Items((*listed(slots, key), *values), exact=False))

    def grow(self, sequence: Seq, items: Items) -> None:
        """A list that grows in a loop of unknown length has an unknown length."""
        self.write(
            sequence.slots, 0, Items(items.values, items.exact and sequence.serial > self.open_loop_since)
        )

    def shown_by_run(self, rule: str, site: Site) -> bool:
        """Whether a verification run saw this rule's cut on a line of this syntax."""
        if not self.evidence or not hasattr(site.syntax, "lineno"):
            return False
        document = site.module.document
        first, last = (
            document.locate(start, start)
            for line in (site.syntax.lineno, getattr(site.syntax, "end_lineno", 1))
            for start in [document.line_starts[line - 1]]
        )
        return any(
            (seen.rule, seen.path, seen.cell) == (rule, first.path, first.cell)
            and first.line <= seen.line <= last.line
            for seen in self.evidence
        )

    def node(
        self,
        op: str,
        at: ast.AST,
        values: Iterable[Value] = (),
        kind: Kind = Kind.TENSOR,
        effect: Effect = Effect.OP,
        cut: str | None = None,
    ) -> Node:
        inputs: list[Node] = []
        for value in values:
            if type(value) is Node and CONTENT not in value.slots:
                inputs.append(value)
            elif type(value) in _HOLDERS:
                self._gather(value, at, inputs, set())
        self.time += 1
        self.steps_left -= len(inputs) >> 1
        site = Site(self.frame, at, self.frame.statement)
        node = Node(self.time, op, tuple(inputs), kind, effect, site, self.tapes, {}, cut)
        self.nodes.append(node)
        for parent in inputs:
            if parent.varies > node.varies:
                node.varies = parent.varies
            if parent.symbolic:
                node.symbolic = True
            if parent.from_variable:
                node.from_variable = True
            if parent.after_gradient:
                node.after_gradient = True
                if parent.gradient and effect is Effect.OP:
                    self.use(parent, site)
        if self.symbolic and effect is not Effect.PASS:
            node.symbolic = True
        if self.tapes and node.from_variable and effect is Effect.OP:
            self.earn(30)
        if self.evidence and effect is not Effect.PASS and self._shown_unrecorded(site):
            node.shown, node.effect = True, Effect.OP if effect is Effect.CALL else effect
        node.deferral = self.deferral
        if self.custom_gradient:
            node.cut, node.effect = None, Effect.OP if effect is Effect.STOP else effect
        elif self.in_wrapper and cut == "numpy-in-tape":
            node.cut = "opaque-function"
        return node

    def _shown_unrecorded(self, site: Site) -> bool:
        return any(self.shown_by_run(rule, site) for rule in _UNRECORDED)

    def is_guarded(self, gradient: Node) -> bool:
        return self.assumed.get(("None", gradient)) is False

    def use(self, node: Node, site: Site, optimizer: Value | None = None) -> None:
        if not node.gradient or node.gradient.filtered or self.is_guarded(node):
            return
        uses = node.gradient.uses
        if not (uses and uses[-1].site.syntax is site.syntax and uses[-1].node is node):
            uses.append(Use(site, node, optimizer))

    def note_collected(self, values: Iterable[Value]) -> None:
        for value in contents(values, objects=False) if self.assumed and self.requests else ():
            if isinstance(value, Node) and value.gradient and self.is_guarded(value):
                value.gradient.filtered = True

    def unknown(self, at: ast.AST, values: Iterable[Value] = (), reach: Reach = Reach.GLOBALS) -> Node:
        """An object about which nothing is known, but that it may hold `values`."""
        node = self.node("unknown", at, values, Kind.UNKNOWN, Effect.PASS)
        node.reach = reach
        return node

    def chance(self) -> int:
        """The `varies` of a random draw. One made once, while a program sets up, is fixed for the run."""
        return int(bool(self.loop_depth or self.tapes or self.traced or not self.at_top_level))

    def stranger(self, name: str, at: ast.AST) -> Node:
        """The one node for an object that is imported from outside the project."""
        if name not in self.strangers:
            self.strangers[name] = self.unknown(at, reach=Reach.ESCAPED)
            self.strangers[name].name = name.rpartition(".")[2]
        return self.strangers[name]

    def context_flag(self, name: str, at: ast.AST) -> Node:
        """`training` or `mask`, which Keras hands to every layer alike."""
        return self.stranger(f"<context>.{name}", at)

    def plain(self, at: ast.AST, values: Iterable[Value] = ()) -> Node:
        """A number, string or shape that carries no gradient from `values`."""
        node = self.node("plain", at, (), Kind.ARRAY, Effect.PASS)
        for value in values:
            if type(value) is Node and value.varies > node.varies:
                node.varies = value.varies
        return node

    def as_node(self, value: Value, at: ast.AST) -> Node:
        nodes = self.nodes_in(value, at)
        return nodes[0] if len(nodes) == 1 else self.node("group", at, nodes, Kind.TENSORS, Effect.PASS)

    def nodes_in(self, value: Value, at: ast.AST) -> list[Node]:
        """The nodes that an op would read if it were given `value`."""
        found: list[Node] = []
        self._gather(value, at, found, set())
        return found

    def _gather(self, value: Value, at: ast.AST, found: list[Node], seen: set[Value]) -> None:
        if type(value) is Choice and type(value := self.narrow(value)) is Choice:
            found += self._either(value, at, seen)
        elif type(value) is Node:
            found.append(value)
            if CONTENT in value.slots:
                self._gather(value.slots[CONTENT], at, found, seen)
        elif type(value) in _PARTS and value not in seen:
            seen.add(value)
            self.spend(1)
            for part in _PARTS[type(value)](value):
                if type(part) is Node and CONTENT not in part.slots:
                    found.append(part)
                elif type(part) in _HOLDERS:
                    self._gather(part, at, found, seen)

    def _either(self, choice: Choice, at: ast.AST, seen: set[Value]) -> list[Node]:
        self.spend(3 + (len(seen) >> 4))
        sides: tuple[list[Node], list[Node]] = ([], [])
        for option, side in ((choice.yes, sides[0]), (choice.no, sides[1])):
            if type(option) is Node and CONTENT not in option.slots:
                side.append(option)
            elif type(option) in _HOLDERS:
                self._gather(option, at, side, seen.copy())
        if sides[0] == sides[1]:
            return sides[0]
        if (known := self.eithers.get(choice)) and known[0] == sides:
            return [known[1]]
        site = self.site(at)
        yes, no = (side[0] if len(side) == 1 else self._group(side, site) for side in sides)
        either = self._group([yes, no], site)
        either.op, either.condition = "either", choice.condition
        self.eithers[choice] = sides, either
        return [either]

    def _group(self, nodes: list[Node], site: Site) -> Node:
        self.time += 1
        group = Node(self.time, "group", tuple(nodes), Kind.TENSORS, Effect.PASS, site, (), {})
        self.nodes.append(group)
        for node in nodes:
            group.symbolic |= node.symbolic
            group.from_variable |= node.from_variable
            group.after_gradient |= node.after_gradient
        return group


def listed(slots: Slots, key: Any) -> tuple[Value, ...]:
    found = slots.get(key)
    return found.values if isinstance(found, Items) else ()


_PARTS: dict[type, Callable[[Any], Sequence[Value]]] = {
    Items: lambda items: items.values,
    Seq: lambda sequence: sequence.slots[0].values,
    Map: lambda mapping: list(mapping.slots.values()),
    Instance: lambda instance: list(instance.slots.values()),
    Choice: lambda choice: (choice.yes, choice.no),
    Partial: lambda partial: (partial.function, *partial.args, *partial.kwargs.values()),
    Method: lambda method: (method.receiver,),
}
_HOLDERS = frozenset({Node, *_PARTS})
_PLAIN_PARTS: dict[type, Callable[[Any], Sequence[Value]]] = {
    kind: _PARTS[kind] for kind in (Items, Seq, Map, Choice)
}


def parts(value: Value) -> Sequence[Value]:
    """What a container, object or choice holds directly."""
    opener = _PARTS.get(type(value))
    return opener(value) if opener else ()


def contents(values: Iterable[Value], *, objects: bool = True) -> list[Value]:
    """The values and all that they hold, each once. Without `objects`, instances are not opened."""
    openers = _PARTS if objects else _PLAIN_PARTS
    pending = list(values)
    if openers.keys().isdisjoint(map(type, pending)):
        return list(dict.fromkeys(pending))
    pending.reverse()
    seen: dict[Value, None] = {}
    while pending:
        value = pending.pop()
        if value not in seen:
            seen[value] = None
            if type(value) in openers:
                pending += openers[type(value)](value)[::-1]
    return list(seen)
