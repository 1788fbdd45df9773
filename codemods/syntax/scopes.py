"""What a name means, and where it is bound and read. One pass over a file answers for all names."""

from __future__ import annotations

import ast
import builtins
import itertools
import keyword
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from gradfix.codemods.syntax import names, tree
from gradfix.codemods.syntax.memo import once
from gradfix.codemods.syntax.modules import Module, bound_by

_SCOPES = (*tree.FUNCTIONS, ast.Lambda, ast.ClassDef, *tree.COMPREHENSIONS)
_NAMELESS = {ast.Attribute, ast.Constant, ast.Assign, ast.Expr, ast.BinOp, ast.Tuple, ast.Subscript}
_BY_NAME = ("getattr", "hasattr", "setattr", "delattr")
_REFLECTION = ("locals", "globals", "vars", "eval", "exec")
_LONGEST_ALIAS_CHAIN = 8
Binding = tuple[ast.AST, str]


def bound_name(node: ast.AST) -> str | None:
    """The name that this very node binds: as a target, parameter, import, definition or pattern."""
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    name = node.arg if isinstance(node, ast.arg) else getattr(node, "name", getattr(node, "rest", None))
    return name if isinstance(name, str) else None


def _run_outside(scope: ast.AST) -> list[ast.AST]:
    """Defaults, decorators, bases and a comprehension's first iterable belong to the scope around."""
    signature = getattr(scope, "args", None)
    defaults = [*signature.defaults, *filter(None, signature.kw_defaults)] if signature else []
    first = [generator.iter for generator in getattr(scope, "generators", [])[:1]]
    return [*defaults, *first, *getattr(scope, "decorator_list", ()), *getattr(scope, "bases", ())]


class _Index:
    def __init__(self, module: Module) -> None:
        self.root = module.tree
        self.outer: dict[ast.AST, ast.AST] = {}
        self.scope_of: dict[ast.AST, ast.AST] = {}
        self.declared: dict[Binding, ast.Global | ast.Nonlocal] = {}
        self.attributes: dict[str, list[ast.Attribute]] = defaultdict(list)
        self.by_name: dict[str, list[ast.Call]] = defaultdict(list)
        self.words: set[str] = set()
        self.imports: list[ast.alias] = []
        self.spelled: dict[str, list[ast.AST]] = defaultdict(list)  # Each name's mentions and binders.
        self.local: set[Binding] = set()
        self._scan(module.parents)
        self.words.update(self.spelled, self.attributes)

    def _scan(self, parents: dict[ast.AST, ast.AST]) -> None:
        """A parent comes before its children."""
        outside: dict[ast.AST, ast.AST] = {}
        within: dict[ast.AST, ast.AST] = {self.root: self.root}  # The scope of each node's children.
        for node, parent in parents.items():
            scope = outside.get(node) or within[parent]
            if type(node) is ast.Name:  # As most are.
                self.scope_of[node] = scope
                self.spelled[node.id].append(node)
                if type(node.ctx) is not ast.Load:
                    self.local.add((scope, node.id))
                continue
            within[node] = scope
            if type(node) is ast.Attribute:
                self.attributes[node.attr].append(node)
            if type(node) in _NAMELESS or (type(node) is ast.Call and len(node.args) < 2):
                continue
            self._note(node, scope)
            if isinstance(node, ast.NamedExpr):
                owner = scope
                while isinstance(owner, tree.COMPREHENSIONS):
                    owner = self.outer[owner]
                outside[node.target] = owner
            elif isinstance(node, _SCOPES):
                outside |= dict.fromkeys(_run_outside(node), scope)
                self.outer[node], within[node] = scope, node

    def _note(self, node: ast.AST, scope: ast.AST) -> None:
        if name := bound_name(node):
            self.scope_of[node] = scope
            self.spelled[name].append(node)
            self.local.add((scope, name))
        match node:
            case ast.Global() | ast.Nonlocal():
                self.declared |= {(scope, name): node for name in node.names}
            case ast.Call(func=ast.Name(id=verb), args=[_, key, *_]) if verb in _BY_NAME:
                spelled = key.value if isinstance(key, ast.Constant) and isinstance(key.value, str) else ""
                self.by_name[spelled].append(node)
                self.words.add(spelled)
            case ast.keyword(arg=str(keyword_name)):
                self.words.add(keyword_name)
            case ast.alias():
                self.imports.append(node)
                self.words.update(node.name.split("."))
            case ast.ImportFrom(module=str(dotted)):
                self.words.update(dotted.split("."))

    def home(self, start: ast.AST, name: str) -> ast.AST:
        scope = start
        while scope is not self.root and not isinstance(self.declared.get((scope, name)), ast.Global):
            is_visible = scope is start or not isinstance(scope, ast.ClassDef)
            if is_visible and (scope, name) in self.local and (scope, name) not in self.declared:
                return scope
            scope = self.outer[scope]
        return self.root


