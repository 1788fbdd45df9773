"""The rewrites of `outside-tape`. Each is one edit, so that two fixes of one block never interleave."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradfix.codemods.findings import Edit, Fix, Safety
from gradfix.codemods.flow.graph import Frame, Node, Request, Site, ancestry
from gradfix.codemods.flow.modules import Module
from gradfix.codemods.rules import editing, moving

_TITLE = "Move the computation inside the tape"
_LOOPS = (ast.For, ast.While, ast.AsyncFor)
_OWN_SCOPE = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.IfExp, ast.BoolOp)


def _sites_in(frame: Frame, nodes: list[Node]) -> list[Site] | None:
    sites = [(node.replayed_at or node.site).within(frame) for node in nodes]
    return [site for site in sites if site] if sites and all(sites) else None


def _upward(module: Module, syntax: ast.AST | None) -> Iterator[ast.AST]:
    while syntax is not None:
        yield syntax
        syntax = module.parents.get(syntax)


def _sibling(module: Module, syntax: ast.AST, block: list[ast.stmt]) -> ast.stmt | None:
    return next((s for s in _upward(module, syntax) if isinstance(s, ast.stmt) and s in block), None)


def _holds(syntax: ast.AST, kinds: tuple[type[ast.AST], ...]) -> bool:
    return any(isinstance(node, kinds) for node in ast.walk(syntax))


def _unjoin(module: Module, block: list[ast.stmt], run: list[ast.stmt]) -> Fix | None:
    """Statements move by whole lines, so shared lines are split first, and the next pass goes on."""
    lines = {statement.lineno for statement in run} | {statement.end_lineno for statement in run}
    edits = moving.split_lines(module, [s for s in block if s.lineno in lines or s.end_lineno in lines])
    return Fix(_TITLE, "safe", tuple(edits)) if edits else None


def from_before(request: Request, nodes: list[Node]) -> Fix | None:
    opening = request.tape.blocks[0].site
    module, tape = opening.module, opening.statement
    sites = _sites_in(opening.frame, nodes)
    if not isinstance(tape, ast.With) or not sites:
        return None
    # The work may stand above a loop that holds the tape. It then runs on every pass.
    holders = [s for s in _upward(module, tape) if isinstance(s, ast.stmt)]
    for holder in holders:
        block = editing.block_of(module, holder)
        needed = [_sibling(module, site.syntax, block[: block.index(holder)]) for site in sites]
        if any(needed):
            break
    else:
        return None
    wanted: dict[ast.stmt, ast.AST] = {statement: statement for statement in needed if statement}
    run = block[min(map(block.index, wanted)) : block.index(holder)]
    travelling = moving.select(module, run, wanted)
    if travelling is None or not _may_enter(request, opening.frame, travelling, wanted):
        return None
    if holder is not tape and not _may_repeat(module, holders[: holders.index(holder) + 1], travelling):
        return None
    if unjoined := _unjoin(module, block, run):
        return unjoined
    start = moving.comments_above(module, run[0])
    chunks = moving.chunks(module, run, start)
    header, body, indent = moving.unfold(module, tape)
    moved = "".join(chunks[statement] for statement in travelling).lstrip("\n")
    split = _after_watches(module, tape, travelling, body)
    text = "".join(
        [
            *(chunk for statement, chunk in chunks.items() if statement not in travelling),
            module.document.text[editing.line_end(module, run[-1]) : editing.line_start(module, tape)],
            header
            + body[:split]
            + editing.reindent(moved, editing.indent_of(module, run[0]), indent)
            + body[split:],
        ]
    )
    risky = (
        holder is not tape
        or len(travelling) > len(wanted)
        or any(_holds(statement, _LOOPS) for statement in travelling)
    )
    return Fix(
        _TITLE,
        "unsafe" if risky else "safe",
        (
            Edit(
                module.path,
                start,
                editing.line_end(module, tape),
                text.lstrip("\n") if run[0] in travelling else text,
            ),
        ),
    )


def _may_enter(
    request: Request, frame: Frame, travelling: list[ast.stmt], wanted: dict[ast.stmt, ast.AST]
) -> bool:
    module = frame.namespace.module
    # A value that only travels along must not be one that the target uses detached, such as a label.
    passengers = [statement for statement in travelling if statement not in wanted]
    for node in ancestry([request.target]) if passengers else ():
        site = (node.replayed_at or node.site).within(frame)
        reads_source = site and not set(request.sources).isdisjoint(node.inputs)
        if site and reads_source and _sibling(module, site.syntax, passengers):
            return False
    for statement in travelling:
        text = editing.text_of(module, statement)
        # tf-keras raises on `predict` under a tape, and the tape itself may be made by one of these lines.
        if "GradientTape" in text or (".predict" in text and statement not in wanted):
            return False
    return True


def _may_repeat(module: Module, holders: list[ast.stmt], travelling: list[ast.stmt]) -> bool:
    """Whether statements can move down into loops around the tape: nothing else there touches their names."""
    tape, outermost = holders[0], holders[-1]
    if not all(isinstance(holder, (ast.With, *_LOOPS)) for holder in holders):
        return False
    prints = [moving.footprint(module, statement) for statement in travelling]
    written = {name for own in prints for name in own.writes}
    read = {name for own in prints for name in own.reads}
    if any(own.reads & own.writes for own in prints):
        return False
    inside = set(ast.walk(tape))
    for node in ast.walk(outermost):
        if isinstance(node, ast.Name):
            stored = isinstance(node.ctx, ast.Store)
            early = node.lineno < tape.lineno
            if (stored and node.id in read | written and (node not in inside or node.id in written)) or (
                early and node.id in written
            ):
                return False
    return True


def _after_watches(module: Module, tape: ast.With, travelling: list[ast.stmt], body: str) -> int:
    """The offset in the body after its leading `watch` calls, which must see a tensor before it is used."""
    written = {name for statement in travelling for name in moving.footprint(module, statement).writes}
    end = editing.line_end(module, tape)
    split = 0
    for statement in tape.body:
        is_watch = isinstance(statement, ast.Expr) and ".watch(" in editing.text_of(module, statement)
        if (
            not is_watch
            or not editing.owns_lines(module, statement)
            or moving.footprint(module, statement).reads & written
        ):
            break
        split = len(body) - (end - editing.line_end(module, statement))
    return split


def from_after(request: Request, nodes: list[Node]) -> Fix | None:
    latest = max(node.time for node in nodes)
    opening = [block.site for block in request.tape.blocks if block.start < latest][-1]
    module, tape = opening.module, opening.statement
    if not isinstance(tape, ast.With):
        return None
    asking = request.site.within(opening.frame)
    if sites := _sites_in(opening.frame, nodes):
        loops = [loop for loop in _upward(module, tape) if isinstance(loop, _LOOPS)]
        # One tape for each pass cannot serve work that is done after them all.
        if loops and any(loops[0] not in _upward(module, site.syntax) for site in sites):
            return None
        if fix := _move_up(module, tape, sites, asking):
            return fix
    elif not (sites := _sites_in(request.site.frame, nodes)):
        return None
    return _record_again(request, sites)


def _travelling_part(
    module: Module, statement: ast.stmt, sites: list[Site], asking: Site | None
) -> ast.AST | None:
    """The whole statement, unless it asks for the gradient or returns: then just the expression."""
    asks = asking is not None and statement in _upward(module, asking.syntax)
    if not asks and not isinstance(statement, ast.Return):
        return statement
    inner = [
        list(_upward(module, site.syntax)) for site in sites if statement in _upward(module, site.syntax)
    ]
    common = next(node for node in inner[0] if all(node in chain for chain in inner))
    around = inner[0][inner[0].index(common) + 1 : inner[0].index(statement)]
    if not isinstance(common, ast.expr) or (asking and common in _upward(module, asking.syntax)):
        return None
    plain = not any(isinstance(node, (*_OWN_SCOPE, ast.stmt)) for node in around) and not hasattr(
        statement, "body"
    )
    return common if plain else None


def _hoist(module: Module, statement: ast.stmt, part: ast.AST, chunk: str) -> tuple[str, str]:
    """An assignment of the part to a new name, and the statement's lines with that name in its place."""
    scope = editing.enclosing(module, statement)
    name, code = editing.fresh_name(module, "target", scope), editing.text_of(module, part)
    (start, end), shift = editing.span(module, part), editing.line_end(module, statement) - len(chunk)
    assignment = f"{editing.indent_of(module, statement)}{name} = {code if editing.stands_alone(code) else f'({code})'}\n"
    return assignment, chunk[: start - shift] + name + chunk[end - shift :]


