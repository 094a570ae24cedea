"""First answers: what a new process, or a new shape of model, waits for."""

import functools
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from scripts.benchmarks import peers
from scripts.benchmarks.timing import (
    Row,
    case,
    command,
    fastest,
    has_peer,
    once,
    peak,
    timed,
)

_QUANTECON = (
    "from scripts.benchmarks.peers import quantecon_car_rental as solve;"
    "print(solve(20, 0.9, [3, 4, 3, 2, 2])[0])"
)
_SCRIPT = (
    "import jaxdp, jax, numpy as np; jax.config.update('jax_enable_x64', True); {};"
    "print(np.asarray(jaxdp.solve(jaxdp.problems.car_rental()).values)[0, 0])"
)


def _script(folder: str, setting: str) -> float:
    return float(command(folder, "-c", _SCRIPT.format(setting)))


def _command_line(folder: str) -> float:
    text = command(folder, "-m", "jaxdp", "solve", "car-rental")
    return float(text.split("V(0, 0) =")[1].split()[0])


@case("process")
def whole_process() -> Iterator[Row]:
    runs: list[tuple[str, Callable[[str], float], float]] = [
        ("A script that solves the car rental", lambda at: _script(at, "pass"), 1),
        ("The same with `enable_cache()`", lambda at: _script(at, "jaxdp.enable_cache()"), 1.5),
        ("`jaxdp solve car-rental`", _command_line, 1.5),
    ]
    with tempfile.TemporaryDirectory() as folder:
        rivals: peers.Peers = {
            "a QuantEcon script": lambda: float(command(folder, "-c", _QUANTECON))
        }
        for work, run, target in runs:
            shutil.rmtree(f"{folder}/jaxdp", ignore_errors=True)
            ours = functools.partial(run, folder)
            again, cold, value = timed(ours)
            best = fastest(rivals if has_peer("quantecon") else {}, value, 1e-4, ours)
            yield Row(f"{work}, whole process", again, cold, at_least=target)._replace(**best)


@case("first")
def first_calls() -> Iterator[Row]:
    """One after another, in one process."""
    import jaxdp

    problems, grid = jaxdp.problems, {"move_cost": np.linspace(0, 5, 12)}
    steps: dict[str, Callable[[], Any]] = {
        "The car rental, built and solved": lambda: jaxdp.solve(problems.car_rental()),
        "Then its `long_run`": lambda: jaxdp.long_run(problems.car_rental(), 5),
        "Then a `sweep` of 12": lambda: jaxdp.sweep(problems.car_rental, grid=grid),
        "Then the 4 x 3 grid, discount 1": lambda: jaxdp.solve(problems.grid_4x3()),
        "Then the car rental with 21 cars": lambda: jaxdp.solve(problems.car_rental(21)),
    }
    for work, step in steps.items():
        again, cold, _ = timed(step, 0.3)
        yield Row(work, again, cold)


@case("sizes")
def many_sizes() -> Iterator[Row]:
    import jaxdp

    random, models = np.random.default_rng(0), []
    for number, states in enumerate(random.permutation(np.arange(1, 201))):
        actions, width = random.integers(2, 9, 2)
        chances = random.dirichlet(np.ones(states if number % 2 else width), (states, actions))
        successors = random.integers(states, size=chances.shape)
        form = chances if number % 2 else jaxdp.Sparse(successors, chances)
        models.append((form, random.random((states, actions))))

    def solve_all() -> list[jaxdp.Solution]:
        return [jaxdp.solve(jaxdp.MDP(*model, 0.95)) for model in models]

    cold, again = once(solve_all)[0], once(solve_all)[0]
    work = "200 dense and sparse models of 1 to 200 states, built and solved"
    yield Row(work, again, cold, memory=peak())
