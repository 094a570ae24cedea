"""Measure what each choice in jaxdp/backend/ gains, by switching it off.

Run nothing else meanwhile. A choice that gains less than a tenth on all work should be deleted.
"""

import argparse
import dataclasses
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import jaxdp
from jaxdp.backend import budgets, tuning
from jaxdp.backend.tuning import NEVER
from jaxdp.problems import car_rental, savings
from scripts.benchmark import cells, duration, header
from scripts.benchmarks import models
from scripts.benchmarks.timing import in_turns

#: Prepares some work, and returns the call to time.
type Work = Callable[[], Callable[[], object]]


class Choice(NamedTuple):
    name: str
    #: The value that switches it off.
    off: object
    work: str
    #: Where it stands, unless it is a field of `Tuning`.
    module: ModuleType | None = None


def solving(build: Callable[[], jaxdp.MDP], solve: Callable[..., object] = jaxdp.solve) -> Work:
    def prepare() -> Callable[[], object]:
        mdp = build()
        jitted = jax.jit(lambda model: solve(model._with(discount=mdp.discount)))
        return functools.partial(jitted.lower(mdp).compile(), mdp)

    return prepare


def car_rentals() -> Callable[[], object]:
    costs = np.linspace(0, 5, 512)
    batch = jax.jit(jax.vmap(lambda cost: jaxdp.solve(car_rental(move_cost=cost)).values))
    return functools.partial(batch.lower(costs).compile(), costs)


def building_dense() -> Callable[[], object]:
    return functools.partial(jaxdp.MDP, *models.random_dense(1000, 20), 0.99)


def sparse(states: int, actions: int, width: int) -> jaxdp.MDP:
    successors, chances, rewards = models.random_sparse(states, actions, width)
    return jaxdp.MDP(jaxdp.Sparse(successors, chances), rewards, 0.99)


WORK: dict[str, Work] = {
    "512 car rentals": car_rentals,
    "300 x 300 car rental": solving(lambda: car_rental(299, 10, discount=0.99)),
    "600 x 600 car rental": solving(lambda: car_rental(599, 5, discount=0.98)),
    "300 x 300 grid": solving(lambda: models.slippery_grid(300, 0.999)),
    "300 x 300 grid at discount 1": solving(lambda: models.slippery_grid(300, 1)),
    "savings": solving(savings),
    "sparse, 100,000 x 5 x 20": solving(lambda: sparse(100_000, 5, 20)),
    "sparse, 60,000 x 6 x 12, 50 steps": solving(
        lambda: sparse(60_000, 6, 12), functools.partial(jaxdp.solve_finite, horizon=50)
    ),
    "dense, 1,000 x 20": solving(lambda: jaxdp.MDP(*models.random_dense(1000, 20), 0.99)),
    "dense, 2,500 x 2": solving(lambda: jaxdp.MDP(*models.random_dense(2500, 2), 0.99)),
    "building dense, 1,000 x 20": building_dense,
}

CHOICES = [
    Choice("lockstep", True, "512 car rentals"),
    Choice("action_group", NEVER, "savings"),
    Choice("unrolled_row", 0, "sparse, 100,000 x 5 x 20"),
    Choice("named_arithmetic_from", NEVER, "dense, 1,000 x 20"),
    Choice("padded_factor", 0, "512 car rentals"),
    Choice("large_table", NEVER, "building dense, 1,000 x 20"),
    Choice("eliminate_from", NEVER, "dense, 1,000 x 20"),
    Choice("eliminate_from", NEVER, "sparse, 100,000 x 5 x 20"),
    Choice("eliminate_from", NEVER, "sparse, 60,000 x 6 x 12, 50 steps"),
    Choice("backups_first", False, "dense, 2,500 x 2"),
    Choice("float32_from", NEVER, "300 x 300 car rental"),
    Choice("float32_from", NEVER, "300 x 300 grid"),
    Choice("float32_from", NEVER, "sparse, 100,000 x 5 x 20"),
    Choice("banded_from", NEVER, "600 x 600 car rental"),
    Choice("scatter_ties_from", NEVER, "300 x 300 grid"),
    Choice("KRYLOV_PATIENCE", 2**30, "300 x 300 grid", budgets),
    Choice("FAST_FALL", 0, "512 car rentals", budgets),
    Choice("FAST_FALL", 0, "sparse, 100,000 x 5 x 20", budgets),
    Choice("EVEN_COSTS", 0, "300 x 300 grid at discount 1", budgets),
]


def times(choice: Choice) -> list[float]:
    """With the choice, and without."""
    module, name, off = choice.module, choice.name, choice.off
    if module is None:
        module, name, off = tuning, "CPU", dataclasses.replace(tuning.CPU, **{name: off})  # type: ignore[arg-type]
    calls = []
    for value in (getattr(module, name), off):
        jax.clear_caches()
        setting = mock.patch.object(module, name, value)
        calls.append(setting(setting(WORK[choice.work])()))
    return in_turns(*calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the choices to measure; by default all")
    names = parser.parse_args().names
    jax.config.update("jax_enable_x64", True)
    print(header("Choice", "Work", "With", "Without", "Gain"))
    for choice in CHOICES:
        if choice.name in names or not names:
            on, off = times(choice)
            row = f"`{choice.name}`", choice.work, duration(on), duration(off), f"{off / on:.2f}x"
            print(cells(*row), flush=True)


if __name__ == "__main__":
    main()