def _move_up(module: Module, tape: ast.With, sites: list[Site], asking: Site | None) -> Fix | None:
    block = editing.block_of(module, tape)
    later = block[block.index(tape) + 1 :]
    needed: dict[ast.stmt, ast.AST] = {}
    for site in sites:
        statement = _sibling(module, site.syntax, later)
        part = statement and _travelling_part(module, statement, sites, asking)
        if not statement or not part:
            return None
        needed[statement] = part
    run = later[: max(map(later.index, needed)) + 1]
    travelling = moving.select(module, run[::-1], needed)
    if travelling is None or any(part is not s and s is not run[-1] for s, part in needed.items()):
        return None
    if any(
        ".predict" in (text := editing.text_of(module, s)) or (s not in needed and "gradient" in text)
        for s in travelling
    ):
        return None
    if unjoined := _unjoin(module, block, run):
        return unjoined
    chunks = moving.chunks(module, run, editing.line_end(module, tape))
    moved, stayed = [], []
    for statement, chunk in chunks.items():
        if needed.get(statement, statement) is not statement:
            assignment, rest = _hoist(module, statement, needed[statement], chunk)
            moved.append(assignment)
            stayed.append(rest)
        else:
            (moved if statement in travelling else stayed).append(chunk)
    header, body, indent = moving.unfold(module, tape)
    text = (
        header + body + editing.reindent("".join(moved).lstrip("\n"), editing.indent_of(module, tape), indent)
    )
    safety: Safety = "unsafe" if any(_holds(needed.get(s, s), _LOOPS) for s in travelling) else "safe"
    start, end = editing.line_start(module, tape), editing.line_end(module, run[-1])
    return Fix(_TITLE, safety, (Edit(module.path, start, end, text + "".join(stayed)),))


