"""The one safety test. A rule says what its fix does, and the fix is safe if all of it is known harmless.

Harmless means the same values and dtypes, in the same order, eagerly and in a graph. Each claim below
lists what it allows. Anything else, and any doubt of the rule's own, is the reason why the fix is unsafe.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Container, Iterable, Mapping

from gradfix.codemods.findings import Edit, Fix
from gradfix.codemods.flow.graph import Kind, Node, Request, Site, Tape, aliases, ancestry
from gradfix.codemods.flow.machine import contents
from gradfix.codemods.flow.values import Const, Function, Items, Map, Ref, Seq, Value, alternatives
from gradfix.codemods.flow.verdict.analysis import Flow
from gradfix.codemods.flow.verdict.cuts import Cut
from gradfix.codemods.rewrite import ordering, readers, unseen
from gradfix.codemods.rewrite.seen import Runs, Seen, Step
from gradfix.codemods.syntax import scopes, search, tree
from gradfix.codemods.syntax.modules import Module, Modules, assignment_targets

_LONGEST_QUOTE = 40
_UNSHOWN = "nothing shows that it leaves the program's values as they are"
_STATEMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.If, ast.For, ast.With, ast.Return)
_REPEATABLE = (*_STATEMENTS, ast.While, ast.Pass, ast.Raise, ast.FunctionDef)
_FRESH = (ast.List, ast.Dict, ast.ListComp)
_SET_DTYPES = ("set_floatx", "set_global_policy")
_NUMBERS, _ARRAYS = ("plain", "float", "int", "math."), ("np.", "scipy.", ".numpy", "predict", "get_")
_ODD_ARRAYS = ("np.ma.", "np.mat", "np.asmatrix", "np.rec.", "scipy.sparse")
_WHY = {
    Runs.REPORT: "prints or collects values",
    Runs.RANDOM: "draws random numbers",
    Runs.LAYER: "may draw random numbers or update state",
    Runs.STORE: "changes what other code can see",
    Runs.UNKNOWN: "is not known to be harmless",
}


def seen_in(request: Request) -> Seen:
    """All the requests of a walk share one record, which is indexed once."""
    seen = request.walk.index = request.walk.index or Seen(request.walk)
    return seen


def quoted(syntax: ast.AST) -> str:
    """Code as a reason shows it: in full if it is short, and else by its callee or its line."""
    if isinstance(syntax, ast.FunctionDef):
        return f"another `{syntax.name}`"
    shorter = [syntax, syntax.func] if isinstance(syntax, ast.Call) else [syntax]
    fitting = (
        code
        for code in map(str.strip, map(ast.unparse, shorter))
        if len(code) <= _LONGEST_QUOTE and "\n" not in code
    )
    otherwise = "a statement" if isinstance(syntax, ast.stmt) else "a value"
    return next((f"`{code}`" for code in fitting), otherwise)


def doubted(fix: Fix, reason: str) -> Fix:
    """The same edits, with one more thing against them."""
    return Fix(fix.title, "unsafe", fix.edits, fix.reason or reason, fix.caveat)


def unsafe(title: str, edits: Iterable[Edit], reason: str) -> Fix:
    """A repair that is never safe."""
    return Fix(title, "unsafe", tuple(dict.fromkeys(edits)), reason)


def can_be_watched(value: Value) -> bool:
    """A watch raises on a Keras 3 weight, an array or None."""
    if not isinstance(value, Node):
        return False
    if value.kind is Kind.VARIABLE:
        return scopes.called_name(value.site.module, value.site.syntax) == "tf.Variable"
    makers = (tree.callee_word(node.site.syntax) for node in aliases(value))
    return value.kind in (Kind.TENSOR, Kind.TENSORS) and "as_numpy_iterator" not in makers


class Audit:
    """Collects what one fix does. A reason is a clause that reads well after "unsafe: "."""

    def __init__(self, request: Request) -> None:
        self.seen = seen_in(request)
        self.reasons: list[str] = []
        self._has_claim = False
        self._neighbours: list[tuple[Request, set[Node]]] = []  # Other working calls, with all behind them.

    def fix(self, title: str, edits: Iterable[Edit]) -> Fix:
        """Safe only if something was claimed, and nothing stands against it."""
        if self.reasons or not self._has_claim:
            return unsafe(title, edits, [*self.reasons, _UNSHOWN][0])
        return Fix(title, "safe", tuple(dict.fromkeys(edits)))

    def doubt(self, reason: str, when: object = True) -> None:
        """Something that only the rule can know."""
        self.reasons += [reason] if when and reason else []

    def include(self, other: Audit) -> None:
        self._has_claim |= other._has_claim
        self.reasons += other.reasons

    def _claim(self, reasons: Iterable[str]) -> None:
        self._has_claim = True
        self.reasons += reasons

    def rewrites(self, module: Module, *code: ast.AST) -> None:
        """The code changes where it stands. Allowed: code whose errors nothing catches."""
        self._claim(
            f"an error in {quoted(part)} is caught, and the new code may not raise where the old did"
            for part in code
            if self.may_be_caught(module, part)
        )

    def rewrites_at(self, site: Site) -> None:
        """The same, for every call that led to the site too."""
        for step in site.stack():
            self.rewrites(step.module, step.syntax)

    def may_be_caught(self, module: Module, code: ast.AST) -> bool:
        return unseen.may_be_caught(self.seen, module, code)

    def records(self, module: Module, *code: ast.AST) -> None:
        """The code now runs under a tape. Allowed: all that is known, outside loops."""
        steps = [step for part in code for step in self.seen.steps(module, part)]
        self._claim(_against(steps, Runs.STORE, "would run under the tape"))
        self.doubt("the tape would hold every pass of a loop in memory", tree.find(code, tree.LOOPS))
        ran = self.seen.during(code).union(tree.find(code, ast.expr)) if self._neighbours else ()
        self._follows({node for _, behind in self._neighbours for node in behind if node.site.syntax in ran})

    def moves(self, module: Module, code: ast.AST, past: Iterable[ast.AST]) -> None:
        """The code changes places with others. Allowed: neither changes anything that the other reads."""
        self._claim(
            f"{quoted(code)} and {quoted(other)} would change places, and their order may matter"
            for other in past
            if not self.may_swap(module, code, other)
        )

    def may_swap(self, module: Module, one: ast.AST, other: ast.AST) -> bool:
        return not self.may_be_caught(module, one) and ordering.may_swap(self.seen, module, one, other)

    def connects(self, flow: Flow, cut: Cut, nodes: Iterable[Node], tapes: Iterable[Tape] = ()) -> None:
        """The cut's tape, and these, now follow the nodes. Allowed: no other gradient relied on the cut."""
        broken, by_tape = self.seen.requests(flow)
        others = {r.site.syntax: r for tape in (cut.request.tape, *tapes) for r in by_tape[tape][::-1]}
        for syntax in others.keys() - broken - {cut.request.site.syntax}:
            behind = set(ancestry([others[syntax].target]))
            if not any(node.gradient and node.site.syntax in broken for node in behind):
                self._neighbours.append((others[syntax], behind))
        self._follows(set(nodes))

    def _follows(self, nodes: set[Node]) -> None:
        self._claim(
            "another gradient call would give other values too"
            for request, behind in self._neighbours
            if set(request.sources).intersection(ancestry(p for node in nodes & behind for p in node.inputs))
        )

    def watches(self, syntax: ast.AST, source: Node) -> None:
        """A tape is given the value. Allowed: the source, and tensors and `tf.Variable`s on other runs."""
        held = contents(self.seen.values(syntax), objects=False)
        others = [value for value in held if value is not source and not isinstance(value, (Seq, Map, Items))]
        is_known = all(map(can_be_watched, others))
        runs_code = self.seen.during([syntax]).difference(tree.find(syntax, ast.expr))
        self.doubt(f"the code behind {quoted(syntax)} would run once more", runs_code)
        self._claim([] if is_known else [f"{quoted(syntax)} is not always a tensor, and a watch may raise"])

    def fills(self, gradients: list[Node]) -> None:
        """Zeros take the place of these Nones. Allowed: readers that compute with them, or pass them on."""
        found = readers.telling_none_apart(self.seen, gradients)
        self._claim(f"{quoted(code)} would see zeros in place of None" for code in found)
        is_constrained = any(w.endswith("constraint") for m in self.seen.modules for w in scopes.words(m))
        self.doubt("an idle weight's constraint would be applied", gradients and is_constrained)

    def drops(self, module: Module, *code: ast.AST) -> None:
        """The code no longer runs. Allowed: what only computes."""
        steps = (step for part in code for step in self.seen.steps(module, part))
        self._claim(_against(steps, Runs.OP, "would not run"))

    def demotes(self, flow: Flow, variables: Collection[Node], reads: Mapping[ast.AST, Module]) -> None:
        """These reads get a tensor. Allowed: readers that take the numbers, or pass them on."""
        found = readers.needing_a_variable(self.seen, variables, reads)
        self._claim(f"{quoted(code)} may need a variable" for code in found)
        self.changes_class(variables, reads)
        is_asked = any(not set(variables).isdisjoint(request.sources) for request in flow.requests)
        self.doubt("a gradient is asked for the variable itself", is_asked)

    def overwrites(self, flow: Flow, variable: Node, tensors: list[Node], site: Site) -> None:
        """The variable takes these tensors' values in turn. Allowed: no old value is read again."""
        module, update = site.module, site.statement
        assert isinstance(update, (ast.Assign, ast.AugAssign))
        found = readers.seeing_old_values(self.seen, flow.modules, [variable, *tensors], module, update)
        self._claim(f"{quoted(code)} may hold the old value, and would see it change" for code in found)
        reads = readers.readers(self.seen, flow.modules, tensors)
        self.changes_class(tensors, reads)
        needs = (readers.needs_a_tensor(m, r) for r, m in reads.items() if m.parents[r] is not update)
        self.doubt("other code uses it as only a tensor allows", any(needs))
        for name in (target for target in assignment_targets(update) if isinstance(target, ast.Name)):
            is_local = scopes.home(module, name) is tree.enclosing(module, name)
            is_borrowed = is_local and variable.site.within(site.frame) is None
            is_owned = is_borrowed or variable.layer or variable.stored
            self.doubt("the variable's owner would see it change", is_owned)

    def changes_class(self, values: Iterable[Value], reads: Mapping[ast.AST, Module]) -> None:
        """These reads get an object of another class. Allowed: none shows it, alone or in a container."""
        holders = (holder for value in values for holder in self.seen.holders(value))
        every = dict(reads)
        every.update((read, self.seen.module_of(read)) for read in self.seen.reads(*holders))
        telling = (module.parents[r] for r, module in every.items() if readers.tells_class(module, r))
        self._claim(f"{quoted(code)} would see an object of another class" for code in telling)

    def has_callers_in_sight(self, modules: Modules, module: Module, code: ast.AST) -> None:
        """The fix rests on what a function was given. Allowed: one whose every use the walk ran."""
        function, owner = tree.enclosing(module, code), tree.enclosing(module, code, (ast.ClassDef,))
        if isinstance(owner, ast.ClassDef):
            users = search.modules_with(modules, module, owner.name)
            bases = (base for user in users for c in tree.find(user.tree, ast.ClassDef) for base in c.bases)
            self.doubt("a subclass may bring other values", owner.name in map(tree.word, bases))
        if isinstance(function, ast.FunctionDef) and function.name != "train_step":
            uses = [use for _, use in search.references(modules, module, function)]
            is_unnamed = function.name in ("call", "__call__") or scopes.reflects(module, module.tree)
            is_unseen = is_unnamed or not all(map(self.seen.turns, uses))
            self.doubt(f"other code may call `{function.name}` with other values", is_unseen)

    def repeats(
        self, module: Module, *code: ast.AST, traced: bool = True, skipping: Container[ast.AST] = ()
    ) -> None:
        """The code now runs on every step. Allowed: pure ops, and pure Python on all but tensors."""
        first = min((turn for part in tree.find(code, ast.expr) for turn in self.seen.turns(part)), default=0)
        setters = (s for m in self.seen.modules for name in _SET_DTYPES for s in scopes.attributes(m, name))
        for setter in setters:
            is_later = self.seen.turns(setter)[-1:] > [first]
            self.doubt(f"{quoted(setter)} comes later, and would change the dtypes", is_later)
        for part in code:
            steps = [step for step in self.seen.steps(module, part, skipping) if not _fills_own(step, code)]
            self._claim(_against(steps, Runs.OP, "would run again on every step"))
            for owner, node, _ in self.seen.code(module, part, skipping):
                if isinstance(node, ast.stmt) and not isinstance(node, _REPEATABLE):
                    self.doubt(f"{quoted(node)} would run again on every step")
                is_symbolic = traced and node is not part and self.seen.may_be_tensor(node)
                if is_symbolic and not readers.suits_a_graph(self.seen, owner, node):
                    reader = tree.call_around(owner, node) or owner.parents[node]
                    self.doubt(f"{quoted(reader)} needs the numbers in a tensor, which a graph does not have")

    def keeps(self, syntax: ast.AST, values: Iterable[Value] | None = None, *, is_own: bool = False) -> None:
        """The value is read later than it was. Allowed: what `is_fixed` allows."""
        held = self.seen.values(syntax) if values is None else list(values)
        is_kept = is_fixed(self.seen, held, is_own=is_own)
        self._claim([] if is_kept else [f"{quoted(syntax)} may change or be used up before it is read again"])