@once
def _index(module: Module) -> _Index:
    return _Index(module)


@once
def _by_home(module: Module, name: str) -> dict[ast.AST, tuple[list[ast.Name], list[ast.AST]]]:
    """The name's mentions and binders, by the scope that holds their binding."""
    index, found = _index(module), dict[ast.AST, tuple[list[ast.Name], list[ast.AST]]]()
    for node in sorted(index.spelled.get(name, ()), key=tree.position):
        mentioning, binding = found.setdefault(index.home(index.scope_of[node], name), ([], []))
        mentioning += [node] if isinstance(node, ast.Name) else []
        binding += [node] if bound_name(node) else []
    return found


def home(module: Module, at: ast.AST, name: str = "") -> ast.AST:
    """The scope that holds the binding of a mention, or that of `name` if it were written at `at`."""
    index = _index(module)
    start = index.scope_of.get(at) or tree.enclosing(module, at, _SCOPES)
    return index.home(start, name or tree.word(at))


def mentions(module: Module, scope: ast.AST, name: str) -> list[ast.Name]:
    """Each read, assignment and deletion of one scope's name, in the order of the text."""
    return _by_home(module, name).get(scope, ([], []))[0]


def same_name(module: Module, mention: ast.Name) -> list[ast.Name]:
    """All the mentions that mean what this one does."""
    return mentions(module, home(module, mention), mention.id)


def same_place(module: Module, place: ast.expr) -> Sequence[ast.Name | ast.Attribute]:
    """The same, or for an attribute on `self`, those that its own class spells so."""
    if isinstance(place, ast.Attribute) and (cls := tree.class_of(module, place)):
        return [other for other in attributes_by_class(module, place.attr)[cls] if tree.same(other, place)]
    return same_name(module, place) if isinstance(place, ast.Name) else []


def binders(module: Module, at: ast.AST, name: str = "") -> list[ast.AST]:
    """The targets, parameters, imports and definitions that bind a mention, or `name` as seen from `at`."""
    return bindings(module, home(module, at, name), name or tree.word(at))


def bindings(module: Module, scope: ast.AST, name: str) -> list[ast.AST]:
    """The same, for a name of this very scope."""
    return _by_home(module, name).get(scope, ([], []))[1]


def is_parameter(module: Module, mention: ast.Name) -> bool:
    return any(isinstance(binder, ast.arg) for binder in binders(module, mention))


def is_bound_once(module: Module, mention: ast.AST) -> bool:
    """Whether the name means the same whenever it is read."""
    found, scope = binders(module, mention), home(module, mention)
    repeating = (*tree.LOOPS, *tree.FUNCTIONS, ast.Lambda)
    return len(found) == 1 and tree.enclosing(module, found[0], repeating) is scope


def declaration(module: Module, scope: ast.AST, name: str) -> ast.stmt | None:
    """The `global` or `nonlocal` statement for the name in this function."""
    return _index(module).declared.get((scope, name))


def attributes(module: Module, name: str) -> list[ast.Attribute]:
    """Each `anything.name`, in the order of the text."""
    return sorted(_index(module).attributes.get(name, ()), key=tree.position)


