"""Times mdpax, in its own environment. Prints [[method, seconds, values], ...]."""

import json
import time

import jax

jax.config.update("jax_enable_x64", True)

from mdpax.problems.perishable_inventory.de_moor_single_product import (  # noqa: E402
    DeMoorSingleProductPerishable,
)
from mdpax.solvers.policy_iteration import PolicyIteration  # noqa: E402
from mdpax.solvers.value_iteration import ValueIteration  # noqa: E402

runs = []
problem = DeMoorSingleProductPerishable(max_useful_life=4)
for name, kind in {"value iteration": ValueIteration, "policy iteration": PolicyIteration}.items():
    solver = kind(problem, gamma=0.99, epsilon=2e-6, verbose=0)
    for _ in range(2):
        solver._initialize_solver_state_elements()
        start = time.perf_counter()
        values = jax.block_until_ready(solver.solve(10_000).values)
        seconds = time.perf_counter() - start
    runs.append([name, seconds, values.tolist()])
print(json.dumps(runs))
