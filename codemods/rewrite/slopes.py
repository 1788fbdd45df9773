"""Whether a backward pass is known to run, and to give finite numbers wherever the loss is finite."""

from __future__ import annotations

import ast
import enum
import re
from collections.abc import Iterator

from gradfix.codemods.flow.graph import Effect, Kind, Node, ancestry
from gradfix.codemods.flow.libraries import ops
from gradfix.codemods.flow.values import Seq, Value, constant
from gradfix.codemods.rewrite.safety import quoted
from gradfix.codemods.rewrite.seen import Seen, words
from gradfix.codemods.syntax import names, scopes, tree
from gradfix.codemods.syntax.memo import once

_SUMS = words("Add add")
_DIVISIONS = words("Div divide truediv true_divide")
_POWERS = words("Pow pow power")
_POLES = _DIVISIONS | _POWERS | words("log log1p log2 log10 rsqrt reciprocal")
_OVERFLOWS = words("exp expm1 cosh sinh")
_MASKS = words("where boolean_mask")
_CLIPS = words("where maximum minimum max min reduce_max reduce_min clip clip_by_value")
# A number that is not finite shows in their result. Any other op may drop it, and its slope then spoils the
# whole gradient.
_SHOW_INFINITY = words(
    """Add Sub Mult Div Pow MatMult USub add subtract multiply divide truediv negative matmul matvec tensordot
    einsum dot add_n sum mean reduce_sum reduce_mean compute_average_loss square squared_difference abs sqrt
    log log1p log2 log10 sin cos cast constant convert_to_tensor identity array asarray astype numpy float
    item reshape expand_dims squeeze transpose flatten ravel stack concat concatenate group either argument"""
)
_NOT_FINITE = re.compile(r"(?i)[+-]?(is_?)?(nan|n?inf(inity)?|finite)|(is|not)na")
_POSITIVE = words("exp softplus sigmoid softmax plain")  # The last is a size, or a setting like an epsilon.
_NOT_NEGATIVE = words("square squared_difference abs absolute relu norm var reduce_variance l2_loss")
_KEEP_SIGN = words(
    """sqrt rsqrt sum mean max min reduce_sum reduce_mean reduce_max reduce_min cast constant array reshape
    expand_dims squeeze subscript gather numpy float"""
)
_DEEPEST_SIGN = 8


class _Sign(enum.IntEnum):
    ANY = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2


def doubts(seen: Seen, path: list[Node], target: Node) -> Iterator[str]:
    """`path` has the ops that the new gradient goes through, oldest first."""
    steep, on_path = {node for node in path if _is_steep(seen, node)}, set(path)
    beside = ancestry(operand for node in path for operand in node.inputs if operand not in on_path)
    unbounded = {node: node for node in path if _spells_infinity(node)}  # With the op that made it so.
    for node in beside:
        origin = next(filter(None, map(unbounded.get, node.inputs)), None)
        if (origin and _shows_infinity(node)) or _spells_infinity(node):
            unbounded[node] = origin or node
    selections = [node for node in path if _selects_by_data(node)]
    if selections and _may_hold_gaps(seen, selections, set(beside) - on_path):
        yield f"{quoted(selections[0].site.syntax)} may hide a NaN, which the gradient would spread"
    if steps := [node for node in path if names.last(node.op) in _POLES - _POWERS | {"sqrt"}]:
        reason = f"{quoted(steps[0].site.syntax)} may meet a zero in float16, where an epsilon vanishes"
        yield from [reason] * seen.uses_setting("float16")
    for node in path:
        op, code = names.last(node.op), node.site.syntax
        if not _has_gradient(node):
            yield f"the gradient would now go through {quoted(code)}, which may not have one"
        divisor = node.inputs[-1] if op in _DIVISIONS else None
        for operand in (*node.inputs, *[node] * (node is target)):
            if operand in steep and operand is not divisor:  # A zero divisor would have shown in the values.
                yield f"the slope of {quoted(operand.site.syntax)} is not always finite, and may spread NaN"
            is_capped = operand is divisor or (op in _SUMS | _CLIPS and not _adds_floor(seen, node))
            overflows = is_capped and names.last(operand.op) in _OVERFLOWS
            if origin := operand if overflows else unbounded.get(operand):
                unbounded[node] = origin
                if operand is not node and (not _shows_infinity(node) or operand is divisor):
                    yield f"{quoted(code)} may hide an infinity from {quoted(origin.site.syntax)}"
        if divisor not in steep and _may_meet_pole(seen, node):
            unbounded[node] = node


def _shows_infinity(node: Node) -> bool:
    is_fit = tree.callee_word(node.site.syntax) in ("fit", "train_on_batch")  # It averages the losses.
    return bool(node.writes) or is_fit or names.last(node.op) in _SHOW_INFINITY


def _spells_infinity(node: Node) -> bool:
    """Whether the op is given `np.inf`, `float("nan")` or their like. A bound of a clip does not get out."""
    code = node.site.syntax
    parts = tree.find(code, ast.expr) if isinstance(code, ast.expr) and "clip" not in node.op else ()
    return any(_NOT_FINITE.fullmatch(tree.word(p) or str(vars(p).get("value"))) for p in parts)


