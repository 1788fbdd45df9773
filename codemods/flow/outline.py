"""The names that a piece of code uses, which decide whether it is worth a walk."""

from __future__ import annotations

import ast
import bisect
import builtins
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from gradfix.codemods.flow import guesses, registry, triggers
from gradfix.codemods.syntax import names, tree
from gradfix.codemods.syntax.memo import once
from gradfix.codemods.syntax.modules import DEFINITIONS, FIELDS, Module, bound_by, nodes_in, statements_in

_HANDS_ON = frozenset({ast.Call, ast.keyword, ast.Tuple, ast.List, ast.Dict})
_ROUNDING = frozenset({ast.FloorDiv, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq})
_ON_OTHERS = re.compile(r"\.(?<!\bself\.)\s*(\w++)(?!\()")
_WHOLE = re.compile(r"\b\w+\W")
_FEW_NAMES = 50  # For more, reading the syntax is quicker than searching the text for each.


@dataclass(slots=True)
class Outline:
    """An imported name counts under its original spelling. `words` has no name that the code made up."""

    size: int = 0
    names: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)  # Attributes and imported names.
    calls: list[ast.Call] = field(default_factory=list)
    callees: set[str] = field(default_factory=set)  # The names and attributes that it calls or hands on.
    rounds: bool = False  # It has `//`, or a comparison of values.
    foreign: set[str] = field(default_factory=set)  # The other attributes, of anything but `self`.

    @property
    def methods(self) -> set[str]:
        return {call.func.attr for call in self.calls if type(call.func) is ast.Attribute}


_EMPTY = Outline()


@once
def import_statements(module: Module) -> list[ast.Import | ast.ImportFrom]:
    found = _statements_on(module.tree.body, _lines_with(module, module.tree, ["import"], is_bare=True))
    return [statement for statement in found if isinstance(statement, (ast.Import, ast.ImportFrom))]


def _statements_on(body: list[ast.stmt], lines: list[int]) -> Iterator[ast.stmt]:
    for statement in statements_in(body):
        if _spans_any(statement, lines):
            yield statement
            yield from _statements_on(statement.body, lines) if isinstance(statement, DEFINITIONS) else ()


def imports(module: Module) -> Iterator[tuple[int, str]]:
    """Each module that it may import, as a level and a dotted name."""
    for statement in import_statements(module):
        if isinstance(statement, ast.Import):
            yield from ((0, alias.name) for alias in statement.names)
        else:
            origin = statement.module or ""
            yield statement.level, origin
            yield from ((statement.level, f"{origin}.{alias.name}".lstrip(".")) for alias in statement.names)


@once
def _origins(module: Module) -> dict[str, str]:
    """The dotted name behind each imported one."""
    return dict(bound_by(s, alias) for s in import_statements(module) for alias in s.names)


@once
def imported(module: Module) -> tuple[dict[str, str], dict[str, list[str]]]:
    """The original of each imported name, and the spellings of each original."""
    originals = {name: names.last(origin) for name, origin in _origins(module).items()}
    aliases: dict[str, list[str]] = {}
    for name, original in originals.items():
        aliases.setdefault(original, []).append(name)
    return originals, aliases


@once
def of(module: Module, syntax: ast.AST) -> Outline:
    return _read(module, syntax, None)


def about(module: Module, syntax: ast.AST, words: Collection[str], *, locals_too: bool = False) -> Outline:
    """An outline that is complete for these attributes and imported names, and perhaps other names.

    The text only shows which statements need no reading.
    """
    if not words:
        return _EMPTY
    if len(words) > _FEW_NAMES:
        return of(module, syntax)
    lines = _mentions(module, syntax, words, locals_too=locals_too)
    return _read(module, syntax, lines) if lines else _EMPTY


def _mentions(module: Module, syntax: ast.AST, words: Collection[str], *, locals_too: bool) -> list[int]:
    originals, aliases = imported(module)
    spellings = {*words, *(alias for word in aliases.keys() & words for alias in aliases[word])}
    bare = spellings if locals_too or "*" in originals else spellings & originals.keys()
    lines = _lines_with(module, syntax, bare, is_bare=True)
    return sorted(lines + _lines_with(module, syntax, spellings - bare, is_bare=False))


