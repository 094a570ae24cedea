"""jaxdp against itself: every form and criterion through every interface; methods; growth."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from scripts.benchmarks import research, stored
from scripts.benchmarks.timing import Row, case, timed

BATCH = 32


def _models(large: bool) -> dict[str, Any]:
    import jaxdp

    sparse = stored.random_sparse(7000 if large else 70, 3, 7)
    return {
        "dense": jaxdp.MDP(*stored.random_dense(400 if large else 17, 6), 0.97),
        "sparse": jaxdp.MDP(jaxdp.Sparse(*sparse[:2]), sparse[2], 0.97),
        "factored": jaxdp.problems.car_rental(64 if large else 9, 4, (5, 2), (3, 4), discount=0.97),
        "recomputed": research.plain_perishable(3 if large else 2, store=False),
    }


def _through_each(name: str, mdp: Any, solve: Any) -> Iterator[Row]:
    """The discount varies over the batch."""
    import jax

    import jaxdp

    def vary(x: Any) -> Any:
        return mdp.replace(discount=x)._with(continuing=True)

    def run(x: Any) -> Any:
        return solve(vary(x))

    xs, compiled, mapped = np.linspace(0.96, 0.98, BATCH), jax.jit(run), jax.jit(jax.vmap(run))
    ways = {
        "eager": (lambda: solve(mdp), 1),
        "jit": (lambda: compiled(0.97), 1),
        "vmap": (lambda: mapped(xs), BATCH),
        "sweep": (lambda: jaxdp.sweep(vary, grid={"x": xs}, solve=solve, progress=False), BATCH),
    }
    for way, (call, count) in ways.items():
        seconds, cold, _ = timed(call, 0.1)
        yield Row(f"{name}, {way}, each", seconds / count, cold)


@case("interfaces-large", True)
@case("interfaces-small", False)
def interfaces(large: bool) -> Iterator[Row]:
    import jaxdp

    models = _models(large)
    for form, mdp in models.items():
        yield from _through_each(f"{form}, {mdp.num_states:,} states", mdp, jaxdp.solve)
    criteria = {
        # It ignores the discount, so the tolerance keeps the members of a batch distinct.
        "average": lambda mdp: jaxdp.solve_average(mdp, tol=1e-6 * mdp.discount),
        "horizon 30": functools.partial(jaxdp.solve_finite, horizon=30),
        "temperature 1": functools.partial(jaxdp.solve, temperature=1.0),
    }
    mdp = models["factored"]
    for name, solve in criteria.items():
        yield from _through_each(f"factored, {mdp.num_states:,} states, {name}", mdp, solve)


@case("methods")
def methods() -> Iterator[Row]:
    import jaxdp

    rng = np.random.default_rng(5)
    maze = -rng.uniform(0.5, 2, (140, 90)).astype(object)
    maze[rng.random(maze.shape) < 0.15] = None
    maze[70, 30] = 10
    models = _models(large=True) | {
        "maze": jaxdp.problems.gridworld(maze, [(70, 30)], 0.3, 0.995),
        "savings": jaxdp.problems.savings(70, 30),
        "lost sales": jaxdp.problems.lost_sales(3, discount=0.999),
        "gambler": jaxdp.problems.gambler(0.47, 500),
    }
    others = [jaxdp.ValueIteration(), jaxdp.PolicyIteration(), jaxdp.ModifiedPolicyIteration()]
    for name, mdp in models.items():
        default, *times = (
            timed(functools.partial(jaxdp.solve, mdp, m), 0.2)[0] for m in [None, *others]
        )
        best = type(others[int(np.argmin(times))]).__name__
        yield Row(
            f"Default method, {name}, {mdp.num_states:,} states",
            default,
            peer=best,
            against=min(times),
            at_most=2,
        )
