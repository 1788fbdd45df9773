"""A tensor source is never watched, or watched after its use: add or move `tape.watch`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradfix.codemods.findings import Edit, Finding, Fix
from gradfix.codemods.flow.analysis import Flow
from gradfix.codemods.flow.containers import leaves
from gradfix.codemods.flow.cuts import Cut
from gradfix.codemods.flow.graph import Kind, Node, ancestry
from gradfix.codemods.flow.modules import Module, statements_in
from gradfix.codemods.flow.values import Seq, Value
from gradfix.codemods.rules import editing, moving
from gradfix.codemods.rules.reporting import argument, finding, grouped, merged, names_of


def findings(flow: Flow) -> Iterator[Finding]:
    for group in grouped(flow.cuts_of("unwatched-source"), lambda cut: cut.site.syntax):
        cut = merged([cut for cut in group if cut.request is group[0].request])
        names, source = names_of(cut.sources), cut.sources[0]
        advice = "Call `tape.watch(...)` on it inside the block, before its first use."
        if cut.path:
            yield finding(cut, "the watch comes after the tensor has been used", advice, _move_watch(cut))
            continue
        if source.kind is Kind.ARRAY:
            cause = f"{names} is a NumPy array, which a tape cannot follow"
            advice = "Convert it with `tf.convert_to_tensor` before the block, and `tape.watch` the result."
        elif source.kind is not Kind.VARIABLE:
            cause = f"a tape follows only trainable variables by itself, and this one never watches {names}"
        elif source.trainable is False:
            cause = f"the tape never watches {names}, which is not trainable"
        else:
            cause = f"the tape never watches {names}, as it was made with `watch_accessed_variables=False`"
        yield finding(cut, f"{cause}, so the gradient is None", advice, _add_watch(cut), whole_message=True)


def _block(cut: Cut) -> tuple[Module, ast.With, str] | None:
    opening = cut.request.tape.blocks[0].site
    if isinstance(opening.statement, ast.With):
        for item in opening.statement.items:
            name = item.optional_vars or item.context_expr
            if item.context_expr is opening.syntax and isinstance(name, (ast.Name, ast.Attribute)):
                return opening.module, opening.statement, editing.text_of(opening.module, name)
    return None


def _is_reference(syntax: ast.AST) -> bool:
    """Whether evaluating it twice gives the same object. An item of a list or dict does."""
    if isinstance(syntax, ast.Subscript):
        return isinstance(syntax.slice, (ast.Constant, ast.Name)) and _is_reference(syntax.value)
    return isinstance(syntax, ast.Name) or (isinstance(syntax, ast.Attribute) and _is_reference(syntax.value))


def _spelling(syntax: ast.expr, value: Value, source: Node) -> ast.expr | None:
    """The part of the `sources` argument that names this source, or a container of tensors that holds it."""
    if (
        isinstance(syntax, (ast.List, ast.Tuple))
        and isinstance(value, Seq)
        and len(syntax.elts) == len(value.items.values)
    ):
        inner = (_spelling(*pair, source) for pair in zip(syntax.elts, value.items.values, strict=True))
        return next(filter(None, inner), None)
    held = leaves(value)
    # A Keras 3 weight cannot be watched, and neither can an array.
    watchable = value is source or all(
        getattr(leaf, "kind", None) in (Kind.TENSOR, Kind.TENSORS) for leaf in held
    )
    return (
        syntax if source in held and watchable and _is_reference(syntax) and not source.keras_weight else None
    )


def _add_watch(cut: Cut) -> Fix | None:
    request, found = cut.request, _block(cut)
    if found is None:
        return None
    module, block, tape = found
    frame, given = (
        request.tape.blocks[0].site.frame,
        argument(request.site.syntax, 1, "sources", "source", "var_list"),
    )
    edits: dict[Edit, None] = {}
    for source in cut.sources:
        spelled = (
            _spelling(given, request.sources_value, source) if given and request.site.frame is frame else None
        )
        if spelled is not None:
            code, reads = editing.text_of(module, spelled), moving.footprint(module, spelled).reads
        elif frame.scope.slots.get(source.name) is source and not source.keras_weight:
            code, reads = source.name, frozenset({source.name})
        else:
            return None
        edit = _place(cut, source, block, f"{tape}.watch({code})", reads)
        if edit is None or (
            source.kind is Kind.ARRAY and (code not in reads or source.time > request.tape.born)
        ):
            return None
        if source.kind is Kind.ARRAY:
            alias, imports = editing.tensorflow_alias(module, block)
            edits |= dict.fromkeys(
                [
                    *imports,
                    editing.insert_before(module, block, f"{code} = {alias}.convert_to_tensor({code})"),
                ]
            )
        edits[edit] = None
    plain = all(source.kind not in (Kind.ARRAY, Kind.VARIABLE) for source in cut.sources)
    return Fix("Watch the source", "safe" if plain else "unsafe", tuple(edits))


def _place(cut: Cut, source: Node, block: ast.With, watch: str, reads: frozenset[str]) -> Edit | None:
    """At the top of the block, or else just after the statement that makes the source."""
    request = cut.request
    frame = request.tape.blocks[0].site.frame
    module = frame.namespace.module
    made = source.site.within(frame) if source.time > request.tape.born else None
    uses = [
        s
        for n in ancestry([request.target])
        if source in n.inputs and (s := (n.replayed_at or n.site).within(frame))
    ]
    inside = list(statements_in(block.body))
    first_use = min(
        (inside.index(use.statement) for use in uses if use.statement in inside), default=len(inside)
    )
    binders = [
        statement
        for statement in inside
        if not hasattr(statement, "body")
        and not isinstance(statement, ast.Expr)
        and reads & moving.footprint(module, statement).writes - {"self"}
    ]
    earlier = [statement for statement in binders if inside.index(statement) < first_use]
    if made and made.statement in inside:
        if hasattr(made.statement, "body") or inside.index(made.statement) >= first_use:
            return None
        earlier = [statement for statement in earlier if statement.lineno > made.statement.lineno] or [
            made.statement
        ]
    if binders and not earlier:
        return None
    return (
        editing.insert_after(module, earlier[-1], watch)
        if earlier
        else editing.insert_before(module, block.body[0], watch)
    )


def _move_watch(cut: Cut) -> Fix | None:
    found, statement, call = _block(cut), cut.site.statement, cut.site.syntax
    if found is None or not isinstance(statement, ast.Expr) or statement.value is not call:
        return None
    module, block, _ = found
    if cut.site.frame is not cut.request.tape.blocks[0].site.frame or statement not in block.body:
        return None
    watch = editing.text_of(module, call)
    given = argument(call, 0, "tensor")
    reads = moving.footprint(module, given).reads if given else frozenset()
    edits = [_place(cut, source, block, watch, reads) for source in cut.sources]
    last = max(filter(None, edits), default=None)
    if last is None or None in edits or last.start >= editing.line_start(module, statement):
        return None
    return Fix("Watch the source before its first use", "safe", (last, editing.delete(module, statement)))
