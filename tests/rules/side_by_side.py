"""Run programs before and after their repair, many in one process.

An object made anew computes the right value once. So the original, made at two starting points, says what the
repaired one must compute before and after its variables move from the first point to the second. A program
reads `START` and `STEPS`, moves its variables by 0.2 a step, and leaves `losses` and `grads`.
"""

import json

from rules.programs import run

_COMPARISON = """
import json
import traceback


def outcome(text, start, steps):
    names = {"START": start, "STEPS": steps, "__name__": "__main__"}
    exec(text, names)
    return names


def fault(before, after):
    originals = [outcome(before, start, 1) for start in (0.3, 0.5)]
    wanted = [original["losses"][0] for original in originals]
    repaired = outcome(after, 0.3, 2)
    assert any(g is None for g in originals[0]["grads"]), "the original loses no gradient"
    assert abs(wanted[0] - wanted[1]) > 1e-3, "the variables have no effect"
    assert repaired["grads"] and all(g is not None for g in repaired["grads"]), repaired["grads"]
    assert all(abs(a - b) < 1e-4 for a, b in zip(wanted, repaired["losses"])), (wanted, repaired["losses"])


faults = {}
for name, pair in PAIRS.items():
    try:
        faults[name] = fault(*pair)
    except Exception:
        faults[name] = traceback.format_exc(limit=-2)
print(json.dumps(faults))
"""


def faults(pairs, keras):
    """What is wrong with each repair, or None."""
    outcome = run(f"PAIRS = {pairs!r}\n{_COMPARISON}", keras)
    assert outcome.error is None
    return json.loads(outcome.stdout.splitlines()[-1])
