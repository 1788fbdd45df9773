"""The statements that compute the moving attributes, and the values that the constructor must hand them."""

from __future__ import annotations

import ast
import contextlib
from dataclasses import dataclass, field

from gradfix.codemods.flow import names
from gradfix.codemods.flow.modules import assignment_targets
from gradfix.codemods.rules.constructor import meaning
from gradfix.codemods.rules.constructor.body import (
    ASSIGNMENTS,
    COMPREHENSIONS,
    MUTATORS,
    Key,
    bound_by,
    header,
    is_attribute,
    names_in,
    walk_header,
)
from gradfix.codemods.rules.constructor.homes import NoFix
from gradfix.codemods.rules.constructor.meaning import Call
from gradfix.codemods.rules.constructor.selection import Selection
from gradfix.codemods.rules.editing import enclosing

_IMPORTS = (ast.Import, ast.ImportFrom)
_ONLY_FOR_MAKING = ("name_scope", "init_scope", "variable_scope", "scope", "control_dependencies")
_ITERATORS = ("zip", "map", "filter", "iter", "enumerate", "reversed")


@dataclass(eq=False)
class Capture:
    """An expression that the constructor goes on evaluating, and keeps in an attribute for later.

    In a `loop` it is kept once a turn, in a list. With `is_pin`, the expression is the target of
    `statement`, and is kept after that has run.
    """

    syntax: ast.expr
    statement: ast.stmt
    loop: ast.For | None = None
    is_pin: bool = False
    attribute: str = ""  # Set at once where the object holds the value already.
    is_new: bool = True
    item: str = ""  # The name of one item, where a loop or a comprehension runs over the list.


@dataclass(eq=False)
class Step:
    """A statement that runs again at each use. `needs` are the writes that it reads."""

    statement: ast.stmt
    captures: list[Capture] = field(default_factory=list)
    needs: list[tuple[Key, ast.expr, list[ast.stmt | None]]] = field(default_factory=list)
    builds: list[ast.Call] = field(default_factory=list)


class _Again(Exception):
    """A decision changed, so the slice is worked out anew."""


