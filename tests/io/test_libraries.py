import types

import numpy as np
import pytest
from scipy import sparse

import jaxdp
from jaxdp.io import from_gymnasium, from_mdptoolbox, from_quantecon
from tests import oracles
from tests.helpers import assert_certified

P, R = oracles.random_model(2)


def environment(prefix, **options):
    import gymnasium

    name = max(name for name in gymnasium.registry if name.startswith(f"{prefix}-v"))
    return gymnasium.make(name, **options).unwrapped


@pytest.mark.parametrize(
    ("prefix", "options", "start_value", "method"),
    [
        ("FrozenLake", {}, 14 / 17, None),
        ("FrozenLake", {"map_name": "8x8"}, 1, None),
        ("CliffWalking", {}, -13, None),
        ("Taxi", {}, 7.93, jaxdp.PolicyIteration()),
    ],
)
def test_gymnasium_at_discount_1(prefix, options, start_value, method):
    env = environment(prefix, **options)
    P, R = np.zeros((len(env.P), len(env.P[0]), len(env.P))), np.zeros((len(env.P), len(env.P[0])))
    for state, action in np.ndindex(R.shape):
        for chance, successor, reward, terminated in env.P[state][action]:
            R[state, action] += chance * reward
            P[state, action, successor] += 0 if terminated else chance
    solution = jaxdp.solve(from_gymnasium(env, 1), method)
    best = oracles.linear_programme(P, R, lower=0 if prefix == "FrozenLake" else None)
    assert_certified(solution, best, oracle_error=1e-9)
    np.testing.assert_allclose(oracles.total_reward(P, R, solution.policy), best, atol=1e-8)
    assert env.initial_state_distrib @ solution.values == pytest.approx(start_value, abs=1e-7)


def test_an_environment_without_a_table():
    with pytest.raises(ValueError, match="no transition table"):
        from_gymnasium(environment("CartPole"), 0.9)


def test_both_forms_of_quantecon():
    from quantecon.markov import DiscreteDP

    states, actions = np.nonzero(np.isfinite(R))
    rows = P[states, actions]
    for ddp in (
        DiscreteDP(R, P, 0.9),
        DiscreteDP(R[states, actions], rows, 0.9, states, actions),
        DiscreteDP(
            R[states, actions][::-1],
            sparse.csr_matrix(rows[::-1]),
            0.9,
            states[::-1],
            actions[::-1],
        ),
    ):
        peer, solution = ddp.solve("policy_iteration"), jaxdp.solve(from_quantecon(ddp))
        assert_certified(solution, peer.v)
        assert np.array_equal(solution.policy, peer.sigma)


def test_a_duplicate_pair_is_named():
    ddp = types.SimpleNamespace(
        R=[0, 1, 2], Q=np.full((3, 2), 0.5), beta=0.9, s_indices=[1, 0, 1], a_indices=[0, 0, 0]
    )
    with pytest.raises(ValueError, match="state 1, action 0: this pair is listed twice"):
        from_quantecon(ddp)


@pytest.mark.parametrize("stored", [np.array, lambda P: [sparse.csr_matrix(p) for p in P]])
def test_mdptoolbox(stored):
    by_successor = np.random.default_rng(0).normal(size=(3, 12, 12))
    expected = np.einsum("sat,ast->sa", P, by_successor)
    for given, rewards in [
        (expected[:, 0], np.tile(expected[:, :1], 3)),
        (expected, expected),
        (by_successor, expected),
        (stored(by_successor), expected),
    ]:
        solution = jaxdp.solve(from_mdptoolbox(stored(P.transpose(1, 0, 2)), given, 0.9))
        assert_certified(solution, oracles.optimal_values(P, rewards, 0.9)[0])
