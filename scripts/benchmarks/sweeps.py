"""The car rental: in sweeps, alone, and large."""

import functools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scripts.benchmarks import peers
from scripts.benchmarks.timing import (
    Row,
    case,
    command,
    fastest,
    has_peer,
    in_turns,
    installed,
    once,
    peak,
    timed,
    warm,
)

VARIANTS, PEER_VARIANTS = 16_384, 256
GRID = {"requests[0]": np.linspace(1, 6, 128), "move_cost": np.linspace(0, 5, 128)}
_SHUFFLED = np.random.default_rng(0).permutation(VARIANTS)


@functools.cache
def random_numbers(count: int = VARIANTS) -> np.ndarray:
    """`[count, 5]`: four means from 1 to 6, and a move cost from 0 to 5."""
    return np.random.default_rng(0).uniform([1, 1, 1, 1, 0], [6, 6, 6, 6, 5], (count, 5))


def keywords(numbers: Any) -> dict[str, Any]:
    return {
        "requests": numbers[..., :2],
        "returns": numbers[..., 2:4],
        "move_cost": numbers[..., 4],
    }


def sweep(numbers: np.ndarray, discount: float = 0.9, **options: Any) -> Any:
    import jaxdp

    fixed = {"discount": discount}
    return jaxdp.sweep(
        jaxdp.problems.car_rental,
        variants=keywords(numbers),
        fixed=fixed,
        progress=False,
        **options,
    )


@functools.cache
def grid_numbers() -> np.ndarray:
    """As `random_numbers`, for `GRID`, and shuffled so that any part is a fair sample."""
    demand, cost = (x.ravel() for x in np.meshgrid(*GRID.values(), indexing="ij"))
    return np.stack(np.broadcast_arrays(demand, 4, 3, 2, cost), 1)[_SHUFFLED]


def grid_sweep(discount: float) -> Any:
    import jaxdp

    fixed = {"discount": discount}
    return jaxdp.sweep(jaxdp.problems.car_rental, grid=GRID, fixed=fixed, progress=False)


def _random_sweep(discount: float) -> Any:
    return sweep(random_numbers(), discount)


@case("sweep-grid", "a 128 x 128 grid", grid_sweep, grid_numbers, _SHUFFLED, 250)
@case("sweep-random", "16,384 random variants", _random_sweep, random_numbers, slice(None), 150)
def sweeps(name: str, ours: Any, numbers: Any, order: Any, target: float) -> Iterator[Row]:
    measured = {d: timed(functools.partial(ours, d), 3) for d in (0.9, 0.99)}
    memory = peak()
    # Numba takes its threads now, before `on_every_core` holds each process to one.
    kernels = {d: _numba_kernels(numbers(), d) if has_peer("numba") else {} for d in measured}
    with peers.on_every_core() as run:
        for discount, (solving, cold, results) in measured.items():
            assert results.error_bound.max() <= 1e-6
            values = results.value.values.reshape(VARIANTS, -1)[order]
            rivals: peers.Peers = {
                f"{peers.quantecon_name(k)}, all cores": functools.partial(
                    run,
                    functools.partial(peers.quantecon_car_rental, k, discount),
                    numbers,
                    PEER_VARIANTS,
                )
                for k in (None, 20, 60)
            }
            again = functools.partial(ours, discount)
            best = fastest(
                rivals if has_peer("quantecon") else {}, values[:PEER_VARIANTS], ours=again
            )
            if best:
                best["peer"] += f", scaled from {PEER_VARIANTS}"
                best["against"] *= VARIANTS / PEER_VARIANTS
            work = f"Car-rental `sweep`, {name}, {discount}"
            row = Row(work, solving, cold if discount == 0.9 else None, None, memory)
            yield row._replace(at_least=target, **best)
            if kernels[discount]:
                best = fastest(kernels[discount], values, ours=again)
                yield Row("The same", solving, at_least=3)._replace(**best)


def _numba_kernels(numbers: np.ndarray, discount: float) -> peers.Peers:
    from scripts.benchmarks.numba_car_rental import solve_all

    solve_all(numbers[:2], discount, 1)
    return {
        f"Numba, for this model alone, modified ({steps})": functools.partial(
            solve_all, numbers, discount, steps
        )
        for steps in (5, 10, 20)
    }


