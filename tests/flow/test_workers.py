"""Workers take their items in stretches, and from each other, yet the results keep their order."""

import os
import subprocess
import sys

import pytest

# In a process without TensorFlow, which would keep workers from starting.
UNEVEN_WORK = """
import os, sys, time
from gradfix.codemods.workers import spread

def job(item):
    time.sleep(0.02 * (item < 20))
    return item, os.getpid()

count, jobs = map(int, sys.argv[1:])
told = []
items, workers = zip(*spread(job, range(count), jobs, chunk=2, progress=lambda *now: told.append(now)))
assert told == [(done + 1, count) for done in range(count)], told
assert items == tuple(range(count)), items
assert os.getpid() not in workers
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="workers are forked")
@pytest.mark.parametrize(("count", "jobs"), [(8, 2), (41, 2), (61, 3), (61, 8)])
def test_each_item_is_done_once_and_in_order(count, jobs):
    subprocess.run([sys.executable, "-c", UNEVEN_WORK, str(count), str(jobs)], check=True, timeout=60)
