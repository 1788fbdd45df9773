"""What the walk saw each expression stand for, and so what a call runs."""

from __future__ import annotations

import ast
import bisect
import enum
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from gradfix.codemods.flow.graph import Effect, Kind, Node, Request, Tape, Walk
from gradfix.codemods.flow.libraries import ops, tapes
from gradfix.codemods.flow.machine import contents
from gradfix.codemods.flow.values import (
    Choice,
    Const,
    Function,
    Instance,
    Map,
    Method,
    Partial,
    Ref,
    Seq,
    Value,
    alternatives,
)
from gradfix.codemods.flow.verdict.analysis import Flow
from gradfix.codemods.syntax import names, scopes, tree
from gradfix.codemods.syntax.modules import Module


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PURE_BUILTINS = words(
    """abs all any bool dict divmod enumerate float format int isinstance len list max min pow range repr
    reversed round slice sorted str sum tuple type zip super"""
)
_PURE_METHODS = words(
    """as_list astype copy flatten format get get_shape item items join keys max mean min numpy ravel
    read_value reshape result round squeeze sum tolist transpose value values"""
)
_REPORTING_METHODS = words("append extend update_state watch")
_REPORTS = (
    *("builtins.print", "tf.print", "tf.summary.", "logging.", "sys.stdout.write"),
    *("tf.debugging.", "np.testing."),
)
_CLOCKS = ("time.time", "time.perf_counter", "time.monotonic")
_PURE_NAMESPACES = words(
    "math np np.linalg np.fft scipy.special scipy.linalg scipy.spatial.distance operator tf.nest"
)
_PURE_OPS = words(
    """tf.cast tf.convert_to_tensor tf.ensure_shape tf.math.real tf.math.conj tf.sparse.to_dense tf.name_scope
    tf.nn.scale_regularization_loss keras.activations.linear functools.reduce tf.GradientTape
    tf.distribute.get_strategy"""
)
# They stand among the pure functions of their namespaces, and are not.
_IMPURE = (
    *("assign", "scatter_add", "scatter_sub", "scatter_update", "set", "update", "load", "save", "read_"),
    *("write", "from", "genfrom", "copyto", "put", "place", "fill_diagonal", "seed", "timestamp", "clear_"),
    *("py_func", "numpy_function", "function", "variable", "gradients", "init_scope", "enable_", "disable_"),
)
# Methods that do more than compute a value, and that an object which the walk does not know may have.
_NO_FORWARD_PASS = (
    *("predict", "evaluate", "fit", "train_", "test_", "gradient", "jacobian", "batch_jacobian", "apply"),
    *("minimize", "assign", "set_", "load", "save", "reset", "stop_recording", "step", "pop"),
)
_RUN_MODELS = ("tf.cond", "tf.map_fn", "tf.scan", "tf.vectorized_map", "tf.while_loop", "tfp.")
# They change nothing, but may answer otherwise at another time, as the clocks do.
_READ_SETTINGS = ("epsilon", "floatx", "executing_eagerly", "image_data_format", "learning_phase")
_DEEPEST_HELPER = 6


class Runs(enum.IntEnum):
    """What a step of some code is known to be. The later, the less may be done with it."""

    PYTHON = enum.auto()  # Python or NumPy that gives the same value each time, and changes nothing.
    OP = enum.auto()  # The same, in TensorFlow.
    REPORT = enum.auto()  # Prints, logs, or adds to a list or a metric.
    RANDOM = enum.auto()
    LAYER = enum.auto()  # A forward pass, which may build weights, draw numbers and update statistics.
    STORE = enum.auto()  # Sets an attribute, an item or a global.
    UNKNOWN = enum.auto()


class Step(NamedTuple):
    runs: Runs
    module: Module
    syntax: ast.AST


