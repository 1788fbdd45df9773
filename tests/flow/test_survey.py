"""A broad survey of correct and faulty programs, for the analysis alone. Their labels are model-labelled."""

from pathlib import Path

import pytest
from rules.programs import findings

HEAD = """\
import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers
X = tf.random.normal((8, 3))
Y = tf.random.normal((8, 1))
"""


def programs(kind):
    text = (Path(__file__).parent / "survey" / f"{kind}.txt").read_text(encoding="utf-8")
    entries = (entry.partition("\n") for entry in f"\n{text}".split("\n=== ")[1:])
    return [pytest.param(HEAD + code, id=name) for name, _, code in entries]


@pytest.mark.parametrize("program", programs("clean"))
def test_correct_program_gets_no_finding(program):
    assert findings(program) == []


@pytest.mark.parametrize("program", programs("faulty"))
def test_fault_is_reported_on_a_marked_line(program):
    marked = {number for number, line in enumerate(program.splitlines(), 1) if "# lost here" in line}
    assert marked & {finding.location.line for finding in findings(program)}
