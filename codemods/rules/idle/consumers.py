"""What becomes of the gradients of one call: the code that would crash on None, and the optimizers."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from gradfix.codemods.flow import containers, names
from gradfix.codemods.flow.analysis import Flow
from gradfix.codemods.flow.graph import Effect, Gradient, Kind, Node, Request, Site, Use, ancestry
from gradfix.codemods.flow.values import Const, Instance, Value, alternatives
from gradfix.codemods.rules.accumulators import mentions

# Given to SGD, these leave a zero gradient without effect.
_NEUTRAL_SETTINGS = frozenset(
    {0, "learning_rate", "lr", "name", "nesterov", "clipnorm", "clipvalue", "global_clipnorm"}
)
_COMBINING = (
    "reduce_",
    "norm",
    "global_norm",
    "l2_loss",
    "concat",
    "stack",
    "sum",
    "mean",
    "max",
    "add_n",
    "tensordot",
)


def is_plain_sgd(optimizer: Value | None) -> bool:
    def is_plain(one: Value) -> bool:
        if not isinstance(one, Instance) or one.cls or "momentum" in one.slots or "weight_decay" in one.slots:
            return False
        settings = (value for key, value in one.arguments.items() if key not in _NEUTRAL_SETTINGS)
        is_sgd = names.last(one.library_class) in ("SGD", "GradientDescentOptimizer")
        return is_sgd and all(isinstance(value, Const) and not value.value for value in settings)

    return optimizer is not None and all(map(is_plain, alternatives(optimizer)))


def _is_handled(site: Site) -> bool:
    """Whether the program catches the error that None would raise right there."""
    inner = site.syntax
    for node in mentions.ancestors(site.module, site.syntax):
        if isinstance(node, ast.Try) and inner in node.body:
            caught = " ".join(ast.unparse(h.type) if h.type else "Exception" for h in node.handlers)
            return len(node.body) == 1 and any(
                kind in caught for kind in ("Exception", "Type", "Value", "Attribute")
            )
        inner = node
    return False


@dataclass
class Consumers:
    """`runs` are the requests that one gradient call made, and `doubtful` its gradients that may be None."""

    flow: Flow
    runs: list[Request]
    doubtful: set[Gradient]

    @property
    def site(self) -> Site:
        return self.runs[0].site

    @cached_property
    def _uses(self) -> list[Use]:
        gradients = (gradient for run in self.runs for gradient in run.gradients.values())
        return [use for gradient in gradients if gradient in self.doubtful for use in gradient.uses]

    @cached_property
    def crashes(self) -> list[Use]:
        return [use for use in self._uses if use.optimizer is None and not _is_handled(use.site)]

    @cached_property
    def warnings(self) -> list[Use]:
        """Where plain SGD gets the None. Beside an optimizer that needs the None, the warning is no fault."""
        return [] if self.handed_on else [use for use in self._uses if is_plain_sgd(use.optimizer)]

    @cached_property
    def _values(self) -> dict[ast.AST, list[Value]]:
        found: dict[ast.AST, list[Value]] = {}
        for syntax, value, time in self.runs[0].evaluated:
            if time >= self.runs[0].time:
                found.setdefault(syntax, []).append(value)
        return found

    def values_of(self, syntax: ast.AST) -> list[Value]:
        return [option for value in self._values.get(syntax, ()) for option in alternatives(value)]

    def nodes_in(self, syntax: ast.AST) -> list[Node]:
        leaves = (leaf for value in self._values.get(syntax, ()) for leaf in containers.leaves(value))
        return [leaf for leaf in leaves if isinstance(leaf, Node)]

    @cached_property
    def _derived(self) -> list[Node]:
        """Everything computed from any gradient, oldest first."""
        held = {value for values in self._values.values() for value in values}
        nodes = [
            node
            for value in held
            for node in alternatives(value)
            if isinstance(node, Node) and node.after_gradient
        ]
        return [
            node
            for node in ancestry([*nodes, *(use.node for use in self.flow.applied)])
            if node.after_gradient
        ]

    @cached_property
    def _origins(self) -> dict[Node, frozenset[Gradient]]:
        """The gradient that each node is, perhaps scaled or clipped. A sum or a norm of gradients is none."""
        origins: dict[Node, frozenset[Gradient]] = {}
        for node in self._derived:
            given = {origins[parent] for parent in node.inputs if parent in origins}
            merges = node.effect is Effect.OP and len(given) > 1
            if node.gradient:
                origins[node] = frozenset({node.gradient})
            elif given and not (merges or node.writes or names.last(node.op).startswith(_COMBINING)):
                origins[node] = frozenset().union(*given)
        return origins

    def origins(self, node: Node) -> frozenset[Gradient]:
        return frozenset({node.gradient}) if node.gradient else self._origins.get(node, frozenset())

    def _doubted(self, nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if not self.doubtful.isdisjoint(self.origins(node))]

    @cached_property
    def stateful(self) -> list[Use]:
        """What optimizers get, if they may move a weight whose gradient is zero."""
        return [use for use in self.flow.applied if not is_plain_sgd(use.optimizer)]

    @cached_property
    def _out_of_sight(self) -> list[Node]:
        """A variable's gradients that go to code which the walk did not see, and so perhaps to Adam."""
        nodes = [node for node in self._origins if node.escaped]
        for run in self.runs:
            for site in run.site.stack():
                function, caller = site.frame.function, site.frame.caller
                if function and caller and not isinstance(caller.syntax, ast.expr):
                    results = (
                        n.value for n in ast.walk(function.syntax) if isinstance(n, (ast.Return, ast.Yield))
                    )
                    nodes += [node for result in results if result for node in self.nodes_in(result)]
                    nodes += [node for node in self._origins if node.stored]
        watched = {node for run in self.runs for node in run.tape.watched if node.kind is not Kind.VARIABLE}
        return [n for n in self._doubted(nodes) if any(g.source not in watched for g in self.origins(n))]

    @cached_property
    def handed_on(self) -> list[Node]:
        """The values that must stay None when their gradient is."""
        return self._doubted(use.node for use in self.stateful) + self._out_of_sight

    @property
    def is_guess(self) -> bool:
        return not self._doubted(use.node for use in self.stateful) and bool(self._out_of_sight)

    @cached_property
    def on_the_way(self) -> list[Node]:
        """The ops and calls that a None must get past to reach such an optimizer."""
        unguarded = {use.site.syntax for use in self.crashes}
        found: dict[Node, None] = {}
        for node in self._doubted(self._between(self.handed_on)):
            is_first = node.site.syntax in unguarded and any(p.gradient in self.doubtful for p in node.inputs)
            if is_first or any(parent in found for parent in node.inputs):
                found[node] = None
        return list(found)

    def _between(self, ends: list[Node]) -> list[Node]:
        seen: set[Node] = set()
        pending = list(ends)
        while pending:
            node = pending.pop()
            if node not in seen and node in self._origins and not node.gradient:
                seen.add(node)
                pending += node.inputs
        return sorted(seen, key=lambda node: node.time)

    def later_crashes(self) -> Iterator[Use]:
        """The ops that take a value which becomes None once the None is passed on."""
        passed = set(self.on_the_way)
        for node in self._derived if passed else ():
            if node.effect is Effect.OP and node not in passed and not node.gradient:
                yield from (Use(node.site, parent) for parent in node.inputs if parent in passed)

    def may_be_none(self, syntax: ast.AST) -> bool:
        """Whether a name or an item is a single value that may be None."""
        return isinstance(syntax, (ast.Name, ast.Subscript, ast.Attribute)) and any(
            isinstance(value, Node) and (value.gradient in self.doubtful or value in self.on_the_way)
            for value in self.values_of(syntax)
        )

    def operands(self, syntax: ast.AST) -> list[ast.expr]:
        """The outermost expressions within the syntax that may be None."""
        if isinstance(syntax, ast.expr) and self.may_be_none(syntax):
            return [syntax]
        return [found for child in ast.iter_child_nodes(syntax) for found in self.operands(child)]

    @property
    def is_tested(self) -> bool:
        return any(gradient.tested for gradient in self.doubtful)

    def zeros_would_train(self) -> bool:
        """Whether such an optimizer gets a mix in which a weight's gradient may be nothing but filled-in zeros."""
        idle = {run.gradients.get(source) for run, source in self.flow.idle}
        passed = set(self.handed_on)
        for use in self.stateful:
            reached: set[Gradient] = set()
            pending, seen = [use.node], {use.node}
            while pending and use.node not in passed:
                node = pending.pop()
                if node.gradient:
                    reached.add(node.gradient)
                elif not node.writes:
                    pending += [
                        parent for parent in node.inputs if parent.after_gradient and parent not in seen
                    ]
                    seen.update(node.inputs)
            for source in {gradient.source for gradient in reached & self.doubtful}:
                own = {gradient for gradient in reached if gradient.source is source}
                if len(own) == 1 or own <= idle:
                    return True
        return False
