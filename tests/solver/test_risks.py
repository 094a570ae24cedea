"""The built-in risks, held to brute force over nature's choices."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special

import jaxdp
from jaxdp import MDP, SolveError
from jaxdp.risk import L1, Entropic, Interval, WorstOf
from tests import forms, oracles
from tests.helpers import as_sparse, assert_certified, thorough_except

P, R = oracles.random_model(1, states=5, actions=2, density=0.6)
OTHER = oracles.random_model(2, states=5, actions=2)[0], R + np.linspace(-1, 1, 5)[:, None]


def iterate(action_values, steps=350, states=5):
    values = np.zeros(states)
    for _ in range(steps):
        values = action_values(values).max(1)
    return values


def entropic(aversion, P=P, R=R):
    def action_values(values):
        exponents = np.where(P > 0, -aversion * values, -np.inf)
        return R - 0.9 * special.logsumexp(exponents, 2, P) / aversion

    return action_values


def l1_vertices(row, radius):
    """One successor gains all that it can, from the others in every order."""
    support = np.flatnonzero(row)
    for gainer, *losers in itertools.permutations(support):
        vertex, left = row.copy(), radius / 2
        for loser in losers:
            moved = min(left, vertex[loser])
            vertex[[gainer, loser]] += moved, -moved
            left -= moved
        yield vertex


def interval_vertices(row, width):
    """Every successor but one is at an end of its range."""
    ends = np.where(row > 0, np.clip([row - width, row + width], 0, 1), 0)
    for sides, free in itertools.product(np.ndindex(*[2] * len(row)), np.flatnonzero(row)):
        vertex = ends[list(sides), np.arange(len(row))]
        vertex[free] += 1 - vertex.sum()
        if ends[0, free] <= vertex[free] <= ends[1, free]:
            yield vertex


def robust(vertices, size):
    corners = [np.array(list(vertices(row, size))) for row in P.reshape(-1, 5)]
    return lambda v: R + 0.9 * np.reshape([(x @ v).min() for x in corners], R.shape)


RISKS = {
    "entropic": (Entropic, entropic, 0.7),
    "l1": (L1, lambda x: robust(l1_vertices, x), 0.5),
    "interval": (lambda x: Interval(P - x, P + x), lambda x: robust(interval_vertices, x), 0.12),
    "worst_of": (
        lambda x: WorstOf([MDP(P, R), MDP(as_sparse(OTHER[0]), OTHER[1] + x)]),
        lambda x: lambda v: np.minimum(R + 0.9 * P @ v, OTHER[1] + x + 0.9 * OTHER[0] @ v),
        0.1,
    ),
}


@pytest.mark.parametrize("name", RISKS)
def test_values_match_brute_force(name):
    make, truth, size = RISKS[name]
    mdp = MDP(P, R, 0.9)
    solution, values = jaxdp.solve(mdp, risk=make(size)), iterate(truth(size))
    assert_certified(solution, values)
    assert (values < oracles.optimal_values(P, R, 0.9)[0] - 0.01).all()


@pytest.mark.thorough
@pytest.mark.parametrize("name", RISKS)
def test_horizons_policies_and_gradients(name):
    make, truth, size = RISKS[name]
    mdp, risk, action_values = MDP(P, R, 0.9), make(size), truth(size)
    solution = jaxdp.solve_finite([mdp] * 3, risk=risk)
    assert_certified(solution, [iterate(action_values, steps) for steps in (3, 2, 1, 0)])
    assert_certified(jaxdp.evaluate(mdp, solution, risk=risk), solution.values)
    np.testing.assert_allclose(jaxdp.q_values(mdp, solution)[0], action_values(solution.values[1]))
    policy = np.isfinite(R).argmax(1)
    own = iterate(lambda v: action_values(v)[np.arange(5), policy, None])
    assert_certified(jaxdp.evaluate(mdp, policy, risk=risk), own)

    for solve, steps in (
        (jaxdp.solve, 350),
        (lambda x, risk: jaxdp.solve_finite(x, 4, risk=risk), 4),
    ):
        slopes = jax.vmap(
            jax.grad(lambda x, solve=solve: solve(mdp, risk=make(x)).values.ravel()[0])
        )
        low, high = (iterate(truth(size + x), steps)[0] for x in (-1e-6, 1e-6))
        np.testing.assert_allclose(slopes(np.full(2, size)), (high - low) / 2e-6, rtol=1e-5)


@pytest.mark.parametrize("aversion", [-2000, -0.01, 1e-4, 40, 1e5])
def test_any_aversion(aversion):
    solution = jaxdp.solve(MDP(P, R, 0.9), risk=Entropic(aversion))
    assert_certified(solution, iterate(entropic(aversion)), oracle_error=1e-10)


@pytest.mark.thorough
def test_no_aversion_is_the_expectation_and_has_a_slope():
    mdp = MDP(P, R, 0.9)
    assert_certified(jaxdp.solve(mdp, risk=Entropic(0)), oracles.optimal_values(P, R, 0.9)[0])
    slope = jax.grad(lambda x: jaxdp.solve(mdp, risk=Entropic(x)).values[0])
    for aversion, step in ((0.0, 1e-3), (900.0, 1)):
        low, high = (iterate(entropic(aversion + x))[0] for x in (-step, step))
        assert slope(aversion) == pytest.approx((high - low) / (2 * step), rel=1e-4)


@pytest.mark.parametrize("form", thorough_except([], forms.FORMS))
def test_entropic_and_worst_of_in_every_form(form):
    (P, R), (Q, S) = (forms.dense_model(x * forms.THETA) for x in (1, 2))
    mdp, other = (forms.build(form, x * forms.THETA, 0.9) for x in (1, 2))
    assert_certified(jaxdp.solve(mdp, risk=Entropic(9.0)), iterate(entropic(9, P, R), states=12))
    truth = iterate(lambda v: np.minimum(R + 0.9 * P @ v, S + 0.9 * Q @ v), states=12)
    assert_certified(jaxdp.solve(mdp, risk=WorstOf([mdp, other])), truth)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["l1", "interval"])
def test_large_tables_whose_backups_are_written_out(name):
    copies, (_, truth, size) = 1400, RISKS[name]
    successors = np.broadcast_to(np.arange(5 * copies).reshape(-1, 1, 1, 5), (copies, *P.shape))
    chances = np.tile(P, (copies, 1, 1))
    mdp = MDP(
        jaxdp.Sparse(successors.reshape(chances.shape), chances), np.tile(R, (copies, 1)), 0.9
    )

    def solve(x):
        return jaxdp.solve(mdp, risk=L1(x) if name == "l1" else Interval(chances - x, chances + x))

    assert_certified(solve(size), np.tile(iterate(truth(size)), copies))
    low, high = (iterate(truth(size + x))[0] for x in (-1e-6, 1e-6))
    assert jax.grad(lambda x: solve(x).values[0])(size) == pytest.approx((high - low) / 2e-6)


@pytest.mark.thorough
def test_a_form_that_rounds_like_an_fft_is_right_or_refused():
    class Walk(jaxdp.Form):
        shape = 64, 1

        def expect(self, values):
            fft = jax.numpy.fft
            return fft.irfft(fft.rfft(values) * np.cos(np.pi * np.arange(33) / 32), 64)[:, None]

    steps, rewards = (
        (np.roll(np.eye(64), 1, 0) + np.roll(np.eye(64), -1, 0)) / 2,
        np.arange(64.0) / 8,
    )
    mdp, action_values = (
        MDP(Walk(), rewards, 0.9),
        lambda x: entropic(x, steps[:, None], rewards[:, None]),
    )
    assert_certified(jaxdp.solve(mdp, risk=Entropic(0.03)), iterate(action_values(0.03), states=64))
    with pytest.raises(SolveError, match="rounds too coarsely"):
        jaxdp.solve(mdp, risk=Entropic(2.0))


@pytest.mark.thorough
def test_a_product_of_chances_that_underflows_is_not_ignored():
    def value():
        rare = np.array([[1, 1e-25], [0, 1]])
        mdp = MDP(
            jaxdp.Factored(np.arange(4)[:, None], [rare, rare]), np.zeros(4), 1, states=(2, 2)
        )
        return jaxdp.solve_finite(mdp, 1, [[0, 0], [0, -1000]], risk=Entropic(1.0)).values[0, 0, 0]

    assert value() == pytest.approx(-1000 - np.log(1e-50))
    with jax.enable_x64(False), pytest.raises(SolveError, match="float64"):
        value()


def test_bad_risks_are_named():
    mdp = MDP(P, R, 0.9)
    for message, call in {
        "aversion must be": lambda: Entropic(np.nan),
        "radius must be": lambda: L1(-0.1),
        "radius has shape": lambda: jaxdp.solve(mdp, risk=L1(np.ones(4))),
        "one shape": lambda: Interval(P, P[0]),
        "bounds of Interval must have shape": lambda: jaxdp.solve(mdp, risk=Interval(P[1:], P[1:])),
        "L1 needs stored rows": lambda: jaxdp.solve(jaxdp.problems.car_rental(), risk=L1(0.1)),
        "at least one model": lambda: WorstOf([]),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(SolveError, match="holds no distribution"):
        jaxdp.solve_finite(mdp, 1, risk=Interval(P + 0.1, P + 0.2))
