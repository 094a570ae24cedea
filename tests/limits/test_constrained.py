"""Limits on metrics, held to the linear programme over visits."""

import jax
import numpy as np
import pytest

import jaxdp
from jaxdp import MDP, SolveError, Status
from tests import forms, oracles

START = np.eye(12)[0]


def case(seed, count=2, discount=0.9):
    """The limits are what a random policy uses, so they can be met."""
    (P, R), rng = oracles.random_model(seed), np.random.default_rng(seed)
    metrics, policy = (
        rng.random((count, *R.shape)),
        np.where(np.isfinite(R), rng.random(R.shape), -1).argmax(1),
    )
    if discount is None:
        shares = oracles.limit_matrix(P[np.arange(12), policy])[0]
        return P, R, metrics, metrics[:, np.arange(12), policy] @ shares
    return (
        P,
        R,
        metrics,
        np.array([oracles.policy_values(P, x, discount, policy)[0] for x in metrics]),
    )


def solve(P, R, metrics, limits, discount=0.9, **options):
    mdp = MDP(P, R, discount, metrics=dict(zip("abc", metrics, strict=False)), **options)
    limits = dict(zip("abc", limits, strict=False))
    return jaxdp.solve_constrained(mdp, limits, 0, average=discount is None)


def test_random_models_match_the_linear_programme():
    for seed in range(20):
        P, R, metrics, limits = case(seed)
        best, (optimum, prices) = (
            solve(P, R, metrics, limits),
            oracles.within_limits(P, R, metrics, limits, 0.9, START),
        )
        assert abs(best.objective - optimum) <= best.error_bound + 1e-9 <= 1e-6
        np.testing.assert_allclose([best.prices[x] for x in "ab"], prices, atol=1e-6)
        chances = np.asarray(best.probabilities)
        np.testing.assert_allclose(
            best.values, oracles.policy_values(P, R, 0.9, chances), atol=1e-6
        )
        used = np.array([oracles.policy_values(P, x, 0.9, chances)[0] for x in metrics])
        np.testing.assert_allclose([best.usage[x] for x in "ab"], used, atol=1e-11)
        assert (used <= limits).all()


def test_an_impossible_limit_says_what_can_be_reached():
    P, R, metrics, limits = case(0)
    least = [
        -oracles.optimal_values(P, np.where(np.isfinite(R), -x, R), 0.9)[0][0] for x in metrics
    ]
    reach = f"each alone, is a = {least[0]:.7g}, b = {least[1]:.7g}"
    with pytest.raises(SolveError, match=f"no policy has b <= 0.5; .*{reach}") as failure:
        solve(P, R, metrics, [limits[0], 0.5])
    assert failure.value.status is Status.INFEASIBLE
    with pytest.raises(SolveError, match=f"cannot all be met; .*{reach}"):
        solve(P, R, metrics, np.add(least, 0.01))
    edge = solve(P, R, metrics, [least[0], 100])
    assert edge.usage["a"] == pytest.approx(least[0], abs=1e-9)


@pytest.mark.thorough
def test_the_long_run_with_durations():
    durations = np.random.default_rng(0).uniform(0.5, 2, (12, 3))
    for seed in range(10):
        P, R, metrics, limits = case(seed, 3, None)
        best = solve(P, R, metrics, limits, None, durations=durations)
        optimum = oracles.within_limits(P, R, metrics, limits, durations=durations)[0]
        assert abs(best.gain - optimum) <= best.error_bound + 1e-9 <= 1e-6
        mdp = MDP(P, R, durations=durations, metrics={"a": metrics[0]})
        assert jaxdp.long_run(mdp, best) == pytest.approx(
            {"reward": optimum, "a": float(best.usage["a"])}
        )


@pytest.mark.thorough
@pytest.mark.parametrize("form", forms.FORMS)
def test_every_form_with_terminal_states(form):
    (P, R), metric = forms.dense_model(forms.THETA, True), np.tile([1.0, 0, 2], (12, 1))
    mdp = forms.build(form, forms.THETA, 0.9, True).replace(metrics={"a": metric})
    best = jaxdp.solve_constrained(mdp, {"a": 1.45})
    paid = metric * ~forms.TERMINAL[:, None]
    optimum, prices = oracles.within_limits(P, R, [paid], [1.45], 0.9, np.full(12, 1 / 12))
    assert prices[0] > 0
    assert abs(best.objective - optimum) <= best.error_bound + 1e-9