def _lines_with(module: Module, syntax: ast.AST, words: Collection[str], *, is_bare: bool) -> list[int]:
    """The lines on which the text has one of the words, after a dot unless `is_bare`."""
    text, starts = module.document.text, module.document.line_starts
    first, last = getattr(syntax, "lineno", 1), getattr(syntax, "end_lineno", len(starts))
    end, lines = starts[last] if last < len(starts) else None, []
    for word in words:
        found = starts[first - 1] - 1
        while (found := text.find(word, found + 1, end)) >= 0:
            if _WHOLE.match(text, found, found + len(word) + 1) and (is_bare or _follows_dot(text, found)):
                lines.append(bisect.bisect_right(starts, found))
    return lines


def _follows_dot(text: str, position: int) -> bool:
    while text[position - 1] in " \t\n\\" and position > 0:
        position -= 1
    return text[position - 1] == "."


def _read(module: Module, syntax: ast.AST, lines: list[int] | None) -> Outline:
    found, originals, nodes = Outline(), imported(module)[0], [syntax]
    for node in nodes:
        hands_on = type(node) in _HANDS_ON
        if type(node) is ast.Call:
            found.calls.append(node)
        for part in FIELDS[type(node)]:
            held = getattr(node, part)
            for child in held if type(held) is list else (held,):
                if type(child) is ast.Name:
                    found.size += 1
                    found.names.add(child.id)
                    if original := originals.get(child.id):
                        found.words.add(original)
                    if hands_on:
                        found.callees.add(original or child.id)
                elif type(child) is ast.Attribute:
                    nodes.append(child)
                    if child.attr != "numpy" or type(node) is not ast.Attribute:  # Not `backend.numpy.sum`.
                        found.words.add(child.attr)
                    if hands_on:
                        found.callees.add(child.attr)
                    if part == "func" and type(child.value) is ast.Call:
                        found.words.add(f"super().{child.attr}")
                    elif part != "func" and getattr(child.value, "id", "") != "self":
                        found.foreign.add(child.attr)
                elif type(child) is ast.Constant:
                    found.size += type(node) is not ast.Expr
                elif type(child) in _ROUNDING:
                    found.rounds = True
                elif lines and isinstance(child, ast.stmt) and not _spans_any(child, lines):
                    continue
                elif FIELDS.get(type(child)):
                    nodes.append(child)
    if "*" in originals:
        found.words |= found.names
    found.size += len(nodes)
    return found


def _spans_any(statement: ast.stmt, lines: list[int]) -> bool:
    return bisect.bisect_left(lines, statement.lineno) < bisect.bisect_right(lines, statement.end_lineno or 0)


def calls(module: Module, syntax: ast.AST, wanted: Collection[str]) -> set[str]:
    """Those of the names that the code calls, or hands to a call."""
    return about(module, syntax, wanted, locals_too=True).callees.intersection(wanted)


def calling(module: Module, statements: Collection[ast.stmt], wanted: Collection[str]) -> set[ast.stmt]:
    """The statements that call one of the names, or hand it to a call."""
    lines = _mentions(module, module.tree, wanted, locals_too=True) if len(wanted) <= _FEW_NAMES else None
    near = (statement for statement in statements if lines is None or _spans_any(statement, lines))
    return {statement for statement in near if calls(module, statement, wanted)}


def has(module: Module, syntax: ast.AST, words: Collection[str]) -> bool:
    return not about(module, syntax, words).words.isdisjoint(words)


def asks(module: Module, syntax: ast.stmt | ast.Lambda) -> bool:
    """Whether the code itself may ask for a gradient."""
    places, end = requests(module), (syntax.end_lineno or 0, syntax.end_col_offset or 0)
    return bisect.bisect_left(places, (syntax.lineno, syntax.col_offset)) < bisect.bisect_left(places, end)


