"""Calls: into the project's functions, and past code that cannot be seen."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Iterable

from gradfix.codemods.flow import guesses, registry
from gradfix.codemods.flow.graph import Effect, Frame, Kind, Node, Reach, Tape
from gradfix.codemods.flow.machine import Machine, contents
from gradfix.codemods.flow.python import branches, classes, containers, expressions, statements
from gradfix.codemods.flow.state import Exhausted
from gradfix.codemods.flow.values import (
    NONE,
    REST,
    Call,
    Choice,
    Class,
    Fact,
    Function,
    FunctionSyntax,
    Guard,
    Instance,
    Items,
    Map,
    Method,
    Partial,
    Ref,
    Scope,
    Seq,
    Slots,
    Value,
    alternatives,
)
from gradfix.codemods.syntax import tree

_MAX_DEPTH = 16
_CALLABLE = frozenset({Function, Partial, Method, Instance})
_RUN = (Function, Partial)  # What unseen code is taken to call, if it is given one.
_WALKED = _CALLABLE | {Class}
_STYLES = {
    "property": "property",
    "cached_property": "cached_property",
    "setter": "setter",
    "staticmethod": "staticmethod",
    "classmethod": "classmethod",
    "custom_gradient": "custom_gradient",
    "grad_pass_through": "pass_through",
}


def define(
    m: Machine, syntax: ast.FunctionDef | ast.AsyncFunctionDef, owner: Class | None = None
) -> Function:
    home = owner or m.frame
    function = Function(syntax, home.namespace, home.scope, owner)
    for decorator in syntax.decorator_list:
        function.is_traced |= guesses.looks_like_tracing(tree.callee_word(decorator) or tree.word(decorator))
        style = _STYLES.get(tree.word(decorator))
        if style and (not function.style or style == "custom_gradient"):
            function.style = style
    return function


def with_defaults(m: Machine, function: Function) -> Function:
    """Defaults are computed where the function is defined. Those of methods are left until a call."""
    signature = function.syntax.args
    for default in (*signature.defaults, *signature.kw_defaults):
        if default and not isinstance(default, ast.Constant):
            function.defaults[default] = expressions.evaluate(m, default)
    return function


def call(m: Machine, callee: Value, arguments: Call) -> Value:
    if type(callee) is Ref:
        handler = registry.FUNCTIONS.get(callee.name)
        result = (handler and handler(m, arguments)) or registry.library_call.ask(m, callee.name, arguments)
        return result or unseen(m, arguments, Reach.ESCAPED)
    if type(callee) is Function:
        return _call_function(m, callee, arguments)
    if type(callee) is Partial:
        args, kwargs = [*callee.args, *arguments.args], callee.kwargs | arguments.kwargs
        return call(m, callee.function, Call(arguments.at, args, kwargs, arguments.spread))
    if type(callee) is Node:
        return registry.node_call.ask(m, callee, arguments) or unseen(m, arguments, callee.reach, callee)
    if type(callee) is Method:
        return _call_method(m, callee.receiver, callee.name, arguments)
    if type(callee) is Instance:
        own = classes.bound(m, callee, "__call__")
        return call(m, own, arguments) if own else _call_method(m, callee, "__call__", arguments)
    if type(callee) is Class:
        return classes.instantiate(m, callee, arguments)
    if type(callee) is Choice:
        return _call_any(m, callee, arguments)
    return unseen(m, arguments, Reach.EVERYTHING)


def _call_any(m: Machine, callee: Choice, arguments: Call) -> Value:
    options = alternatives(callee)
    if all(only_runs_its_argument(option, arguments) for option in options):
        return call(m, options[0], arguments)
    kept = len(m.guards)
    if callee.size > 2 * len(options) and all(type(option) in _WALKED for option in options):
        return call(m, branches.any_of(m, options, arguments.at, branches.varies(callee)), arguments)

    def pick(option: Value) -> Value:
        for tape in () if m.shallow else m.tapes:
            tape.picks.append(m.guards[kept:])
        return call(m, option, arguments)

    return branches.each(m, callee, pick)


def only_runs_its_argument(callee: Value, arguments: Call) -> bool:
    runs = type(callee) is Node and guesses.looks_like_strategy_run(callee.attribute)
    return runs and is_callable(arguments.get(0))


def _call_method(m: Machine, receiver: Value, name: str, arguments: Call) -> Value:
    if type(receiver) is Seq:
        return containers.list_method(m, receiver, name, arguments)
    if type(receiver) is Map:
        return containers.dict_method(m, receiver, name, arguments)
    if type(receiver) is Function:
        return receiver
    return registry.method.ask(m, receiver, name, arguments) or m.plain(arguments.at)


def _decorate(m: Machine, function: Function, decorators: list[ast.expr]) -> Value:
    """Run the project's own decorators. Any other is taken to leave the data flow as it is."""
    result: Value = dataclasses.replace(function, is_bare=True)
    function.decorated = result
    frame = Frame(function.namespace, function.scope, depth=m.frame.depth + 1)
    with m.setting(frame=frame):
        for syntax in reversed(decorators):
            maker = expressions.evaluate(m, syntax.func if isinstance(syntax, ast.Call) else syntax)
            if isinstance(maker, Ref) and maker.name in ("tf.numpy_function", "tf.py_function"):
                result = Partial(Ref(f"{maker.name}()"), (result,))
            elif isinstance(maker, (Function, Class)):
                decorator = expressions.evaluate(m, syntax) if isinstance(syntax, ast.Call) else maker
                if isinstance(decorator, (Function, Class)):
                    wrapper = call(m, decorator, Call(syntax, [result]))
                    result = wrapper if isinstance(wrapper, (Function, Partial, Instance)) else result
    return result


