"""The car rental: in sweeps, alone, from the command line, and large."""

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


@case("sweep")
def sweeps() -> Iterator[Row]:
    measured = {d: timed(functools.partial(sweep, random_numbers(), d), 3) for d in (0.9, 0.99)}
    memory = peak()
    with peers.on_every_core() as run:
        for discount, (solving, cold, results) in measured.items():
            assert results.error_bound.max() <= 1e-6
            rivals: peers.Peers = {
                f"{peers.quantecon_name(k)}, all cores": functools.partial(
                    run,
                    functools.partial(peers.quantecon_car_rental, k, discount),
                    random_numbers,
                    PEER_VARIANTS,
                )
                for k in (None, 20, 60)
            }
            best = fastest(
                rivals if has_peer("quantecon") else {},
                results.value[:PEER_VARIANTS],
                ours=functools.partial(sweep, random_numbers(), discount),
            )
            if best:
                best["peer"] += f", scaled from {PEER_VARIANTS}"
                best["against"] *= VARIANTS / PEER_VARIANTS
            work = f"Car-rental `sweep`, {VARIANTS:,} variants, {discount}"
            row = Row(work, solving, cold if discount == 0.9 else None, None, memory, at_least=50)
            yield row._replace(**best)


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


@case("command")
def whole_process() -> Iterator[Row]:
    script = (
        "from scripts.benchmarks.peers import quantecon_car_rental as solve;"
        "print(solve(20, 0.9, [3, 4, 3, 2, 2])[0])"
    )
    with tempfile.TemporaryDirectory() as folder:
        ours = functools.partial(command, folder, "-m", "jaxdp", "solve", "car-rental")
        solving, cold, text = timed(ours)
        rivals: peers.Peers = {"a QuantEcon script": lambda: float(command(folder, "-c", script))}
        best = fastest(
            rivals if has_peer("quantecon") else {},
            float(text.split("V(0, 0) =")[1].split()[0]),
            1e-4,
            ours,
        )
    yield Row("`jaxdp solve car-rental`, whole process", solving, cold, at_least=1)._replace(**best)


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
