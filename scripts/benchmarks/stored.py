"""Single models that are stored: sparse, grids and dense, under every criterion."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from scripts.benchmarks import peers
from scripts.benchmarks.models import random_dense, random_sparse, slippery_grid
from scripts.benchmarks.timing import Row, case, fastest, has_peer, peak, timed, warm

#: mdpsolver takes Python lists, which for more non-zeros outgrow the memory.
_LISTABLE = 10**7


def _sparse_model(arrays: Any, discount: float | None) -> Any:
    import jaxdp

    return jaxdp.MDP(jaxdp.Sparse(*arrays[:2]), arrays[2], discount)


def _measure(work: str, make: Any, solve: Any, target: float) -> tuple[Row, Any, Any]:
    """The row, the solution, and the timed call."""
    mdp = make()
    solving, cold, solution = timed(lambda: solve(mdp))
    memory = peak()
    assert solution.error_bound <= 1e-6
    return (
        Row(work, solving, cold, warm(make, 0.3), memory, at_least=target),
        solution,
        lambda: solve(mdp),
    )


def _building(row: Row, load: Any) -> Iterator[Row]:
    """The row's build, against QuantEcon's loading and the fastest peer's solve."""
    if row.build and row.against and has_peer("quantecon"):
        against = warm(load, 0.3) + row.against
        yield Row(
            "Building that model",
            row.build,
            peer="loading and one solve",
            against=against,
            at_most=1,
        )


@case("sparse-1m", 1_000_000)
@case("sparse-100k", 100_000)
def sparse(states: int) -> Iterator[Row]:
    import jaxdp

    arrays = random_sparse(states)
    measured = {
        discount: _measure(
            f"Random sparse, {states:,} x 5 x 20, {discount}",
            functools.partial(_sparse_model, arrays, discount),
            jaxdp.solve,
            2,
        )
        for discount in (0.9, 0.99)
    }
    for discount, (row, solution, ours) in measured.items():
        rivals: peers.Peers = {}
        load = functools.partial(peers.quantecon_sparse, *arrays, discount)
        if has_peer("quantecon"):
            rivals |= peers.quantecon_methods(load(), [5, 20])
        if arrays[0].size <= _LISTABLE:
            rivals |= peers.mdpsolver_methods(*arrays, discount)
        row = row._replace(**fastest(rivals, solution.values, ours=ours))
        yield row if discount == 0.9 else row._replace(cold=None)
    yield from _building(row, load)


@case("grid-1000", 1000)
@case("grid-300", 300)
def grid(side: int) -> Iterator[Row]:
    import jaxdp

    make = functools.partial(slippery_grid, side, 0.999)
    row, solution, ours = _measure(f"Slippery grid, {side} x {side}, 0.999", make, jaxdp.solve, 3)
    mdp = make()
    successors, chances = (
        np.array(mdp.transitions.successors),
        np.array(mdp.transitions.probabilities),
    )
    successors[-1], chances[-1] = mdp.num_states - 1, 1 / 3
    arrays = successors, chances, np.asarray(mdp.rewards)
    rivals: peers.Peers = {}
    if has_peer("quantecon"):
        rivals |= peers.quantecon_methods(
            peers.quantecon_sparse(*arrays, 0.999), [20, 60] if side <= 300 else [20]
        )
    if side <= 300:
        rivals |= peers.mdpsolver_methods(*arrays, 0.999)
    yield row._replace(**fastest(rivals, solution.values, ours=ours))


@case("total-1000", 1000)
@case("total-300", 300)
def total(side: int) -> Iterator[Row]:
    import jaxdp

    make = functools.partial(slippery_grid, side, 1)
    row, solution, ours = _measure(
        f"Slippery grid, {side} x {side}, discount 1", make, jaxdp.solve, 2
    )
    yield row._replace(
        **fastest(peers.storm_grid(side, 0.2), np.sort(-np.ravel(solution.values)), ours=ours)
    )


@case("dense")
def dense() -> Iterator[Row]:

    import jaxdp

    tensor, rewards = random_dense(1500, 20)
    row, solution, ours = _measure(
        "Dense, 1,500 x 20, 0.99", lambda: jaxdp.MDP(tensor, rewards, 0.99), jaxdp.solve, 2
    )
    rivals: peers.Peers = {}
    load = functools.partial(peers.quantecon_tensor, tensor, rewards, 0.99)
    if has_peer("quantecon"):
        rivals = peers.quantecon_methods(load(), [None, 5, 20])
    yield (row := row._replace(**fastest(rivals, solution.values, ours=ours)))
    yield from _building(row, load)


@functools.cache
def _small_models() -> list[Any]:
    return list(zip(*random_dense(10_000, 30, 4), strict=True))


@case("small-models")
def small_models() -> Iterator[Row]:
    import jaxdp

    def build(tensor: Any, rewards: Any) -> Any:
        return jaxdp.MDP(tensor, rewards, 0.95)

    variants = dict(zip(("tensor", "rewards"), random_dense(10_000, 30, 4), strict=True))
    ours = functools.partial(jaxdp.sweep, build, variants=variants)
    solving, cold, results = timed(ours)
    row = Row(
        "10,000 dense 30 x 4 models, built and solved", solving, cold, None, peak(), at_least=5
    )
    with peers.on_every_core() as run:
        rivals: peers.Peers = {
            f"{peers.quantecon_name(k)}, all cores": functools.partial(
                run, functools.partial(peers.quantecon_dense, k, 0.95), _small_models, 10_000
            )
            for k in (None, 5)
        }
        yield row._replace(
            **fastest(rivals if has_peer("quantecon") else {}, results.value, ours=ours)
        )


@case("criteria")
def criteria() -> Iterator[Row]:
    import jaxdp

    arrays = random_sparse(60_000, 6, 12)
    make = functools.partial(_sparse_model, arrays, 0.99)
    finite = _measure(
        "Finite horizon, 50 steps, 60,000 x 6 x 12", make, lambda m: jaxdp.solve_finite(m, 50), 2
    )
    average = _measure("Average reward, the same model", make, jaxdp.solve_average, 2)
    rivals: peers.Peers = {}
    if has_peer("quantecon"):
        from quantecon.markov import backward_induction

        model = peers.quantecon_sparse(*arrays, 0.99)
        rivals = {"QuantEcon": lambda: backward_induction(model, 50)[0]}
    yield finite[0]._replace(**fastest(rivals, finite[1].values, ours=finite[2]))
    yield average[0]._replace(
        **fastest(peers.mdpsolver_methods(*arrays, None), average[1].values, 1e-5)
    )
