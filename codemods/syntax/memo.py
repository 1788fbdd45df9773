"""Answers that are worked out once for a module, a project or a walk. The owner holds them."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

_Owner = TypeVar("_Owner")
_Answer = TypeVar("_Answer")
_Question = TypeVarTuple("_Question")


def once(compute: Callable[[_Owner, *_Question], _Answer]) -> Callable[[_Owner, *_Question], _Answer]:
    """For each owner, and each question about it."""
    name = f"{compute.__module__}.{compute.__name__}"

    def answer(owner: _Owner, *question: *_Question) -> _Answer:
        answers: dict[tuple[*_Question], _Answer] = vars(owner).get(name) or vars(owner).setdefault(name, {})
        if question not in answers:
            answers[question] = compute(owner, *question)
        return answers[question]

    return answer
