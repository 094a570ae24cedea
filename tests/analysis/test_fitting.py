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


def test_any_optax_optimiser():
    result = fit(lambda x: ((x - jnp.array([1, 2])) ** 2).sum(), jnp.zeros(2), optax.adam(0.1))
    assert result.converged
    np.testing.assert_allclose(result.params, [1, 2], atol=1e-5)


def test_a_parameter_of_a_far_larger_scale():
    result = fit(lambda x: (x[0] - 1) ** 2 + (x[1] / 1e9 - 1) ** 2, jnp.zeros(2))
    assert result.converged == (result.loss < 1e-6)


def test_a_kink_converges():
    result = fit(lambda x: jnp.abs(x - 0.3) + 1, 2.0)
    assert result.converged
    assert result.params == pytest.approx(0.3, abs=1e-6)


def test_float32_converges(float32):
    result = fit(lambda p: valley(p) + 1, {"value": -1.0, "count": 2.0})
    assert result.converged
    assert result.params["value"] == pytest.approx(1, abs=1e-2)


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