@case("vmap")
def plain_vmap() -> Iterator[Row]:
    import jax

    import jaxdp

    numbers = random_numbers()[:1024]
    run = jax.jit(jax.vmap(lambda row: jaxdp.solve(jaxdp.problems.car_rental(**keywords(row)))))
    solving, cold, solutions = timed(lambda: run(numbers))
    row = Row("Plain `jit(vmap(solve))`, 1,024 variants", solving, cold, None, peak(), at_most=2)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    yield row._replace(
        **fastest(
            {"`sweep` on one core": lambda: sweep(numbers).value},
            solutions.values,
            ours=lambda: run(numbers),
        )
    )


@case("eager")
def eager() -> Iterator[Row]:
    import jaxdp

    def ours() -> Any:
        return jaxdp.solve(jaxdp.problems.car_rental())

    solving, cold, solution = timed(ours)
    row = Row(
        "Eager `solve(car_rental())`, built and solved", solving, cold, None, peak(), at_least=10
    )
    rivals: peers.Peers = {
        peers.quantecon_name(k): functools.partial(
            peers.quantecon_car_rental, k, 0.9, [3, 4, 3, 2, 2]
        )
        for k in (None, 20, 60)
    }
    yield row._replace(
        **fastest(rivals if has_peer("quantecon") else {}, solution.values, ours=ours)
    )


@case("spreadsheet")
def spreadsheet() -> Iterator[Row]:
    if not installed("zarr"):
        return
    import jaxdp
    from jaxdp.io.sheets import write_table

    numbers = random_numbers(50_000).round(2)
    names = ["requests[0]", "requests[1]", "returns[0]", "returns[1]", "move_cost"]
    table = {"name": [f"plan {i}" for i in range(len(numbers))]} | dict(
        zip(names, numbers.T.tolist(), strict=True)
    )
    options: dict[str, Any] = {
        "measure": lambda mdp, solution, _: jaxdp.long_run(mdp, solution),
        "keep": (),
    }
    sweep(numbers[:9], **options)
    with tempfile.TemporaryDirectory() as folder:
        write_table(Path(folder, "in.xlsx"), table)
        files = ["--scenarios", f"{folder}/in.xlsx", "--out", f"{folder}/out.xlsx"]
        ours = functools.partial(command, folder, "-m", "jaxdp", "sweep", "car-rental", *files)
        cold = once(ours)[0]
        whole, inner = in_turns(ours, lambda: sweep(numbers, **options), rounds=3)
    yield Row(
        "50,000 scenarios, xlsx to xlsx, whole process",
        whole,
        cold,
        peer="solving and measuring",
        against=inner,
        at_most=2,
    )


@case("store")
def store() -> Iterator[Row]:
    if not installed("zarr"):
        return
    numbers = random_numbers(1_000_000)
    each = timed(lambda: sweep(numbers[:VARIANTS]).value.shape)[0] / VARIANTS
    with tempfile.TemporaryDirectory() as folder:
        seconds, results = once(lambda: sweep(numbers, store=f"{folder}/sweep.zarr"))
        assert results.converged.all()
    against: dict[str, Any] = {
        "peer": "the in-memory rate",
        "against": each * len(numbers),
        "at_most": 1.5,
    }
    yield Row("A million variants to a store", seconds, memory=peak(), memory_limit=1.5e9)._replace(
        **against
    )  # type: ignore[arg-type]


@case(
    "fleet-three-lots", {"requests": (3, 4, 2), "returns": (3, 2, 4)}, "three lots of 20 cars", 2e9
)
@case(
    "fleet-1000",
    {"max_cars": 999, "max_move": 20, "discount": 0.99},
    "1000 x 1000 states, 41 actions, 0.99",
    1.5e9,
    4.5,
)
def fleet(
    options: dict[str, Any], name: str, limit: float, seconds: float | None = None
) -> Iterator[Row]:
    import jaxdp

    mdp = jaxdp.problems.car_rental(**options)
    solving, cold, solution = timed(lambda: jaxdp.solve(mdp))  # noqa: F821
    assert solution.error_bound <= 1e-6
    row = Row(
        f"Car rental, {name}", solving, cold, None, peak(), memory_limit=limit, time_limit=seconds
    )
    del mdp
    yield row._replace(build=warm(lambda: jaxdp.problems.car_rental(**options), 0.3))
