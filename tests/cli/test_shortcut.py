"""`check` reads its usual arguments without Typer, and must read them as Typer does."""

import inspect

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from gradfix.cli import check_run
from gradfix.cli.app import application
from gradfix.cli.shortcut import check_arguments

SIGNATURE = inspect.signature(check_run.run)
VALUES = {"format": "json", "jobs": "12", "j": "3"}
USUAL = [
    ["a.py"],
    ["-"],
    ["x=y"],
    ["--format=sarif"],
    ["--select=a,b"],
    ["--stdin-filename=a=b.py"],
    *(
        [option] if parameter.is_flag else [option, VALUES.get(option.rpartition("-")[2], "outside-tape")]
        for parameter in typer.main.get_command(application()).commands["check"].params
        for option in (*parameter.opts, *parameter.secondary_opts)
        if option.startswith("-")
    ),
]
ODD = ["", "--", "-h", "-j2", "-j=2", "--jobs", "--jobs=0", "--jobs=\u0663", "--format=", "--format=JSON"]
ODD += ["--form=json", "--strict=1", "--select", "--unsafe", "--ignore=-x", "--stdin-filename", "check"]


def in_full(*arguments, **keywords):
    bound = SIGNATURE.bind(*arguments, **keywords)
    bound.apply_defaults()
    return bound.arguments


def read_by_typer(arguments):
    readings = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(check_run, "run", lambda *given: readings.append(in_full(*given)))
        CliRunner().invoke(application(arguments), arguments, catch_exceptions=False)
    return readings


@pytest.mark.parametrize("words", [[], *USUAL], ids=" ".join)
def test_every_option_of_check_takes_the_shortcut(words):
    assert [in_full(**check_arguments(["check", *words]))] == read_by_typer(["check", *words])


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(st.sampled_from(USUAL * 3 + [[word] for word in ODD]), max_size=5))
def test_the_shortcut_declines_or_agrees_with_typer(pieces):
    arguments = ["check", *(word for piece in pieces for word in piece)]
    reading = check_arguments(arguments)
    if reading is None:
        assert any(piece[0] in ODD for piece in pieces)
    else:
        assert [in_full(**reading)] == read_by_typer(arguments)


@pytest.mark.parametrize("arguments", [[], ["fix"], ["--version", "check"], ["check", "--help"]])
def test_anything_else_is_left_to_typer(arguments):
    assert check_arguments(arguments) is None