class Seen:
    """The values of one walk, in the order in which it met them."""

    def __init__(self, walk: Walk) -> None:
        self.history, self.asked, self._project = walk.evaluated, walk.requests, walk.modules
        self.modules = [namespace.module for namespace in walk.namespaces.values()]
        self._turns: dict[ast.AST, list[int]] = defaultdict(list)
        self._values: dict[ast.AST, dict[Value, None]] = {}
        self._reads: dict[Value, list[ast.expr]] = defaultdict(list)
        self._requests: tuple[set[ast.AST], dict[Tape, list[Request]]] | None = None
        self._nodes: list[Node] | None = None
        self._holders: dict[Value, list[Value]] | None = None
        for turn, (syntax, value, _) in enumerate(self.history):
            self._turns[syntax].append(turn)
            if type(value) is Choice:
                for option in alternatives(value):
                    self._reads[option].append(syntax)
            else:
                self._reads[value].append(syntax)

    def values(self, syntax: ast.AST) -> list[Value]:
        """Over all runs and branches. Empty for code that the walk never reached."""
        if syntax not in self._values:
            given = (self.history[turn][1] for turn in self.turns(syntax))
            self._values[syntax] = {option: None for value in given for option in alternatives(value)}
        return list(self._values[syntax])

    def turns(self, syntax: ast.AST) -> list[int]:
        """The places in `history` at which the expression got its value."""
        return self._turns.get(syntax, [])

    def maker(self, value: Value) -> ast.AST | None:
        """The first expression that gave the value."""
        return next(iter(self._reads.get(value, ())), None)

    def reads(self, *values: Value) -> list[ast.expr]:
        """Every expression that gave one of the values."""
        return list({syntax: None for value in values for syntax in self._reads.get(value, ())})

    def nodes(self) -> list[Node]:
        """Every tensor and variable that an expression gave, alone or in a container."""
        if self._nodes is None:
            self._nodes = [held for held in contents(self._reads, objects=False) if isinstance(held, Node)]
        return self._nodes

    def requests(self, flow: Flow) -> tuple[set[ast.AST], dict[Tape, list[Request]]]:
        """The gradient calls that have a cut, and each tape's requests."""
        if self._requests is None:
            broken = {cut.request.site.syntax for cut in flow.cuts if not cut.partial}
            self._requests = broken, defaultdict(list)
            for request in flow.requests:
                self._requests[1][request.tape].append(request)
        return self._requests

    def turns_giving(self, syntax: ast.AST, value: Value) -> list[int]:
        return [turn for turn in self.turns(syntax) if value in alternatives(self.history[turn][1])]

    def holders(self, value: Value) -> list[Value]:
        """The lists, tuples and dicts that hold the value when the walk ends."""
        if self._holders is None:
            self._holders = {}
            for container in (held for held in self._reads if isinstance(held, (Seq, Map))):
                for item in contents([container], objects=False):
                    self._holders.setdefault(item, []).append(container)
        return self._holders.get(value, [])

    def uses_setting(self, *parts: str) -> bool:
        """Whether a call, prints aside, got a string or a library's constant with one of these in it."""
        matching = [value for value, text in self._texts if any(part in text for part in parts)]
        calls = ((m, tree.call_around(m, r)) for r in self.reads(*matching) for m in [self.module_of(r)])
        return any(call and self.kind_of(module, call) is not Runs.REPORT for module, call in calls)

    @cached_property
    def _texts(self) -> list[tuple[Value, str]]:
        names = [(value, value.name) for value in self._reads if type(value) is Ref]
        return [*names, *((v, v.value) for v in self._reads if type(v) is Const and type(v.value) is str)]

    def world(self, module: Module) -> list[Module]:
        """The modules that the walk entered, and all others that may import this one, however indirectly."""
        unwalked = self._project.dependents(module.path).difference(walked.path for walked in self.modules)
        return [*self.modules, *filter(None, map(self._project.at, sorted(unwalked)))]

    def module_of(self, syntax: ast.AST) -> Module:
        return next(module for module in self.modules if syntax in module.parents)

    def ever(self, module: Module, place: ast.AST) -> list[Value]:
        """What a name stood for at any of its mentions, or else what this expression did."""
        if not (isinstance(place, ast.Name) and place in module.parents):
            return self.values(place)
        mentions = scopes.same_name(module, place)
        return [value for mention in mentions for value in self.values(mention)]

    def during(self, code: Iterable[ast.AST]) -> set[ast.expr]:
        """The expressions that ran inside the code, in whatever function, layer, property or operator."""
        found: set[ast.expr] = set()
        for part in tree.find(code, (ast.Call, ast.Attribute, ast.Subscript, ast.BinOp)):
            starts = self.turns(next(ast.iter_child_nodes(part)))
            for end in self.turns(part) if starts else ():
                start = starts[bisect.bisect(starts, end) - 1]
                found.update(syntax for syntax, _, _ in self.history[start:end])
        return found

    def changes_when_read(self, value: Value) -> bool:
        """As an iterator does, which may also run a generator's code only then."""
        maker = self.maker(value) if isinstance(value, (Seq, Map, Node)) else None
        functions = self.functions(self.module_of(maker), maker) if isinstance(maker, ast.Call) else []
        is_lazy = tree.callee_word(maker) in ("iter", "enumerate", "reversed", "filter", "defaultdict")
        return is_lazy or bool(getattr(value, "passes", None)) or any(m.may_yield(f) for m, f in functions)

    def may_be_tensor(self, syntax: ast.AST) -> bool:
        return any(isinstance(v, Node) and v.kind is not Kind.ARRAY for v in self.values(syntax))

    def functions(self, module: Module, call: ast.Call) -> list[tuple[Module, ast.AST]]:
        """The project's functions that a call runs. Where the walk never came, only a plain name tells."""
        values = [unbound(value) for value in self.values(call.func)]
        found = [(v.namespace.module, v.syntax) for v in values if isinstance(v, Function)]
        if values or not isinstance(call.func, ast.Name):
            return list(dict.fromkeys(found))
        return [(module, b) for b in scopes.binders(module, call.func) if isinstance(b, ast.FunctionDef)]

    def code(
        self, module: Module, syntax: ast.AST, skipping: Container[ast.AST] = ()
    ) -> Iterator[tuple[Module, ast.AST, int]]:
        """Each node of the syntax and of the project's functions that it calls, with the depth of calls."""
        pending, entered = [(module, syntax, 0)], {syntax}
        while pending:
            module, root, depth = pending.pop()
            for node in _nodes(_body(root) if depth else [root], skipping):
                yield module, node, depth
                if isinstance(node, ast.Call) and depth < _DEEPEST_HELPER:
                    fresh = [found for found in self.functions(module, node) if found[1] not in entered]
                    entered.update(function for _, function in fresh)
                    pending += ((*found, depth + 1) for found in fresh)

    def steps(self, module: Module, syntax: ast.AST, skipping: Container[ast.AST] = ()) -> Iterator[Step]:
        """Each call and store that running the syntax may come to."""
        for owner, node, depth in self.code(module, syntax, skipping):
            if isinstance(node, ast.Call):
                is_too_deep = depth >= _DEEPEST_HELPER and self.functions(owner, node)
                yield Step(Runs.UNKNOWN if is_too_deep else self.kind_of(owner, node), owner, node)
            elif isinstance(node, (ast.Yield, ast.YieldFrom, ast.Await)):
                yield Step(Runs.UNKNOWN, owner, node)
            elif isinstance(node, (ast.Global, ast.Nonlocal)) or (
                isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load)
            ):
                yield Step(Runs.STORE, owner, node)

    def kind_of(self, module: Module, call: ast.Call) -> Runs:
        """The call itself. That of a project's function is plain, and its body is judged apart."""
        values = [unbound(value) for value in self.values(call.func)]
        if isinstance(module.parents[call], ast.Raise):
            return Runs.PYTHON
        if values:
            return max(self._kind_of_callee(call, value) for value in values)
        if name := scopes.imported_name(module, call.func):
            return _kind_of_library(call, name)
        return Runs.PYTHON if self.functions(module, call) else _kind_of_method(call)

    def _kind_of_callee(self, call: ast.Call, callee: Value) -> Runs:
        if isinstance(callee, Ref):
            kind = _kind_of_library(call, callee.name)
            is_model_code = callee.name.startswith(_RUN_MODELS) and self._gives_tensor(call)
            return Runs.LAYER if kind is Runs.UNKNOWN and is_model_code else kind
        if isinstance(callee, Method) and isinstance(callee.receiver, Tape) and callee.name in tapes.REQUESTS:
            return Runs.LAYER
        if isinstance(callee, Function):
            return Runs.PYTHON
        if isinstance(callee, Instance):
            known = {"loss": Runs.LAYER if callee.cls else Runs.OP, "metric": Runs.REPORT}
            return known.get(callee.family, Runs.LAYER)
        kind = _kind_of_method(call)
        if kind is Runs.UNKNOWN and isinstance(callee, (Node, Method)) and self._gives_tensor(call):
            return Runs.UNKNOWN if tree.word(call.func).startswith(_NO_FORWARD_PASS) else Runs.LAYER
        return kind

    def _gives_tensor(self, call: ast.Call) -> bool:
        results = self.values(call)
        return all(isinstance(r, Node) and r.effect is not Effect.PASS and r.inputs for r in results)


