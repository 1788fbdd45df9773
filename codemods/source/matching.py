"""Matching the lines of two versions of a file."""

import bisect
import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from difflib import Match, SequenceMatcher
from typing import Generic, TypeVar

Line = TypeVar("Line", bound=Hashable)


class LineMatcher(SequenceMatcher[Line], Generic[Line]):
    """difflib between the lines that both versions have just once: alone, it is quadratic in the changes."""

    def __init__(self, old: Sequence[Line], new: Sequence[Line]) -> None:
        super().__init__(None, (), ())
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[Match]:
        old, new = self._old, self._new
        blocks: list[Match] = []
        corners = [(0, 0), *_anchors(old, new), (len(old), len(new))]
        for (i, j), (old_end, new_end) in itertools.pairwise(corners):
            a, b = old[i:old_end], new[j:new_end]
            for x, y, size in (
                [(0, 0, len(a))] if a == b else SequenceMatcher(None, a, b).get_matching_blocks()
            ):
                if blocks and (i + x - blocks[-1].a, j + y - blocks[-1].b) == (blocks[-1].size,) * 2:
                    blocks[-1] = blocks[-1]._replace(size=blocks[-1].size + size)
                elif size:
                    blocks.append(Match(i + x, j + y, size))
        return [*blocks, Match(len(old), len(new), 0)]


def _anchors(old: Sequence[Line], new: Sequence[Line]) -> list[tuple[int, int]]:
    """The longest run, in order in both versions, of lines that each has just once."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    tails: list[tuple[int, int]] = []
    previous: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in ((i, places[line]) for i, line in enumerate(old) if line in places):
        length = bisect.bisect_left(tails, pair[1], key=lambda tail: tail[1])
        previous[pair] = tails[length - 1] if length else None
        tails[length : length + 1] = [pair]
    run, last = [], tails[-1] if tails else None
    while last:
        run.append(last)
        last = previous[last]
    return run[::-1]
