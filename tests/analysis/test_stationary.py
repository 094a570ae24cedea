import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdp
from jaxdp import MDP, SolveError, Sparse
from jaxdp.problems import car_rental, grid_4x3
from tests import oracles


def chain(matrix, **options):
    return MDP(jnp.asarray(matrix)[:, None], np.arange(len(matrix)), **options)


def two_classes(p, q=0.25):
    """State 0 is transient, 1 absorbs, and 2, 3 and 4 form a class of period 2."""
    rows = [[0.5, p / 2, (1 - p) / 2, 0, 0], [0, 1, 0, 0, 0], [0, 0, 0, q, 1 - q]]
    return jnp.array([*rows, [0, 0, 1, 0, 0], [0, 0, 1, 0, 0]])


@pytest.mark.thorough
def test_the_car_rental_matches_quantecon_and_simulation():
    from quantecon import MarkovChain

    mdp, (P, R) = car_rental(), oracles.car_rental_tensor()
    solution = jaxdp.solve(mdp)
    chosen = np.arange(441), np.ravel(solution.policy)
    (shares,) = MarkovChain(P[chosen]).stationary_distributions
    np.testing.assert_allclose(jaxdp.stationary(mdp, solution).ravel(), shares, atol=1e-10)

    daily = jaxdp.long_run(mdp, solution)
    assert daily["reward"] == pytest.approx(shares @ R[chosen], abs=1e-7)
    assert daily["reward"] == pytest.approx(10 * daily["rented"] - 2 * daily["moved"])
    assert daily["rented"] + daily["lost"] == pytest.approx(7)
    keys = jax.random.split(jax.random.key(0), 40)
    paths = jax.vmap(lambda key: jaxdp.simulate(mdp, solution, key, (5, 5), 2000))(keys)
    for name, amounts in (paths.metrics | {"reward": paths.rewards}).items():
        means = amounts[:, 100:].mean(1)
        assert abs(means.mean() - daily[name]) < 4 * means.std() / np.sqrt(40)


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("states", [5, 300])
def test_periodic_chains(states):
    rng = np.random.default_rng(0)
    matrix = np.roll(np.eye(states), 1, 1)
    matrix[-2, 0], matrix[-2, -1] = (0, 1) if states > 5 else rng.dirichlet([1, 1])
    found = jaxdp.stationary(chain(matrix), 0)
    np.testing.assert_allclose(found, oracles.limit_matrix(matrix)[0], atol=1e-10)


@pytest.mark.thorough
def test_several_closed_classes_need_a_start():
    mdp, limit = chain(two_classes(0.3)), oracles.limit_matrix(np.asarray(two_classes(0.3)))
    with pytest.raises(SolveError, match="pass start"):
        jaxdp.stationary(mdp, 0)
    assert np.isnan(jax.jit(jaxdp.long_run)(mdp, 0)["reward"])
    for start in range(5):
        np.testing.assert_allclose(jaxdp.stationary(mdp, 0, start), limit[start], atol=1e-10)
    mixed = np.full(5, 0.2)
    np.testing.assert_allclose(jaxdp.stationary(mdp, 0, mixed), mixed @ limit, atol=1e-10)


def test_a_class_that_is_hardly_ever_entered_is_no_reason_to_refuse():
    matrix = np.array(two_classes(1.0))
    matrix[0], matrix[2] = [0.5, 0.5, 1e-25, 0, 0], [0, 0, 0.9, 0.01, 0.09]
    np.testing.assert_allclose(jaxdp.stationary(chain(matrix), 0, 0), [0, 1, 0, 0, 0], atol=1e-12)


@pytest.mark.thorough
def test_derivatives_with_several_classes():
    def reward(x):
        return jaxdp.long_run(chain(two_classes(x[0] ** 2, x[1])), 0, start=0)["reward"]

    def exact(x):
        return x[0] ** 2 + (1 - x[0] ** 2) * (2 + 3 * x[1] + 4 * (1 - x[1])) / 2

    x = np.array([0.6, 0.25])
    np.testing.assert_allclose(jax.jit(jax.hessian(reward))(x), jax.hessian(exact)(x), atol=1e-8)


def test_barely_linked_parts_are_right_or_refused():
    from quantecon import MarkovChain

    def linked(chance):
        matrix = np.zeros((5, 5))
        matrix[:2, :2], matrix[2:, 2:] = 1 / 2, 1 / 3
        matrix[0, 2], matrix[2, 0] = chance, 5 * chance
        return matrix / matrix.sum(1, keepdims=True)

    (exact,) = MarkovChain(linked(1e-7)).stationary_distributions
    np.testing.assert_allclose(jaxdp.stationary(chain(linked(1e-7)), 0), exact, atol=1e-7)
    for start in (None, 0):
        with pytest.raises(SolveError, match="mixes too slowly"):
            jaxdp.stationary(chain(linked(1e-20)), 0, start)


def queue(states, up):
    successors = np.clip(np.arange(states)[:, None, None] + np.array([1, -1]), 0, states - 1)
    return MDP(
        Sparse(successors, np.broadcast_to([up, 1 - up], successors.shape)), np.arange(states)
    )


