"""Risks written outside the package, held to plain iteration in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdp
from jaxdp import MDP, SolveError
from jaxdp.risk import Risk
from tests import forms, oracles
from tests.helpers import METHODS, as_sparse, assert_certified, thorough_except

P, R = oracles.random_model(0)
TERMINAL = np.arange(12) == 3


class Entropic(Risk):
    aversion: float

    def next_values(self, form, values):
        least = values.min()
        weights = jnp.exp(-self.aversion * (values - least))
        return least - jnp.log(form.expect(weights)) / self.aversion

    def rounding(self, relative, size):
        return 2 * relative * (1 / self.aversion + 3 * size)


class Contaminated(Risk):
    """With this chance, nature picks the worst possible successor."""

    chance: float

    def next_values(self, form, values):
        rows = form.rows()
        worst = jnp.where(rows.probabilities > 0, values[rows.successors], jnp.inf).min(-1)
        return (1 - self.chance) * form.expect(values) + self.chance * worst

    def rounding(self, relative, size):
        return 2 * relative * size


def entropic(values, aversion=0.7, P=P):
    return -np.log(P @ np.exp(-aversion * values)) / aversion


def contaminated(values):
    return 0.7 * P @ values + 0.3 * np.where(P > 0, values, np.inf).min(-1)


def iterate(next_values, steps=400, rewards=R):
    values = np.where(TERMINAL, 2.0, 0)
    for _ in range(steps):
        values = np.where(TERMINAL, 2, (rewards + 0.9 * next_values(values)).max(1))
    return values


def model(transitions=P):
    return MDP(transitions, R, 0.9, terminal=TERMINAL, terminal_values=2.0)


@pytest.mark.parametrize(
    "method", thorough_except(["default"], sorted(METHODS.keys() - {"in_place"}))
)
def test_the_bound_is_true(method):
    solution = jaxdp.solve(model(), METHODS[method], risk=Entropic(0.7), tol=1e-9)
    truth = iterate(entropic)
    assert_certified(solution, truth, 1e-9)
    assert np.abs(truth - iterate(lambda v: P @ v)).max() > 0.1
    np.testing.assert_allclose(jaxdp.q_values(model(), solution).max(1), truth, atol=1e-8)


def test_a_risk_may_read_the_rows():
    solution = jaxdp.solve(model(as_sparse(P)), risk=Contaminated(0.3), tol=1e-9)
    assert_certified(solution, iterate(contaminated), 1e-9)


@pytest.mark.thorough
@pytest.mark.parametrize("form", ["sparse", "scipy", "factored", "recomputed"])
def test_other_forms_with_no_end(form):
    P, R = forms.dense_model(forms.THETA)[:2]
    values = np.zeros(len(P))
    for _ in range(400):
        values = (R + 0.9 * entropic(values, P=P)).max(1)
    assert_certified(jaxdp.solve(forms.build(form, forms.THETA, 0.9), risk=Entropic(0.7)), values)


def test_a_finite_horizon():
    solution = jaxdp.solve_finite(model(), 5, risk=Entropic(0.7))
    assert_certified(solution, np.array([iterate(entropic, 5 - t) for t in range(6)]))


@pytest.mark.thorough
def test_the_derivative_of_a_policy_in_the_aversion():
    policy = np.argmax(R, 1)
    rewards = np.where(np.arange(3) == policy[:, None], R, -np.inf)
    slope = jax.grad(lambda a: jaxdp.evaluate(model(), policy, risk=Entropic(a)).values[0])(0.7)
    low, high = (iterate(lambda v, a=a: entropic(v, a), 400, rewards)[0] for a in (0.6999, 0.7001))
    np.testing.assert_allclose(slope, (high - low) / 2e-4, rtol=1e-6)


class MeanVariance(Contaminated):
    def next_values(self, form, values):
        mean = form.expect(values)
        return mean - self.chance * (form.expect(values**2) - mean**2)


class Scaled(Contaminated):
    def next_values(self, form, values):
        return self.chance * form.expect(values)


class Overconfident(Contaminated):
    def rounding(self, relative, size):
        return -self.chance


@pytest.mark.parametrize(
    "risk",
    [MeanVariance(0.8), Scaled(0.9), Overconfident(0.3)],
    ids=lambda risk: type(risk).__name__,
)
def test_a_risk_for_which_no_bound_holds_is_refused(risk):
    with pytest.raises(SolveError, match="INVALID_RISK"):
        jaxdp.solve(MDP(P, R, 0.9), METHODS["value"], risk=risk, max_steps=1000)


def test_what_has_no_proof_is_refused_by_name():
    risk, form = Entropic(0.7), as_sparse(P)
    ending = jaxdp.Sparse(form.successors, form.probabilities, form.successors == 3)
    uniform = np.isfinite(R) / np.isfinite(R).sum(1, keepdims=True)
    for message, call in {
        "discount 1": lambda: jaxdp.solve(model().replace(discount=1), risk=risk),
        "`ends`": lambda: jaxdp.solve(model(ending), risk=risk),
        "in_place": lambda: jaxdp.solve(model(), METHODS["in_place"], risk=risk),
        "stochastic": lambda: jaxdp.evaluate(model(), uniform, risk=risk),
        "one discount": lambda: jaxdp.solve(model().replace(discount=np.full(12, 0.9)), risk=risk),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
