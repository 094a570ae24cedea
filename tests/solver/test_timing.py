"""Discounts that differ between pairs, durations and rates, held to closed forms."""

import jax
import numpy as np
import pytest
from scipy import sparse, stats

import jaxdp
from jaxdp import MDP, SolveError
from tests import forms, oracles
from tests.helpers import METHODS, assert_certified

P, R = oracles.random_model(0)
_rng = np.random.default_rng(3)
DISCOUNTS, DURATIONS = _rng.uniform(0.3, 0.99, R.shape), _rng.uniform(0.2, 5, R.shape)
UNIFORM = np.isfinite(R) / np.isfinite(R).sum(1, keepdims=True)


def test_a_discount_for_each_pair():
    mdp, faded = MDP(P, R, DISCOUNTS), P * DISCOUNTS[..., None]
    values, policy = oracles.optimal_values(faded, R, 1)
    solution = jaxdp.solve(mdp)
    assert_certified(solution, values)
    assert (solution.policy == policy).all()
    np.testing.assert_allclose(jaxdp.q_values(mdp, values), R + faded @ values)
    assert_certified(jaxdp.solve_finite(mdp, 3), oracles.backward([(faded, R, 1)] * 3)[0])


@pytest.mark.thorough
def test_policies_methods_and_gradients_with_such_discounts():
    mdp, faded = MDP(P, R, DISCOUNTS), P * DISCOUNTS[..., None]
    for policy in (R.argmax(1), UNIFORM):
        assert_certified(jaxdp.evaluate(mdp, policy), oracles.policy_values(faded, R, 1, policy))
    for method in METHODS.values():
        assert_certified(jaxdp.solve(mdp, method), oracles.optimal_values(faded, R, 1)[0])
    assert_certified(jaxdp.solve(mdp, temperature=0.3), oracles.soft_values(faded, R, 1, 0.3)[0])
    with pytest.raises(ValueError, match="discounts mixed"):
        jaxdp.solve_average(mdp.under(UNIFORM))

    scales = np.array([0.5, 1.1])
    slopes = jax.vmap(jax.grad(lambda x: jaxdp.solve(MDP(P, R, x * DISCOUNTS)).values[0]))(scales)
    for scale, slope in zip(scales, slopes, strict=True):
        low, high = (oracles.optimal_values(faded, R, scale + x)[0][0] for x in (-1e-6, 1e-6))
        assert slope == pytest.approx((high - low) / 2e-6, rel=1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize("form", forms.FORMS)
def test_discounts_of_up_to_one_in_every_form(form):
    discounts = np.where(np.arange(12) % 2, 1, 0.8)
    P, R = forms.dense_model(forms.THETA, episodic=True)
    mdp = forms.build(form, forms.THETA, discounts.reshape(forms.SHAPE), episodic=True)
    truth = oracles.backward([(P, R, discounts[:, None])] * 2000)[0][0]
    assert_certified(jaxdp.solve(mdp), truth)


def test_sargent_and_stachurskis_inventory_with_a_factor_above_one():
    """Dynamic Programming, volume 1, section 6.2.3, with Tauchen's 20 states for the factor."""
    shocks = np.linspace(-3, 3, 20) * 0.002 / np.sqrt(1 - 0.98**2)
    edges = np.concatenate([[-np.inf], (shocks[1:] + shocks[:-1]) / 2, [np.inf]])
    chain, factors = np.diff(stats.norm.cdf(edges, 0.98 * shocks[:, None], 0.002)), 0.97 + shocks
    stock, demand = np.arange(41), np.arange(101)
    chances, moves = 0.6 * 0.4**demand, np.zeros((41, 41, 41))
    for held, order in np.ndindex(41, 41):
        np.add.at(moves[held, order], np.minimum((held - demand).clip(0) + order, 40), chances)
    profit = np.minimum(stock[:, None], demand) @ chances
    rewards = profit[:, None] - 0.2 * stock - 0.8 * (stock > 0)
    rewards[stock[:, None] + stock > 40] = -np.inf
    after = np.arange(41 * 41).reshape(41, 1, 41) * 20 + np.arange(20)[:, None]
    form = jaxdp.Factored(after.reshape(820, 41), [moves.reshape(-1, 41), chain])
    mdp = MDP(form, np.repeat(rewards, 20, 0), np.tile(factors, 41), states=(41, 20))

    assert factors.max() > 1
    solution = jaxdp.solve(mdp)
    assert solution.error_bound <= 1e-6
    assert solution.values[0, 0] == pytest.approx(7.107044, abs=2e-6)
    with pytest.raises(SolveError, match=r"INVALID_DISCOUNT.*do not fall"):
        jaxdp.solve(mdp.replace(discount=1.04 * mdp.discount))


def test_durations_give_a_gain_for_each_unit_of_time():
    mdp = MDP(P, R, 0.9, durations=DURATIONS, metrics={"time": DURATIONS})
    solution = jaxdp.solve_average(mdp)
    gain = oracles.within_limits(P, R, [0 * DURATIONS], [0], durations=DURATIONS)[0]
    assert abs(solution.gain - gain) <= solution.error_bound + 1e-9
    np.testing.assert_allclose(jaxdp.q_values(mdp, solution).max(1), solution.values, atol=1e-5)
    faded = P * 0.9 ** DURATIONS[..., None]
    assert_certified(jaxdp.solve(mdp), oracles.optimal_values(faded, R, 1)[0])


@pytest.mark.thorough
def test_the_long_run_is_one_of_time():
    mdp = MDP(P, R, 0.9, durations=DURATIONS, metrics={"time": DURATIONS})
    steps = oracles.limit_matrix(np.einsum("sa,sat->st", UNIFORM, P))[0]
    time = steps * (UNIFORM * DURATIONS).sum(1)
    np.testing.assert_allclose(jaxdp.stationary(mdp, UNIFORM), time / time.sum(), atol=1e-8)
    earned = steps @ (UNIFORM * np.nan_to_num(R)).sum(1) / time.sum()
    assert jaxdp.long_run(mdp, UNIFORM) == pytest.approx({"reward": earned, "time": 1})


def queue(arrivals, services):
    """A generator matrix for each action, from rates `[S, A]` up and down."""
    rates = np.zeros((*arrivals.shape, len(arrivals)))
    for length in range(len(arrivals) - 1):
        rates[length, :, length + 1], rates[length + 1, :, length] = (
            arrivals[length],
            services[length + 1],
        )
    rates[np.arange(len(rates)), :, np.arange(len(rates))] = -rates.sum(2)
    return rates


def test_queue_admission_has_naors_threshold():
    arrival, service, prize, lengths = 0.8, 1.0, 12.0, np.arange(12)
    admitted = arrival * np.array([0, 1]) * (lengths < 11)[:, None]
    rates = queue(admitted, np.full((12, 2), service))
    solution = jaxdp.solve_average(MDP.from_rates(rates, prize * admitted - lengths[:, None]))

    def gain(most):
        shares = (arrival / service) ** np.arange(most + 1)
        shares /= shares.sum()
        return arrival * prize * (1 - shares[-1]) - shares @ np.arange(most + 1)

    best = max(range(12), key=gain)
    assert abs(solution.gain - gain(best)) <= solution.error_bound
    assert solution.policy[: best + 1].tolist() == [1] * best + [0]


@pytest.mark.thorough
def test_service_rates_have_the_product_form():
    speeds, costs, lengths = np.array([0.5, 1.2, 3]), np.array([0, 1, 6]), np.arange(6)
    rates = queue(np.ones((6, 3)), np.tile(speeds, (6, 1)))
    form = jaxdp.Sparse.from_scipy(sparse.csr_array(rates.reshape(18, 6)), 3)
    mdp = MDP.from_rates(form, -costs - lengths[:, None], 0.1)

    def gain(policy):
        shares = np.cumprod([1, *(1 / speeds[list(policy[1:])])])
        return -shares @ (costs[list(policy)] + lengths) / shares.sum()

    solution = jaxdp.solve_average(mdp)
    assert abs(solution.gain - max(map(gain, np.ndindex(*[3] * 6)))) <= solution.error_bound

    def values(policy):
        chosen = lengths, list(policy)
        return np.linalg.solve(0.1 * np.eye(6) - rates[chosen], -costs[chosen[1]] - lengths)

    assert_certified(jaxdp.solve(mdp), np.max([values(x) for x in np.ndindex(*[3] * 6)], 0))


@pytest.mark.thorough
def test_rates_under_vmap_and_grad():
    def figures(repair):
        mdp = MDP.from_rates(
            [[[0, 1.0]], [[repair, 0]]], [8.0, 0.0], 0.5, metrics={"down": [[0], [1]]}
        )
        down = jaxdp.long_run(mdp, 0)["down"]
        return jax.numpy.array([jaxdp.solve_average(mdp).gain, jaxdp.solve(mdp).values[0], down])

    x = np.array([0.2, 3.0])
    expected = [8 / (1 + x) ** 2, 16 / (1.5 + x) ** 2, -1 / (1 + x) ** 2]
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.jacrev(figures)))(x).T, expected, rtol=1e-6)


