"""The one flow analysis that every rule asks."""

from __future__ import annotations

import ast
import collections
from collections.abc import Callable, Hashable, Iterator, Set
from dataclasses import dataclass, field

from gradfix.codemods.flow import entries, outline
from gradfix.codemods.flow.graph import Node, Request, Site, Use, ancestry, is_variable
from gradfix.codemods.flow.libraries.variables import is_integral
from gradfix.codemods.flow.libraries.weights import may_be_anything
from gradfix.codemods.flow.machine import Machine
from gradfix.codemods.flow.values import Choice, Condition
from gradfix.codemods.flow.verdict import applied, compiled, context, kept, listed, terms, unused, usable
from gradfix.codemods.flow.verdict.cuts import Cut, blame, bypassed
from gradfix.codemods.flow.verdict.paths import Paths, union
from gradfix.codemods.flow.verdict.sources import Sources
from gradfix.codemods.options import Options
from gradfix.codemods.syntax.modules import Module, Modules

_NODES_PER_CALL = 8_000
_CONDITIONS_PER_REQUEST = 12
_HOLDS_ON_ANY_BRANCH = frozenset({"derived-weight", "variable-snapshot"})
# A weight that is in no list has no gradient to be None.
_ABOUT_THE_LIST = ("unused-source", "non-float-source", "non-trainable-source")


@dataclass
class Flow:
    """What one module's walk showed. A gradient call that ran several times has a request for each.

    `idle` holds the sources that a request skips on some steps, with no cut to blame.
    """

    modules: Modules
    options: Options
    requests: list[Request] = field(default_factory=list)
    applied: list[Use] = field(default_factory=list)  # What optimizers got, if made from gradients.
    cuts: list[Cut] = field(default_factory=list)
    idle: list[tuple[Request, Node]] = field(default_factory=list)
    unfinished: list[ast.AST] = field(default_factory=list)  # Where the walk ran out of steps.
    shown_by_run: Callable[[str, Site], bool] = lambda rule, site: False
    dismantle: Callable[[], None] = lambda: None  # Frees the walk's record, after which it is unusable.

    def cuts_of(self, rule: str) -> list[Cut]:
        return [cut for cut in self.cuts if cut.rule == rule]


def analyse(
    modules: Modules,
    module: Module,
    options: Options,
    requesting_elsewhere: set[str],
    unsettled: frozenset[str] = frozenset(),
    *,
    keeps_history: bool = True,
) -> Flow:
    """`requesting_elsewhere` names the functions of imported modules that ask for gradients.

    A walk that keeps no history is quicker, but no repair can be made from it.
    """
    m = Machine.starting_in(module, modules, options.evidence)
    m.unsettled, m.keeps_history = unsettled, keeps_history
    entries.walk(m, requesting_elsewhere)
    flow = Flow(modules, options, m.requests, m.applied, shown_by_run=m.shown_by_run, dismantle=m.dismantle)
    if m.unfinished and _may_use_tensorflow(modules, module):
        flow.unfinished += m.unfinished
    if m.requests:
        _judge_chain(m, flow)
    return flow


def _may_use_tensorflow(modules: Modules, main: Module) -> bool:
    """Whether it imports it, or a file that does in the end. A NumPy program has a `gradient` too."""
    found = {main.path: main}
    pending = [main]
    for module in pending:
        if outline.imports_tensorflow(module):
            return True
        for level, dotted in outline.imports(module):
            path = modules.locate(module.path, dotted, level)
            if path and path not in found and (other := modules.at(path)):
                pending.append(found.setdefault(path, other))
    return False


def _judge_chain(m: Machine, flow: Flow) -> None:
    listings = listed.asked_in(m)
    left_out = listed.left_out(m, listings)  # First, since a weight that was meant may be cut off as well.
    _judge_calls(m, flow)
    flow.cuts += applied.broken(m)
    # A class that the module itself trains is judged by that, not by how any user might call it.
    real = [request for request in m.requests if request.style != "library"]
    trained = {source.site.syntax for request in real for source in request.sources if is_variable(source)}
    unlisted = {(request, weight) for request in real for weight in left_out.get(request, ())}
    flow.idle = [idle for idle in flow.idle if idle not in unlisted]
    flow.cuts = [
        cut
        for cut in flow.cuts
        if cut.request.style != "library" or any(source.site.syntax not in trained for source in cut.sources)
        if cut.rule not in _ABOUT_THE_LIST or (cut.request, cut.sources[0]) not in unlisted
    ]
    flow.cuts += [*listed.cuts(m, left_out), *kept.cuts(m), *compiled.cuts(m, listings)]


