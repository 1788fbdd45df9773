"""A program that tests a gradient for None takes the other branch once that gradient arrives."""

from __future__ import annotations

import ast
import itertools
from collections import defaultdict
from collections.abc import Iterator

from gradfix.codemods.flow.graph import Gradient, Node, Request
from gradfix.codemods.flow.values import Choice, Condition, Const
from gradfix.codemods.rewrite import readers
from gradfix.codemods.rewrite.safety import quoted
from gradfix.codemods.rewrite.seen import Runs, Seen, words
from gradfix.codemods.syntax import names, scopes, tree
from gradfix.codemods.syntax.memo import once
from gradfix.codemods.syntax.modules import Module, assignment_targets

_ASK_FOR_TENSOR = words("isinstance is_tensor hasattr")
_FILLS = words("zeros zeros_like constant warn warning info debug error exit")
_TAKE_EITHER = ("assign", "scatter_", "map", "isinstance")
_PASS_OR_COMPUTE = (ast.Attribute, ast.FormattedValue, ast.UnaryOp, ast.AugAssign, ast.Lambda, ast.Yield)
_PICK_ROWS = words("gather gather_nd embedding_lookup boolean_mask repeat Embedding")
_NEED_TENSORS = (ast.Attribute, ast.Subscript, ast.BinOp)
# A call's gradients, and each expression that tells None from a tensor, with its outcome for None.
_Results = tuple[list[Node], dict[ast.AST, bool]]


def doubts(seen: Seen, request: Request, path: list[Node]) -> Iterator[str]:
    """Allowed: a test that only skips, reports or fills in zeros, before code that takes any gradient."""
    gradients, tests = _results(seen, request.site.syntax)
    for code in readers.telling_none_apart(seen, gradients):
        if code not in tests and not _takes_either(seen, code):
            yield f"{quoted(code)} gets None today, and is not known to take a gradient"
    for test, if_none in tests.items():
        module = seen.module_of(test)
        without, having = _sides(module, test, if_none=if_none)
        for code in (code for code in _stand_ins(seen, module, without) if not _is_shown(seen, code)):
            yield f"{quoted(code)} stands in for the missing gradient, and would no longer run"
        if _may_stop(having) or _is_checked_later(module, test):
            yield f"the program may stop on {quoted(test)} if there is a gradient"
    if tests and any(tape.site.syntax is not request.tape.site.syntax for g in gradients for tape in g.tapes):
        yield "another loss is made with or without this gradient, and would change"
    is_sparse = any(names.last(node.op) in _PICK_ROWS for node in path)
    for read in seen.reads(*gradients) if tests and is_sparse else ():
        module = seen.module_of(read)
        call, parent = tree.call_around(module, read), module.parents[read]
        is_python = call and call not in tests and seen.kind_of(module, call) is Runs.PYTHON
        if is_python or isinstance(parent, _NEED_TENSORS):
            yield f"the gradient may be an `IndexedSlices`, and {quoted(parent)} has never run with one"


@once
def _results(seen: Seen, asking: ast.AST) -> _Results:
    gradients, comparisons = _by_call(seen).get(asking, ([], {}))
    tests: dict[ast.AST, bool] = {}
    for node in gradients:
        for call in (tree.call_around(seen.module_of(read), read) for read in seen.reads(node)):
            if call and tree.callee_word(call) in _ASK_FOR_TENSOR and _is_about_tensors(call):
                tests[call] = False
        for test in (seen.module_of(read).parents[read] for read in seen.reads(*seen.holders(node))):
            match test:
                case ast.Compare(left=ast.Constant(None), ops=[ast.In() | ast.NotIn() as operator]):
                    tests[test] = isinstance(operator, ast.In)
    return gradients, tests | comparisons