@pytest.mark.thorough
def test_a_long_tail_in_float32_is_right(float32):
    for length in (100, 3000):
        assert jaxdp.long_run(queue(length, 0.3), 0)["reward"] == pytest.approx(0.75, abs=1e-4)


@pytest.mark.thorough
def test_two_wells_in_float32_are_right_or_refused(float32):
    """Birth-death chains, whose shares follow from detailed balance."""
    rng, states, run = np.random.default_rng(0), np.arange(12), jax.jit(jaxdp.stationary)
    errors = []
    for _ in range(150):
        up = np.where(states < rng.integers(12), *rng.uniform(0.05, 0.95, 2))
        matrix = np.zeros((12, 12))
        np.add.at(matrix, (states, np.minimum(states + 1, 11)), up)
        np.add.at(matrix, (states, np.maximum(states - 1, 0)), 1 - up)
        truth = np.append(1, np.cumprod(up[:-1] / (1 - up[1:])))
        errors.append(np.abs(run(chain(matrix), 0) - truth / truth.sum()).sum())
    assert np.nanmax(errors) <= 1e-4
    assert np.isnan(errors).sum() < 15


@pytest.mark.thorough
def test_a_rarely_switching_regime_is_right_or_refused():
    def regimes(rate):
        bell = np.exp(-0.5 * ((np.arange(30) - 15) / 4) ** 2)
        axis = (np.eye(30) + bell / bell.sum()) / 2
        switch = np.array([[1 - rate, rate], [9 * rate, 1 - 9 * rate]])
        form = jaxdp.Factored(np.arange(1800)[:, None], [axis, axis, switch])
        return MDP(form, np.tile([0, 1], 900), states=(30, 30, 2))

    assert jaxdp.long_run(regimes(1e-5), 0)["reward"] == pytest.approx(0.1, abs=1e-6)
    with pytest.raises(SolveError, match=r"error bound of .* would pass$"):
        jaxdp.long_run(regimes(1e-13), 0)


def test_a_given_tolerance_is_met_or_refused():
    mdp, truth = queue(100, 0.3), (3 / 7) ** np.arange(100) * 4 / 7
    assert np.abs(jaxdp.stationary(mdp, 0, tol=1e-13) - truth).sum() <= 1e-13
    with pytest.raises(SolveError, match="PRECISION"):
        jaxdp.stationary(mdp, 0, tol=1e-17)
    with pytest.raises(ValueError, match="tol must be"):
        jaxdp.stationary(mdp, 0, tol=-1)


@pytest.mark.thorough
def test_the_car_rental_is_proved_in_float32(float32):
    mdp = car_rental()
    daily = jaxdp.long_run(mdp, jaxdp.solve(mdp))
    assert daily["reward"] == pytest.approx(48.8588066, rel=1e-5)


def test_what_is_never_visited_in_the_long_run_does_not_count():
    """State 0 is left for good, and its penalty with it."""
    matrix = np.array([[0.5, 0.5, 0], [0, 0.9, 0.1], [0, 0.3, 0.7]])
    mdp = MDP(matrix[:, None], [-1e15, 1, 0], metrics={"odd": [[np.nan], [0], [4]]})
    assert jaxdp.long_run(mdp, 0) == pytest.approx({"reward": 0.75, "odd": 1}, abs=1e-9)


@pytest.mark.thorough
def test_a_start_changes_nothing_in_one_slow_class():
    assert jaxdp.long_run(queue(3000, 0.5), 0, start=0)["reward"] == pytest.approx(1499.5)


@pytest.mark.thorough
def test_episodes():
    mdp = grid_4x3(discount=0.9)
    solution = jaxdp.solve(mdp)
    shares = np.asarray(jaxdp.stationary(mdp, solution, (2, 0)))
    assert shares[0, 3] + shares[1, 3] == pytest.approx(1)
    keys = jax.random.split(jax.random.key(1), 4000)
    paths = jax.vmap(lambda key: jaxdp.simulate(mdp, solution, key, (2, 0), 60))(keys)
    assert paths.ended[:, -1].all()
    assert (paths.states[:, -1, 0] == 0).mean() == pytest.approx(shares[0, 3], abs=0.015)
    earned = paths.rewards @ 0.9 ** np.arange(60)
    assert earned.mean() == pytest.approx(float(solution.values[2, 0]), abs=0.02)


def test_bad_requests_are_loud():
    mdp = chain(two_classes(0.3))
    for start, message in [(5, "outside"), (np.full(5, 0.3), "sum to 1"), (1.0, "integer indices")]:
        with pytest.raises(ValueError, match=message):
            jaxdp.stationary(mdp, 0, start)
    path = jax.jit(lambda start: jaxdp.simulate(mdp, 0, jax.random.key(0), start, 3))(9)
    assert path.status == jaxdp.Status.INVALID_ARGUMENT
    assert np.isnan(path.rewards).all()
    ending = MDP(Sparse([[[0]]], [[[1.0]]], ends=[[[True]]]), [1.0])
    with pytest.raises(ValueError, match="no long run"):
        jaxdp.long_run(ending, 0)