@pytest.mark.thorough
@pytest.mark.parametrize("discount", [0.9, None])
def test_derivatives_under_vmap(discount):
    P, R, metrics, limits = case(3, 2, discount)
    tilt = np.random.default_rng(1).random(P.shape)

    def arrays(x):
        moved = P * (1 + x[0] * tilt)
        return moved / moved.sum(2, keepdims=True), R + x[1] * metrics[0], metrics, limits + x[2]

    def figures(x):
        best = solve(*arrays(x), discount)
        return jax.numpy.array([best.objective, best.prices["a"], best.prices["b"]])

    def truth(x):
        return np.hstack(oracles.within_limits(*arrays(x), discount, START))

    points = np.array([[0.01, 0.1, 0.01], [0.02, -0.2, 0.02]])
    for x, slopes in zip(points, jax.jit(jax.vmap(jax.jacrev(figures)))(points), strict=True):
        expected = [(truth(x + step) - truth(x - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
        np.testing.assert_allclose(slopes.T, expected, atol=1e-4)


@pytest.mark.thorough
def test_a_sweep_over_the_limit_is_stored_and_resumed(tmp_path):
    P, R, metrics, limits = case(1, 1)

    def build(most):
        return MDP(P, R, 0.9, metrics={"a": metrics[0]})

    def within(mdp, params):
        return jaxdp.solve_constrained(mdp, {"a": params["most"]}, 0)

    for _ in range(2):
        grid = {"most": [0, limits[0], 99]}
        results = jaxdp.sweep(build, grid=grid, solve=within, strict=False, store=tmp_path / "s")
        assert results.status.values.tolist() == [Status.INFEASIBLE, 0, 0]
        expected = [oracles.within_limits(P, R, metrics, [x], 0.9, START) for x in grid["most"][1:]]
        found = np.column_stack([results.objective, results.a_price])[1:]
        np.testing.assert_allclose(found, list(map(np.hstack, expected)), atol=1e-6)


@pytest.mark.parametrize("discount", [0.9, pytest.param(None, marks=pytest.mark.thorough)])
def test_the_frontier_is_the_programme_at_every_limit(discount):
    for seed in range(3):
        P, R, metrics, _ = case(seed, 1)
        metric = (3 * metrics[0]).round()  # With ties.
        mdp = MDP(P, R, discount, metrics={"a": metric})
        curve = jaxdp.frontier(mdp, "a", 0, average=discount is None)
        assert (np.diff(curve.usage) > 0).all()
        assert (np.diff(curve.prices) < 1e-9).all()
        for limit in np.linspace(curve.usage[0] + 1e-9, curve.usage[-1] + 0.1, 25):
            optimum = oracles.within_limits(P, R, [metric], [limit], discount, START)[0]
            assert np.interp(limit, curve.usage, curve.objective) == pytest.approx(
                optimum, abs=1e-6
            )
        with pytest.raises(AssertionError):
            oracles.within_limits(P, R, [metric], [curve.usage[0] - 1e-6], discount, START)


@pytest.mark.thorough
def test_the_frontier_under_transformations():
    P, R, metrics, _ = case(0, 1)

    def curve(scale, max_points=64):
        mdp = MDP(P, R + scale * metrics[0], 0.9, metrics={"a": metrics[0]})
        return jaxdp.frontier(mdp, "a", 0, max_points=max_points)

    both, one = jax.jit(jax.vmap(curve))(np.array([0.0, 2.0])), curve(2.0)
    assert both.count[1] == one.count
    np.testing.assert_allclose(
        both.objective[1], np.pad(one.objective, (0, 64 - one.count), "edge")
    )
    with pytest.raises(TypeError, match="no derivative"):
        jax.grad(lambda x: curve(x).objective[0])(1.0)
    with pytest.raises(SolveError, match="more corners than max_points"):
        curve(2.0, 3)


def test_bad_limits_are_named():
    P, R, metrics, _ = case(0)
    mdp = MDP(P, R, 0.9, metrics={"moved": metrics[0]})
    for message, call in {
        "did you mean 'moved'": lambda: jaxdp.solve_constrained(mdp, {"move": 1}),
        "limits must be a dict": lambda: jaxdp.solve_constrained(mdp, {}),
        "one finite number": lambda: jaxdp.solve_constrained(mdp, {"moved": np.nan}),
        "average=True": lambda: jaxdp.frontier(mdp.replace(discount=None), "moved"),
        "below 1": lambda: jaxdp.solve_constrained(mdp.replace(discount=1), {"moved": 1}),
        "the metric 'b' is not finite": lambda: solve(
            P, R, [metrics[0], np.nan * metrics[1]], [9, 9]
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
