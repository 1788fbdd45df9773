"""Small pieces from which rules build text edits in the file's own style."""

from __future__ import annotations

import ast
import io
import re
import tokenize
from collections.abc import Container, Iterable, Mapping, Sequence

from gradfix.codemods.findings import Edit
from gradfix.codemods.syntax import scopes
from gradfix.codemods.syntax.modules import Module
from gradfix.codemods.syntax.scopes import fresh_name
from gradfix.codemods.syntax.tree import ancestors, block_of, enclosing, find, place_of, position

_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.List, ast.Dict, ast.ListComp)
_PLACED = (ast.arg, ast.expr)
_PACKAGES = {"tf": "tensorflow", "np": "numpy", "tfp": "tensorflow_probability", "keras": "keras"}


def span(module: Module, syntax: ast.AST) -> tuple[int, int]:
    """Offsets into the document's text. Parentheses around an expression are not part of it."""
    offset, at = module.document.offset, vars(syntax)
    return offset(at["lineno"], at["col_offset"]), offset(at["end_lineno"], at["end_col_offset"])


def text_of(module: Module, syntax: ast.AST) -> str:
    start, end = span(module, syntax)
    return module.document.text[start:end]


def operand(module: Module, syntax: ast.expr) -> str:
    """The expression's text, in parentheses unless it can stand anywhere."""
    text = text_of(module, syntax)
    return text if isinstance(syntax, (*_ATOMS, ast.Constant)) and stands_alone(text) else f"({text})"


def stands_alone(text: str) -> bool:
    """Whether an expression that spans lines is still one without the brackets that were around it."""
    try:
        ast.parse(text, mode="eval")
    except SyntaxError:
        return False
    return True


def replace(module: Module, syntax: ast.AST, text: str) -> Edit:
    return Edit(module.path, *span(module, syntax), text)


def insert(module: Module, offset: int, text: str) -> Edit:
    return Edit(module.path, offset, offset, text)


def edited(module: Module, start: int, end: int, edits: Iterable[Edit]) -> str:
    """A stretch of the text after edits within it, which do not overlap."""
    code = ""
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        code, start = code + module.document.text[start : edit.start] + edit.text, edit.end
    return code + module.document.text[start:end]


def line_start(module: Module, syntax: ast.AST) -> int:
    decorators = getattr(syntax, "decorator_list", [])
    line: int = vars(decorators[0] if decorators else syntax)["lineno"]
    return module.document.line_starts[line - 1]


def line_end(module: Module, syntax: ast.AST) -> int:
    """The offset just past the line end that follows the syntax."""
    return module.document.text.index("\n", span(module, syntax)[1]) + 1


def indent_of(module: Module, syntax: ast.AST) -> str:
    """The indentation of the line on which the syntax starts."""
    start = line_start(module, syntax)
    line = module.document.text[start : module.document.text.index("\n", start)]
    return line[: len(line) - len(line.lstrip())].rpartition("\f")[2]


def starts_line(module: Module, statement: ast.stmt) -> bool:
    text, start = module.document.text, line_start(module, statement)
    continued = (
        text[max(start - 2, 0) : start] == "\\\n"
        and "#" not in text[text.rfind("\n", 0, start - 1) + 1 : start]
    )
    decorated = bool(getattr(statement, "decorator_list", None))
    return not continued and (decorated or not text[start : span(module, statement)[0]].strip())


def ends_line(module: Module, statement: ast.stmt) -> bool:
    rest = module.document.text[span(module, statement)[1] : line_end(module, statement)]
    return bool(re.fullmatch(r"\s*;?\s*(#.*)?\n", rest))


def owns_lines(module: Module, statement: ast.stmt) -> bool:
    """False after a semicolon, before one, or in a one-line body."""
    return starts_line(module, statement) and ends_line(module, statement)


def has_comment(module: Module, syntax: ast.AST) -> bool:
    """Whether replacing the syntax, or removing a statement's lines, could lose a comment."""
    return "#" in (module.lines_of(syntax) if isinstance(syntax, ast.stmt) else text_of(module, syntax))