class Slice:
    """`conversions` are calls that become captures which keep a variable. Raises NoFix."""

    def __init__(self, selection: Selection, conversions: set[ast.expr]) -> None:
        self.selection = selection
        self.home = selection.home
        self.body = selection.body
        self.conversions = conversions
        self.recorded: set[ast.For] = set()
        self._tried: set[Key] = set()
        while True:
            self.steps: dict[ast.stmt, Step] = {}
            self.pins: dict[tuple[Key, ast.stmt | None], Capture] = {}
            self.dropped: set[ast.stmt] = set()
            with contextlib.suppress(_Again):
                for key in selection.moved:
                    for write in self.body.definitions(key):
                        self._include(write)
                break
        if not all(seed in self.steps or selection.is_kept(seed) for seed in self.home.seeds):
            raise NoFix("the result is not kept in an attribute of its own")

    @property
    def captures(self) -> list[Capture]:
        found = [*self.pins.values(), *(capture for step in self.steps.values() for capture in step.captures)]
        return sorted(found, key=lambda c: (self.body.order[c.statement], c.is_pin))

    def _include(self, statement: ast.stmt) -> None:
        if statement in self.steps:
            return
        step = self.steps[statement] = Step(statement)
        if not self._can_replay(statement):
            raise NoFix
        for key in filter(is_attribute, self.body.writes[statement]):
            if key not in self.selection.moved:
                self.selection.move(key)
                raise _Again
        self._include_holders(statement)
        if statement not in self.recorded:
            for part in header(statement):
                self._visit(part, step)

    def _can_replay(self, statement: ast.stmt) -> bool:
        if any(isinstance(node, (ast.NamedExpr, ast.Yield, ast.Await)) for node in walk_header(statement)):
            return False
        if isinstance(statement, ast.For):
            jumps = (ast.Break, ast.Continue, ast.Return)
            return not statement.orelse and not any(isinstance(node, jumps) for node in ast.walk(statement))
        if isinstance(statement, ast.Expr):
            return getattr(getattr(statement.value, "func", None), "attr", "") in MUTATORS
        if isinstance(statement, ast.With):
            return all(_callee(item.context_expr) == "device" for item in statement.items)
        stores_elsewhere = any(
            isinstance(target, ast.Attribute) and not self.body.key(target)
            for target in assignment_targets(statement)
        )
        return isinstance(statement, (*ASSIGNMENTS, *_IMPORTS, ast.If)) and not stores_elsewhere

    def _include_holders(self, statement: ast.stmt) -> None:
        for holder in self.body.holders(statement):
            if self._only_guards_making(holder):
                self.dropped.add(holder)
            else:
                self._include(holder)

    def _only_guards_making(self, holder: ast.stmt) -> bool:
        """A name scope, or a test that lets the constructor do its work only once."""
        if isinstance(holder, ast.With):
            return all(_callee(item.context_expr) in _ONLY_FOR_MAKING for item in holder.items)
        if not isinstance(holder, ast.If) or holder.orelse or self.body.is_elif(holder):
            return False
        asked = {key for key, _ in self.body.reads(holder.test) if is_attribute(key)}
        asked |= {f".{n.value}" for n in ast.walk(holder.test) if isinstance(n, ast.Constant)}
        return ".built" in asked or any(
            self.body.later(key, holder) for key in asked if self._set_in(key, holder)
        )

    def _set_in(self, key: Key, holder: ast.stmt) -> bool:
        return any(holder in self.body.holders(write) for write in self.body.definitions(key))

    def _visit(self, syntax: ast.AST, step: Step) -> None:
        if isinstance(syntax, ast.expr) and self._stays_behind(syntax, step):
            self._capture(syntax, step)
        elif isinstance(syntax, ast.expr) and (key := self.body.key(syntax)):
            if self.body.reads(syntax):
                (self._read_attribute if is_attribute(key) else self._read_name)(key, syntax, step)
        else:
            for child in ast.iter_child_nodes(syntax):
                self._visit(child, step)

    def _stays_behind(self, syntax: ast.expr, step: Step) -> bool:
        """Whether the expression must run once only, in the constructor."""
        if isinstance(syntax, ast.JoinedStr) or syntax in self.conversions:
            return bool(self.body.reads(syntax))
        if isinstance(syntax, ast.ListComp) and isinstance(syntax.elt, ast.Call):
            return meaning.kind_of(self.home, syntax.elt) is Call.CREATES and not self._is_lost(syntax, step)
        if not isinstance(syntax, ast.Call):
            return False
        kind = meaning.kind_of(self.home, syntax)
        if _callee(syntax) in MUTATORS and self.home.module.parents[syntax] is step.statement:
            return False
        if kind is Call.RANDOM:
            raise NoFix("it draws random numbers, and only you know whether each step should draw new ones")
        if syntax in self.home.frozen or _callee(syntax) in ("stop_gradient", "numpy"):
            self.selection.unsafe |= self.selection.holds_weight(syntax, step.statement)
            if kind is not Call.TENSOR:
                return True
        if kind is Call.CREATES and not self._is_lost(syntax, step, arguments=False):
            return True
        if kind is Call.LAYER:
            step.builds.append(syntax)
            self.selection.unsafe = True
        elif kind >= Call.UNKNOWN:
            if not self.selection.holds_weight(syntax, step.statement):
                return True
            if kind is not Call.UNKNOWN:
                raise NoFix(
                    f"`{ast.unparse(syntax.func)}` also makes or changes something, and must run once only"
                )
            self.selection.unsafe = True
        return False

    def _is_lost(self, syntax: ast.expr, step: Step, *, arguments: bool = True) -> bool:
        if not self.home.lost.keys().isdisjoint(ast.walk(syntax)):
            return True
        makes_variable = _callee(syntax).lower().endswith(("variable", "add_weight"))
        if arguments or makes_variable:
            return False
        reads = self.body.reads(syntax)
        return any(
            w in self.selection.tainted for k, _ in reads for w in self.body.reaching(k, step.statement)
        )

    def _read_attribute(self, key: Key, syntax: ast.expr, step: Step) -> None:
        selection, statement = self.selection, step.statement
        if key in selection.moved:
            step.needs.append((key, syntax, self.body.reaching(key, statement)))
            return
        if key not in self._tried and self._is_graph_constant(key):
            self._tried.add(key)
            with contextlib.suppress(NoFix):
                selection.move(key)
                raise _Again
        behind = {f".{name}" for name in meaning.attributes_behind(self.home, key[1:])}
        if any(self.body.later(inner, statement) for inner in behind):
            raise NoFix(f"`self{key}` reads attributes that change later in `{self.home.function.name}`")
        selection.unsafe |= not all(selection.is_stable(inner) for inner in behind - set(selection.moved))
        if later := self.body.later(key, statement):
            self._capture(self._unchanging_part(key, syntax, later), step)
        elif not selection.is_stable(key):
            selection.unsafe = True

    def _is_graph_constant(self, key: Key) -> bool:
        """Keras 3 may run `build` in a graph that it throws away, and the tensors made there with it."""
        writes = self.body.definitions(key)
        if not (
            writes and self.home.function.name == "build" and self.selection.relatives.may_build_in_graph
        ):
            return False
        kinds = {
            kind for write in writes for part in header(write) for kind in meaning.calls_in(self.home, part)
        }
        has_weight = any(
            self.selection.holds_weight(part, write) for write in writes for part in header(write)
        )
        return (
            max(kinds, default=Call.PLAIN) <= Call.TENSOR
            and any(map(self._makes_tensor, writes))
            and not has_weight
        )

    def _unchanging_part(self, key: Key, syntax: ast.expr, later: list[ast.stmt]) -> ast.expr:
        """A list that goes on growing cannot be kept as it is now, but an item of it can."""
        if all(self.body.writes[write][key] or isinstance(write, ast.AugAssign) for write in later):
            return syntax
        parent = self.home.module.parents[syntax]
        if isinstance(parent, ast.Subscript) and parent.value is syntax:
            return parent
        raise NoFix(f"`{ast.unparse(syntax)}` changes after the value is computed")

    def _read_name(self, key: Key, syntax: ast.expr, step: Step) -> None:
        statement = step.statement
        if key not in self.body.locals:
            if self._is_changing_global(key):
                self._capture(syntax, step)
            return
        writes = self.body.reaching(key, statement)
        if not any(write and self._recomputes(write) for write in writes) and key not in self.body.writes[
            statement
        ].keys() - self._sets(statement):
            if any(
                _callee(v := getattr(w, "value", None)) in _ITERATORS or isinstance(v, ast.GeneratorExp)
                for w in writes
            ):
                raise NoFix(f"`{key}` can be run through only once")
            mutations = [
                w
                for w in self.body.later(key, statement)
                if len(writes) > 1 or not self._fresh_each_turn(writes[0], statement)
            ]
            self._capture(self._unchanging_part(key, syntax, mutations), step)
            return
        step.needs.append((key, syntax, writes))
        for write in writes:
            if write and (self._recomputes(write) or self._is_part_of_container(key, write)):
                self._include(write)
            elif write or key in self.body.parameters:
                self._pin(key, write)

    def _sets(self, statement: ast.stmt) -> set[Key]:
        return {key for key, whole in self.body.writes[statement].items() if whole}

    def _fresh_each_turn(self, write: ast.stmt | None, use: ast.stmt) -> bool:
        return write is not None and bool(set(self.body.loops(write)) & set(self.body.loops(use)))

    def _is_part_of_container(self, key: Key, write: ast.stmt) -> bool:
        is_display = isinstance(getattr(write, "value", None), (ast.List, ast.Dict, ast.Constant))
        return not self.body.writes[write][key] or (is_display and len(self.body.writes[write]) == 1)

    def _is_changing_global(self, name: str) -> bool:
        module = self.home.module
        scope = enclosing(module, self.home.owner.syntax)
        outer = getattr(scope, "body", [])
        stores = [
            node
            for statement in (module.bindings.get(name, []) if scope is module.tree else outer)
            for node in ast.walk(statement)
            if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
        ]
        repeated = any(enclosing(module, store, (ast.For, ast.While)) is not module.tree for store in stores)
        return len(stores) > 1 or repeated or name in module.rebound_globals

    def _recomputes(self, write: ast.stmt) -> bool:
        """Whether a local is computed again at each use, in place of being kept."""
        selection = self.selection
        if selection.is_kept(write) or write in self.recorded:
            return False
        if write in selection.tainted or isinstance(write, (*_IMPORTS, ast.For)):
            return True
        value = getattr(write, "value", None)
        if value is None or any(map(is_attribute, self.body.writes[write])):
            return False
        kinds = set(meaning.calls_in(self.home, value))
        if selection.is_frozen(write) or Call.RANDOM in kinds or _callee(value) == "stop_gradient":
            selection.unsafe = True
            return False
        is_literal = isinstance(value, ast.Constant) and all(
            len(self.body.definitions(k)) == 1 for k in self.body.writes[write]
        )
        if is_literal or is_attribute(self.body.key(value) or ""):
            return True
        if selection.holds_weight(value, write):
            operates = (ast.BinOp, ast.UnaryOp)
            return Call.TENSOR in kinds or isinstance(value, operates) or isinstance(write, ast.AugAssign)
        return self.home.function.name != "__init__" and self._makes_tensor(write)

    def _makes_tensor(self, write: ast.stmt) -> bool:
        if not isinstance(write, (*ASSIGNMENTS, ast.Expr)) or write.value is None:
            return False
        kinds = set(meaning.calls_in(self.home, write.value))
        if Call.RANDOM in kinds or Call.CREATES in kinds:
            return False
        if Call.TENSOR in kinds:
            name = meaning.library_name(self.home.module, getattr(write.value, "func", write))
            return not names.last(name)[:1].isupper()
        earlier = (w for key in self.selection.carried(write.value) for w in self.body.reaching(key, write))
        return any(
            w and self.body.order[w] < self.body.order[write] and self._makes_tensor(w) for w in earlier
        )

    def _pin(self, key: Key, write: ast.stmt | None) -> None:
        """Keep the value with which a local starts, where later statements that change it are replayed."""
        if (key, write) in self.pins:
            return
        if write is None:
            first = self.body.definitions(key)[0]
            statement = [first, *self.body.holders(first)][-1]
            capture = Capture(next(n for n in ast.walk(first) if self.body.key(n) == key), statement)  # type: ignore[arg-type]
        else:
            target = next((t for t in assignment_targets(write) if self.body.key(t) == key), None)
            if target is None or not isinstance(write, ASSIGNMENTS):
                raise NoFix
            self._include_holders(write)
            capture = Capture(target, write, self._loop_of(write, write), is_pin=True)
            self._find_alias(capture, [write])
        self.pins[key, write] = capture

    def _capture(self, syntax: ast.expr, step: Step) -> None:
        statement = step.statement
        capture = Capture(syntax, statement)
        if isinstance(syntax, ast.Name):
            writes = self.body.reaching(syntax.id, statement)
            loops = set(self.body.loops(statement))
            if any(w and loops & {w, *self.body.loops(w)} for w in writes):
                capture.loop = self._loop_of(statement, *writes)
            else:
                self._find_alias(capture, writes)
        else:
            capture.loop = self._loop_of(statement)
            for key, _ in self.body.reads(syntax):
                if key in self.selection.moved and self.body.later(key, statement):
                    raise NoFix
            self._check_position(capture)
        step.captures.append(capture)

    def _check_position(self, capture: Capture) -> None:
        """An expression is lifted out of its statement, which must not change whether or how often it runs."""
        if self.body.is_elif(capture.statement):
            raise NoFix
        inner: ast.AST = capture.syntax
        for outer in self.body.around(capture.syntax):
            if isinstance(outer, ast.Lambda) or (
                isinstance(outer, ast.BoolOp) and outer.values[0] is not inner
            ):
                raise NoFix
            if isinstance(outer, COMPREHENSIONS) and capture.syntax not in ast.walk(outer.generators[0].iter):
                uses_index = bound_by(outer) & names_in(ast.Expr(capture.syntax))
                creates = Call.CREATES in meaning.calls_in(self.home, capture.syntax)
                if uses_index or creates:
                    self._check_comprehension(capture, outer)
            inner = outer

    def _check_comprehension(self, capture: Capture, outer: ast.expr) -> None:
        """`[f(make(i)) for i in r]` splits into two lists, if `f` has no use for `i`."""
        if isinstance(outer, ast.DictComp) or capture.item or capture.loop:
            raise NoFix
        element = vars(outer)["elt"]
        inside = set(ast.walk(capture.syntax))
        rest = [node for node in ast.walk(element) if node not in inside]
        if any(getattr(node, "id", None) in bound_by(outer) or isinstance(node, ast.IfExp) for node in rest):
            raise NoFix
        if sum(kind >= Call.UNKNOWN for kind in meaning.calls_in(self.home, element)) > 1:
            raise NoFix
        capture.item = "weight"

    def _loop_of(self, statement: ast.stmt, *writes: ast.stmt | None) -> ast.For | None:
        """The loop for each turn of which a value is kept."""
        loops = self.body.loops(statement)
        if not loops:
            return None
        loop = loops[0]
        holders = self.body.holders(statement)
        branches = [h for h in holders[: holders.index(loop)] if not isinstance(h, ast.With)]
        settled = writes and all(
            w and w is not statement and self.body.order[w] < self.body.order[b]
            for w in writes
            for b in branches
        )
        if len(loops) > 1 or not isinstance(loop, ast.For) or (branches and not settled):
            raise NoFix("it is computed in a loop that cannot be taken apart")
        if loop not in self.recorded:
            self.recorded.add(loop)
            raise _Again
        return loop

    def _find_alias(self, capture: Capture, writes: list[ast.stmt | None]) -> None:
        """Use an attribute that holds the very same value for good."""
        body, name = self.body, self.body.key(capture.syntax) or ""
        for statement in body.statements if capture.loop is None else ():
            if not isinstance(statement, (ast.Assign, ast.AnnAssign)) or body.loops(statement):
                continue
            for key in self._aliases_made(statement, name, writes):
                between = body.statements[body.order[capture.statement] + 1 : body.order[statement]]
                read_early = any(
                    k in self.selection.moved
                    for s in between
                    if s not in self.selection.tainted
                    for k, _ in body.reads(*header(s))
                )
                alone = body.definitions(key) == [statement] and key not in self.selection.moved
                if (
                    alone
                    and not read_early
                    and body.runs_with(statement, capture.statement)
                    and self.selection.is_stable(key)
                ):
                    capture.attribute, capture.is_new = key[1:], False
                    return

    def _aliases_made(
        self, statement: ast.Assign | ast.AnnAssign, name: Key, writes: list[ast.stmt | None]
    ) -> list[Key]:
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        keys = [self.body.key(target) for target in targets]
        pairs = [(target, statement.value) for target in targets]
        if isinstance(targets[0], ast.Tuple) and isinstance(statement.value, ast.Tuple):
            pairs = list(zip(targets[0].elts, statement.value.elts, strict=False))
        if name not in keys or writes != [statement]:
            same = self.body.reaching(name, statement) == writes
            keys = [
                self.body.key(target)
                for target, value in pairs
                if same and value and self.body.key(value) == name
            ]
        return [key for key in keys if key and is_attribute(key)]


def _callee(syntax: ast.AST | None) -> str:
    """The last word of what a call calls."""
    function = syntax.func if isinstance(syntax, ast.Call) else None
    return str(getattr(function, "attr", "") or getattr(function, "id", ""))
