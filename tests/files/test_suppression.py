from pathlib import Path

import pytest
from toy import notebook

from gradfix.codemods.source.document import Document
from gradfix.codemods.source.suppression import is_suppressed, suppression_edit

RULE = "outside-tape"
COMMENT = f"# gradfix: ignore[{RULE}]"


def suppressed(document):
    return is_suppressed(document, RULE, document.text.index("cut"))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (f"cut()  {COMMENT}", True),
        ("cut()  # noqa  #gradfix:ignore[unused-source, outside-tape] on purpose", True),
        ("cut()  # gradfix: ignore", True),
        (f"y = f(  {COMMENT}\n  cut(),\n)", True),
        (f"y = f(\n  cut(),\n)  {COMMENT}", True),
        (f"if x:\n  {COMMENT}\n  # Because.\n  cut()", True),
        (f"{COMMENT}\n@decorated\ndef cut(): pass", True),
        ("cut()  # gradfix: ignore[unused-source]", False),
        ("cut()  # gradfix: ignore[outside-tape", False),
        ("cut()  # gradfix: ignored", False),
        (f"cut('{COMMENT}')", False),
        (f"a()  {COMMENT}\ncut()", False),
        (f"cut()\n{COMMENT}\nb()", False),
        (f"{COMMENT}\n\ncut()", False),
        (f"with tape:  {COMMENT}\n  cut()", False),
    ],
)
def test_what_a_comment_silences(code, expected):
    assert suppressed(Document(Path("/a.py"), code.encode())) is expected


def test_a_comment_does_not_reach_into_the_next_cell():
    assert not suppressed(Document(Path("/a.ipynb"), notebook(f"a\n{COMMENT}", "cut()")))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("é = cut()\r\nb", f"é = cut()  {COMMENT}\r\nb"),
        ("cut() + \\\n  1", f"cut() + \\\n  1  {COMMENT}"),
        ("cut('''\n''')  # why\n", f"cut('''\n''')  # why  {COMMENT}\n"),
        ("cut()  # gradfix: ignore[unused-source]\n", f"cut()  # gradfix: ignore[unused-source, {RULE}]\n"),
    ],
)
def test_the_edit_silences_the_statement(before, after):
    document = Document(Path("/a.py"), before.encode())
    edited = document.edited([suppression_edit(document, RULE, document.text.index("cut"))])
    assert edited.data == after.encode()
    assert suppressed(edited)
