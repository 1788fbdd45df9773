import random

import pytest
from editor_client import edited, offset
from lsprotocol import types

from gradfix.lsp.positions import Ruler

PIECES = ["a", "b", " ", "    ", "\n", "\n", "\r\n", "\r\n", "\r", "\f", "\u2028", "é", "€", "😀"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_edits_turn_any_text_into_any_other(encoding):
    chance = random.Random(0)
    for _ in range(1000):
        pieces = chance.choices(PIECES, k=chance.randrange(25))
        old = "".join(pieces)
        for _ in range(chance.randrange(4)):
            start = chance.randint(0, len(pieces))
            pieces[start : start + chance.randrange(3)] = chance.choices(PIECES, k=chance.randrange(3))
        new, ruler = "".join(pieces), Ruler(old, encoding)
        edits = ruler.edits(new)
        assert edited(old, edits, encoding) == new
        assert all(ruler.offset(edit.range.end) == offset(old, edit.range.end, encoding) for edit in edits)


def test_a_position_past_an_end_means_that_end():
    ruler = Ruler("ab\r\ncd", "utf-16")
    assert [ruler.offset(types.Position(*place)) for place in [(0, 99), (1, 99), (9, 0)]] == [2, 6, 6]
