import subprocess
import sys

import pytest

MANY_SHAPES = """
import mmap, pathlib
import numpy as np, jaxdp
from jaxdp.backend import compilation as programs

def mappings():
    return pathlib.Path("/proc/self/maps").read_bytes().count(b"\\n")

def solve(states):
    mdp = jaxdp.MDP(np.full((states, 2, states), 1 / states), np.ones((states, 2)), 0.5)
    assert abs(jaxdp.solve(mdp, jaxdp.ValueIteration()).values[0] - 2) < 1e-4
    return mappings()

first, second = solve(3), solve(4)
each = second - first

# By their number,
programs.MOST_PROGRAMS = 4
assert max(solve(states) for states in range(5, 11)) < second + 3 * each

# and by the mappings that are left: here, room for four more shapes.
programs.MOST_PROGRAMS = 10**9
limit = int(pathlib.Path("/proc/sys/vm/max_map_count").read_text())
if limit < 100_000:
    taken = [mmap.mmap(-1, 4096) for _ in range(limit - mappings() - 4 * each - 50)]
    assert max(solve(states) for states in range(11, 19)) < limit
"""


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's memory mappings")
def test_any_number_of_shapes_stays_within_bounds():
    subprocess.run([sys.executable, "-c", MANY_SHAPES], check=True)
