"""Other solvers, set up for an absolute error of 1e-6. Nothing here imports JAX."""

import concurrent.futures
import contextlib
import functools
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse, special

from scripts.benchmarks.timing import TOLERANCE, has_peer

type Peers = dict[str, Callable[[], Any]]


def quantecon_solve(model: Any, steps: int | None) -> np.ndarray:
    """By policy iteration, or with so many evaluation steps. Its values are within epsilon / 2."""
    if steps is None:
        return model.solve("policy_iteration", max_iter=10**6).v
    return model.solve("mpi", epsilon=2 * TOLERANCE, k=steps, max_iter=10**6).v


def quantecon_name(steps: int | None) -> str:
    return "QuantEcon, " + ("policy iteration" if steps is None else f"modified ({steps})")


def quantecon_methods(model: Any, choices: list[int | None]) -> Peers:
    return {quantecon_name(k): functools.partial(quantecon_solve, model, k) for k in choices}


def quantecon_sparse(successors: Any, chances: Any, rewards: Any, discount: float) -> Any:
    from quantecon.markov import DiscreteDP

    states, actions, width = successors.shape
    starts = np.arange(0, successors.size + 1, width, dtype=np.int32)
    matrix = sparse.csr_matrix(
        (chances.ravel(), successors.ravel(), starts), (states * actions, states)
    )
    return DiscreteDP(
        rewards.ravel(), matrix, discount, *np.divmod(np.arange(states * actions), actions)
    )


def _lot(requests: float, returns: float) -> tuple[np.ndarray, np.ndarray]:
    cars = np.arange(21)

    def removal(mean: float) -> np.ndarray:
        chances = np.exp(special.xlogy(cars, mean) - mean - special.gammaln(cars + 1))
        matrix = np.tril(chances[np.abs(cars[:, None] - cars)])
        matrix[:, 0] = np.maximum(1 - matrix[:, 1:].sum(1), 0)
        return matrix

    rented = removal(requests)
    return rented @ removal(returns)[::-1, ::-1], cars - rented @ cars


@functools.cache
def _moves() -> tuple[np.ndarray, ...]:
    first, second, moved = (
        np.indices((21, 21, 11)).reshape(3, 441, 11) - np.array([0, 0, 5])[:, None, None]
    )
    first, second = first - moved, second + moved
    pairs = np.nonzero((np.minimum(first, second) >= 0) & (np.maximum(first, second) <= 20))
    return *pairs, (21 * first + second)[pairs], np.abs(moved)[pairs]


def quantecon_car_rental(steps: int | None, discount: float, numbers: Any) -> np.ndarray:
    """Build and solve; `numbers` is two request means, two return means and the move cost."""
    from quantecon.markov import DiscreteDP

    (first, out_first), (second, out_second) = _lot(*numbers[0:4:2]), _lot(*numbers[1:4:2])
    states, actions, morning, moved = _moves()
    rewards = 10 * (out_first[:, None] + out_second).ravel()[morning] - numbers[4] * moved
    model = DiscreteDP(rewards, np.kron(first, second)[morning], discount, states, actions)
    return quantecon_solve(model, steps)


def quantecon_tensor(tensor: Any, rewards: Any, discount: float) -> Any:
    from quantecon.markov import DiscreteDP

    return DiscreteDP(rewards, tensor, discount)


def quantecon_dense(steps: int | None, discount: float, arrays: Any) -> np.ndarray:
    return quantecon_solve(quantecon_tensor(arrays[0], arrays[1], discount), steps)


def _each(function: Callable[[Any], Any], make: Callable[[], Any], share: slice) -> np.ndarray:
    return np.array([function(item) for item in make()[share]])


