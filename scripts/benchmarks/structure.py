"""Models whose graph matters: the Quantitative Verification Benchmark Set, and long queues."""

import functools
import json
import os
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scripts.benchmarks.peers import Peers
from scripts.benchmarks.timing import Row, case, fastest, has_peer, in_turns, once, peak, timed

#: Smaller instances are checked, but not timed.
_TIMED_FROM = 10_000


def _ours(path: Path, question: dict[str, Any]) -> tuple[Callable[[], Any], int, int]:
    """Read and build a model. Returns its solve, the initial state and the answer's sign."""
    import jaxdp

    mdp, labels = jaxdp.io.read_umb(path)
    start, least = int(labels["init"].argmax()), question["direction"] == "min"
    if question["kind"] == "chance":
        goal, avoid = labels["goal"], labels["avoid"]
        return lambda: jaxdp.reach(mdp, goal, avoid, minimize=least, rtol=1e-6), start, 1
    mdp = mdp.replace(terminal=labels["goal"])
    if least:
        mdp = mdp.replace(rewards=np.where(mdp.allowed, -np.asarray(mdp.rewards), -np.inf))
    return lambda: jaxdp.solve(mdp, must_end=True, rtol=1e-6), start, -1 if least else 1


def _storm(path: Path, question: dict[str, Any]) -> Callable[[], Any]:
    """Load a model. Returns its check, in Storm's sound mode at a relative 1e-6."""
    import stormpy
    from stormpy.environments import sound

    model = stormpy.build_model_from_umb(str(path))
    direction = question["direction"] if model.is_nondeterministic_model else ""
    chance = question["kind"] == "chance"
    text = f'P{direction}=? [!"avoid" U "goal"]' if chance else f'R{direction}=? [F "goal"]'
    formula = stormpy.parse_properties(text)[0]
    return lambda: stormpy.model_checking(model, formula, environment=sound())


def _instance(path: Path, question: dict[str, Any]) -> tuple[float, list[float]]:
    """The cold time; and our warm solve, Storm's check, and both again with their loading."""
    solve, start, sign = _ours(path, question)
    cold, solution = once(solve)
    truth = sign * question["reference"]
    assert abs(solution.values[start] - truth) <= 1e-6 * abs(truth), path
    if question["states"] < _TIMED_FROM or not has_peer("stormpy"):
        return cold, []
    whole = (lambda: _ours(path, question)[0](), lambda: _storm(path, question)())
    return cold, in_turns(solve, _storm(path, question), *whole, rounds=5)


@case("qvbs")
def qvbs() -> Iterator[Row]:
    if not (folder := os.environ.get("BENCHMARK_QVBS")):
        return
    measured = []
    for name, question in json.loads(Path(folder, "index.json").read_text("utf-8")).items():
        cold, times = _instance(Path(folder, f"{name}.umb"), question)
        if times:
            measured.append(times)
            work = f"{name}, {question['states']:,} states"
            yield Row(work, times[0], cold, times[2] - times[0], None, "Storm", times[1], 0.5)
    if measured:
        means = [statistics.geometric_mean(column) for column in zip(*measured, strict=True)]
        yield Row("Their geometric mean", means[0], peer="Storm", against=means[1], at_least=2)
        yield Row("The same, with loading", means[2], peer="Storm", against=means[3], at_least=1)


def _queue(states: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Customers come with chance 0.35, and are served at one of three rates, for a price."""
    length, served = np.arange(states), np.array([0.2, 0.4, 0.6])
    successors = np.stack([length + 1, length - 1, length], 1).clip(0, states - 1)[:, None]
    chances = np.stack([np.full(3, 0.35), served, 0.65 - served], 1)
    successors, chances = np.broadcast_arrays(successors, chances)
    return successors, chances, -length[:, None] / 100 - [0, 20, 80]


def _spsolve_iteration(matrix: Any, rewards: np.ndarray, discount: float) -> np.ndarray:
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    states, policy = np.arange(len(rewards)), rewards.argmax(1)
    while True:
        rows = states * rewards.shape[1] + policy
        system = sparse.eye_array(len(states), format="csr") - discount * matrix[rows]
        values = spsolve(system, rewards[states, policy])
        table = rewards + discount * (matrix @ values).reshape(rewards.shape)
        better = table.max(1) > table[states, policy] + 1e-14 * np.abs(values)
        if not better.any():
            return values
        policy = np.where(better, table.argmax(1), policy)


@case("queue")
def queue() -> Iterator[Row]:
    import jaxdp

    successors, chances, rewards = _queue(20_000)
    mdp = jaxdp.MDP(jaxdp.Sparse(successors, chances), rewards, 0.99999)
    ours = functools.partial(jaxdp.solve, mdp)
    solving, cold, solution = timed(ours)
    row = Row("Three-rate queue, 20,000 states, 0.99999", solving, cold, None, peak(), at_least=2)
    peer = functools.partial(_spsolve_iteration, jaxdp.io.to_scipy(mdp), rewards, 0.99999)
    rivals: Peers = {"policy iteration with `spsolve`": peer} if has_peer() else {}
    yield row._replace(**fastest(rivals, solution.values, 2 * float(solution.error_bound), ours))

    height = np.arange(1_000_000)
    successors = np.stack([height + 1, height - 1], 1).clip(0, height[-1])[:, None]
    walk = jaxdp.MDP(jaxdp.Sparse(successors, np.full(successors.shape, 0.5)), -1.0 * height)
    for work, run in {
        "`reach`": lambda: jaxdp.reach(walk, height == height[-1], height == 0),
        "`long_run`": lambda: jaxdp.long_run(walk, 0),
    }.items():
        solving, cold, _ = timed(run)
        yield Row(f"Fair walk, 1,000,000 states, {work}", solving, cold, None, peak())