def _judge_calls(m: Machine, flow: Flow) -> None:
    """Whether each source is reached, with a usable gradient."""
    asked = {request.target for request in m.requests}
    asked |= {source.weights_of or source for request in m.requests for source in request.sources}
    by_call: dict[ast.AST, list[Request]] = {}
    for request in m.requests:
        by_call.setdefault(request.site.syntax, []).append(request)
    unreached: dict[Request, list[Node]] = {}
    trained: set[Node] = set()
    for runs in by_call.values():
        call, pending = _GradientCall(m, flow.options, asked), runs[::-1]
        while pending and call.effort < _NODES_PER_CALL:
            flow.cuts += call.judge(pending.pop())
        trained |= call.live
        for source, requests in call.absent.items():
            if source in call.live:
                flow.idle += [(request, source) for request in requests if request.style != "library"]
            elif not (pending or m.gave_up or source in call.reached or _may_be_absent(source, requests)):
                unreached.setdefault(requests[0], []).append(source)
    for request, absent in unreached.items():
        # An actor and a critic may share one list, and each leave its other head to the other call.
        is_shared = not trained.isdisjoint(set(request.sources) - set(absent))
        left = [source for source in absent if is_shared and source in trained and source.from_variable]
        flow.idle += [(request, source) for source in left if _needs_gradient(request, source)]
        discarded = unused.discarded(m, request) if is_shared else ()
        left += [source for source in absent if source in discarded and not _needs_gradient(request, source)]
        flow.cuts += unused.explain(m, request, [source for source in absent if source not in left], asked)


def _may_be_absent(source: Node, requests: list[Request]) -> bool:
    first, gradients = requests[0], [r.gradients[source] for r in requests if source in r.gradients]
    is_expected = first.asks_zeros or any(found.zero_filled or found.expected_none for found in gradients)
    # Whatever picks the list may also pick the forward pass, in a way that the walk did not follow.
    is_picked = isinstance(first.sources_value, Choice) and not is_variable(source)
    return is_expected or is_picked or first.style == "library" or source.escaped


def _needs_gradient(request: Request, source: Node) -> bool:
    """An optimizer skips a None, where an op raises."""
    return source in request.gradients and any(not use.optimizer for use in request.gradients[source].uses)


