"""Researchers' own models, gradients and fitting."""

import functools
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from scripts.benchmarks.models import plain_perishable
from scripts.benchmarks.timing import (
    TOLERANCE,
    Row,
    case,
    fastest,
    has_peer,
    in_turns,
    once,
    peak,
    timed,
)


@case("perishable")
def perishable() -> Iterator[Row]:
    import jaxdp

    builders = {
        "built in": (lambda: jaxdp.problems.perishable(4), 10),
        "`from_function`": (lambda: plain_perishable(4), 2),
    }
    rows = []
    for name, (make, target) in builders.items():
        solving, cold, solution = timed(lambda make=make: jaxdp.solve(make()))  # type: ignore[misc]
        work = f"Perishable, 14,641 states, {name}, built and solved"
        rows.append(Row(work, solving, cold, None, peak(), at_least=target))
    best: dict[str, Any] = {}
    if python := os.environ.get("BENCHMARK_MDPAX"):
        command = [python, str(Path(__file__).with_name("mdpax_perishable.py"))]
        environment = os.environ | {"JAX_PLATFORMS": "cpu"}
        output = subprocess.run(
            command, capture_output=True, text=True, check=True, env=environment
        )
        name, seconds, values = min(
            json.loads(output.stdout.splitlines()[-1]), key=lambda run: run[1]
        )
        # It stops on the span and does not correct the level, so only differences can agree.
        assert np.ptp(np.ravel(solution.values) - values) < 4 * TOLERANCE
        best = {"peer": f"mdpax, {name}, warm, solving alone", "against": seconds}
    yield from (row._replace(**best) for row in rows)


@case("function-1m")
def million_states() -> Iterator[Row]:
    import jax.numpy as jnp

    import jaxdp

    chances = jnp.asarray(stats.binom.pmf(np.arange(300), 299, 0.03))

    def step(state: Any, order: Any, demand: Any) -> Any:
        stock, market = state
        sold = jnp.minimum(stock + 2 * order, demand)
        left = jnp.minimum(stock + 2 * order - sold, 999)
        reward = (1 + market / 1000) * sold - order - left / 20
        return (left, (7 * market + demand) % 1000), reward, chances[demand]

    def make() -> Any:
        return jaxdp.MDP.from_function(
            step, states=(1000, 1000), actions=8, events=300, discount=0.5
        )

    build, mdp = once(make)
    solving, _ = once(lambda: jaxdp.solve(mdp))
    yield Row(
        "Function model, 1,000,000 x 8 x 300 (a 29 GB table), 0.5, one run",
        solving,
        None,
        build,
        peak(),
        memory_limit=2e9,
    )


@case("savings")
def savings() -> Iterator[Row]:
    import jax
    import jax.numpy as jnp

    import jaxdp

    def ours() -> Any:
        return jaxdp.solve(jaxdp.problems.savings())

    solving, cold, solution = timed(ours)
    row = Row("Savings, 150 x 100, built and solved", solving, cold, None, peak(), at_least=2)
    mdp = jaxdp.problems.savings()
    arrays = *mdp.states.values(), mdp.transitions.factors[1].probabilities[:, 0]

    @jax.jit
    def by_hand(wealth: Any, income: Any, chain: Any) -> Any:
        consumption = 1.01 * wealth[:, None, None] + income[:, None] - wealth
        rewards = jnp.where(consumption > 0, -1 / consumption, -jnp.inf)

        def improve(carry: Any) -> Any:
            values, policy, _ = carry
            earned = jnp.take_along_axis(rewards, policy[..., None], 2)[..., 0]

            def system(values: Any) -> Any:
                return values - 0.98 * jnp.take_along_axis(values @ chain.T, policy, 0)

            values = jax.scipy.sparse.linalg.bicgstab(system, earned, values, tol=1e-9)[0]
            better = (rewards + 0.98 * (chain @ values.T)).argmax(2)
            return values, better, (better != policy).any()

        start = jnp.zeros(rewards.shape[:2]), rewards.argmax(2), True
        return jax.lax.while_loop(lambda carry: carry[2], improve, start)[0]

    rivals: dict[str, Any] = {"policy iteration by hand in JAX": lambda: by_hand(*arrays)}
    yield row._replace(**fastest(rivals if has_peer() else {}, solution.values, ours=ours))