def _call_function(m: Machine, function: Function, arguments: Call) -> Value:
    decorators = getattr(function.syntax, "decorator_list", None)
    if decorators and not function.is_bare and not (function.style and len(decorators) == 1):
        function.decorated = function.decorated or _decorate(m, function, decorators)
        return call(m, function.decorated, arguments)
    if function.namespace.module.may_yield(function.syntax):
        with m.deferring():
            return _invoke(m, function, arguments)
    if function.style not in ("custom_gradient", "pass_through"):
        return _invoke(m, function, arguments)
    with m.setting(custom_gradient=True):
        result = _invoke(m, function, arguments)
    if function.style == "custom_gradient":
        result = containers.unpack(m, result, 2, None, arguments.at)[0]
    return m.node("custom_gradient", arguments.at, [result, *arguments.everything()], Kind.TENSORS)


def _invoke(m: Machine, function: Function, arguments: Call) -> Value:
    syntax, caller = function.syntax, m.site(arguments.at)
    too_far = m.steps_left <= 0 or m.frame.depth >= _MAX_DEPTH or _times_running(m.frame, syntax) > 1
    if m.steps_left <= 0:
        m.leave_tapes_unfinished()
    if too_far or (syntax in m.detours and not m.tapes) or _awaits_override(function, arguments):
        return unseen(m, arguments, Reach.EVERYTHING, callbacks=False)
    m.entered.add(syntax)
    frame = Frame(function.namespace, Scope(function.scope, {}), function, caller, None, m.frame.depth + 1)
    frame.receiver = arguments.args[0] if function.owner and arguments.args else None
    if isinstance(frame.receiver, Instance):
        frame.receiver.ran.add(function.name)
    m.scopes.append(frame.scope.slots)
    frame.first_guard = len(m.guards)
    outer, loop_depth, traced = m.frame, m.loop_depth, m.traced
    m.traced = traced or function.is_traced
    m.frame = frame
    before = m.steps_left, m.steps_to_earn
    try:
        _bind(m, function, arguments, frame.scope.slots)
        if isinstance(syntax, ast.Lambda):
            frame.statement = function.namespace.module.statement_around(syntax)
            return expressions.evaluate(m, syntax.body)
        if not statements.run_block(m, syntax.body):
            frame.returns.append((m.guards[frame.first_guard :], NONE))
        _refund(m, frame, syntax, before)
    except Exhausted:
        if not _refund(m, frame, syntax, before):
            raise
        frame.returns, frame.yields = [], []
    finally:
        m.frame, m.loop_depth, m.traced = outer, loop_depth, traced
        m.forget_guards(frame.first_guard)
    if frame.yields:
        return Seq(frame.yields, exact=False)
    if frame.returns:
        return _result(m, frame.returns)
    # A method that only raises waits for an override.
    raises = function.owner is None and isinstance(vars(syntax)["body"][-1], ast.Raise)
    return unseen(m, arguments, Reach.EVERYTHING, op="raise" if raises else "call", callbacks=False)


def _refund(m: Machine, frame: Frame, syntax: FunctionSyntax, before: tuple[int, int]) -> bool:
    """An imagined object that is too costly to make gets a second walk instead."""
    receiver, was_cut_short = frame.receiver, m.steps_left <= 0
    if getattr(receiver, "imagined", False) or not m.refund(syntax, *before):
        return False
    if was_cut_short and isinstance(receiver, Instance):
        classes.forget_defaults(m, receiver, syntax)
    return True


def _result(m: Machine, returns: list[tuple[list[Guard], Value]]) -> Value:
    facts, result = returns.pop()
    for guards, value in reversed(returns):
        facts = [fact for fact in facts if fact in guards]
        tests = [guard for guard in guards if type(guard) is not Fact]
        for guard in reversed(tests or [(branches.undecided(), True)]):
            value = branches.choose(m, guard, value, result)
        result = value
    returns.clear()
    for fact in facts:
        if type(fact) is Fact:
            m.assume(fact)
    return result


def _times_running(frame: Frame, syntax: FunctionSyntax) -> int:
    times = 0
    while True:
        if frame.function and frame.function.syntax is syntax:
            times += 1
        if frame.caller is None:
            return times
        frame = frame.caller.frame


