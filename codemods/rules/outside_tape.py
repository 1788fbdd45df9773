"""Part of the path runs outside the tape: move it inside."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from gradfix.codemods.findings import Finding, Fix
from gradfix.codemods.flow.analysis import Flow
from gradfix.codemods.flow.cuts import Cut
from gradfix.codemods.flow.graph import Node, Request, Site
from gradfix.codemods.rules import into_tape
from gradfix.codemods.rules.reporting import finding, grouped, merged

_ADVICE = "Move it into the `with tf.GradientTape()` block: a tape records only what runs inside."


def findings(flow: Flow) -> Iterator[Finding]:
    for of_request in grouped(flow.cuts_of("outside-tape"), lambda cut: cut.request.site.syntax):
        # The first step shows the fault with the fewest leftovers from earlier ones.
        first_step = [cut for cut in of_request if cut.request is of_request[0].request]
        fix = _fix(first_step)
        located = [replace(cut, site=_where(cut.node, cut.request)) for cut in of_request]
        for group in grouped(located):
            cut = merged(group)
            yield finding(cut, *_explain(cut, has_fix=fix is not None), fix)


def _where(node: Node, request: Request) -> Site:
    """The line that the user must move: the call that led to the op, as near the tape as possible."""
    site = node.replayed_at or node.site
    blocks = request.tape.blocks
    near = [caller.frame for origin in (*(b.site for b in blocks), request.site) for caller in origin.stack()]
    return next((found for frame in near if (found := site.within(frame))), site)


def _explain(cut: Cut, *, has_fix: bool) -> tuple[str, str]:
    request, node = cut.request, cut.node
    if request.style == "minimize" and request.tape.site.syntax is request.site.syntax:
        cause = "this is computed before `minimize` opens its tape"
        return cause, "Compute it inside the function that you pass to `minimize`."
    if request.style == "fit":
        cause = "this is computed once, before training starts"
        return cause, "Compute it inside a layer's `call`, or inside the loss function."
    what = "this gradient is taken" if node.op == "gradient" else "this is computed"
    if node.time > request.tape.blocks[0].start:
        return f"{what} after the tape has stopped recording", _ADVICE
    if any(tape.site.syntax is request.tape.site.syntax for tape in node.tapes):
        cause = f"{what} under the tape of an earlier pass, which this tape knows nothing of"
        return cause, "Open one tape around the whole loop, or compute the value again on each pass."
    advice = "Compute it inside the `with tf.GradientTape()` block, again if need be, from the inputs that you kept."
    return f"{what} before the tape starts recording", _ADVICE if has_fix else advice


def _fix(cuts: list[Cut]) -> Fix | None:
    cut, request = merged(cuts), cuts[0].request
    if request.style == "fit":
        return None
    nodes, guessed = _without_bootstrap(cuts, cut)
    start = request.tape.blocks[0].start
    if any(
        tape.site.syntax is request.tape.site.syntax
        for node in nodes
        for tape in node.tapes
        if tape is not request.tape
    ):
        return None
    early = [node for node in nodes if node.time < start]
    if request.tape.site.syntax is request.site.syntax:
        fix = into_tape.into_closure(request, early)
    else:
        fix = into_tape.from_before(request, early) if early else into_tape.from_after(request, nodes)
    return replace(fix, safety="unsafe") if fix and guessed else fix


def _without_bootstrap(cuts: list[Cut], whole: Cut) -> tuple[list[Node], bool]:
    """Of several forward passes before the tape, one that feeds only a maximum or a label stays detached."""
    start = whole.request.tape.blocks[0].start
    passes: dict[ast.AST, set[Node]] = {}
    for cut in cuts:
        if cut.node.time < start:
            passes.setdefault(_where(cut.node, cut.request).syntax, set()).update(cut.sources)
    if sum(map(len, passes.values())) == len(set().union(*passes.values())):
        return whole.nodes, False
    on_path, kept = set(whole.path), set()
    pending = [whole.request.target]
    while pending:
        node = pending.pop()
        if node in on_path and node not in kept and not node.op.endswith(("reduce_max", ".max")):
            kept.add(node)
            is_loss = node.op == "loss" or node.op.startswith("keras.losses.")
            pending += node.inputs[1:] if is_loss and len(node.inputs) > 1 else node.inputs
    served = {source for cut in cuts if cut.node in kept for source in cut.sources}
    return [node for node in whole.nodes if node in kept or served != set(whole.sources)], True