@once
def requests(module: Module) -> list[tuple[int, int]]:
    matches = triggers.REQUEST.finditer(module.document.text)
    lines = [bisect.bisect_right(module.document.line_starts, match.start()) for match in matches]
    near = _read(module, module.tree, lines).calls if lines and _trains(module) else []
    asking = (call for call in near if getattr(call.func, "attr", "") in triggers.REQUESTS)
    return sorted(tree.position(call) for call in asking if not _is_namesake(module, call.func))


def _is_namesake(module: Module, callee: ast.expr) -> bool:
    """Whether it is a library's function that no model takes for a request, as `np.gradient` is."""
    root, *rest = ast.unparse(callee).split(".")
    origin = _origins(module).get(root, "")
    if names.library_root(origin) not in ("np", "scipy", "tfp") or not all(map(str.isidentifier, rest)):
        return False
    return names.imported(".".join((origin, *rest))) not in registry.FUNCTIONS


def imports_tensorflow(module: Module) -> bool:
    return any("tensorflow" in dotted or "keras" in dotted for _, dotted in imports(module))


@once
def _trains(module: Module) -> bool:
    """Whether the module has to do with TensorFlow's training, or only with another library's `fit`."""
    if imports_tensorflow(module):
        return True
    seen = about(module, module.tree, triggers.TRAINING, locals_too=True)
    if "torch" in imported(module)[0].values():
        return not seen.methods.isdisjoint(("gradient", "jacobian"))
    keywords = {keyword.arg for call in seen.calls for keyword in call.keywords}
    return not (seen.methods | keywords).isdisjoint(triggers.TRAINING)


def may_lose_a_weight(module: Module, cls: ast.ClassDef) -> bool:
    methods = {f"def {inner.name}" for inner in statements_in(cls.body) if isinstance(inner, ast.FunctionDef)}
    if not triggers.may_lose_a_weight(methods | triggers.LAYER_WORDS):
        return False
    is_bare = len(cls.bases) == 1 and tree.word(cls.bases[0]) in triggers.BARE_BASES
    words = about(module, cls, [*triggers.LAYER_WORDS, "build"]).words
    words = words - {triggers.INHERITED} if is_bare else words
    return triggers.may_lose_a_weight(methods | words) or makes_layers(module, cls)


@once
def overloads(module: Module) -> set[str]:
    """The special methods in the module that return what a call made, and so perhaps no truth value."""
    classes = (cls for cls in statements_in(module.tree.body) if isinstance(cls, ast.ClassDef))
    return {
        method.name
        for cls in classes
        for method in cls.body
        if isinstance(method, ast.FunctionDef) and method.name.startswith("__")
        if isinstance(last := method.body[-1], ast.Return) and isinstance(last.value, ast.Call)
        if getattr(last.value.func, "id", "") not in vars(builtins)
    }


@once
def among_metrics(module: Module) -> set[str]:
    """The names that the module lists as metrics, which need no gradient."""
    found: set[str] = set()
    for node in nodes_in(module.tree) if "metrics" in module.document.text else ():
        if isinstance(node, (ast.keyword, ast.Assign)):
            targets = [node.arg or ""] if isinstance(node, ast.keyword) else map(tree.word, node.targets)
            if any(map(guesses.looks_like_metrics, targets)):
                found |= of(module, node).names
    return found


@once
def _spelled_on_others(module: Module) -> set[str]:
    return set(_ON_OTHERS.findall(module.document.text))


def read_on_others(module: Module, attributes: Collection[str]) -> set[str]:
    """Those that the module reads or sets on anything but `self`."""
    is_spelled = not _spelled_on_others(module).isdisjoint(attributes)
    return of(module, module.tree).foreign.intersection(attributes) if is_spelled else set()


def opens_tape(module: Module, syntax: ast.AST) -> bool:
    return bool(calls(module, syntax, ["GradientTape"]))


def makes_layers(module: Module, cls: ast.ClassDef) -> bool:
    """Whether the class's `call` itself makes a layer with weights."""
    forward = next((method for method in cls.body if getattr(method, "name", "") == "call"), None)
    if forward is None or not triggers.makes_layers(module.lines_of(forward)):
        return False
    return any(tree.callee_word(node).startswith(triggers.WEIGHTED_LAYERS) for node in nodes_in(forward))
