"""The attributes in which a constructor keeps values for later, and the code that keeps them as they are."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Hashable

from gradfix.codemods.flow.graph import Kind, is_variable, kind_of
from gradfix.codemods.flow.machine import contents
from gradfix.codemods.flow.values import Const, Seq
from gradfix.codemods.rewrite import comprehensions, safety
from gradfix.codemods.rewrite.constructors import constancy, conversions
from gradfix.codemods.rewrite.constructors.slicing import Capture, Slice
from gradfix.codemods.rewrite.editing import text_of
from gradfix.codemods.rewrite.expressions import Swaps, fill, substitute
from gradfix.codemods.rewrite.safety import quoted
from gradfix.codemods.rewrite.snippet import require
from gradfix.codemods.syntax import scopes, tree
from gradfix.codemods.syntax.definitions import Key, header, is_attribute
from gradfix.codemods.syntax.modules import Module

# With a leading underscore, these belong to Keras, `tf.Module` or TFP.
_RESERVED = frozenset(
    """activity_regularizer autocast batch_shape cache call_spec called cdf checkpoint compute_dtype
    covariance cross_entropy dtype dtype_policy dynamic entropy event_shape flatten forward functional
    initial_weights input_dtype input_spec inverse kl_divergence layers lock log_cdf log_prob losses mean
    metrics mode name name_scope parameters path prob quantile stateful stddev supports_masking tracked
    tracker trainable trainable_variables trainable_weights updates validate_args variance""".split()
)
_DISPLAYS = (ast.List, ast.Tuple, ast.ListComp, ast.BinOp, ast.Subscript)


class Captures:
    """Gives each capture its attribute. `stored` holds those that need a line of their own. Raises NoFix.

    With `in_place`, the moved attributes become locals, and their names are free to go on holding a variable.
    """

    def __init__(self, slice_: Slice, *, in_place: bool) -> None:
        self.slice, self.home, self.body, self.module = slice_, slice_.home, slice_.body, slice_.module
        self.taken, self._in_place = set(self.home.draft.names), in_place
        # Where a value that an earlier constructor set is found.
        self.entries = {
            key: f"{self.body.me}.{key[1:] if in_place else self._private('raw_' + key.lstrip('._'))}"
            for key in sorted(slice_.selection.inherited)
        }
        self.stored: list[Capture] = []
        by_value: dict[Hashable, list[Capture]] = {}
        for capture in slice_.captures:
            key = None if capture.each else self.body.key(capture.syntax)
            same = (key, *self.body.reaching(key, capture.anchor)) if key else capture
            alike = by_value.setdefault(same, [])
            alias = self._alias(key, capture) if key else ""
            capture.attribute = alike[0].attribute if alike else alias or self._name(capture)
            sure = (other.anchor for other in alike if not self._guards(other))
            if not (alias or any(s is capture.anchor or self.body.precedes(s, capture.anchor) for s in sure)):
                alike.append(capture)
                self.stored.append(capture)
                self._judge(capture)

    def reference(self, capture: Capture) -> str:
        return f"{self.body.me}.{capture.attribute}"

    def target(self, capture: Capture) -> Key:
        """What the statement sets to the captured value, and to nothing more."""
        is_value = getattr(capture.anchor, "value", None) is capture.syntax
        keys = self.body.writes[capture.anchor]
        is_whole = is_value and list(keys.values()) == [True] and capture.syntax not in self.slice.recipes
        return next(iter(keys)) if is_whole else ""

    def whole(self, writes: list[ast.stmt | None]) -> Capture | None:
        """The capture that holds all that these writes can have stored."""
        plain = (c for c in self.stored if not (c.each or c.syntax in self.slice.conversions))
        return next((c for c in plain if [c.anchor] == writes and self.target(c)), None)

    def _alias(self, name: Key, capture: Capture) -> str:
        """An attribute that holds the very same value for good."""
        body = self.body
        for statement in body.statements if constancy.is_fixed(self.home, capture.syntax) else ():
            match statement:
                case ast.Assign(targets=[ast.Attribute(attr=attribute)], value=ast.Name(id=given)) if (
                    given == name
                    and body.definitions(f".{attribute}") == [statement]
                    and body.precedes(statement, capture.anchor)
                    and body.reaching(name, statement) == body.reaching(name, capture.anchor)
                    and f".{attribute}" not in self.slice.selection.moved
                    and self.home.relatives.is_stable(attribute)
                    and not body.loops(statement)
                ):
                    return attribute
        return ""

    def _name(self, capture: Capture) -> str:
        syntax, target, key = capture.syntax, self.target(capture), self.body.key(capture.syntax) or ""
        result = next(iter(self.body.writes[capture.anchor]), "value").lstrip("._")
        is_free = is_attribute(target) and target[1:] not in self.taken and target not in self.entries
        if self._in_place and is_free and not (key or capture.each):
            self.taken.add(target[1:])
            return target[1:]
        if syntax in self.slice.recipes:
            stem = f"compute_{result}"
        elif key or target or syntax in self.slice.conversions:
            stem = key.lstrip("._") or result
        elif self.home.creates(getattr(syntax, "elt", syntax)):
            stem = "weight" if capture.each else f"raw_{result}"
        else:
            stem = self._own_word(syntax) or f"{result}_input"
        return self._private(f"{stem}_values" if capture.each else stem)

    def _own_word(self, syntax: ast.AST) -> str:
        """`scale` for `config.scale`, `config["scale"]` and `f(scale=...)`."""
        index, parent = getattr(syntax, "slice", None), self.module.parents[syntax]
        word = str(tree.word(syntax) or getattr(index, "value", "") or getattr(parent, "arg", "")).strip("_")
        return "condition" if getattr(parent, "test", None) is syntax else word * word.isidentifier()

    def _private(self, stem: str) -> str:
        # A library class may keep anything under a short private name.
        is_concrete = self.home.extends_concrete_class or self.home.has_unknown_base
        words = map(scopes.words, set(self.home.relatives.classes.values()))
        taken = self.taken.union(*(found & {f"_{stem}", f"_kept_{stem}"} for found in words))
        prefix = "_kept_" if stem in _RESERVED or is_concrete or f"_{stem}" in taken else "_"
        self.taken.add(name := scopes.fresh_name(self.module, prefix + stem, taken=taken))
        return name

    def _guards(self, capture: Capture) -> list[tuple[ast.expr, bool]]:
        """The tests of the conditional expressions around the value, innermost first, and their outcomes."""
        syntax = capture.syntax
        pairs = itertools.pairwise([] if self.body.is_bound(syntax) else [syntax, *self.body.around(syntax)])
        return [(o.test, i is o.body) for i, o in pairs if isinstance(o, ast.IfExp) and i is not o.test]

    def evaluated(self, capture: Capture) -> list[ast.AST]:
        """All the syntax that its line runs."""
        tests = (test for test, _ in self._guards(capture))
        return [capture.syntax, *tests, *getattr(capture.each, "generators", ())]

    def line(self, capture: Capture, swaps: Swaps) -> str:
        """The statement that keeps the value. In a loop, a turn that does not evaluate it adds nothing."""
        module, syntax = self.module, capture.syntax
        guards, place = self._guards(capture), self.reference(capture)
        if isinstance(syntax, ast.Call) and syntax in self.slice.conversions:
            given = conversions.converted(syntax)
            old, new = (f"({text}" for text in (text_of(module, given), substitute(module, given, swaps)))
            code = conversions.keeping(self.home, syntax).replace(old, new, 1)
        else:
            code = self._as_it_is_now(syntax, substitute(module, syntax, swaps))
        if isinstance(capture.each, tree.COMPREHENSIONS):
            require(not guards, "a part of it runs on some turns only")
            return f"{place} = {comprehensions.collect(substitute(module, capture.each, swaps), code)}"
        if capture.each and not guards:
            return f"{place}.append({code})"
        code, nothing = (f"[{code}]", "[]") if capture.each else (code, "None")
        for test, outcome in guards:
            template = "$0 if $1 else $2" if outcome else "$2 if $1 else $0"
            code = fill(template, code, substitute(module, test, swaps), nothing)
        return f"{place}.extend({code})" if capture.each else f"{place} = {code}"

    def is_drained(self, syntax: ast.AST) -> bool:
        """Whether its items are put into a new list, for it may be an iterator, or a list that changes."""
        parent, values = self.module.parents[syntax], self.home.held(syntax)
        is_iterated = getattr(parent, "iter", None) is syntax or isinstance(parent, ast.Starred)
        is_list = bool(values) and all(isinstance(value, Seq) for value in values)
        is_drained = is_iterated or (is_list and not (self._is_data(syntax) and self._is_display(syntax)))
        is_safe = constancy.is_fixed(self.home, syntax) or constancy.is_own(self.home, syntax)
        return is_drained and not is_safe

    def _is_data(self, syntax: ast.AST) -> bool:
        held = contents(self.home.held(syntax), objects=False)
        return all(isinstance(v, (Const, Seq)) or kind_of(v) is Kind.ARRAY for v in held)

    def _is_display(self, syntax: ast.AST) -> bool:
        return all(isinstance(self.home.seen.maker(value), _DISPLAYS) for value in self.home.held(syntax))

    def _as_it_is_now(self, syntax: ast.expr, code: str) -> str:
        home, held, is_own = self.home, self.home.held(syntax), constancy.is_own(self.home, syntax)
        if self.is_drained(syntax):
            is_partly_read = tree.call_around(self.module, syntax) and not self._is_display(syntax)
            home.audit.doubt(f"{quoted(syntax)} may be an iterator that has more to give", is_partly_read)
            items = [value for value in contents(held, objects=False) if value not in held]
            code, is_own = as_list(self.module, syntax, code), safety.is_fixed(home.seen, items)
        if not is_own and self._is_data(syntax) and constancy.is_mutable(home, syntax):
            code, is_own = fill(f"{home.draft.library(self.module, syntax, 'copy')}.deepcopy($0)", code), True
        if not home.creates(syntax):
            home.audit.keeps(syntax, held, is_own=is_own)
        return code

    def _judge(self, capture: Capture) -> None:
        """An object that starts to track a variable, or tracks it by another name, saves other files."""
        home, body, syntax = self.home, self.body, capture.syntax
        later = (part for s in body.statements[body.order[capture.anchor] :] for part in header(s))
        is_early = home.is_keras and "__init__" in map(tree.callee_word, tree.find(later, ast.Call))
        require(not is_early, "the layer cannot keep a value before `super().__init__()` has run")
        if not home.instance.family or syntax in self.slice.conversions:
            return
        held = contents(home.held(syntax), objects=False)
        owners = {getattr(v.layer, "cls", 0) for v in held if is_variable(v)}
        is_new = owners - {home.instance.cls} or (home.creates(syntax) and not owners)
        is_new = is_new and tree.callee_word(syntax) != "add_weight"
        home.audit.doubt(f"the object starts to track {quoted(syntax)}, which saved weights lack", is_new)
        is_weight = getattr(capture.anchor, "value", None) is syntax and home.creates(syntax)
        for key in filter(is_attribute, body.writes[capture.anchor] if is_weight else ()):
            is_renamed = key[1:] != capture.attribute or len(body.later(key, capture.anchor)) > 1
            home.audit.doubt(f"the weight in `self{key}` is not tracked as saved weights expect", is_renamed)


def as_list(module: Module, place: ast.AST, code: str) -> str:
    return fill("[*$0]" if scopes.binders(module, place, "list") else "list($0)", code)