@contextlib.contextmanager
def on_every_core() -> Iterator[Callable[..., np.ndarray]]:
    """Yields `run(function, make, count)`: `function` on the first items of `make()`, in one
    process a core. `make` should cache, so that no model is sent between processes."""
    cores = os.cpu_count() or 1
    os.environ |= dict.fromkeys(("OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
    with concurrent.futures.ProcessPoolExecutor(
        cores, multiprocessing.get_context("spawn")
    ) as pool:

        def run(function: Any, make: Any, count: int) -> np.ndarray:
            edges = np.linspace(0, count, cores + 1).astype(int)
            shares = map(slice, edges[:-1], edges[1:], strict=True)
            return np.concatenate(list(pool.map(functools.partial(_each, function, make), shares)))

        yield run


def mdpsolver_methods(successors: Any, chances: Any, rewards: Any, discount: float | None) -> Peers:
    """A solved model starts from its answer, so each run gets a fresh one, loaded beforehand.
    Without a discount it gives only the gain's companion, the relative values."""
    if not has_peer("mdpsolver"):
        return {}
    import mdpsolver

    # It rejects a successor that is listed twice.
    matrix = sparse.csr_matrix(
        (
            chances.ravel(),
            successors.ravel(),
            np.arange(0, successors.size + 1, successors.shape[2]),
        ),
        (rewards.size, len(rewards)),
        copy=True,
    )
    matrix.sum_duplicates()
    actions, edges = rewards.shape[1], matrix.indptr.tolist()

    def nested(flat: list[Any]) -> list[Any]:
        rows = [flat[start:stop] for start, stop in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
        return [rows[start : start + actions] for start in range(0, len(rows), actions)]

    lists = {
        "tranMatProbs": nested(matrix.data.tolist()),
        "tranMatColumns": nested(matrix.indices.tolist()),
    }
    models = [mdpsolver.model() for _ in range(4)]
    for model in models:
        model.mdp(discount=discount or 0.99, rewards=rewards.tolist(), **lists)

    def run() -> np.ndarray:
        model = models.pop()
        model.solve(tolerance=TOLERANCE, criterion="discounted" if discount else "average")
        spent.append(model)
        values = np.array(model.getValueVector())
        return values if discount else values - values[0]

    spent: list[Any] = []
    return {"mdpsolver": run}


def storm_grid(side: int, slip: float) -> Peers:
    """The expected steps to the far corner, sorted, by each of Storm's sound methods."""
    if not has_peer("stormpy"):
        return {}
    import stormpy
    from stormpy.environments import MinMaxMethod, sound

    last = side - 1
    moves = ["r'=max(r-1,0)", f"c'=min(c+1,{last})", f"r'=min(r+1,{last})", "c'=max(c-1,0)"]
    chances = {0: 1 - slip, 1: slip / 2, 3: slip / 2}
    steps = [
        " + ".join(f"{p}:({moves[a - turn]})" for turn, p in chances.items()) for a in range(4)
    ]
    lines = [
        f"mdp formula goal = r={last} & c={last};",
        f"module grid r:[0..{last}]; c:[0..{last}];",
        *(f"[] !goal -> {step};" for step in steps),
        '[] goal -> true; endmodule rewards true:1; endrewards label "end" = goal;',
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "grid.prism").write_text("\n".join(lines))
        program = stormpy.parse_prism_program(f"{folder}/grid.prism")
    model, question = (
        stormpy.build_model(program),
        stormpy.parse_property('Rmin=? [F "end"]', program),
    )

    def run(method: Any) -> np.ndarray:
        environment = sound()
        solver = environment.solver().min_max()
        solver.precision, solver.relative_termination_criterion = stormpy.Rational(TOLERANCE), False
        if method is not None:
            solver.method = method
        result = stormpy.model_checking(model, question, environment=environment)
        return np.sort(result.get_finite_value_vector())

    methods = {"default": None, "optimistic": MinMaxMethod.OPTIMISTIC_VALUE_ITERATION}
    return {f"Storm, sound, {name}": functools.partial(run, x) for name, x in methods.items()}