def _record_again(request: Request, sites: list[Site]) -> Fix | None:
    """Where the work cannot move, enter the tape once more around it."""
    frame, module, asking = sites[0].frame, sites[0].module, request.site
    call, statement = asking.syntax, sites[0].statement
    if (
        asking.frame is not frame
        or not isinstance(call, ast.Call)
        or not isinstance(call.func, ast.Attribute)
    ):
        return None
    if (
        request.style == "minimize"
        or statement is None
        or not isinstance(call.func.value, (ast.Name, ast.Attribute))
    ):
        return None
    part = _travelling_part(module, statement, sites, asking)
    alone = editing.owns_lines(module, statement) and not hasattr(statement, "body")
    if part is None or not alone or ".predict" in editing.text_of(module, part):
        return None
    block = editing.block_of(module, statement)
    run = [statement]
    while part is statement and (following := block[block.index(run[-1]) + 1 :][:1]):
        neighbour = following[0]
        is_needed = any(site.statement is neighbour for site in sites) and not hasattr(neighbour, "body")
        if (
            not is_needed
            or _travelling_part(module, neighbour, sites, asking) is not neighbour
            or not editing.owns_lines(module, neighbour)
        ):
            break
        run.append(neighbour)
    start, end = editing.line_start(module, statement), editing.line_end(module, run[-1])
    inside, rest = module.document.text[start:end], ""
    if part is not statement:
        inside, rest = _hoist(module, statement, part, inside)
    indent = editing.indent_of(module, statement)
    header = f"{indent}with {editing.text_of(module, call.func.value)}:\n"
    text = header + editing.reindent(inside, indent, indent + editing.indent_unit(module)) + rest
    return Fix("Record the computation on the tape", "safe", (Edit(module.path, start, end, text),))


def into_closure(request: Request, nodes: list[Node]) -> Fix | None:
    """`minimize(lambda: loss, ...)`: compute the loss in the function. Other readers keep the old value."""
    module, call, statement = request.site.module, request.site.syntax, request.site.statement
    sites = _sites_in(request.site.frame, nodes)
    if (
        not isinstance(call, ast.Call)
        or not sites
        or statement is None
        or not editing.starts_line(module, statement)
    ):
        return None
    function = call.args[0] if call.args else next((k.value for k in call.keywords if k.arg == "loss"), None)
    steps = sorted({site.statement for site in sites if site.statement}, key=lambda step: step.lineno)
    names = [
        s.targets[0].id for s in steps if isinstance(s, ast.Assign) and isinstance(s.targets[0], ast.Name)
    ]
    if not isinstance(function, ast.Lambda) or len(names) != len(steps):
        return None
    prints = [moving.footprint(module, step) for step in steps]
    if any(own.draws or own.reads & (set(names[i:]) - set(names[:i])) for i, own in enumerate(prints)):
        return None
    title = "Compute the loss inside the function"
    if (
        isinstance(function.body, ast.Name)
        and names == [function.body.id]
        and isinstance(steps[0], ast.Assign)
    ):
        code = editing.text_of(module, steps[0].value)
        return Fix(
            title,
            "unsafe",
            (editing.replace(module, function.body, code if editing.stands_alone(code) else f"({code})"),),
        )
    name, indent = editing.fresh_name(module, "compute_loss"), editing.indent_of(module, statement)
    inner = indent + editing.indent_unit(module)
    lines = [f"{indent}def {name}():", *(inner + editing.text_of(module, step) for step in steps)]
    lines += [f"{inner}return {editing.operand(module, function.body)}", "", ""]
    definition = editing.insert(module, editing.line_start(module, statement), "\n".join(lines))
    return Fix(title, "unsafe", (definition, editing.replace(module, function, name)))
