"""What becomes of the gradients of one call: the code that would crash on None, and the optimizers."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Iterator, Set
from functools import cached_property

from gradfix.codemods.flow.graph import Effect, Gradient, Kind, Node, Request, Site, Use, ancestry, reachable
from gradfix.codemods.flow.python.branches import key_of
from gradfix.codemods.flow.python.containers import leaves
from gradfix.codemods.flow.values import Choice, Const, Instance, Value, alternatives
from gradfix.codemods.flow.verdict.analysis import Flow
from gradfix.codemods.rewrite.safety import seen_in
from gradfix.codemods.rules.none_gradient import guards
from gradfix.codemods.syntax import names, tree
from gradfix.codemods.syntax.modules import assignment_targets

# Given to SGD, these leave a zero gradient without effect.
_NEUTRAL_SETTINGS = (0, "learning_rate", "lr", "name", "nesterov", "clipnorm", "clipvalue", "global_clipnorm")
_COMBINING = (
    *("reduce_", "norm", "global_norm", "l2_loss", "sum", "mean", "tensordot"),
    *("concat", "stack", "parallel_stack", "dynamic_stitch", "add_n", "accumulate_n"),
)


def _is_plain_sgd(optimizer: Value | None) -> bool:
    if isinstance(optimizer, Choice):
        return all(map(_is_plain_sgd, alternatives(optimizer)))
    return (
        isinstance(optimizer, Instance)
        and names.last(optimizer.library_class) in ("SGD", "GradientDescentOptimizer")
        and not (optimizer.cls or optimizer.slots.keys() & {"momentum", "weight_decay"})
        and all(
            k in _NEUTRAL_SETTINGS or (isinstance(v, Const) and not v.value)
            for k, v in optimizer.arguments.items()
        )
    )


def fails_on_none(node: Node) -> bool:
    return node.effect is Effect.OP or node.op in ("tf.cast", "tf.convert_to_tensor")


def _behind(ends: Iterable[Node], goes_on: Callable[[Node], object]) -> Set[Node]:
    return reachable(ends, lambda node: node.inputs if node.after_gradient and goes_on(node) else ())


class Consumers:
    """`runs` are the requests that one gradient call made, and `doubtful` its gradients that may be None."""

    def __init__(self, flow: Flow, runs: list[Request], doubtful: set[Gradient], is_wide: bool) -> None:
        self.flow, self.runs, self.doubtful = flow, runs, doubtful
        self.site, self.seen = runs[0].site, seen_in(runs[0])
        made = [*self.seen.nodes(), *(use.node for use in flow.applied)]
        self._derived = [node for node in ancestry(made) if node.after_gradient]
        self._uses = list(self._unshielded_uses(is_wide))
        self.crashes = [use for use in self._uses if use.optimizer is None]
        # What optimizers get, if they may move a weight whose gradient is zero.
        self.stateful = [use for use in flow.applied if not _is_plain_sgd(use.optimizer)]

    def _given(self, syntax: ast.AST) -> list[Value]:
        """What the expression stood for once there were gradients."""
        runs = (self.seen.history[turn] for turn in self.seen.turns(syntax))
        return [value for _, value, time in runs if time >= self.runs[0].time]

    def values_of(self, syntax: ast.AST) -> list[Value]:
        return [option for value in self._given(syntax) for option in alternatives(value)]

    def nodes_in(self, syntax: ast.AST) -> list[Node]:
        return [leaf for value in self._given(syntax) for leaf in leaves(value) if isinstance(leaf, Node)]

    def _unshielded_uses(self, is_wide: bool) -> Iterator[Use]:
        indexed = [  # Ops on `grads[i]` in a loop over every `i`.
            Use(node.site, picked)
            for node in self._derived
            if node.effect is Effect.OP and any(parent.op == "either" for parent in node.inputs)
            for item in ast.iter_child_nodes(node.site.syntax)
            for picked in self._picked(item)
            if picked.gradient and not picked.gradient.tested
            if guards.visits_every_item(node.site.module, item, self.site.syntax)
        ]
        for run in self.runs:
            forward = () if is_wide else ancestry([run.target])
            branching = {node.condition.key for node in forward if node.condition}
            own = [gradient for gradient in run.gradients.values() if gradient in self.doubtful]
            uses = [use for g in own for use in g.uses] + [use for use in indexed if use.node.gradient in own]
            yield from (use for use in uses if not self._is_shielded(use, branching))

    def _picked(self, item: ast.AST) -> list[Node]:
        """What `grads[i]` may be, where the walk does not know `i`."""
        choices = [v for v in self._given(item) if isinstance(v, Choice) and isinstance(item, ast.Subscript)]
        nodes = [option for choice in choices for option in alternatives(choice) if isinstance(option, Node)]
        return [] if any(("None", node) == c.condition.key for c in choices for node in nodes) else nodes

    def _is_shielded(self, use: Use, branching: set[Hashable]) -> bool:
        """`branching` holds the forward pass's tests. Under one of them, the source may well be in use."""
        for test, outcome in guards.tests_before(use.site, self.site.syntax):
            values = [value for part in tree.find(test, ast.expr) for value in self._given(part)]
            keys = (value.condition.key if isinstance(value, Choice) else key_of(value) for value in values)
            is_tested = use.node.gradient in (getattr(n, "gradient", None) for v in values for n in leaves(v))
            if not branching.isdisjoint(keys) or (is_tested and guards.rules_out_none(test, outcome=outcome)):
                return True
        # The index that chose the source may choose its gradient too.
        picks = (item for item in tree.find(use.site.syntax, ast.Subscript) if use.node in self._picked(item))
        is_chosen = not all(guards.visits_every_item(use.site.module, p, self.site.syntax) for p in picks)
        return bool(branching and is_chosen) or guards.is_caught(use.site)

    @property
    def warnings(self) -> list[Use]:
        """Where plain SGD gets the None. Beside an optimizer that needs the None, the warning is no fault."""
        return [] if self.handed_on else [use for use in self._uses if _is_plain_sgd(use.optimizer)]

    @cached_property
    def _origins(self) -> dict[Node, frozenset[Gradient]]:
        """The gradient that each node is, perhaps scaled or clipped. A sum or a norm of gradients is none."""
        sums: set[ast.AST] = set()
        # Twice, because a running sum shows itself only when a second step adds to it.
        for _ in range(2):
            origins: dict[Node, frozenset[Gradient]] = {}
            for node in self._derived:
                given = {origins[parent] for parent in node.inputs if parent in origins}
                combines = node.writes or names.last(node.op).startswith(_COMBINING)
                if node.gradient:
                    origins[node] = frozenset({node.gradient})
                elif given and node.effect is Effect.OP and (len(given) > 1 or self._adds_up(node)):
                    sums.add(node.site.syntax)
                elif given and not (combines or (node.effect is Effect.OP and node.site.syntax in sums)):
                    origins[node] = frozenset().union(*given)
        return origins

    def _adds_up(self, node: Node) -> bool:
        """Whether this adds to the very thing that its statement assigns, as in `sums = [s + g for ...]`."""
        statement, adds = node.site.statement, names.last(node.op).lower() in ("add", "sub", "subtract")
        if not adds or statement is None or isinstance(statement, ast.For):
            return False
        targets = assignment_targets(statement)
        reads = (read for read in tree.find(statement, ast.expr) if any(tree.same(read, t) for t in targets))
        return any(not held.after_gradient for read in reads for held in self.nodes_in(read))

    def sources_behind(self, value: Value) -> tuple[type, frozenset[Value]] | None:
        """For a value that holds nothing but gradients, its kind of container and their sources."""
        origins = [self._origins.get(leaf) if isinstance(leaf, Node) else None for leaf in leaves(value)]
        behind = _behind([value], lambda node: not node.gradient) if isinstance(value, Node) else ()
        is_item = any(node.op == "part" for node in behind)  # Of a list of unknown length.
        sources = frozenset[Value](gradient.source for found in origins for gradient in found or ())
        return (type(value), sources) if all(origins) and not is_item else None

    def _doubted(self, nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if not self.doubtful.isdisjoint(self._origins.get(node, ()))]

    def _out_of_sight(self) -> list[Node]:
        """A variable's gradients that go to code which the walk did not see, and so perhaps to Adam."""
        frames = (site.frame for run in self.runs for site in run.site.stack())
        uncalled = (f for f in frames if f.caller and not isinstance(f.caller.syntax, ast.expr))
        entries = {frame.function.syntax for frame in uncalled if frame.function}
        results = (vars(found)["value"] for found in tree.find(entries, (ast.Return, ast.Yield)))
        nodes = [node for node in self._origins if node.escaped and node.kind is not Kind.ARRAY]
        nodes += (node for node in self._origins if entries and node.stored)
        nodes += (node for result in results if result for node in self.nodes_in(result))
        inputs = {node for run in self.runs for node in run.tape.watched if node.kind is not Kind.VARIABLE}
        return [n for n in self._doubted(nodes) if any(g.source not in inputs for g in self._origins[n])]

    @cached_property
    def handed_on(self) -> list[Node]:
        """The values that must stay None when their gradient is."""
        return self._doubted(use.node for use in self.stateful) + self._out_of_sight()

    @property
    def is_guess(self) -> bool:
        return not self._doubted(use.node for use in self.stateful)

    @cached_property
    def on_the_way(self) -> list[Node]:
        """The ops and calls that a None must get past to reach such an optimizer."""
        between = _behind(self.handed_on, lambda node: node in self._origins and not node.gradient)
        unguarded = {use.site.syntax for use in self.crashes}
        found: dict[Node, None] = {}
        for node in self._doubted(n for n in self._derived if n in between and not n.gradient):
            is_first = node.site.syntax in unguarded
            if any(p in found or (is_first and (p.gradient or p.op == "either")) for p in node.inputs):
                found[node] = None
        return list(found)

    def conversions(self) -> list[Site]:
        """Calls on the way that hand a tensor back as it is, and so make no node."""
        same = (use.site for use in self.crashes if use.node in self.values_of(use.site.syntax))
        calls = (site for site in same if self.handed_on and isinstance(site.syntax, ast.Call))
        operands = (ast.Call, ast.BinOp, ast.Attribute, ast.keyword)
        return [site for site in calls if not isinstance(site.module.parents[site.syntax], operands)]

    def later_crashes(self) -> Iterator[Use]:
        """The ops that take a value which becomes None once the None is passed on."""
        passed = set(self.on_the_way)
        ops = {node.site.syntax for node in passed if fails_on_none(node)}
        for node in self._derived:
            if fails_on_none(node) and node.site.syntax not in ops and not node.gradient:
                yield from (Use(node.site, parent) for parent in node.inputs if parent in passed)

    def may_be_none(self, syntax: ast.AST) -> bool:
        """Whether a name or an item is a single value that may be None."""
        # The `.numpy` of a gradient is not the gradient, and nor is a list of unknown length.
        lists = {run.sources_value for run in self.runs if getattr(run.sources_value, "weights_of", None)}
        return isinstance(syntax, (ast.Name, ast.Subscript, ast.Attribute)) and any(
            (node.gradient in self.doubtful or node in self.on_the_way)
            and not (node.op == "gradient" and node.gradient and node.gradient.source in lists)
            for node in self.values_of(syntax)
            if isinstance(node, Node) and not node.attribute
        )

    def operands(self, syntax: ast.AST) -> list[ast.expr]:
        """The outermost expressions within the syntax that may be None."""
        if isinstance(syntax, ast.expr) and self.may_be_none(syntax):
            return [syntax]
        return [found for child in ast.iter_child_nodes(syntax) for found in self.operands(child)]

    def zeros_would_train(self) -> bool:
        """Whether Adam or its like could get a gradient that is nothing but filled-in zeros.

        A sum over several steps does not count: zeros are what it means.
        """
        flow, cuts = self.flow, self.flow.cuts_of("unused-source")
        unused = {(cut.request.site.syntax, source) for cut in cuts for source in cut.sources}
        missing = {run.gradients.get(source) for run, source in flow.idle}
        missing |= {g for r in flow.requests for s, g in r.gradients.items() if (r.site.syntax, s) in unused}
        ours = {gradient for run in self.runs for gradient in run.gradients.values()}
        for mixed in (use.node for use in self.stateful if use.node not in self._origins):
            behind = _behind([mixed], lambda node: not (node.gradient or node.writes or self._adds_up(node)))
            reached = {node.gradient for node in behind if node.gradient}
            for source in {gradient.source for gradient in reached & self.doubtful}:
                own = {gradient for gradient in reached if gradient.source is source}
                if len(own & ours) == 1 and (len(own) == 1 or own <= missing):
                    return True
        return False
