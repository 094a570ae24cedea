"""Derivatives against finite differences of the oracles."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdp
from jaxdp import MDP
from jaxdp.problems import car_rental
from tests import forms, oracles
from tests.helpers import thorough_except

WEIGHTS = np.linspace(-1, 2, 12)
UNIFORM = forms.ALLOWED / forms.ALLOWED.sum(1, keepdims=True)
POINTS = np.array([[0.3, 0.7, 0.9], [1.1, 0.2, 0.6]])


def differences(function, x, step):
    shifts = step * np.eye(len(x))
    return np.array([(function(x + shift) - function(x - shift)) / (2 * step) for shift in shifts])


def chain_of(x):
    return np.einsum("sa,sat->st", UNIFORM, forms.dense_model(x)[0])


def optimal_gain(x):
    P, R = forms.dense_model(x)
    chosen = np.arange(12), oracles.optimal_values(P, R, 1 - 1e-7)[1]
    return (oracles.limit_matrix(P[chosen]) @ R[chosen])[0]


def finite(x):
    (P, R), values = forms.dense_model(x), np.zeros(12)
    for _ in range(4):
        values = (R + x[2] * P @ values).max(1)
    return values


def model(form, x, **options):
    return forms.build(form, x, options.pop("discount", x[2]), **options)._with(continuing=True)


# For each kind: jaxdp's function of (form, parameters), and the oracle's of the parameters.
KINDS = {
    "hard": (
        lambda form, x: jaxdp.solve(model(form, x), tol=1e-10).values,
        lambda x: oracles.optimal_values(*forms.dense_model(x), x[2])[0],
    ),
    "soft": (
        lambda form, x: jaxdp.solve(model(form, x), tol=1e-10, temperature=x[1]).values,
        lambda x: oracles.soft_values(*forms.dense_model(x), x[2], x[1])[0],
    ),
    "probabilities": (
        lambda form, x: jaxdp.solve(model(form, x), tol=1e-10, temperature=1).probabilities[..., 0],
        lambda x: oracles.soft_values(*forms.dense_model(x), x[2], 1)[1][:, 0],
    ),
    "evaluation": (
        lambda form, x: jaxdp.evaluate(model(form, x), UNIFORM.reshape(3, 4, 3), tol=1e-10).values,
        lambda x: oracles.policy_values(*forms.dense_model(x), x[2], UNIFORM),
    ),
    "total": (
        lambda form, x: jaxdp.solve(model(form, x, discount=1, episodic=True)).values,
        lambda x: oracles.optimal_values(*forms.dense_model(x, True), 1 - 1e-13)[0],
    ),
    "average": (
        lambda form, x: jaxdp.solve_average(model(form, x), tol=1e-10).gain * jnp.ones(12),
        lambda x: optimal_gain(x) * np.ones(12),
    ),
    "finite": (lambda form, x: jaxdp.solve_finite(model(form, x), 4).values[0], finite),
    "stationary": (
        lambda form, x: jaxdp.stationary(model(form, x), UNIFORM.reshape(3, 4, 3)),
        lambda x: oracles.limit_matrix(chain_of(x))[0],
    ),
}


def check(kind, form, second_order):
    ours, oracle = KINDS[kind]

    def score(x):
        return WEIGHTS @ ours(form, x).ravel()

    def slope(x):
        return differences(lambda x: WEIGHTS @ oracle(x), x, 1e-5)

    if not second_order:
        found = jax.jit(jax.vmap(jax.grad(score)))(POINTS)
        np.testing.assert_allclose(found, list(map(slope, POINTS)), rtol=1e-6, atol=1e-7)
        return
    # Forward over reverse, which checks both modes, to second order, in one program.
    gradient, bend = jax.jit(lambda x: jax.jvp(jax.grad(score), (x,), (POINTS[1],)))(POINTS[0])
    np.testing.assert_allclose(gradient, slope(POINTS[0]), rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(
        bend, POINTS[1] @ differences(slope, POINTS[0], 1e-4), rtol=1e-4, atol=1e-4
    )


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("form", thorough_except(["dense", "sparse", "factored"], forms.FORMS))
def test_second_order_on_every_form(form):
    check("hard", form, second_order=True)


_PAIRS = list(zip(list(KINDS)[1:], ["recomputed", *forms.FORMS[:5], "factored"], strict=True))


@pytest.mark.thorough
@pytest.mark.parametrize(("kind", "form"), thorough_except(_PAIRS[1:], _PAIRS))
def test_second_order_of_every_kind(kind, form):
    check(kind, form, second_order=True)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("kind", "form"), [("hard", "table"), ("soft", "sparse"), ("stationary", "scipy")]
)
def test_under_vmap(kind, form):
    check(kind, form, second_order=False)


@pytest.mark.thorough
def test_the_hessian_of_the_car_rental():
    def options(x):
        return {"max_cars": 3, "max_move": 1, "requests": (x[0], 2), "move_cost": x[1]}

    def slope(x):
        def value(x):
            return oracles.optimal_values(*oracles.car_rental_tensor(**options(x)), x[2])[0][5]

        return differences(value, x, 1e-5)

    x = np.array([1.5, 0.7, 0.8])
    found = jax.hessian(
        lambda x: jaxdp.solve(car_rental(**options(x), discount=x[2])).values[1, 1]
    )(x)
    np.testing.assert_allclose(found, differences(slope, x, 1e-4), rtol=1e-4, atol=1e-3)


@pytest.mark.thorough
def test_a_failure_has_nan_derivatives_but_can_be_masked():
    def values(price, means):
        return jax.vmap(lambda m: jaxdp.solve(car_rental(3, 1, (m, 2), price=price)).values[0, 0])(
            means
        )

    @jax.jit
    def slopes(means, mask):
        return jax.grad(lambda *x: jnp.where(mask, values(*x), 0).sum(), (0, 1))(10.0, means)

    means, first = np.array([2.0, -1, np.nan]), np.array([True, False, False])
    masked, clean = slopes(means, first), slopes(np.array([2.0, 1, 1]), first)
    assert masked[0] == clean[0] > 0
    assert np.array_equal(masked[1], clean[1])
    by_price, by_mean = slopes(means, np.ones(3, bool))
    assert np.isnan(by_price)
    assert np.isnan(by_mean).tolist() == [False, True, True]
    forward = jax.jit(jax.jacfwd(values))(10.0, means)
    assert np.isnan(forward).tolist() == [False, True, True]


def test_second_order_inside_a_scan():
    def value(discount):
        mdp = MDP(np.ones((1, 1, 1)), [1.0], discount, continuing=True)
        return jaxdp.solve(mdp, jaxdp.ValueIteration()).values[0] ** 2

    bend = jax.jit(jax.hessian(lambda x: jax.lax.map(value, x * np.ones(2))[0]))(0.5)
    np.testing.assert_allclose(bend, 6 / 0.5**4)


@pytest.mark.thorough
def test_rewards_of_zero_at_discount_1():
    # 0 -> 1 -> the terminal 2; and 3 -> 4, which loops.
    successors = np.array([1, 2, 2, 4, 4]).reshape(5, 1, 1)

    def total(rewards, worth):
        form = jaxdp.Sparse(successors, np.ones((5, 1, 1)))
        values = jaxdp.solve(
            MDP(form, rewards, 1, terminal=np.arange(5) == 2, terminal_values=worth)
        ).values
        return values[0] + values[3]

    by_reward, by_worth = jax.jit(jax.grad(total, (0, 1)))(np.zeros(5), 0.0)
    np.testing.assert_allclose([*by_reward, by_worth], [1, 1, 0, 1, 0, 1], atol=1e-9)


@pytest.mark.thorough
def test_what_follows_from_a_failure_can_be_masked_too():
    P, R = oracles.random_model(0, forbid=0)

    def figures(x, bonus):
        mdp = MDP(P, x[0] * R + bonus, x[1], continuing=True)
        solution = jaxdp.solve(mdp, jaxdp.ValueIteration(), temperature=1.0)
        chance = jaxdp.action_probabilities(mdp, solution)[0, 0]
        return (
            chance + jaxdp.q_values(mdp, solution)[0, 0] + jaxdp.long_run(mdp, solution)["reward"]
        )

    slope = jax.jit(jax.grad(lambda x, bonuses: jax.vmap(figures, (None, 0))(x, bonuses)[0]))
    x = np.array([1.0, 0.9])
    np.testing.assert_allclose(
        slope(x, np.array([0, np.nan])), slope(x, np.zeros(2)), equal_nan=False
    )


def test_the_history_of_policy_iteration():
    P, R = oracles.random_model(0, forbid=0)

    def value(scale):
        return jaxdp.history(MDP(P, scale * R, 0.9), jaxdp.PolicyIteration(), 2).values[-1, 0]

    np.testing.assert_allclose(*jax.jit(jax.value_and_grad(value))(1.0))


def test_memory_does_not_grow_with_the_steps():
    """A loop that is differentiated step by step keeps a residual for each of its steps."""
    P, R = oracles.random_model(0, forbid=0)

    def kept_for_the_gradient(solve):
        pull_back = jax.eval_shape(lambda R: jax.vjp(lambda R: solve(MDP(P, R, 0.99)), R)[1], R)
        return sum(leaf.size for leaf in jax.tree.leaves(pull_back))

    method = jaxdp.ValueIteration()
    implicit = kept_for_the_gradient(lambda m: jaxdp.solve(m, method, max_steps=5000).values[0])
    unrolled = kept_for_the_gradient(lambda m: jaxdp.history(m, method, 5000).values[-1, 0])
    assert implicit < 10 * P.size < 5000 * len(P) <= unrolled