def is_fixed(seen: Seen, values: list[Value], *, is_own: bool = False) -> bool:
    """Constants, numbers, global functions, tensors, weights, tuples, and lists and arrays of its own."""

    def holds(value: Value) -> bool:
        if isinstance(value, Seq):
            items = (option for item in value.items.values for option in alternatives(item))
            return (is_own or isinstance(seen.maker(value), ast.Tuple)) and all(map(holds, items))
        if isinstance(value, Map):  # TensorFlow cannot save a dict with other keys.
            items = (option for item in value.slots.values() for option in alternatives(item))
            return is_own and all(isinstance(key, str) for key in value.slots) and all(map(holds, items))
        if isinstance(value, Function):
            return value.syntax in value.namespace.module.tree.body
        if not isinstance(value, Node):
            return isinstance(value, (Const, Ref))
        if value.kind is not Kind.ARRAY:
            return value.kind in (Kind.TENSOR, Kind.VARIABLE)
        made_by = [node.op for node in ancestry([value])]
        may_change = _ODD_ARRAYS if is_own else _ARRAYS
        return value.op.startswith(_NUMBERS) or not any(op.startswith(may_change) for op in made_by)

    return bool(values) and all(map(holds, values))


def _fills_own(step: Step, code: tuple[ast.AST, ...]) -> bool:
    """Whether it adds to a list or dict that the same code has just made."""
    place = tree.receiver(step.syntax) if step.runs is Runs.REPORT else step.syntax
    place = place.value if isinstance(place, ast.Subscript) else place
    if not isinstance(place, ast.Name) or step.runs not in (Runs.REPORT, Runs.STORE):
        return False
    module, made = step.module, scopes.binders(step.module, place)
    is_helper = not any(tree.holds(module, part, place) for part in code)
    region = (tree.enclosing(module, place),) if is_helper else code
    is_fresh = all(isinstance(tree.assigned_value(module, binder), _FRESH) for binder in made)
    return bool(made) and is_fresh and all(any(tree.holds(module, r, b) for r in region) for b in made)


def _against(steps: Iterable[Step], allowed: Runs, fate: str) -> list[str]:
    return [f"{quoted(step.syntax)} {fate}, and {_WHY[step.runs]}" for step in steps if step.runs > allowed]