@once
def _by_call(seen: Seen) -> dict[ast.AST, _Results]:
    """With only the tests that compare a gradient itself with None."""
    found = defaultdict[ast.AST, _Results](lambda: ([], {}))
    for node in (node for node in seen.nodes() if node.gradient):
        found[node.site.syntax][0].append(node)
    for syntax, value, _ in (entry for entry in seen.history if type(entry[1]) is Choice):
        match value:
            case Choice(Condition(("None", Node(gradient=Gradient()) as tested)), Const(bool(if_none))):
                found[tested.site.syntax][1][syntax] = if_none
    return found


def _is_about_tensors(test: ast.Call) -> bool:
    return tree.callee_word(test) != "isinstance" or "Tensor" in ast.unparse(test)


def _takes_either(seen: Seen, code: ast.AST) -> bool:
    """Whether it shows or stores what it gets, or needs a tensor and so never got None."""
    match code:
        case ast.Call(func=ast.Name(id="any" | "all" | "bool")):
            return False
        case ast.Call(func=ast.Name(id="type" | "str" | "repr")):
            return _is_shown(seen, code)
        case ast.Call():
            module, word, owner = seen.module_of(code), tree.callee_word(code), tree.receiver(code)
            is_update = owner and "optimizer" in [getattr(v, "family", "") for v in seen.values(owner)]
            is_known = is_update or word.startswith(_TAKE_EITHER) or seen.kind_of(module, code) <= Runs.STORE
            return bool(is_known or word in _FILLS or word[:1].isupper())
        case ast.If(test=asked) | ast.UnaryOp(op=ast.Not(), operand=asked):  # Whether a list is empty.
            return not seen.may_be_tensor(asked)
        case ast.Compare():
            return "None" not in ast.unparse(code)
    return isinstance(code, (*_PASS_OR_COMPUTE, ast.AnnAssign))


def _is_shown(seen: Seen, code: ast.AST) -> bool:
    return any(tree.callee_word(outer) == "print" for outer in tree.ancestors(seen.module_of(code), code))


def _may_stop(code: list[ast.AST]) -> bool:
    return bool(tree.find(code, ast.Raise)) or "exit" in map(tree.word, tree.find(code, ast.expr))


def _is_checked_later(module: Module, test: ast.AST) -> bool:
    """Whether its outcome goes into a name, as a count does, that an assertion or its like reads."""
    targets = tree.find(assignment_targets(tree.statement_of(module, test)), ast.Name)
    readings = (tree.statement_of(module, m) for name in targets for m in scopes.same_name(module, name))
    return any(isinstance(s, ast.Assert) or (isinstance(s, ast.If) and _may_stop([s])) for s in readings)


def _sides(module: Module, test: ast.AST, *, if_none: bool) -> tuple[list[ast.AST], list[ast.AST]]:
    """The code that runs only without the gradient, and only with it."""
    for part, branch in itertools.pairwise(tree.ancestors(module, test)):
        if_none ^= isinstance(getattr(branch, "op", None), ast.Not)
        if isinstance(branch, ast.IfExp) and branch.test is part:
            return ([branch.body], [branch.orelse]) if if_none else ([branch.orelse], [branch.body])
        if isinstance(branch, ast.If) and branch.test is part:
            without, having = (branch.body, branch.orelse) if if_none else (branch.orelse, branch.body)
            block, index = tree.place_of(module, branch)
            leaves = having and isinstance(having[-1], (ast.Return, ast.Continue, ast.Break))
            return [*without, *block[index + 1 :] * bool(leaves)], [*having]
    return [], []


def _stand_ins(seen: Seen, module: Module, code: list[ast.AST]) -> Iterator[ast.AST]:
    """Whatever in it does more than report, count or make zeros."""
    yield from (part for part in tree.find(code, ast.BinOp) if seen.may_be_tensor(part))
    for step in (step for part in code for step in seen.steps(module, part)):
        is_plain = step.runs in (Runs.PYTHON, Runs.REPORT, Runs.STORE)
        if not is_plain and tree.callee_word(step.syntax) not in _FILLS:
            yield step.syntax
