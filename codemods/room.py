"""Set the interpreter up for a walk, which nests deeply and makes many objects."""

import gc
import sys
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

_STACK_DEPTH = 3000
_STACK_WORDS = 2**16


def _in_one_block(job: Callable[[], Result]) -> Result:
    return job()


# CPython keeps frames in blocks of 16 kB, and maps and unmaps a block each time that the stack crosses into
# it, which a walk does all the time. A frame of just over this size gets a block twice as large, and the
# calls below it share the other half.
_in_one_block.__code__ = _in_one_block.__code__.replace(co_stacksize=_STACK_WORDS)


def with_room(job: Callable[[], Result]) -> Result:
    """The collector is off meanwhile, so a long job must collect its own garbage."""
    depth, was_collecting = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(depth, _STACK_DEPTH))
    gc.disable()
    try:
        return _in_one_block(job)
    finally:
        sys.setrecursionlimit(depth)
        if was_collecting:
            gc.enable()