def test_bad_times_are_named_and_unused_ones_ignored():
    state, action = np.argwhere(np.isfinite(R))[4]
    bad = np.where(np.isfinite(R), DURATIONS, np.nan)
    assert MDP(P, R, 0.9, durations=bad).discount.max() < 1
    bad[state, action] = -1
    for message, call in {
        f"state {state}, action {action}: the duration": lambda: MDP(P, R, durations=bad),
        f"state {state}, action {action}: the discount": lambda: MDP(P, R, bad),
        r"scalar, \[S\] or \[S, A\]": lambda: MDP(P, R, [0.9, 0.99]),
        "state 0, action 0: a rate is negative": lambda: MDP.from_rates(
            [[[0, -1]], [[1, 0]]], [0, 0]
        ),
        "neither a risk": lambda: jaxdp.solve(MDP.from_rates(P, R, 0.1), temperature=1.0),
        "discount_rate must be": lambda: MDP.from_rates(P, R, -0.1),
        "its discount for a tick": lambda: MDP.from_rates(P, R).replace(discount=0.9),
        "its rewards for a tick": lambda: MDP.from_rates(P, R).replace(rewards=R),
        "its metrics for a tick": lambda: MDP.from_rates(P, R).replace(metrics={"x": R}),
        "clock of its own": lambda: jaxdp.solve_finite([MDP.from_rates(P, R, 0.1)] * 2),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_long_traced_durations_do_not_multiply_the_rounding_of_the_discount(float32):
    discount = jax.jit(lambda x: MDP([[[1.0]]], [1.0], 0.99999, durations=x).discount)(10_000.0)
    assert discount == pytest.approx(0.99999**10_000, abs=2e-7)