def indent_unit(module: Module) -> str:
    for statement in module.tree.body:
        body = getattr(statement, "body", None)
        if body and starts_line(module, body[0]):
            return indent_of(module, body[0])
    return "    "


def in_own_style(module: Module, code: str) -> str:
    """Code that is indented by fours, with the file's own unit."""
    unit = indent_unit(module)
    return re.sub(r"(?m)^(?: {4})+", lambda gap: unit * (len(gap[0]) // 4), code)


def block_indent(module: Module, block: list[ast.stmt]) -> str:
    """For a body on its header's line, the indentation that it would have below it."""
    if starts_line(module, block[0]):
        return indent_of(module, block[0])
    return indent_of(module, module.parents[block[0]]) + indent_unit(module)


def comments_above(module: Module, statement: ast.stmt) -> int:
    """The offset at which the comment lines that introduce a statement start."""
    text, start = module.document.text, line_start(module, statement)
    (block, index), comment = place_of(module, statement), indent_of(module, statement) + "#"
    # The comments at the top of a file are about the file.
    floor = line_end(module, block[index - 1]) if index else start if block is module.tree.body else 0
    while start > floor and text.startswith(comment, above := text.rfind("\n", 0, start - 1) + 1):
        start = above
    return start


def insert_before(module: Module, statement: ast.stmt, *simple: str) -> Edit:
    """Add one-line statements. They join a line that the statement shares."""
    if starts_line(module, statement):
        indent = indent_of(module, statement)
        return insert(module, line_start(module, statement), "".join(f"{indent}{line}\n" for line in simple))
    return insert(module, span(module, statement)[0], "".join(f"{line}; " for line in simple))


def insert_after(module: Module, statement: ast.stmt, *simple: str) -> Edit:
    if owns_lines(module, statement):
        indent = indent_of(module, statement)
        return insert(module, line_end(module, statement), "".join(f"{indent}{line}\n" for line in simple))
    return insert(module, span(module, statement)[1], "".join(f"; {line}" for line in simple))


def delete(module: Module, statement: ast.stmt, *, along_with: Container[ast.stmt] = ()) -> Edit:
    """Remove a statement with the comment at its end. A block that would be empty gets `pass`."""
    block = block_of(module, statement)
    if statement is block[0] and all(other in along_with for other in block[1:]):
        return replace(module, statement, "pass")
    if owns_lines(module, statement):
        return Edit(module.path, line_start(module, statement), line_end(module, statement), "")
    index, (start, end) = block.index(statement), span(module, statement)
    if not ends_line(module, statement):
        return Edit(module.path, start, span(module, block[index + 1])[0], "")
    if index and block[index - 1] not in along_with:
        return Edit(module.path, span(module, block[index - 1])[1], end, "")
    return replace(module, statement, "pass")


def with_parameters(module: Module, function: ast.FunctionDef, swaps: Mapping[str, Sequence[str]]) -> Edit:
    """Each of these parameters, which have no defaults, gives way to some names, or none."""
    declared = sorted(find(function.args, ast.arg), key=position)
    start, end = span(module, declared[0])[0], max(span(module, n)[1] for n in find(function.args, _PLACED))
    code = module.document.text[start:end]
    for parameter in reversed([found for found in declared if found.arg in swaps]):
        first, last = (offset - start for offset in span(module, parameter))
        head, new, tail = code[:first], ", ".join(swaps[parameter.arg]), code[last:]
        code = head + new + tail if new else head + tail.lstrip(", ") if tail else head.rstrip(", ")
    return Edit(module.path, start, end, code)


def reindent(code: str, old: str, new: str) -> str:
    """Shift whole lines of code from one indentation to another. Text inside a string stays."""
    in_string: set[int] = set()
    opened: list[int] = []
    try:
        for token in tokenize.generate_tokens(io.StringIO(code).readline):
            kind = tokenize.tok_name[token.type]
            if kind.endswith("STRING_START"):
                opened.append(token.start[0])
            elif kind == "STRING" or kind.endswith("STRING_END"):
                first = token.start[0] if kind == "STRING" else opened.pop()
                in_string.update(range(first, token.end[0]))
    except (tokenize.TokenError, SyntaxError):
        pass
    return "\n".join(
        new + line[len(old) :] if line.strip() and line.startswith(old) and number not in in_string else line
        for number, line in enumerate(code.split("\n"))
    )


def library_alias(module: Module, at: ast.AST, short: str = "tf") -> tuple[str, tuple[Edit, ...]]:
    """The name under which `at` sees `tf`, `np`, `tfp` or `keras`, and the import to add if there is none."""
    scope = enclosing(module, at)
    for alias in sorted(scopes.imports(module), key=lambda alias: enclosing(module, alias) is not scope):
        name, home = scopes.bound_name(alias) or "", enclosing(module, alias)
        is_ready = alias.lineno < vars(at)["lineno"] or home is not scope
        is_in_sight = scopes.origin(module, alias) == short and alias in scopes.binders(module, at, name)
        if is_ready and is_in_sight and not _is_shadowed(module, name, at):
            return name, ()
    full = _PACKAGES.get(short, short)
    is_taken = scopes.binders(module, at, short) or scopes.mentions(module, module.tree, short)
    name = short if not is_taken else full if full not in module.bindings else fresh_name(module, short)
    return name, (add_import(module, f"import {full}" + f" as {name}" * (name != full), at),)


def add_helper(module: Module, code: str, at: ast.AST) -> tuple[str, tuple[Edit, ...]]:
    """The name of a top-level function with this code, and the edit that defines it if the file has none.

    `code` is indented by four spaces. A helper is known by what it does, not by its name or docstring.
    """
    (wanted,) = ast.parse(code).body
    assert isinstance(wanted, ast.FunctionDef)
    substance = _substance(wanted)
    for found in module.tree.body:
        is_alike = isinstance(found, ast.FunctionDef) and len(found.args.args) == len(wanted.args.args)
        if is_alike and isinstance(found, ast.FunctionDef) and _substance(found) == substance:
            return found.name, ()
    name = fresh_name(module, wanted.name)
    code = in_own_style(module, code.strip("\n")).replace(f"def {wanted.name}(", f"def {name}(", 1)
    top = [node for node in ancestors(module, at) if isinstance(node, ast.stmt)][-1]
    first = next(s for s in module.tree.body if s is top or isinstance(s, (ast.FunctionDef, ast.ClassDef)))
    return name, (insert(module, comments_above(module, first), f"{code}\n\n\n"),)


def _substance(function: ast.FunctionDef) -> list[str]:
    body = function.body[ast.get_docstring(function) is not None :]
    return [ast.unparse(part) for part in (*function.decorator_list, function.args, *body)]


def _is_shadowed(module: Module, name: str, at: ast.AST) -> bool:
    """A stand-in for an import that failed does not count."""
    others = (binder for binder in scopes.binders(module, at, name) if not isinstance(binder, ast.alias))
    return any(enclosing(module, binder, (ast.ExceptHandler,)) is module.tree for binder in others)


def add_import(module: Module, line: str, at: ast.AST) -> Edit:
    """After the file's first run of imports, which is past any docstring and any `os.environ` setting."""
    body = module.tree.body
    top = next(s for s in body if s.lineno <= vars(at)["lineno"] <= (s.end_lineno or 0) or s is body[-1])
    above = body[: body.index(top)]
    code = next(
        (i for i, s in enumerate(above) if isinstance(s, (ast.FunctionDef, ast.ClassDef))), len(above)
    )
    imports = [s for s in above[:code] or above if isinstance(s, (ast.Import, ast.ImportFrom))]
    if imports:
        return insert_after(module, imports[-1], line)
    has_docstring = above and ast.get_docstring(module.tree) is not None
    return insert_after(module, body[0], line) if has_docstring else insert_before(module, body[0], line)
