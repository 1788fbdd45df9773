"""A `zip`, `map` or generator expression yields its items once. What a later pass takes is marked."""

from __future__ import annotations

import ast

from gradfix.codemods.flow.graph import Effect, Node
from gradfix.codemods.flow.machine import Machine
from gradfix.codemods.flow.values import Items, Seq, Site, Value
from gradfix.codemods.syntax import tree

_TAKE_ALL = frozenset("list tuple sorted dict set sum min max all any apply_gradients".split())


def one_shot(m: Machine, sequence: Seq, at: ast.AST) -> Seq:
    sequence.passes = [(m.site(at), ())]
    return sequence


def take(m: Machine, iterator: Seq, at: ast.AST) -> Items:
    passes = iterator.passes or []
    made, earlier = passes[0][0], passes[1:3]
    passes.append((m.site(at), tuple(m.guards)))
    spender = next(
        (
            site
            for site, guards in earlier
            if site.syntax is not at
            and all(m.assumed.get(condition.key, side) == side for condition, side in guards)
            and takes_all(site)
        ),
        None,
    )
    if spender is None:
        return iterator.items

    def marked(value: Value) -> Value:
        if isinstance(value, Seq):
            return Seq(map(marked, value.items.values), value.items.exact)
        if not (isinstance(value, Node) and value.after_gradient):
            return value
        ghost = m.node("used up", at, [value], value.kind, Effect.PASS)
        ghost.site, ghost.gradient, ghost.anchors = made, value.gradient, (iterator,)
        m.used_up[ghost] = spender
        return ghost

    return Items(tuple(map(marked, iterator.items.values)), iterator.items.exact)


def takes_all(site: Site) -> bool:
    """Whether the pass at this syntax runs to the iterator's end."""
    parents = site.module.parents
    syntax, parent = site.syntax, parents.get(site.syntax)
    if isinstance(parent, ast.For) and parent.iter is syntax:
        return not any(isinstance(inner, (ast.Break, ast.Return)) for inner in ast.walk(parent))
    if isinstance(parent, ast.comprehension) and parent.iter is syntax:
        if not isinstance(parents[parent], ast.GeneratorExp):
            return True
        syntax = parents[parents[parent]]
    return isinstance(syntax, ast.Starred) or tree.callee_word(syntax) in _TAKE_ALL