def unbound(callee: Value) -> Value:
    while isinstance(callee, Partial):
        callee = callee.function
    return callee


def _nodes(roots: list[ast.AST], skipping: Container[ast.AST]) -> list[ast.AST]:
    found = [root for root in roots if root not in skipping]
    for node in found:
        found += [child for child in ast.iter_child_nodes(node) if child not in skipping]
    return found


def _body(function: ast.AST) -> list[ast.AST]:
    body = vars(function)["body"]
    return body if isinstance(body, list) else [body]


def _kind_of_method(call: ast.Call) -> Runs:
    method = tree.word(call.func) if isinstance(call.func, ast.Attribute) else ""
    if method in _PURE_METHODS:
        return Runs.PYTHON
    return Runs.REPORT if method in _REPORTING_METHODS else Runs.UNKNOWN


def _kind_of_library(call: ast.Call, name: str) -> Runs:
    space, _, short = name.rpartition(".")
    is_tensorflow = names.root(name) in ("tf", "keras")
    if name.startswith(_REPORTS) or name in _CLOCKS:
        return Runs.REPORT
    if space in ("builtins", ""):
        return Runs.PYTHON if short in _PURE_BUILTINS else Runs.UNKNOWN
    if short.startswith(_IMPURE) or any(keyword.arg in ("out", "copy") for keyword in call.keywords):
        return Runs.UNKNOWN
    if short == "shuffle" and not is_tensorflow:
        return Runs.STORE
    if short in _READ_SETTINGS:
        return Runs.REPORT
    if "stateless" not in short and ("random" in name or short == "dropout"):
        return Runs.RANDOM
    if name in _PURE_OPS or names.family(name) == "loss":
        return Runs.OP
    if is_tensorflow and (does := ops.does(name)) is not ops.Does.UNKNOWN:
        return Runs.PYTHON if does is ops.Does.METADATA else Runs.OP
    return Runs.PYTHON if space in _PURE_NAMESPACES else Runs.UNKNOWN
