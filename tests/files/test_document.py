import codecs
import pickle
import sys
from pathlib import Path

import pytest
from toy import calls, span

from gradfix.codemods.findings import Edit, InputError, Location
from gradfix.codemods.source.document import Document
from gradfix.codemods.source.syntax import MAX_CODE_CHARACTERS

PATH = Path("/project/train.py")


def replaced(data, old, new):
    document = Document(PATH, data)
    start = document.text.index(old)
    return document.edited([Edit(PATH, start, start + len(old), new)]).data


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\n", "b\n", "x\nb\n", b"a\r\nx\r\nb\r\n"),
        (b"a\rb\r", "b\n", "x\nb\n", b"a\rx\rb\r"),
        (b"a\r\nb\nc\r\n", "a\nb\nc\n", "if 1:\n a\n b\n c\n", b"if 1:\r\n a\r\n b\n c\r\n"),
        (b"a\r\nb", "b\n", "b\nc\n", b"a\r\nb\r\nc"),
        (b"a\r\nb", "b\n", "", b"a"),
        (b"a", "a\n", "", b""),
        (b"", "", "a\n", b"a\n"),
        (b"\xef\xbb\xbfa\n", "", "x\n", b"\xef\xbb\xbfx\na\n"),
        (b"\x0ca = '\xe2\x80\xa8'\nb\n", "b", "c", b"\x0ca = '\xe2\x80\xa8'\nc\n"),
        (b"# coding: latin-1 \xe9\na\n", "a\n", "é\n", b"# coding: latin-1 \xe9\n\xe9\n"),
        (
            b"#!/bin/x\r# coding: latin-1\rq = '\xe9'\r",
            "q",
            "z",
            b"#!/bin/x\r# coding: latin-1\rz = '\xe9'\r",
        ),
        # cp932 has two spellings of this character, and Python's encoder gives the other one.
        (
            b"# coding: cp932\nx = '\x87\x90'; y\n",
            "x = '≒'; y",
            "x = '≒'; z",
            b"# coding: cp932\nx = '\x87\x90'; z\n",
        ),
    ],
)
def test_an_edit_keeps_the_form_of_the_file(before, old, new, after):
    assert replaced(before, old, new) == after


def test_columns_count_characters():
    document = Document(PATH, "\ufeffx = 1\r\n損失 = '😀'; lose(損失)".encode())
    start, end = span(document, calls(document, "lose")[0])
    assert document.text[start:end] == "lose(損失)"
    assert document.locate(start, end) == Location(PATH, 2, 11, 2, 19)
    assert document.offset_of(document.locate(start, end)) == start


def test_insertions_at_one_offset_keep_their_order():
    edits = [Edit(PATH, 0, 1, "c"), Edit(PATH, 0, 0, "b"), Edit(PATH, 0, 0, "a")]
    assert Document(PATH, b"x\n").edited(edits).data == b"bac\n"


def test_overlapping_edits_are_refused():
    with pytest.raises(InputError, match="overlap"):
        Document(PATH, b"abcd\n").edited([Edit(PATH, 0, 2, "x"), Edit(PATH, 1, 3, "y")])


def test_a_character_that_the_encoding_lacks_is_refused():
    with pytest.raises(InputError, match="'λ' cannot be written in latin-1"):
        replaced(b"# coding: latin-1\nq\n", "q", "λ")


def test_an_edit_that_would_displace_the_cookie_is_refused():
    with pytest.raises(InputError):
        replaced(b"# coding: latin-1\nq = '\xc3\xa9'\n", "", "import a\nimport b\n")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"x = 1\ndef f(:\n", "syntax error on line 2"),
        (b"\x7fELF\0\0", "binary data"),
        (b"x = 1\ny = '\xe9'\n", r"not valid utf-8 \(byte 0xe9 on line 2\)"),
        ("x = 1\n".encode("utf-16"), "UTF-16"),
        (b"# coding: klingon\n", "unknown encoding, klingon"),
        (b"# coding: zlib\n", "unknown encoding, zlib"),
        (codecs.BOM_UTF8 + b"# coding: latin-1\n", "BOM but declares"),
        (b"x = 1\n<<<<<<< HEAD\n", "merge conflict on line 2"),
        (b"x = " + b"(" * 300 + b")" * 300, "too many nested parentheses"),
        (b"x = (1" + b"\n+ 1" * 1100 + b")", "nested more than 1,000 deep"),
        (b"if a: pass" + b"\nelif a: pass" * 1100, "nested"),
        (b"x = 1" + b" + 1" * 200_000, "nested too deeply"),
        (b"x = " + b"-" * 200_000 + b"1", "nested too deeply"),
        (b"#" * (MAX_CODE_CHARACTERS + 1), "which is the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_the_file_and_the_cause(data, cause):
    with pytest.raises(InputError, match=cause) as caught:
        Document(PATH, data).validate()
    assert caught.value.problem.path == PATH


@pytest.mark.parametrize(
    ("code", "version"),
    [
        ("type Pair = tuple[int, int]", (3, 12)),
        ("def first[T](items): pass", (3, 12)),
        ('x = f"{row["name"]}"', (3, 12)),
        ("class Box[T = int]: pass", (3, 13)),
        ("x = t'{y}'", (3, 14)),
        ("try: pass\nexcept A, B: pass", (3, 14)),
    ],
)
def test_newer_syntax_parses_or_is_named_as_the_cause(code, version):
    document = Document(PATH, code.encode())
    if sys.version_info >= version:
        assert document.tree.body
    else:
        with pytest.raises(InputError, match=f"may need Python {version[0]}.{version[1]} or newer"):
            document.validate()


def test_a_document_pickles():
    document = Document(PATH, b"x = 1\r\n")
    document.validate()
    copy = pickle.loads(pickle.dumps(document))
    assert (copy.path, copy.data, copy.text) == (PATH, b"x = 1\r\n", "x = 1\n")