@case("gradient")
def gradient() -> Iterator[Row]:
    import jax

    import jaxdp

    params = {
        "requests": np.array([3.5, 4.2]),
        "returns": np.array([2.9, 3.1]),
        "price": 9.0,
        "move_cost": 1.5,
        "discount": 0.95,
    }
    for cars in (20, 100):

        def value(params: Any, cars: int = cars) -> Any:
            return jaxdp.solve(jaxdp.problems.car_rental(cars, **params)).values[5, 5]

        mdp = jaxdp.problems.car_rental(cars, **params)  # type: ignore[arg-type]
        comparisons = {
            "Value and gradient": (
                functools.partial(jax.jit(jax.value_and_grad(value)), params),
                functools.partial(jax.jit(value), params),
                2.5,
            ),
            "`long_run`": (
                functools.partial(jaxdp.long_run, mdp, jaxdp.solve(mdp)),
                functools.partial(jaxdp.solve, mdp),
                3,
            ),
        }
        for name, (work, solve, limit) in comparisons.items():
            cold = once(work)[0]
            seconds, against = in_turns(work, solve)
            yield Row(
                f"{name}, {cars} cars a lot",
                seconds,
                cold,
                peer="one solve",
                against=against,
                at_most=limit,
            )


def nested_fixed_point(counts: np.ndarray, increments: np.ndarray, method: str) -> np.ndarray:
    """Rust's estimator in NumPy: Newton steps inside, from the last values; analytic gradients."""
    states, discount = np.arange(len(counts)), 0.9999
    chain = np.zeros((len(states), len(states)))
    for step, chance in enumerate(increments):
        chain[states, np.minimum(states + step, states[-1])] += chance
    values = np.zeros(len(states))

    def loss(params: np.ndarray) -> tuple[float, np.ndarray]:
        while True:
            expected = discount * chain @ values
            keep, replace = expected - 0.001 * params[1] * states, expected[0] - params[0]
            residual = np.logaddexp(keep, replace) - values
            kept = special.expit(keep - replace)[:, None]
            system = np.eye(len(states)) - discount * (kept * chain + (1 - kept) * chain[0])
            if np.abs(residual).max() < TOLERANCE * (1 - discount):
                break
            values[:] += np.linalg.solve(system, residual)
        direct = np.column_stack([np.ones(len(states)), -0.001 * states])
        slopes = (
            discount
            * chain
            @ np.linalg.solve(system, np.column_stack([kept - 1, kept * direct[:, 1:]]))
        )
        logs = special.log_expit(np.column_stack([keep - replace, replace - keep]))
        surprise = counts[:, 0] - counts.sum(1) * kept[:, 0]
        return -(counts * logs).sum(), -surprise @ (direct + slopes - slopes[0])

    options = {"gtol": 1e-6} | ({"ftol": 0} if method == "L-BFGS-B" else {})
    return optimize.minimize(loss, [5.0, 1.0], jac=True, method=method, options=options).x


@case("fit")
def bus_engines() -> Iterator[Row]:
    from scripts import bus_engines as bus

    counts = bus.simulated_counts()
    ours = functools.partial(bus.estimate, counts, bus.INCREMENTS)
    fitting, cold, result = timed(ours)
    assert result.converged
    rivals: dict[str, Any] = {
        f"NumPy and SciPy, {method}": functools.partial(
            nested_fixed_point, counts, bus.INCREMENTS, method
        )
        for method in ("BFGS", "L-BFGS-B")
    }
    best = fastest(rivals if has_peer() else {}, result.params, 1e-3, ours)
    yield Row("Rust's bus engines, fitted", fitting, cold, None, peak(), at_least=2)._replace(
        **best
    )