def _selects_by_data(node: Node) -> bool:
    """A variable brings its starting value as a second input, and that is no index."""
    op, places = names.last(node.op), {given.site.syntax for given in node.inputs}
    return op in _MASKS or (op in ("subscript", "gather") and len(places) > 1)


def _may_hold_gaps(seen: Seen, selections: list[Node], data: set[Node]) -> bool:
    """Whether the program masks by data from outside, knows of NaNs in its data, or may make some."""
    masks = (node.inputs for node in selections if names.last(node.op) in _MASKS)
    given = (mask for inputs in masks for mask in inputs if mask in data and not mask.from_variable)
    if any(map(_comes_from_outside, ancestry(given))):
        return True
    spoken = (word for module in {node.site.module for node in selections} for word in scopes.words(module))
    return any(map(_NOT_FINITE.fullmatch, spoken)) or any(_may_meet_pole(seen, node) for node in data)


def _comes_from_outside(node: Node) -> bool:
    is_loaded = names.last(node.op).startswith(("load", "genfrom", "from"))
    return is_loaded or node.op == "batch" or node.kind in (Kind.UNKNOWN, Kind.DATASET)


def _has_gradient(node: Node) -> bool:
    is_tfp = any(n.op.startswith("tfp.") for n in (node, *node.inputs[:1]))
    if node.cut or node.effect is Effect.PASS or is_tfp:
        return True
    if node.callee:  # A model that the walk cannot see into is there to be differentiated.
        return node.callee.holds_weights or node.callee.is_keras_model
    # A CPU has no backward pass for a dilated convolution.
    return ops.has_gradient(node.op) and not tree.argument(node.site.syntax, 5, "dilations")


def _is_steep(seen: Seen, node: Node) -> bool:
    """Whether its slope may be infinite where its value is finite."""
    op = names.last(node.op)
    if op == "sqrt" or (op in _POWERS and _exponent(seen, node) < 1):
        return _signs(seen, node)[0] < _Sign.POSITIVE
    return op in ops.STEEP and node.op != "np.linalg.norm"  # Its translation guards the root.


def _adds_floor(seen: Seen, node: Node) -> bool:
    """`exp(log_scale) + 0.01` is a scale, and stays moderate. `1 + exp(x)` is meant for any `x`."""
    numbers = [
        n for held in _operands(seen, node) for n in map(constant, held) if isinstance(n, (int, float))
    ]
    return 0 < max(numbers, default=0) < 1


def _may_meet_pole(seen: Seen, node: Node) -> bool:
    op = names.last(node.op)
    if op not in _POLES or (op in _POWERS and _exponent(seen, node) >= 0):
        return False
    least = _Sign.NOT_NEGATIVE if op == "log1p" else _Sign.POSITIVE
    return _signs(seen, node)[-1 if op in _DIVISIONS else 0] < least


def _operands(seen: Seen, node: Node) -> list[list[Value]]:
    """What each operand may be. The node's own inputs leave out the constants."""
    first: list[list[Value]] = [list(node.inputs[:1])]
    match node.site.syntax:
        case ast.BinOp(left=left, right=right):
            first, given = [], [left, right]
        case ast.AugAssign(value=right):
            given = [right]
        case ast.Call(func=callee) as call if scopes.imported_name(node.site.module, callee):
            first, given = [], tree.given(call)
        case _:
            given = []
    on_any_run = map(seen.values, given)
    return first + [[v for v in held if v in node.inputs] or held for held in on_any_run] or [[]]


def _exponent(seen: Seen, node: Node) -> float:
    """The least that it may be."""
    numbers = [constant(value) for held in _operands(seen, node)[1:2] for value in held]
    return min((number if isinstance(number, (int, float)) else -1 for number in numbers), default=-1)


def _signs(seen: Seen, node: Node, depth: int = 0) -> list[_Sign]:
    operands = _operands(seen, node)
    return [min((_sign(seen, value, depth + 1) for value in held), default=_Sign.ANY) for held in operands]


@once
def _sign(seen: Seen, value: Value, depth: int) -> _Sign:
    if isinstance(number := constant(value), (int, float)):
        return _Sign((number >= 0) + (number > 0))
    if isinstance(value, Seq) and depth <= _DEEPEST_SIGN:
        return min((_sign(seen, item, depth + 1) for item in value.items.values), default=_Sign.ANY)
    if not isinstance(value, Node) or depth > _DEEPEST_SIGN:
        return _Sign.ANY
    op, inputs = names.last(value.op), value.inputs
    if op in _POSITIVE:
        return _Sign.POSITIVE
    is_square = (op in _POWERS and _exponent(seen, value) == 2) or (op == "Mult" and inputs[:1] == inputs[1:])
    if op in _NOT_NEGATIVE or is_square:
        return _Sign.NOT_NEGATIVE
    signs = _signs(seen, value, depth)
    if op == "maximum" or (op in _SUMS and min(signs[:2])):
        return max(signs[:2])
    if op in ("clip", "clip_by_value"):
        return min(signs[1:3], default=_Sign.ANY)
    return min(signs[:2]) if op in ("Mult", "Div") else signs[0] if op in _KEEP_SIGN else _Sign.ANY
