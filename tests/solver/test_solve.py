import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdp
from jaxdp import MDP, SolveError, Status
from jaxdp.backend import budgets
from jaxdp.methods import linear
from tests import oracles
from tests.helpers import METHODS, assert_certified, error

P, R = oracles.random_model(0)


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("method", METHODS)
def test_the_promise_on_random_models(method):
    for seed, discount in enumerate([0.0, 0.3, 0.9, 0.9, 0.99, 0.999]):
        P, R = oracles.random_model(seed)
        best = oracles.optimal_values(P, R, discount)[0]
        for tol in [1.0, 1e-3, 1e-8]:
            solution = jaxdp.solve(MDP(P, R, discount), METHODS[method], tol=tol)
            assert_certified(solution, best, tol)
            earned = oracles.policy_values(P, R, discount, solution.policy)
            assert (best - earned).max() <= 2 * solution.error_bound + 1e-11


def test_the_default_tolerance_follows_small_values():
    solution = jaxdp.solve(MDP(P, R * 1e-9, 0.9))
    best = oracles.optimal_values(P, R * 1e-9, 0.9)[0]
    assert_certified(solution, best, tol=1e-6 * np.abs(best).max() * 1.001)


def test_a_step_limit_is_loud():
    mdp, method = MDP(P, R, 0.99), jaxdp.ValueIteration()
    with pytest.raises(SolveError, match=r"after 3 backups.*raise max_steps") as caught:
        jaxdp.solve(mdp, method, max_steps=3)
    assert caught.value.status is Status.MAX_STEPS
    last = jaxdp.solve(mdp, method, max_steps=3, strict=False)
    assert (last.status, last.steps, last.converged) == (Status.MAX_STEPS, 3, False)
    assert 1e-3 < error(last, oracles.optimal_values(P, R, 0.99)[0]) <= last.error_bound


def test_a_failure_under_jit_is_blank_and_spreads():
    mdp = MDP(P, R, 0.99, continuing=True)

    @jax.jit
    def run(mdp):
        solution = jaxdp.solve(mdp, jaxdp.ValueIteration(), max_steps=2)
        return solution, jaxdp.q_values(mdp, solution), jaxdp.evaluate(mdp, solution)

    solution, q, evaluated = run(mdp)
    assert solution.status == Status.MAX_STEPS
    assert evaluated.status == Status.INVALID_POLICY
    assert (solution.policy == -1).all()
    assert all(np.isnan(x).all() for x in (solution.values, q, evaluated.values))
    assert np.isnan(jaxdp.action_probabilities(mdp, solution)).all()
    assert not jaxdp.optimal_actions(mdp, solution).any()


def test_an_unreachable_tolerance_fails():
    with pytest.raises(SolveError, match="PRECISION"):
        jaxdp.solve(MDP(P, R, 0.9), tol=1e-18)


def test_float32_asks_for_float64_when_rounding_is_too_large(float32):
    with pytest.raises(SolveError, match="use float64"):
        jaxdp.solve(MDP(P, R, 0.999999))
    with pytest.raises(SolveError, match="OVERFLOW"):
        jaxdp.solve(MDP(P, np.where(-np.inf < R, 1e38, R), 0.99))


def test_float32_bound_covers_the_rounding_of_the_discount(float32):
    for discount in [0.9, 0.999, 0.9999]:
        solution = jaxdp.solve(MDP(P, R + 5, discount))
        assert (
            error(solution, oracles.optimal_values(P, R + 5, discount)[0]) <= solution.error_bound
        )


def test_a_stack_needs_vmap():
    models = [MDP(P, R, discount, continuing=True) for discount in (0.5, 0.9)]
    stack = jax.tree.map(lambda *leaves: jnp.stack(leaves), *models)
    with pytest.raises(ValueError, match="vmap"):
        jaxdp.solve(stack)
    both = jax.vmap(jaxdp.solve)(stack)
    chex.assert_shape(both.values, (2, 12))
    for member, discount in enumerate((0.5, 0.9)):
        one = jax.tree.map(lambda leaf, member=member: leaf[member], both)
        assert_certified(one, oracles.optimal_values(P, R, discount)[0])


def test_a_tied_action_stays():
    # Both actions are the same, up to the order in which their rewards were added.
    rewards = np.column_stack([np.full(12, (0.1 + 0.2) + 0.3), np.full(12, 0.1 + (0.2 + 0.3))])
    mdp = MDP(P[:, [0, 0]], rewards * np.arange(12)[:, None], 0.9)
    start = np.arange(12) % 2
    assert np.array_equal(jaxdp.solve(mdp, initial_policy=start).policy, start)