@once
def attributes_by_class(module: Module, name: str) -> dict[ast.AST | None, list[ast.Attribute]]:
    """The same, by the class on whose `self` each is. A file of many classes is then searched only once."""
    found: dict[ast.AST | None, list[ast.Attribute]] = {}
    for attribute in attributes(module, name):
        found.setdefault(tree.class_of(module, attribute), []).append(attribute)
    return found


def accesses_by_name(module: Module, name: str) -> list[ast.Call]:
    """Each `getattr`, `hasattr`, `setattr` and `delattr` of this name. "" finds those of a computed one."""
    return _index(module).by_name.get(name, [])


def reflects(module: Module, scope: ast.AST) -> bool:
    """Whether `locals()` or its like may read the scope's names without mentioning them."""
    uses = (use for name in _REFLECTION for use in mentions(module, module.tree, name))
    return any(scope is module.tree or tree.holds(module, scope, use) for use in uses)


def words(module: Module) -> set[str]:
    """Every name, attribute, keyword and imported module in the code. Comments and strings add none."""
    return _index(module).words


def free_names(module: Module, syntax: ast.AST) -> list[ast.Name]:
    """The mentions in the syntax that no function or comprehension inside it keeps to itself."""
    found, is_whole = tree.find(syntax, ast.Name), syntax is module.tree
    return [name for name in found if is_whole or not tree.holds(module, syntax, home(module, name))]


def fresh_name(module: Module, wanted: str, scope: ast.AST | None = None, taken: Container[str] = ()) -> str:
    """A name that no variable in the scope has. With no scope, nothing in the file has it."""
    inside = (bound_name(node) or getattr(node, "id", "") for node in ast.walk(scope)) if scope else None
    used = words(module) if inside is None else set(inside)
    candidates = (wanted if number == 1 else f"{wanted}_{number}" for number in itertools.count(1))
    return next(name for name in candidates if not (name in used or name in taken or keyword.iskeyword(name)))


def imported_name(module: Module, syntax: ast.AST, depth: int = 0) -> str:
    """The canonical dotted name of anything imported or built in, through aliases. Otherwise nothing."""
    if isinstance(syntax, ast.Attribute):
        owner = imported_name(module, syntax.value, depth)
        return owner and names.member(owner, syntax.attr)
    if not isinstance(syntax, ast.Name) or depth > _LONGEST_ALIAS_CHAIN:
        return ""
    found = binders(module, syntax)
    if not found and hasattr(builtins, syntax.id):
        return f"builtins.{syntax.id}"
    if not found:
        stars = {origin(module, alias) for alias in _index(module).imports if alias.name == "*"}
        return names.member(stars.pop().removesuffix(".*"), syntax.id) if len(stars) == 1 else ""
    meanings = list(_meanings(module, found, depth))
    # Where one import stands in for another, the first counts.
    return meanings[0] if meanings and all(meanings) else ""


def _meanings(module: Module, found: list[ast.AST], depth: int) -> Iterator[str]:
    for binder in found:
        value = tree.assigned_value(module, binder) if isinstance(binder, ast.Name) else None
        if isinstance(binder, ast.alias):
            yield origin(module, binder)
        elif not (isinstance(value, ast.Constant) and value.value is None):
            yield imported_name(module, value, depth + 1) if value else ""


def imports(module: Module) -> list[ast.alias]:
    """All of the file's, in any scope, in the order of the text."""
    return sorted(_index(module).imports, key=tree.position)


def origin(module: Module, alias: ast.alias) -> str:
    """The canonical name of what an import binds. That of a relative import starts with a dot."""
    _, dotted = bound_by(tree.statement_of(module, alias), alias)
    return dotted if dotted.startswith(".") else names.imported(dotted)


def library_name(module: Module, syntax: ast.AST) -> str:
    """The canonical name of something from TensorFlow, Keras, TFP, NumPy or SciPy, and otherwise nothing."""
    name = imported_name(module, syntax)
    return name if names.root(name) in ("tf", "tfp", "keras", "np", "scipy") else ""


def called_name(module: Module, call: ast.AST | None) -> str:
    """The library name of what a call calls."""
    return library_name(module, call.func) if isinstance(call, ast.Call) else ""
