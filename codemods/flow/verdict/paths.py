"""Which paths lead from a request's sources to its target, and what cuts each one.

All sources are followed at once: each is one bit of the masks in `Arrival`.
"""

from __future__ import annotations

import copy
import functools
import itertools
import operator
from collections.abc import Hashable, Iterable, Set
from dataclasses import replace
from typing import NamedTuple

from gradfix.codemods.flow.graph import Effect, Kind, Node, Reach, Request, Site, aliases, ancestry, reachable
from gradfix.codemods.flow.libraries import probability, weights
from gradfix.codemods.flow.python.classes import CONSTRUCTORS
from gradfix.codemods.flow.values import Instance

# A label is a rule's name, or one of these.
BEFORE, AFTER, EARLIER_STEP = "before the tape", "after the tape", "under another tape"
_STOP, _IRRELEVANT = frozenset({"on purpose"}), frozenset({"no path"})
_UNCUT = frozenset[str]()
_CONVERSIONS = ("tf.convert_to_tensor", "tf.constant", "tf.cast", "float", "np.array", "np.asarray")
_COPIES = (*_CONVERSIONS, "tf.identity", "read_value", "value")
Labels = frozenset[str]
Outcomes = Iterable[tuple[Hashable, bool]]  # Of tests, by their keys.


class Arrival(NamedTuple):
    """The sources that reach a node, by the kind of path."""

    live: int = 0
    cut: int = 0  # A certain path, with a cut on it.
    unseen: int = 0  # Unseen code, run under the tape, may have read the source.
    guessed: int = 0  # An unknown object may be the source, or hold it.
    maybe_cut: int = 0  # One of those two, with a cut on it.
    stopped: int = 0

    @property
    def trained(self) -> int:
        return self.live | self.unseen

    @property
    def lost(self) -> int:
        return (self.cut | (self.maybe_cut & ~self.guessed & ~self.stopped)) & ~self.trained

    @property
    def any(self) -> int:
        return self.live | self.unseen | self.guessed | self.cut | self.maybe_cut | self.stopped

    def carried(self, certain: int) -> int:
        """Those with no cut behind them. One that is known to have a `certain` path must be live."""
        return self.live | ((self.unseen | self.guessed) & ~certain)


_NOTHING = Arrival()


class _Arrivals(dict[Node, Arrival]):
    def __missing__(self, node: Node) -> Arrival:
        return _NOTHING


def union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)


def constructor_site(node: Node, request: Request) -> Site | None:
    """The line of `__init__` or `build` that computed the node, if the request came after that call."""
    running = {site.frame for site in request.site.stack()}
    for site in (node.replayed_at or node.site).stack():
        if site.frame in running:
            return None
        if constructs(site):
            return site
    return None


def constructs(site: Site) -> bool:
    """Whether it is a line of an object's `__init__` or `build`."""
    frame = site.frame
    return isinstance(frame.receiver, Instance) and getattr(frame.function, "name", "") in CONSTRUCTORS


def _mark(masks: dict[Node, int], nodes: Iterable[Node], bit: int) -> None:
    for node in nodes:
        masks[node] = masks.get(node, 0) | bit


