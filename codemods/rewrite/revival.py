"""What every repair of a cut does, whatever its edits: a backward pass runs that never ran before."""

from __future__ import annotations

import ast
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from gradfix.codemods.flow.graph import Effect, Kind, Node, Request, ancestry
from gradfix.codemods.flow.libraries import ops
from gradfix.codemods.flow.verdict.cuts import Cut
from gradfix.codemods.flow.verdict.paths import Paths
from gradfix.codemods.rewrite import none_tests, slopes, unseen
from gradfix.codemods.rewrite.safety import Audit, quoted
from gradfix.codemods.rewrite.seen import Seen, words
from gradfix.codemods.syntax import names, scopes, tree
from gradfix.codemods.syntax.memo import once

# The walk looks through these, and they see or change how the program runs.
_UNFOLLOWED = words(
    """recompute_grad gradient_override_map RegisterGradient watched_variables ForwardAccumulator
    seterrcall f_globals f_locals"""
)
_CLIP_TOGETHER = words("clip_by_global_norm global_clipnorm global_norm")
_FIX_SHAPES = words("jit_compile experimental_compile input_signature")
# Nobody holds a weight fixed in these ways.
_NEVER_MEANT = ("derived-weight", "variable-snapshot", "unwatched-source")


def doubts(cut: Cut) -> Iterator[str]:
    """Allowed: a gradient that was wholly lost comes back, through ops that are known to give one."""
    if cut.partial:
        yield "another path reaches the loss, so this one may be cut on purpose"
    if cut.dead:
        yield "the weights already train without this term, which may be there only to be shown"
    if cut.contested:
        yield "another repair would do too, and one of the two cuts may be meant"
    request, audit = cut.request, Audit(cut.request)
    audit.rewrites_at(request.site)
    for use in (use for s in cut.sources if s in request.gradients for use in request.gradients[s].uses):
        audit.rewrites_at(use.site)
    yield from audit.reasons
    for code, name in unseen.users(audit.seen, [*cut.site.stack(), *request.site.stack()]):
        yield f"{quoted(code)} may use `{name}` in ways that the analysis did not follow"
    if cut.path or cut.rule == "unwatched-source":
        route = _Route(id(cut.path), id(cut.nodes), request, cut.rule, tuple(cut.sources), cut)
        yield from _first_on(audit.seen, route)


@dataclass(frozen=True)
class _Route:
    """Equal for the cuts along one path, of which there may be thousands."""

    path: int
    nodes: int
    request: Request
    rule: str
    sources: tuple[Node, ...]
    cut: Cut = field(compare=False)


@once
def _first_on(_: Seen, route: _Route) -> list[str]:
    return list(itertools.islice(_on_path(route.cut), 1))


def _on_path(cut: Cut) -> Iterator[str]:
    request, audit = cut.request, Audit(cut.request)
    yield from _obstacles(audit.seen)
    asking = request.site.syntax
    if request.asks_zeros or (request.style == "gradient" and tree.argument(asking, 2, "output_gradients")):
        yield "the gradient call has options, which may rely on the cut"
    if _changes_others(audit.seen, cut):
        yield "a gradient that now arrives would change too, and may be cut here on purpose"
    if _trains_others(audit.seen, request):
        if cut.rule not in _NEVER_MEANT:
            yield "the other weights train today, so these may be held fixed on purpose"
        if any(_CLIP_TOGETHER & scopes.words(module) for module in audit.seen.modules):
            yield "the gradients are clipped together, so those that arrive today would change"
    path, sources = cut.path or _between(cut.sources, request.target), set(cut.sources)
    path = [node for node in path if node.inputs and node not in sources]
    if any(_FIX_SHAPES & scopes.words(module) for module in audit.seen.modules):
        sites = {site.syntax: site.module for node in path for site in node.site.stack()}
        loops = (s for at, m in sites.items() for s in tree.holders(m, at) if isinstance(s, tree.LOOPS))
        if any(not tree.holds(request.site.module, loop, asking) for loop in loops):
            yield "the gradient would go through a compiled loop, which needs fixed shapes and a fixed length"
    yield from slopes.doubts(audit.seen, path, request.target)
    yield from none_tests.doubts(audit.seen, request, path)


@once
def _obstacles(seen: Seen) -> list[str]:
    """A tape differentiates all that it recorded on the way to a target, whichever sources are asked for."""
    used = (word for module in seen.modules for word in sorted(_UNFOLLOWED & scopes.words(module)))
    recorded = (node for node in seen.nodes() if node.tapes and node.kind is not Kind.ARRAY)
    stepped = (node for node in recorded if node.cut == "non-differentiable-op")
    return [
        *(f"`{word}` may see the change, in ways that the analysis does not follow" for word in used),
        *(
            f"{quoted(n.site.syntax)} may raise if a gradient reaches it"
            for n in stepped
            if names.last(n.op) not in ops.GIVE_NONE
        ),
    ]


@once
def _trains_others(_: Seen, request: Request) -> bool:
    return bool(Paths(request).end.live)


def _between(sources: list[Node], target: Node) -> list[Node]:
    reached = dict.fromkeys(sources)
    for node in ancestry([target], since=min(source.time for source in sources)):
        if node.effect is not Effect.STOP and not node.cut and any(p in reached for p in node.inputs):
            reached[node] = None
    return list(reached)


def _changes_others(seen: Seen, cut: Cut) -> bool:
    """Whether the code of the cut also drops a part of some gradient that does arrive."""
    lost = {(cut.request.site.syntax, source) for source in cut.sources}
    return any(
        (request.site.syntax, source) not in lost
        for at in {node.site.syntax for node in cut.nodes}
        for request in _passing(seen).get(at, ())
        for source in _detached(seen, request).get(at, ())
    )


@once
def _passing(seen: Seen) -> dict[ast.AST, list[Request]]:
    """For each piece of code, the gradient calls whose target comes from it. One run stands for a call."""
    found: dict[ast.AST, list[Request]] = defaultdict(list)
    for request in {tuple(site.syntax for site in r.site.stack()): r for r in seen.asked}.values():
        for at in {node.site.syntax for node in ancestry([request.target])}:
            found[at].append(request)
    return found


@once
def _detached(_: Seen, request: Request) -> dict[ast.AST, set[Node]]:
    """For each cut in the code, the sources of whose gradient it drops only a part."""
    paths, found = Paths(request), defaultdict[ast.AST, set[Node]](set)
    for node in paths.labels.keys() & paths.supposing(repaired=paths.cut_labels()).onward():
        here = paths.arrivals[node]
        found[node.site.syntax].update(paths.sources_in((here.cut | here.maybe_cut) & paths.end.trained))
    return found
