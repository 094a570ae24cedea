import subprocess
import sys

import pytest

CAPPED = """
import pathlib, resource, sys
import numpy as np, psutil, jaxdp
from jaxdp.problems import *

small = jaxdp.MDP(np.ones((1, 1, 1)), [0], 0.5)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30,) * 2)
huge = pathlib.Path(sys.argv[1], "huge.csv")
with huge.open("wb") as file:
    file.truncate(10**8)
for make in [
    lambda: car_rental(3000, 20),
    lambda: car_rental(requests=(1,) * 5, returns=1),
    lambda: gridworld(np.broadcast_to(-1.0, (4000, 4000)), [(0, 0)]),
    lambda: gambler(goal=30_000),
    lambda: lost_sales(6),
    lambda: perishable(7),
    lambda: savings(3000),
    lambda: jaxdp.MDP(np.broadcast_to(1e-4, (10**4, 3, 10**4)), np.zeros(10**4)),
    lambda: jaxdp.MDP.from_function(None, states=10**8, actions=2, events=2),
    lambda: jaxdp.solve_finite(small, 10**9),
    lambda: jaxdp.history(small, jaxdp.ValueIteration(), 10**9),
    lambda: jaxdp.sweep(car_rental, grid={"price": range(1000), "move_cost": range(1000)}),
    lambda: jaxdp.io.read_transitions(huge),
]:
    try:
        make()
    except ValueError as error:
        print(error)
"""


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_what_cannot_fit_a_memory_cap_is_refused_with_its_size(tmp_path):
    command = [sys.executable, "-c", CAPPED, tmp_path]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(lines) == 13
    assert all("GB of memory" in line and "GB is available; " in line for line in lines)
