"""Time, limits and risk."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import optimize, sparse

from scripts.benchmarks.models import random_sparse
from scripts.benchmarks.timing import Row, case, fastest, has_peer, in_turns, once, peak, timed

AGES, RETIREMENT, ASSETS, INCOMES = 60, 45, 200, 7
_GRID, _SHOCKS = np.linspace(0, 20, ASSETS), np.exp(np.linspace(-0.6, 0.6, INCOMES))
_CHAIN = 0.7 * np.eye(INCOMES) + 0.3 / INCOMES


def _utility(age: Any, xp: Any) -> Any:
    """`[assets, income, next assets]`. Wages rise, fall, and give way to a pension."""
    income = xp.where(age < RETIREMENT, (1 + age / 20 - age**2 / 1200) * _SHOCKS, 0.6)
    consumed = (
        1.03 * xp.asarray(_GRID)[:, None, None]
        + income[None, :, None]
        - xp.asarray(_GRID)[None, None]
    )
    return xp.where(consumed > 0, -1 / xp.where(consumed > 0, consumed, 1), -np.inf)


def _survival(age: Any) -> Any:
    return 0.96 * (1 - 0.1 * (age / AGES) ** 4)


def life_cycle(age: Any) -> Any:
    import jax.numpy as jnp

    import jaxdp

    after = jnp.arange(ASSETS)[None] * INCOMES + jnp.tile(jnp.arange(INCOMES), ASSETS)[:, None]
    rewards = _utility(age, jnp).reshape(-1, ASSETS)
    form = jaxdp.Factored(after, [None, _CHAIN])
    return jaxdp.MDP(form, rewards, _survival(age), states=(ASSETS, INCOMES))


def life_cycle_in_numpy() -> np.ndarray:
    values, policies = np.zeros((AGES + 1, ASSETS, INCOMES)), []
    for age in reversed(range(AGES)):
        table = _utility(age, np)
        table += _survival(age) * (_CHAIN @ values[age + 1].T)
        policies.append(table.argmax(2))
        values[age] = np.take_along_axis(table, policies[-1][..., None], 2)[..., 0]
    return values


@case("life-cycle")
def ages() -> Iterator[Row]:
    import jaxdp

    ours = functools.partial(jaxdp.solve_finite, life_cycle, AGES)
    solving, cold, solution = timed(ours)
    work = f"Life cycle, {AGES} ages of {ASSETS} x {INCOMES} states, built and solved"
    rivals = {"NumPy": life_cycle_in_numpy} if has_peer() else {}
    row = Row(work, solving, cold, None, peak(), at_least=2)
    yield row._replace(**fastest(rivals, solution.values, 1e-10, ours))


def _against_highs(
    work: str, mdp: Any, limits: dict[str, float], average: bool, target: float
) -> Row:
    """HiGHS gets the programme over visits, ready made, and the faster of its methods counts."""
    import jaxdp

    solving, cold, best = timed(lambda: jaxdp.solve_constrained(mdp, limits, average=average))
    row = Row(work, solving, cold, None, peak(), at_least=target)
    assert best.error_bound <= 1e-6
    if not has_peer():
        return row
    (states, actions), allowed = mdp.rewards.shape, np.ravel(mdp.allowed)
    own = sparse.kron(sparse.eye_array(states), np.ones((actions, 1)), "csr")
    flow = (own - (1 if average else float(mdp.discount)) * jaxdp.io.to_scipy(mdp))[allowed].T
    totals = np.full(states, 1 / states)
    if average:
        flow, totals = sparse.vstack([flow, np.ones((1, flow.shape[1]))]), np.eye(states + 1)[-1]
    used = np.array([np.ravel(mdp.metrics[name])[allowed] for name in limits])
    programme = -np.ravel(mdp.rewards)[allowed], used, list(limits.values()), flow, totals

    times, most = {}, 3 * target * solving + 10
    for method in ("highs-ipm", "highs-ds"):
        run = functools.partial(
            optimize.linprog, *programme, method=method, options={"time_limit": most}
        )
        seconds, result = once(run)
        if result.success and abs(result.fun + best.objective) < 1e-4 * abs(result.fun):
            times[f"HiGHS, {method[6:]}"] = seconds
        elif seconds >= most:
            times["HiGHS, stopped unfinished"] = most
    peer = min(times, key=times.__getitem__)
    return row._replace(peer=peer, against=times[peer])


@case("limits-rental")
def rental_within_a_budget() -> Iterator[Row]:
    import jaxdp

    mdp = jaxdp.problems.car_rental()
    yield _against_highs("Car rental, long run, one limit", mdp, {"moved": 0.1}, True, 100)
    solving, cold, curve = timed(lambda: jaxdp.frontier(mdp, "moved", average=True))
    yield Row(f"Its frontier, {curve.count} corners", solving, cold)


@case("limits-sparse")
def three_limits() -> Iterator[Row]:
    import jaxdp

    successors, chances, rewards = random_sparse(10_000, 4, 5)
    metrics = dict(zip("abc", np.random.default_rng(1).random((3, *rewards.shape)), strict=True))
    mdp = jaxdp.MDP(jaxdp.Sparse(successors, chances), rewards, 0.95, metrics=metrics)
    work = "Random sparse, 10,000 x 4 x 5, 0.95, three limits"
    yield _against_highs(work, mdp, dict.fromkeys("abc", 8.5), False, 10)


@case("risk")
def risks() -> Iterator[Row]:
    import jaxdp
    from jaxdp.risk import L1, Entropic, Interval

    successors, chances, rewards = random_sparse(100_000)
    large = jaxdp.MDP(jaxdp.Sparse(successors, chances), rewards, 0.95)
    name = "random sparse, 100,000 x 5 x 20, 0.95"
    for work, mdp, risk, most in [
        ("`Entropic`, car rental", jaxdp.problems.car_rental(), Entropic(0.05), 3),
        (f"`L1`, {name}", large, L1(0.2), 5),
        (f"`Interval`, {name}", large, Interval(0.8 * chances, 1.2 * chances), 5),
    ]:
        ours, plain = (functools.partial(jaxdp.solve, mdp, risk=x) for x in (risk, None))
        cold, solution = once(ours)
        assert solution.error_bound <= 1e-6
        plain()
        solving, against = in_turns(ours, plain, rounds=3)
        yield Row(work, solving, cold, None, peak(), "one solve", against, at_most=most)