class _GradientCall:
    """Judges the runs of one gradient call, and notes how each source fared over them all."""

    def __init__(self, m: Machine, options: Options, asked: set[Node]) -> None:
        """`asked` holds the targets and weights of every request."""
        self._m, self._options, self._asked = m, options, asked
        self.effort = 0
        self.live: set[Node] = set()
        self.reached: set[Node] = set()  # They have a path, or may have one.
        self.absent: dict[Node, list[Request]] = collections.defaultdict(list)

    def judge(self, request: Request) -> list[Cut]:
        if not request.sources:
            return []
        paths, is_layer = Paths(request), request.style == "library" and request.sources[0].from_variable
        if is_layer and not any(node.from_variable for node in paths.labels):
            return []
        self.effort += len(paths.nodes) + len(request.sources)
        sources, end = Sources(paths), paths.end
        shown = self._m.shown_by_run("unwatched-source", request.site)
        found = [cut for source in paths.bits if (cut := sources.fault(source, shown_unwatched=shown))]
        faulty = union(paths.bits[cut.node] for cut in found)
        self._take_attendance(paths, faulty | end.any)
        alive = union(paths.bits.values()) & ~faulty
        if lost := end.lost & alive & ~(end.guessed & paths.refreshed() if end.lost else 0):
            found += blame(paths, lost)
        if alive := alive & ~lost:
            on_branches = list(self._on_branches(paths, alive, is_fixed=not sources.picked_by))
            on_branches += self._on_picks(paths, alive, sources.picked_by) if alive & end.cut else []
            found += on_branches
            alive &= ~union(paths.bits[source] for cut in on_branches for source in cut.sources)
        if alive & end.cut:
            found += terms.dead(paths, alive, self._asked)
        if alive & (end.cut | end.maybe_cut) and (self._options.strict or self._options.evidence):
            dead = {cut.node for cut in found if cut.dead}
            found += [cut for cut in self._partial(paths, alive) if cut.node not in dead]
        return context.weigh([*found, *usable.broken(self._m, paths)], paths, sources.late_watches)

    def _take_attendance(self, paths: Paths, present: int) -> None:
        self.live.update(paths.sources_in(paths.end.live))
        leaked = set(ancestry(paths.tape.leaks))
        # Where code out of sight has the tape, it may supply a loss that was computed from anything.
        if paths.tape.loose and any(node.op == "unknown" for node in paths.nodes):
            present = -1
        for source, bit in paths.bits.items():
            if bit & present or source in leaked or source.trainable is False or is_integral(source.dtype):
                self.reached.add(source)
            elif not may_be_anything(source):
                self.absent[source].append(paths.request)

    def _on_branches(self, paths: Paths, alive: int, *, is_fixed: bool) -> Iterator[Cut]:
        """Take each undecided test both ways, with all the others left open."""
        m, request, arrivals = self._m, paths.request, paths.arrivals
        conditions = {
            node.condition.key: node.condition
            for node in paths.nodes
            if node.condition and node.condition.key not in paths.assumed
            if (arrivals[node.inputs[0]].live ^ arrivals[node.inputs[1]].live) & alive
        }
        kinds = paths.cut_labels() if conditions else frozenset()
        derives = alive & paths.end.cut and kinds & _HOLDS_ON_ANY_BRANCH

        def varies(condition: Condition) -> bool:
            # In a graph, the branch that a tensor does not pick gets zeros, and not None.
            if condition.key in m.picks_sources or (condition.on_tensor and request.is_traced):
                return False
            by_step = condition.varies == 1 or request.repeating_since <= condition.varies < paths.start
            return by_step and is_fixed and request.style != "library"

        for condition in [c for c in conditions.values() if varies(c) or derives][:_CONDITIONS_PER_REQUEST]:
            usual = m.by_default.get(condition.key)  # No caller in sight asks for the other side.
            # A discrete op that runs on some steps leaves a source idle, by design.
            suspects = kinds - {"non-differentiable-op"} if varies(condition) else _HOLDS_ON_ANY_BRANCH
            for outcome in (True, False) if usual is None else (usual,):
                branch = paths.supposing([(condition.key, outcome)])
                if lost := branch.end.lost & branch.end.cut & alive:
                    yield from blame(branch, lost, suspects)
                skipped = alive & paths.end.live & ~branch.end.any if varies(condition) else 0
                for source in paths.sources_in(skipped):
                    self.absent[source].append(request)

    def _on_picks(self, paths: Paths, alive: int, picking_sources: Set[Hashable]) -> Iterator[Cut]:
        """Each loss or model that a setting may pick must give some gradient, unless it is discrete."""
        picks = {tuple((condition.key, side) for condition, side in pick): None for pick in paths.tape.picks}
        for pick in list(picks)[:_CONDITIONS_PER_REQUEST]:
            picked = paths.supposing(pick)
            # If the list is picked too, the weights of the other model are not asked for.
            if picking_sources.isdisjoint(dict(pick)) and (lost := picked.end.cut & alive):
                found = terms.dead(picked, alive, self._asked) if picked.end.trained else blame(picked, lost)
                yield from (cut for cut in found if all(n.cut != "non-differentiable-op" for n in cut.path))

    def _partial(self, paths: Paths, alive: int) -> Iterator[Cut]:
        """Cuts that another path may bypass. A run can prove that it does not."""
        for cut in bypassed(paths, alive & (paths.end.cut | paths.end.maybe_cut)):
            sites = (site for node in cut.nodes for site in node.site.stack())
            cut.partial = not (self._m.evidence and any(self._m.shown_by_run(cut.rule, s) for s in sites))
            is_certain = any(paths.bits[source] & paths.end.cut for source in cut.sources)
            if not cut.partial or (self._options.strict and is_certain):
                yield cut
