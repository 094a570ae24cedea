"""The models that several cases time. `example` also serves the command line."""

from typing import Any

import numpy as np

FORMS = ("dense", "sparse", "scipy", "factored", "table", "recomputed")


def random_sparse(
    states: int, actions: int = 5, width: int = 20
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(states)
    chances = rng.random((states, actions, width))
    chances /= chances.sum(2, keepdims=True)
    successors = rng.integers(states, size=chances.shape, dtype=np.int32)
    return successors, chances, rng.random(chances.shape[:2])


def random_dense(*shape: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(shape[0])
    tensor = rng.random((*shape, shape[-2]))
    tensor /= tensor.sum(-1, keepdims=True)
    return tensor, rng.random(shape)


def uneven_matrix(states: int, actions: int) -> Any:
    """Rows whose lengths have a heavy tail."""
    from scipy import sparse

    rng = np.random.default_rng(states)
    lengths = np.minimum(2 + 3 * rng.pareto(1.5, states * actions), states).astype(int)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    places = rows, rng.integers(states, size=len(rows))
    return sparse.coo_array((1 / lengths[rows], places), (len(lengths), states))


def slippery_grid(side: int, discount: float) -> Any:
    from jaxdp.problems import gridworld

    cells = -np.ones((side, side))
    cells[-1, -1] = 0
    return gridworld(cells, [(side - 1, side - 1)], 0.2, discount)


def plain_perishable(life: int, store: bool | None = None) -> Any:
    """The perishable inventory as a user would first write it."""
    import jax.numpy as jnp
    from scipy import special

    import jaxdp

    chances = jnp.diff(special.gammainc(4, np.arange(100) + 0.5), prepend=0, append=1)

    def step(stock: Any, order: Any, demand: Any) -> Any:
        unmet, left = demand, []
        for units in stock:
            left.append(jnp.maximum(units - unmet, 0))
            unmet = jnp.maximum(unmet - units, 0)
        cost = 3 * order + 5 * unmet + 7 * left[-1] + sum(left[:-1])
        return (order, *left[:-1]), -cost, chances[demand]

    return jaxdp.MDP.from_function(
        step, states=(11,) * life, actions=11, events=101, discount=0.99, store=store
    )


def example(form: str = "dense", large: bool = False) -> Any:
    """A model in one of `FORMS`, or a "grid" at discount 1."""
    import jaxdp

    states = 11_000 if large else 45
    if form == "dense":
        return jaxdp.MDP(*random_dense(530 if large else 23, 7), 0.97)
    if form == "factored":
        return jaxdp.problems.car_rental(53 if large else 12, 4, (5, 2), (3, 4), discount=0.97)
    if form in ("table", "recomputed"):
        return plain_perishable(3 if large else 2, store=form == "table")
    if form == "grid":
        return slippery_grid(110 if large else 11, 1)
    successors, chances, rewards = random_sparse(states, 3, 7)
    if form == "scipy":
        return jaxdp.MDP(jaxdp.Sparse.from_scipy(uneven_matrix(states, 3), 3), rewards, 0.97)
    return jaxdp.MDP(jaxdp.Sparse(successors, chances), rewards, 0.97)