def _awaits_override(function: Function, arguments: Call) -> bool:
    """Whether this is an empty method that the real receiver, of some subclass, would replace."""
    if not getattr(arguments.get(0), "imagined", False) or function.name in classes.CONSTRUCTORS:
        return False
    body = function.syntax.body
    return isinstance(body, list) and all(
        isinstance(statement, ast.Pass) or isinstance(getattr(statement, "value", None), ast.Constant)
        for statement in body
    )


def _bind(m: Machine, function: Function, arguments: Call, slots: Slots) -> None:
    signature = function.syntax.args
    positional = signature.posonlyargs + signature.args
    for parameter, value in zip(positional, arguments.args, strict=False):
        if type(value) is Node and not value.name and value.kind is Kind.TENSOR:
            value.name = parameter.arg
        slots[parameter.arg] = value
    kwargs, spread = dict(arguments.kwargs), arguments.spread
    for parameter, default in _not_given(signature, len(arguments.args)):
        if parameter.arg in kwargs:
            value = kwargs.pop(parameter.arg)
        elif default and not spread:
            value = function.defaults.get(default) or expressions.evaluate(m, default)
        elif factory := _default_factory(m, function, default):
            value = factory
        else:
            is_foreign = not default and [getattr(v, "reach", None) for v in spread] == [Reach.ESCAPED]
            value = m.unknown(parameter, spread, Reach.ESCAPED if is_foreign else Reach.GLOBALS)
            value.name = parameter.arg
            if isinstance(default, ast.Constant) and parameter.arg != "training":
                m.by_default[value], m.by_default["None", value] = bool(default.value), default.value is None
        slots[parameter.arg] = value
    if signature.vararg:
        slots[signature.vararg.arg] = Seq([*arguments.args[len(positional) :], *spread], exact=not spread)
    if signature.kwarg:
        rest: Slots = {REST: Items(tuple(spread), exact=False)} if spread else {}
        slots[signature.kwarg.arg] = Map(kwargs | rest)


def _not_given(signature: ast.arguments, count: int) -> Iterable[tuple[ast.arg, ast.expr | None]]:
    """The parameters that so many positional arguments leave open, with their defaults."""
    left = (signature.posonlyargs + signature.args)[count:]
    if not left and not signature.kwonlyargs:
        return ()
    defaults = ([None] * len(left) + signature.defaults)[len(signature.defaults) :]
    return zip(left + signature.kwonlyargs, defaults + signature.kw_defaults, strict=True)


def _default_factory(m: Machine, function: Function, default: ast.expr | None) -> Value | None:
    """With unknown arguments, a default that names a function or class of the project is a real use of it."""
    if m.shallow or not isinstance(default, (ast.Name, ast.Attribute)):
        return None
    value = function.defaults.get(default) or expressions.evaluate(m, default)
    return value if isinstance(value, (Function, Class)) else None


def is_callable(value: Value | None) -> bool:
    return type(value) in _CALLABLE


def any_is_callable(values: Iterable[Value]) -> bool:
    return not _CALLABLE.isdisjoint(map(type, values))


def with_anything(m: Machine, at: ast.AST, values: Iterable[Value] = ()) -> Call:
    """A call that fills every parameter with an unknown made from `values`."""
    return Call(at, spread=[m.unknown(at, values)])


def escape(values: Iterable[Value]) -> None:
    """From now on, unseen code may hold these."""
    for value in contents(values):
        if type(value) is Node or type(value) is Instance:
            value.escaped = True
        elif type(value) is Tape:
            value.loose = True


def unseen(
    m: Machine,
    arguments: Call,
    reach: Reach,
    callee: Value = NONE,
    *,
    op: str = "call",
    callbacks: bool = True,
) -> Node:
    """The result of code that cannot be read. It may depend on every argument, and may call them."""
    at, given = arguments.at, arguments.everything()
    held = contents(given, objects=False)
    types = set(map(type, held))
    functions = [value for value in held if type(value) in _RUN] if not types.isdisjoint(_RUN) else []
    results = []
    if functions and (not callbacks or m.steps_left <= 0):
        reach = Reach.EVERYTHING
    elif functions:
        # What a library hands to a callback can read no more than that library can.
        handed = m.unknown(at, [callee, *given], reach if reach is Reach.ESCAPED else Reach.GLOBALS)
        with m.deferring():
            results = [call(m, function, Call(at, spread=[handed])) for function in functions]
    # Even library code that keeps nothing else may enter a tape, as `ExitStack` does.
    if reach or Tape in types:
        escape([callee, *given] if reach else [value for value in held if type(value) is Tape])
    node = m.node(op, at, [callee, *given, *results], Kind.UNKNOWN, Effect.CALL)
    node.reach = reach
    inherited = callee.anchors if type(callee) is Node else ()
    if inherited or Instance in types:
        node.anchors = tuple([value for value in (*held, *inherited) if type(value) is Instance])
    for value in given if reach else ():
        if type(value) is Seq and not value.items.values:
            m.append(value.slots, 0, node)
    return node