def test_a_warm_start_is_used_and_a_wild_one_is_harmless():
    mdp, best = MDP(P, R, 0.9), oracles.optimal_values(P, R, 0.9)[0]
    assert jaxdp.solve(mdp, initial_values=best).steps == 1
    assert_certified(jaxdp.solve(mdp, initial_values=1e30 * np.arange(12)), best)
    zero = jaxdp.solve(MDP(P, np.zeros((12, 3)), 0.9), initial_values=np.arange(12.0))
    assert_certified(zero, np.zeros(12), tol=0)


def test_evaluate_takes_indices_probabilities_and_solutions():
    mdp = MDP(P, R, 0.9, actions=[10, 20, 30])
    weights = np.isfinite(R) * np.arange(1, 4)
    weights = weights / weights.sum(1, keepdims=True)
    assert_certified(jaxdp.evaluate(mdp, weights), oracles.policy_values(P, R, 0.9, weights))
    best = jaxdp.solve(mdp)
    for policy in (best, np.asarray(best.policy)):
        evaluated = jaxdp.evaluate(mdp, policy)
        assert_certified(evaluated, oracles.policy_values(P, R, 0.9, best.policy))
        assert np.array_equal(evaluated.action, best.action)


def test_q_values_and_optimal_actions():
    mdp = MDP(P[:, [0, 1, 2, 1]], R[:, [0, 1, 2, 1]], 0.9, states=(3, 4))
    solution = jaxdp.solve(mdp)
    q = (R + 0.9 * P @ oracles.optimal_values(P, R, 0.9)[0])[:, [0, 1, 2, 1]].reshape(3, 4, 4)
    np.testing.assert_allclose(jaxdp.q_values(mdp, solution), q, atol=1e-6)
    assert np.array_equal(jaxdp.optimal_actions(mdp, solution), q == q.max(-1, keepdims=True))


def test_history_gives_the_textbook_iterates():
    mdp, start = MDP(P, R, 0.9), np.arange(12.0)
    plain = jaxdp.history(mdp, jaxdp.ValueIteration(), 3, initial_values=start)
    modified = jaxdp.history(mdp, jaxdp.ModifiedPolicyIteration(2), 3, initial_values=start)
    for run, repeats in ((plain, 1), (modified, 3)):
        values = start
        for k in range(4):
            policy = (R + 0.9 * P @ values).argmax(1)
            np.testing.assert_allclose(run.values[k], values, atol=1e-12)
            assert np.array_equal(run.policy[k], policy)
            for _ in range(repeats):
                values = (R + 0.9 * P @ values)[np.arange(12), policy]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tol": -1}, "tol must be"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"temperature": np.nan}, "temperature must be"),
        ({"initial_values": np.zeros(5)}, r"shape \(12,\)"),
        ({"initial_values": np.nan}, "not finite at state 0"),
        ({"initial_policy": np.full(12, 3)}, "indices run from 0 to 2"),
        ({"initial_policy": np.isinf(R).argmax(1)}, "forbidden there"),
        ({"initial_policy": np.full((12, 3), 0.5)}, "sum to 1"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jaxdp.solve(MDP(P, R, 0.9), **options)


@pytest.mark.mostly_thorough
@pytest.mark.parametrize(("states", "discount"), [(500, 0.999999), (3000, 0.999)])
def test_a_long_cycle_which_breaks_krylov_methods(states, discount):
    forward = (np.arange(states)[:, None, None] + 1) % states
    mdp = MDP(jaxdp.Sparse(forward, np.ones(forward.shape)), np.eye(states)[0], discount)
    truth = discount ** (-np.arange(states) % states) / -np.expm1(states * np.log(discount))
    assert_certified(jaxdp.solve(mdp), truth, tol=1e-5)


def test_it_converges_when_every_krylov_step_is_sabotaged(monkeypatch):
    monkeypatch.setattr(budgets, "DIRECT_LIMIT", 0)
    monkeypatch.setattr(
        linear, "_bicgstab", lambda _, b, *rest: (b * jnp.nan, jnp.ones(()), jnp.int32(0))
    )
    P, R = oracles.random_model(5, states=13, density=0.1)
    assert_certified(jaxdp.solve(MDP(P, R, 0.99)), oracles.optimal_values(P, R, 0.99)[0])


def test_it_runs_under_strict_promotion_rules():
    with jax.numpy_rank_promotion("raise"):
        assert_certified(jaxdp.solve(MDP(P, R, 0.9)), oracles.optimal_values(P, R, 0.9)[0])


def test_importing_is_light_and_changes_no_setting():
    code = """
import gc, sys, jax, chex
before = dict(jax.config.values)
import jaxdp, jaxdp.problems, jaxdp.io
assert dict(jax.config.values) == before
heavy = {"optax", "pandas", "xarray", "zarr", "matplotlib", "typer", "scipy.sparse", "gymnasium"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
assert gc.isenabled() and gc.get_freeze_count() < 1000
"""
    subprocess.run([sys.executable, "-c", code], check=True)