class Paths:
    """A request's graph on the `assumed` branches, as it would be without the cuts labelled `repaired`."""

    def __init__(self, request: Request) -> None:
        self.request, self.tape = request, request.tape
        self.start = self.tape.blocks[0].start if self.tape.blocks else 0
        self.nodes = ancestry([request.target])
        self.bits = {source: 1 << index for index, source in enumerate(request.sources)}
        self.assumed = {condition.key: outcome for condition, outcome in request.guards}
        self.repaired: Labels = frozenset()
        self._index_sources()
        self._unlisted = probability.unlisted_parameters(request)
        self.labels: dict[Node, Labels] = {}
        for node in self.nodes:
            if labels := self._label(node):
                self.labels[node] = labels

    def supposing(self, outcomes: Outcomes = (), repaired: Labels = frozenset()) -> Paths:
        """The same paths, with more tests decided or with these kinds of cut repaired."""
        other = copy.copy(self)
        other.assumed, other.repaired = self.assumed | dict(outcomes), repaired
        vars(other).pop("arrivals", None)
        return other

    def _index_sources(self) -> None:
        self._within_reach = [0] * (Reach.EVERYTHING + 1)
        self._owned: dict[Node, int] = {}
        self._aliased: dict[Node, int] = {}
        self._among: dict[Node, int] = {}  # The tensors of which a source is one.
        self._unknown = 0
        for source, bit in self.bits.items():
            least = Reach.EVERYTHING
            if weights.may_be_anything(source):
                self._unknown |= bit
                least = Reach.ESCAPED
            elif source.escaped or source.is_global or source.site.frame.function is None:
                least = Reach.ESCAPED if source.escaped else Reach.GLOBALS
            is_holder = source.kind in (Kind.UNKNOWN, Kind.TENSORS) and source.effect is not Effect.OP
            # A conversion may have handed back its argument.
            if is_holder or (source.effect is Effect.CALL and least is Reach.EVERYTHING):
                _mark(self._aliased, aliases(source), bit)
            if source.op == "merged":
                _mark(self._among, aliases(source), bit)
            if source.weights_of and source.weights_of.holds_weights:
                _mark(self._owned, [source.weights_of], bit)
            self._within_reach[least] |= bit
        self._within_reach = list(itertools.accumulate(self._within_reach, operator.or_))

    def refreshed(self) -> int:
        """Sources whose unknown owner ran under the tape, and may have kept fresh results."""
        called = {model for model, _ in self.tape.model_calls}
        unused = called - {node.callee for node in self.nodes if self.is_recorded(node)}
        return union(bits for owner, bits in self._owned.items() if owner in unused)

    def is_recorded(self, node: Node) -> bool:
        tape, deferral = self.tape, node.deferral
        if tape in node.tapes or tape.loose or node.symbolic:
            return True
        return deferral is not None and not deferral.start < tape.born < (deferral.end or self.request.time)

    def _label(self, node: Node) -> Labels | None:
        if node.effect is Effect.STOP:
            return _STOP
        is_op = node.effect is Effect.OP or (node.callee is not None and node.callee.holds_weights)
        if not (is_op and node.inputs):
            return None
        for pause in self.tape.pauses:
            if pause.start < node.time < (pause.end or self.request.time):
                return _STOP
        own = frozenset({node.cut}) if node.cut else _UNCUT
        if node.writes and (node.time < self.start or constructor_site(node, self.request)):
            return _IRRELEVANT  # A starting value, or an update between steps.
        if self.is_recorded(node) or node.writes:
            return own | {"derived-weight"} if node in self._unlisted else own
        if site := constructor_site(node, self.request):
            return frozenset({"variable-snapshot" if self._is_snapshot(node, site) else "derived-weight"})
        if node.time > self.start:
            return own | {AFTER}
        repeated = any(other.site.syntax is self.tape.site.syntax for other in node.tapes)
        return own | {EARLIER_STEP if repeated else BEFORE}

    def _is_snapshot(self, node: Node, site: Site) -> bool:
        receiver = site.frame.receiver
        assert isinstance(receiver, Instance)
        read = [alias for parent in node.inputs for alias in aliases(parent)]
        is_given = node.shown or any(v.kind is Kind.VARIABLE and v.time < receiver.born for v in read)
        return (is_given and node.op in _COPIES) or "variable-snapshot" in self.labels_on(read)

    def labels_on(self, nodes: Iterable[Node]) -> set[str]:
        return {label for node in nodes for label in self.labels.get(node, ())}

    def cut_labels(self) -> Labels:
        return frozenset(self.labels_on(self.labels)) - _STOP - _IRRELEVANT

    def inputs(self, node: Node) -> tuple[Node, ...]:
        if node.condition is not None and (side := self.assumed.get(node.condition.key)) is not None:
            return (node.inputs[0 if side else 1],)
        return node.inputs

    @functools.cached_property
    def arrivals(self) -> dict[Node, Arrival]:
        """What reaches each node. One that nothing reaches is not among the keys, but may be looked up."""
        arrivals, arrival = _Arrivals(), None
        bits, owned, unknown = self.bits, self._owned, self._unknown
        for node in self.nodes:
            live = cut = unseen = guessed = maybe_cut = stopped = 0
            for parent in node.inputs if node.condition is None else self.inputs(node):
                if arrival := arrivals.get(parent):
                    live |= arrival[0]
                    cut |= arrival[1]
                    unseen |= arrival[2]
                    guessed |= arrival[3]
                    maybe_cut |= arrival[4]
                    stopped |= arrival[5]
            if owned and (node.callee or (node.cut == "predict-in-tape" and node.inputs)):
                live |= owned.get(node.callee or node.inputs[0], 0)
            if (node.effect is Effect.CALL or node.callee) and self.is_recorded(node):
                unseen |= self._within_reach[node.reach]
            elif node.effect is Effect.CALL or node.reach is Reach.EVERYTHING:
                guessed |= self._within_reach[node.reach]
            elif node.op == "model":
                unseen |= unknown
            if unknown and self._may_be_weight(node):
                guessed |= unknown
            guessed |= self._aliased.get(node, 0)
            labels = self.labels.get(node)
            if labels is _STOP or labels is _IRRELEVANT:
                guessed &= ~unknown  # A detached input says nothing of the weights.
                stopped = live | cut | unseen | guessed | maybe_cut | stopped if labels is _STOP else 0
                live = cut = unseen = guessed = maybe_cut = 0
            elif labels and not labels <= self.repaired:
                if node.time <= self.start and not node.shown:
                    guessed = 0  # Every input is prepared somehow.
                others = ~bits.get(node.writes, 0) if node.writes else -1
                cut, maybe_cut = (cut | live) & others, (maybe_cut | unseen | guessed) & others
                live = unseen = guessed = 0
            guessed |= self._among.get(node, 0)
            if bit := bits.get(node):  # Only what happens after a source matters to it.
                live, cut, maybe_cut = live | bit, cut & ~bit, maybe_cut & ~bit
            if live or cut or unseen or guessed or maybe_cut or stopped:
                masks = (live, cut, unseen, guessed, maybe_cut, stopped)
                arrivals[node] = arrival if arrival and arrival == masks else Arrival(*masks)
        return arrivals

    def _may_be_weight(self, node: Node) -> bool:
        if node.kind is Kind.VARIABLE:  # One made under the tape, and kept nowhere, is nobody's.
            return bool(node.time < self.start or node.layer or node.stored or node.escaped)
        return weights.may_be_anything(node)

    @property
    def end(self) -> Arrival:
        return self.arrivals[self.request.target]

    def onward(self, end: Node | None = None) -> Set[Node]:
        """The nodes from which a gradient would flow on to the target, or to `end`."""

        def passable(nodes: Iterable[Node]) -> list[Node]:
            return [node for node in nodes if self.labels.get(node, self.repaired) <= self.repaired]

        return reachable(passable([end or self.request.target]), lambda node: passable(self.inputs(node)))

    def sources_in(self, mask: int) -> list[Node]:
        return [source for source, bit in self.bits.items() if mask & bit] if mask else []


def feeding(request: Request, candidates: list[Node]) -> list[Node]:
    """Those that would get a gradient as sources. To be held by an argument of unseen code is not enough."""
    if not candidates:
        return []
    paths = Paths(replace(request, sources=candidates))
    read = {parent for node in paths.onward() if node.op not in ("unknown", "call") for parent in node.inputs}
    return [weight for weight in paths.sources_in(paths.end.live) if weight in read]
