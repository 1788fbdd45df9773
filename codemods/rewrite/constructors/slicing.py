"""The statements that compute the moved attributes, and the values that the constructor must hand them."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from gradfix.codemods.flow.graph import reachable
from gradfix.codemods.rewrite import expressions
from gradfix.codemods.rewrite.constructors import constancy
from gradfix.codemods.rewrite.constructors.conversions import converted, leave_tensorflow
from gradfix.codemods.rewrite.constructors.homes import RANDOM
from gradfix.codemods.rewrite.constructors.selection import Selection
from gradfix.codemods.rewrite.safety import quoted
from gradfix.codemods.rewrite.seen import Runs
from gradfix.codemods.rewrite.snippet import NoFix, require
from gradfix.codemods.syntax import scopes, search, tree
from gradfix.codemods.syntax.definitions import ASSIGNMENTS, LAZY, MUTATORS, Body, Key, header, is_attribute
from gradfix.codemods.syntax.modules import assignment_targets, statements_in

_JUMPS = (ast.Break, ast.Continue)
_REPLAYED = (*ASSIGNMENTS, *_JUMPS, ast.Import, ast.ImportFrom, ast.If)
_ONLY_FOR_MAKING = ("name_scope", "init_scope", "variable_scope", "scope", "control_dependencies")
_NO_VALUES = (ast.Starred, ast.Slice, ast.FormattedValue, ast.Lambda, ast.Store)
_GRAPH_FORMS = {"builtins.max": "maximum", "builtins.min": "minimum"}
_SHAPED_BY_VALUES = ("boolean_mask", "unique", "dynamic_partition", "repeat", "segment_sum", "segment_mean")
_DETACHED = "{} carries no gradient, and may be meant to stay as it was or to change"
_STUCK = "a part of it must run once only, and cannot be taken out"


@dataclass(eq=False)
class Capture:
    """An expression that the constructor goes on evaluating, just before `anchor`, and keeps.

    If it differs on each turn of a loop or a comprehension, `each`, the values are kept in a list. The
    replayed code takes the same turns, and so takes them in the same order.
    """

    syntax: ast.expr
    anchor: ast.stmt
    each: ast.AST | None = None
    attribute: str = ""


def with_all_needed(
    body: Body, roots: Iterable[ast.stmt | None], needs: Callable[[ast.stmt], Iterable[ast.stmt | None]]
) -> set[ast.stmt]:
    """The statements, with the writes that they need and the code that decides whether they run."""

    def needed_by(statement: ast.stmt) -> Iterator[ast.stmt]:
        inside = statements_in([statement]) if isinstance(statement, tree.LOOPS) else ()
        jumps = (jump for jump in inside if isinstance(jump, _JUMPS))
        return filter(None, (*needs(statement), *body.holders(statement), *jumps))

    return set(reachable(filter(None, roots), needed_by))


class Slice:
    """`conversions` are calls whose variable is captured, to be converted at each use. Raises NoFix."""

    def __init__(self, selection: Selection, conversions: Collection[ast.AST]) -> None:
        self.selection, self.conversions, self.home = selection, conversions, selection.home
        self.body, self.module, self.audit = self.home.body, self.home.module, self.home.audit
        require(not tree.find(self.home.function, ast.Nonlocal), "an inner function changes its locals")
        self.recipes = self._recipes()
        self.captures: list[Capture] = []
        self.starts: dict[tuple[Key, ast.stmt | None], Capture] = {}  # Locals, by the write behind each.
        self.reads: dict[ast.stmt, list[tuple[Key, ast.expr]]] = {}  # Those that each statement makes again.
        self.swaps: dict[ast.AST, str] = {}
        self.dropped: set[ast.stmt] = set()  # Blocks whose statements are replayed without them.
        for key in selection.moved:  # The list grows as other attributes turn out to be needed.
            with_all_needed(self.body, self.body.definitions(key), self._include)
        is_whole = self.reads.keys() >= self.selection.work.moving & self.home.seeds
        require(is_whole, "the result is not kept in an attribute of its own")
        self.captures.sort(key=lambda capture: self.body.order[capture.anchor])
        for statement in (s for s in self.reads if s not in self.dropped):
            self._check_updates(statement)
            self._audit(statement)

    def _recipes(self) -> set[ast.AST]:
        """The calls of helpers that make a weight and return it scaled, as equalised learning rates do.

        Such a helper must run once, and its last line on every step. So it comes to return a function.
        """
        home, module, found = self.home, self.module, set[ast.AST]()
        calls = [call for call in home.lost if isinstance(call, ast.Call) and home.creates(call)]
        for where, function in dict.fromkeys(f for call in calls for f in home.seen.functions(module, call)):
            sites = [call for call in calls if (where, function) in home.seen.functions(module, call)]
            stacks = [{s.statement for s in node.site.stack()} for call in sites for node in home.lost[call]]
            match function, tree.find(function, ast.Return):
                case ast.FunctionDef(body=[*_, last]), [ast.Return(value=ast.expr() as value)] if (
                    where is module
                    and all(last in stack for stack in stacks)
                    and not self._acts(value)
                    and len(search.references(home.draft.flow.modules, module, function)) == len(sites)
                ):
                    home.draft.add(*expressions.wrap(module, value, "lambda: $0"))
                    home.audit.doubt(f"`{function.name}` comes to return a function")
                    found.update(sites)
        return found

    def _include(self, statement: ast.stmt) -> list[ast.stmt | None]:
        """Take the statement apart, and give the writes of the locals that it reads again."""
        if statement in self.reads:
            return []
        body, reads = self.body, self.reads.setdefault(statement, [])
        if self._only_guards_making(statement):
            self.dropped.add(statement)
            return []
        targets = (target for target in assignment_targets(statement) if isinstance(target, ast.Attribute))
        require(all(map(body.key, targets)), "the result is stored on another object")
        require(_can_replay(statement), "it is part of a statement that cannot be moved")
        for key in body.writes[statement]:
            if is_attribute(key) and key not in self.selection.moved:
                self.selection.move(key)
        for part in header(statement):
            self._visit(part, statement)
        require(self._takes_the_same_turns(statement), "its loop might take other turns a second time")
        return [w for key, _ in reads if not is_attribute(key) for w in self.writes_of(key, statement)]

    def _takes_the_same_turns(self, loop: ast.stmt) -> bool:
        """A `while` must count for itself, and a `for` must not add to what it runs over."""
        if isinstance(loop, ast.While):
            counts = any(self.body.varies(key, loop) for key, _ in self.reads[loop])
            return counts or tree.is_literal(loop.test)
        calls = (s for s in statements_in([loop]) if isinstance(loop, ast.For) and isinstance(s, ast.Expr))
        changed = {key for call in calls for key in self.body.writes[call]}
        return changed.isdisjoint(dict(self.body.reads(*header(loop))))

    def writes_of(self, key: Key, statement: ast.stmt | None) -> Iterator[ast.stmt | None]:
        """Those that a read needs to run again. One whose value is kept needs only the blocks around it."""
        for write in self.body.reaching(key, statement):
            start = self.starts.get((key, write))
            yield from self.body.holders(start.anchor) if start else [write]

    def _only_guards_making(self, holder: ast.stmt) -> bool:
        """A name scope, or a test that lets the constructor do its work only once."""
        body, inside = self.body, set(statements_in([holder]))
        match holder:
            case ast.With(items=items):
                return all(tree.callee_word(item.context_expr) in _ONLY_FOR_MAKING for item in items)
            case ast.If(orelse=[], test=ast.UnaryOp(operand=asked) | ast.Compare(left=asked, ops=[ast.Is()])):
                key = body.key(asked) or f".{getattr(tree.argument(asked, 1), 'value', '')}"
                is_set = is_attribute(key) and not inside.isdisjoint(body.definitions(key))
                moved = (set(body.definitions(key)) for key in self.selection.moved)
                return (is_set or key == ".built") and all(inside >= m or inside.isdisjoint(m) for m in moved)
        return False

    def _visit(self, syntax: ast.AST, statement: ast.stmt) -> None:
        """Capture the largest parts that do not depend on a weight."""
        # A comprehension's clauses run before its element.
        parts = sorted(ast.iter_child_nodes(syntax), key=lambda part: not isinstance(part, ast.comprehension))
        if isinstance(syntax, ast.Call) and (syntax in self.conversions or syntax in self.recipes):
            self._capture(syntax, statement)
            options = [syntax.func, *tree.given(syntax)] if syntax in self.conversions else []
            parts = [option for option in options if option is not converted(syntax)]
        elif isinstance(syntax, ast.expr) and (key := self.body.key(syntax)):
            rereads = self._rereads_attribute if is_attribute(key) else self._rereads_name
            if self.body.reads(syntax) and rereads(key, syntax, statement):
                self.reads[statement].append((key, syntax))
            elif self.body.reads(syntax):
                self._capture(syntax, statement)
        elif isinstance(syntax, ast.expr) and not self._is_replayed(syntax, statement):
            self._capture(syntax, statement)
            parts = []
        for part in parts:
            self._visit(part, statement)

    def _is_replayed(self, syntax: ast.expr, statement: ast.stmt) -> bool:
        home, parent = self.home, self.module.parents[syntax]
        if any(isinstance(outer, ast.FunctionDef) for outer in self.body.around(syntax)):
            return True
        require(not leave_tensorflow(home.lost.get(syntax, [])), "it passes through NumPy or a Python number")
        require(not home.draws(syntax), RANDOM)
        is_detached = syntax in home.frozen or tree.callee_word(syntax) in ("stop_gradient", "numpy")
        self.audit.doubt(_DETACHED.format(quoted(syntax)), is_detached)
        if self.selection.work.moves(syntax, statement):
            if isinstance(syntax, ast.Call):
                self._replay_call(syntax)
            return True
        parts = (*getattr(syntax, "elts", [syntax]), getattr(syntax, "ctx", None))
        is_value = not (isinstance(parent, ast.Expr) or getattr(parent, "func", None) is syntax)
        if not is_value or any(isinstance(part, _NO_VALUES) for part in parts):
            return True
        names = (key for key, _ in self.body.reads(syntax) if not is_attribute(key))
        varies = any(self.body.varies(name, statement) for name in names)
        cannot_leave = varies or self._obstacle(syntax, statement) is not None
        return home.runs(syntax) <= Runs.OP and (cannot_leave or constancy.is_plain(home, syntax))

    def _replay_call(self, call: ast.Call) -> None:
        home, op = self.home, _GRAPH_FORMS.get(scopes.imported_name(self.module, call.func))
        stores = any(where.attributes_stored(f) for where, f in home.seen.functions(self.module, call))
        reason = f"{quoted(call.func)} also makes or changes something, and must run once"
        require(not (stores or home.creates(call)), reason)
        if op and len(call.args) == 2 and not call.keywords and any(map(home.seen.may_be_tensor, call.args)):
            self.audit.doubt(f"{quoted(call)} becomes `tf.{op}`, which a graph can run")
            self.swaps[call.func] = f"{home.draft.library(self.module, call)}.{op}"

    def _rereads_attribute(self, key: Key, read: ast.expr, statement: ast.stmt) -> bool:
        home, body, relatives, name = self.home, self.body, self.home.relatives, key[1:]
        moving = self.selection.work.moving.intersection(body.definitions(key))
        if key not in self.selection.moved and moving & self.selection.work.tainted:
            self.selection.move(key)
        elif key not in self.selection.moved and moving and self._is_graph_constant(key):
            with contextlib.suppress(NoFix):
                self.selection.move(key)
        if key in self.selection.moved:
            return True
        is_early = any(body.later(f".{inner}", statement) for inner in relatives.behind(name))
        require(not is_early, f"`self{key}` reads attributes that change later in `{home.function.name}`")
        if methods := relatives.methods(name):
            is_plain = not methods[1:] and {*map(tree.word, methods[0].decorator_list)} <= {"staticmethod"}
            self.audit.doubt(f"`self{key}` may not give what it gave", not is_plain)
            return True
        if body.later(key, statement) or constancy.is_shared(home, read):
            return False
        if not relatives.is_stable(name):
            # A counter on the class is meant as it was, and a loop must take the turns that it took.
            is_control = tree.is_compound(statement) or body.loops(statement)
            follows = not (is_control or relatives.declarations(name))
            self.audit.doubt(f"other code changes `self{key}`, and the result will now follow it", follows)
            return follows
        if constancy.was_replaced(home, read):
            return False
        makers = {tree.callee_word(getattr(write, "value", None)) for write in body.definitions(key)}
        if makers != {"add_weight"}:  # Which is fixed on a branch that the walk did not take, too.
            self.audit.keeps(read, home.held(read), is_own=True)
        return True

    def _is_graph_constant(self, key: Key) -> bool:
        """Keras 3 may run `build` in a graph that it throws away, and the tensors made there with it."""
        work, is_traced = self.selection.work, any(cut.request.is_traced for cut in self.home.draft.cuts)
        is_constant = not any(w in work.weighted or work.is_detached(w) for w in self.body.definitions(key))
        return is_traced and is_constant and self.home.function.name == "build"

    def _rereads_name(self, key: Key, read: ast.expr, statement: ast.stmt) -> bool:
        body, work, writes = self.body, self.selection.work, self.body.reaching(key, statement)
        if not body.is_local(key):
            return constancy.is_constant(self.home, self.module, read)
        is_stale = body.is_read_late(read) and body.later(key, statement)
        require(not is_stale, f"a function reads `{key}`, which changes later")
        is_updated = not body.writes[statement].get(key, True) or self.body.varies(key, statement)
        if not (is_updated or work.moves(read, statement)):
            self.audit.doubt(_DETACHED.format(f"`{key}`"), any(w and work.is_detached(w) for w in writes))
            return False
        for write in writes:
            if (key, write) not in self.starts and (anchor := self._after_start(key, write)):
                self.starts[key, write] = Capture(read, anchor)
                self.captures.append(self.starts[key, write])
        return True

    def _after_start(self, key: Key, write: ast.stmt | None) -> ast.stmt | None:
        """Where a local can be kept as it starts, if it is a parameter or something that is made once."""
        if write is None:
            return self.body.first_change(key) if key in self.body.parameters else None
        block, index = tree.place_of(self.module, write)
        is_made_once = isinstance(write, ast.Assign) and self._acts(write) and not self.body.loops(write)
        is_kept = is_made_once and write not in self.selection.work.moving and write is not block[-1]
        return block[index + 1] if is_kept else None

    def _may_be_disturbed(self, syntax: ast.expr, statement: ast.stmt) -> bool:
        """Whether a loop around it calls something that may change it. Making a weight changes nothing."""
        home, calls = self.home, tree.find(self.body.repeating(statement)[-1:], ast.Call)
        others = (call for call in calls if not home.creates(call) or home.seen.functions(self.module, call))
        is_settled = self.body.is_bound(syntax) and constancy.is_fixed(home, syntax)
        return not is_settled and any(home.runs(call) >= Runs.RANDOM for call in others)

    def _acts(self, syntax: ast.AST) -> bool:
        return any(self.home.runs(call) > Runs.OP for call in tree.find(syntax, ast.Call))

    def _obstacle(self, syntax: ast.expr, statement: ast.stmt) -> ast.AST | None:
        """What around the expression decides whether, how often or with which names it runs."""
        has_inner = any(map(self.body.is_inner, scopes.free_names(self.module, syntax)))
        for outer in self.body.around(syntax):
            if isinstance(outer, tree.COMPREHENSIONS):
                is_first = tree.holds(self.module, outer.generators[0].iter, syntax)
                if has_inner or (self._acts(syntax) and not is_first):
                    return outer
            elif isinstance(outer, (*LAZY, ast.BoolOp)):
                return outer
        return statement if self.body.is_elif(statement) or isinstance(statement, ast.While) else None

    def _capture(self, syntax: ast.expr, statement: ast.stmt) -> None:
        body, loops, obstacle = self.body, self.body.repeating(statement), self._obstacle(syntax, statement)
        scopes_around = [o for o in body.around(syntax) if isinstance(o, (*LAZY, *tree.COMPREHENSIONS))]
        anchor = statement
        each: ast.AST | None = None
        varies = any(self.body.varies(key, statement) for key, _ in body.reads(syntax))
        if loops and (varies or self._acts(syntax) or self._may_be_disturbed(syntax, statement)):
            require(not (obstacle or scopes_around), _STUCK)
            each = body.loops(statement)[-1]
        elif obstacle and not body.key(syntax):
            in_clause = any(isinstance(outer, ast.comprehension) for outer in body.around(syntax))
            is_alone = [obstacle] == scopes_around and all(c.each is not obstacle for c in self.captures)
            require(isinstance(obstacle, tree.COMPREHENSIONS) and is_alone, _STUCK)
            require(not (loops or in_clause or body.is_elif(statement)), _STUCK)
            each = obstacle
        else:
            anchor = [statement, *body.loops(statement)][-1] if body.is_bound(syntax) else statement
            anchor = next(s for s in (anchor, *body.holders(anchor)) if not body.is_elif(s))
        self.captures.append(Capture(syntax, anchor, each))

    def _check_updates(self, statement: ast.stmt) -> None:
        """What is changed in place at each use must also be made anew at each use."""
        body, value = self.body, getattr(statement, "value", statement)
        rebinds = isinstance(statement, ast.AugAssign) and body.key(statement.target)
        for key in (key for key, is_whole in body.writes[statement].items() if not is_whole):
            for write in body.reaching(key, statement):
                start = getattr(write, "value", None)
                is_list = isinstance(value, ast.List) or (start and constancy.is_mutable(self.home, start))
                if write is None:
                    is_shared = key in self.selection.inherited or key in body.parameters
                else:
                    is_kept = write not in self.reads or start in (None, *(c.syntax for c in self.captures))
                    is_shared = body.writes[write][key] and (is_kept or tree.is_reference(start or write))
                # `+=` replaces a tensor or a number.
                is_harmless = not is_shared or (rebinds and not is_list)
                require(is_harmless, f"`{key.replace('.', 'self.')}` is changed in place")
        key = body.key(value) or ""
        changes = (w for w in body.later(key, statement) if not body.writes[w][key])
        is_final = all(isinstance(write, ast.AugAssign) for write in changes)
        require(is_final, f"{quoted(value)} changes after it is stored")

    def _audit(self, statement: ast.stmt) -> None:
        """All that runs again must be pure, and a function that it calls must read nothing that changes."""
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            return
        adding = statement.value if isinstance(statement, ast.Expr) else None
        skipping = {*statements_in([statement])[1:], *assignment_targets(statement)}
        skipping.update(capture.syntax for capture in self.captures)
        for part in tree.given(adding) if isinstance(adding, ast.Call) else [statement]:
            self.audit.repeats(self.module, part, skipping=skipping)
            for module, node, depth in self.home.seen.code(self.module, part, skipping):
                if tree.callee_word(node) in _SHAPED_BY_VALUES:
                    self.audit.doubt(f"a graph does not know the shape of {quoted(node)}")
                is_foreign = depth or (isinstance(node, ast.Attribute) and not self.body.key(node))
                if is_foreign and not constancy.is_constant(self.home, module, node):
                    self.audit.doubt(f"{quoted(node)} may change before it is read again")


def _can_replay(statement: ast.stmt) -> bool:
    match statement:
        case ast.For(orelse=[]) | ast.While(orelse=[]):
            is_known = not any(isinstance(inner, ast.Return) for inner in statements_in([statement]))
        case ast.With(items=[ast.withitem(context_expr=manager, optional_vars=None)]):
            is_known = tree.callee_word(manager) == "device"
        case ast.Expr(value=call):
            is_known = tree.callee_word(call) in MUTATORS
        case ast.FunctionDef(decorator_list=[]):
            is_known = True
        case _:
            is_known = isinstance(statement, _REPLAYED)
    return is_known and not tree.find(header(statement), (ast.NamedExpr, ast.Yield, ast.Await))
