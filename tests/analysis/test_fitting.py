import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxdp
from jaxdp import fit
from jaxdp.problems import car_rental


def valley(p):
    return (1 - p["value"]) ** 2 + 100 * (p["count"] - p["value"] ** 2) ** 2


def test_awkward_names_integer_starts_and_any_scale(compilations):
    for scale, offset in [(1.0, 0.0), (1e-9, 0.0), (1e6, 0.0), (1.0, 1e3)]:
        compilations.clear()
        result = fit(lambda p, a=scale, b=offset: a * valley(p) + b, {"value": -1, "count": 2})
        assert result.converged
        np.testing.assert_allclose(list(result.params.values()), 1, atol=1e-4)
    assert compilations == []


@pytest.mark.thorough
def test_losses_that_differ_only_in_a_derivative_rule():
    def first_step(slope):
        square = jax.custom_jvp(jnp.square)
        square.defjvp(lambda x, change: (square(*x), slope * change[0]))
        return fit(square, 4.0, descent, max_steps=1).params

    descent = optax.sgd(1.0)
    assert [first_step(1.0), first_step(2.0)] == [3, 2]


def test_any_optax_optimiser():
    result = fit(lambda x: ((x - jnp.array([1, 2])) ** 2).sum(), jnp.zeros(2), optax.adam(0.1))
    assert result.converged
    np.testing.assert_allclose(result.params, [1, 2], atol=1e-5)


#: Losses of `(x, y)`, to be fitted from (0, 0), and their least values; None if there is none.
LANDSCAPES = {
    "maximum": (lambda x, y: (x**2 - 1) ** 2 + (y**2 - 1) ** 2, 0),
    "saddle on the way": (lambda x, y: (x - 1) ** 2 + (y**2 - 1) ** 2, 0),
    "oblique saddle": (lambda x, y: x * y + x**4 + y**4, -1 / 8),
    "cubic": (lambda x, y: x**3 + y**2, None),
    "mirrored cubic": (lambda x, y: y**2 - x**3, None),
    "quartic": (lambda x, y: 5 - x**4 + x**6 + 100 * y**2, 5 - 4 / 27),
    "lowest on every line": (lambda x, y: (y - x**2) * (y - 2 * x**2) + x**6, -1 / 432),
    "wide saddle": (lambda x, y: (x - 1) ** 2 + ((y / 1e6) ** 2 - 1) ** 2, 0),
    "narrow saddle": (lambda x, y: (x - 1) ** 2 + ((y * 1e4) ** 2 - 1) ** 2, 0),
    "unidentified": (lambda x, y: (x + y - 1) ** 2 + 1, 1),
    "curved and unidentified": (lambda x, y: (x * y - 1) ** 2 + 1, 1),
    "constant": (lambda x, y: 0 * x + 1, 1),
    "flat minimum": (lambda x, y: x**4 + y**4, 0),
    "far larger scale": (lambda x, y: (x - 1) ** 2 + (y / 1e9 - 1) ** 2, 0),
}
ADAM = optax.adam(0.05)


def fit_landscape(name, optimizer=None, **options):
    """All share one compilation."""
    number, losses = jnp.array(list(LANDSCAPES).index(name)), [x for x, _ in LANDSCAPES.values()]
    return fit(lambda p: jax.lax.switch(number, losses, *p), jnp.zeros(2), optimizer, **options)


@pytest.mark.parametrize("name", LANDSCAPES)
def test_only_a_minimum_is_called_converged(name):
    result, least = fit_landscape(name), LANDSCAPES[name][1]
    assert result.converged == (least is not None)
    assert least is None or result.loss == pytest.approx(least, abs=1e-9)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["maximum", "saddle on the way", "oblique saddle", "quartic"])
def test_any_optimiser_leaves_a_saddle(name):
    result = fit_landscape(name, ADAM)
    assert result.converged
    assert result.loss == pytest.approx(LANDSCAPES[name][1], abs=1e-9)


def test_one_faint_way_down_among_many_with_only_a_custom_vjp():
    down, stiffness = np.full(400, 1 / 20), np.logspace(0, 2, 400)

    def plain(x):
        along = down @ x
        return 1 + stiffness @ (x - along * down) ** 2 - along**2 / 50 + along**4

    loss = jax.custom_vjp(plain)
    loss.defvjp(lambda x: (plain(x), x), lambda x, weight: (weight * jax.grad(plain)(x),))
    result = fit(loss, jnp.zeros(400))
    assert result.converged
    assert result.loss == pytest.approx(1 - 1e-4, abs=1e-9)


def test_a_parameter_of_a_far_larger_scale():
    result = fit_landscape("far larger scale")
    assert result.converged
    np.testing.assert_allclose(result.params, [1, 1e9], rtol=1e-6)


def test_a_kink_converges():
    result = fit(lambda x: jnp.abs(x - 0.3) + 1, 2.0)
    assert result.converged
    assert result.params == pytest.approx(0.3, abs=1e-6)


def test_float32_converges(float32):
    result = fit(lambda p: valley(p) + 1, {"value": -1.0, "count": 2.0})
    assert result.converged
    assert result.params["value"] == pytest.approx(1, abs=1e-2)


@pytest.mark.mostly_thorough
@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (lambda x: jnp.nan + 0 * jax.lax.stop_gradient(x), {}),
        (lambda x: jnp.where(x > 0, x, jnp.nan), {}),
        (lambda x: x, {}),
        (lambda x: x**2, {"optimizer": optax.sgd(1.0)}),
        (lambda x: x**2, {"optimizer": optax.sgd(1e-3), "max_steps": 5}),
    ],
    ids=["nan", "edge", "unbounded", "oscillating", "cut_short"],
)
def test_failures_are_not_called_converged(loss, options):
    assert not fit(loss, 1.0, **options).converged


@pytest.mark.thorough
def test_it_recovers_the_move_cost_from_choices():
    def choices(cost):
        mdp = car_rental(8, 3, move_cost=cost)
        return mdp, jaxdp.solve(mdp, temperature=1.0)

    path = jaxdp.simulate(*choices(2.0), jax.random.key(0), (4, 4), 20_000)

    def loss(cost):
        logs = jaxdp.action_probabilities(*choices(cost), log=True)
        return -logs[*path.states[:-1].T, path.actions].mean()

    result = fit(loss, 0.5)
    assert result.converged
    assert result.params == pytest.approx(2.0, abs=0.05)
