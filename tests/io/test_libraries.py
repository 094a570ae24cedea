import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jaxdp
from jaxdp.io import export, from_gymnasium, from_mdptoolbox, from_quantecon, to_scipy
from tests import forms, oracles
from tests.helpers import assert_certified, thorough_except

P, R = oracles.random_model(2)


def environment(prefix, **options):
    import gymnasium

    name = max(name for name in gymnasium.registry if name.startswith(f"{prefix}-v"))
    return gymnasium.make(name, **options)


@pytest.mark.thorough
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
    made = environment(prefix, **options)
    env = made.unwrapped
    P, R = np.zeros((len(env.P), len(env.P[0]), len(env.P))), np.zeros((len(env.P), len(env.P[0])))
    for state, action in np.ndindex(R.shape):
        for chance, successor, reward, terminated in env.P[state][action]:
            R[state, action] += chance * reward
            P[state, action, successor] += 0 if terminated else chance
    solution = jaxdp.solve(from_gymnasium(made, 1), method)
    best = oracles.linear_programme(P, R, lower=0 if prefix == "FrozenLake" else None)
    assert_certified(solution, best, oracle_error=1e-9)
    np.testing.assert_allclose(oracles.total_reward(P, R, solution.policy), best, atol=1e-8)
    assert env.initial_state_distrib @ solution.values == pytest.approx(start_value, abs=1e-7)


def test_an_environment_without_a_table():
    with pytest.raises(ValueError, match="no transition table"):
        from_gymnasium(environment("CartPole"), 0.9)


def test_what_leaves_the_problem_alone_is_accepted():
    import gymnasium
    from gymnasium import wrappers

    class Tagged(gymnasium.Wrapper):
        tag = "mine"

    env = environment("FrozenLake", render_mode="ansi_list")
    wrapped = Tagged(wrappers.Autoreset(wrappers.RecordEpisodeStatistics(env)))
    bare = from_gymnasium(env.unwrapped.P, 1)
    assert np.array_equal(from_gymnasium(wrapped, 1).rewards, bare.rewards)


def test_what_changes_the_problem_is_refused_by_name():
    import gymnasium
    from gymnasium import wrappers
    from gymnasium.envs.toy_text import FrozenLakeEnv

    class Windy(FrozenLakeEnv):
        def step(self, action):
            return super().step(0)

    class TimeLimit(gymnasium.Wrapper):
        def step(self, action):
            return super().step(0)

    lake, patched = environment("FrozenLake"), environment("FrozenLake")
    patched.unwrapped.step = lambda action: None
    for env, cause in [
        (wrappers.TimeLimit(wrappers.ClipReward(lake, 0, 0.5), 9), "the wrapper ClipReward,"),
        (wrappers.StickyAction(lake, 0.5), "the wrapper StickyAction"),
        (wrappers.FlattenObservation(lake), "the wrapper FlattenObservation"),
        (TimeLimit(lake), "the wrapper TimeLimit"),
        (Windy(), "the overridden step of Windy"),
        (patched, "the overridden step of FrozenLakeEnv"),
        (environment("Taxi", fickle_passenger=True), "fickle_passenger=True"),
    ]:
        with pytest.raises(ValueError, match=f"leaves out {cause}.*pass env.unwrapped.P"):
            from_gymnasium(env, 1)
        assert from_gymnasium(env.unwrapped.P, 1).num_states == env.unwrapped.observation_space.n


@pytest.mark.parametrize("given", [np.zeros((30, 30)), {1: {0: [(1.0, 0, 0.0, False)] * 99}}])
def test_a_wrong_object_is_not_printed(given):
    with pytest.raises(ValueError, match=r"^.{20,120}$"):
        from_gymnasium(given, 1)


@pytest.mark.thorough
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


def test_quantecons_values_become_labels():
    """Its constructor takes them only in recent versions."""
    wealth, moves = np.linspace(0, 5.5, 12), np.array([[0, 1], [2, 3], [4, 5]])
    best = oracles.optimal_values(P, R, 0.9)[0]
    ddp = types.SimpleNamespace(R=R, Q=P, beta=0.9, state_values=wealth, action_values=moves)
    mdp = from_quantecon(ddp)
    solution = jaxdp.solve(mdp, jaxdp.ValueIteration())
    assert np.array_equal(mdp.states["state"], wealth)
    assert np.array_equal(solution.action, moves[(R + 0.9 * P @ best).argmax(1)])

    ddp.s_indices, ddp.a_indices = pairs = np.nonzero(np.isfinite(R))
    ddp.R, ddp.Q, ddp.action_values = R[pairs], P[pairs], ["a", "b", "c", "never offered"]
    ddp.state_values = np.column_stack([wealth, -wealth])
    mdp = from_quantecon(ddp)
    assert mdp.states["state"][1] == "(0.5, -0.5)"
    assert list(mdp.actions) == ddp.action_values
    assert np.array_equal(mdp.allowed, np.pad(np.isfinite(R), [(0, 0), (0, 1)]))

    ddp.state_values = np.arange(12) // 2
    with pytest.raises(ValueError, match=r"label 0 twice.*set ddp.state_values = None"):
        from_quantecon(ddp)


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


@pytest.mark.parametrize("stored", [np.array, lambda P: [sparse.csr_array(p) for p in P]])
def test_mdptoolbox_with_forbidden_pairs(stored):
    allowed = np.isfinite(R)
    matrices = stored((P * allowed[..., None]).transpose(1, 0, 2))
    free = np.where(allowed, R, 99)
    for rewards in (free, stored(np.repeat(free.T[..., None], 12, 2))):
        mdp = from_mdptoolbox(matrices, rewards, 0.9, allowed=allowed)
        np.testing.assert_allclose(mdp.rewards, R)


@pytest.mark.parametrize("states", [2, 3])
def test_a_list_of_reward_vectors_is_not_guessed_at(states):
    stay, by_action = [np.eye(states)] * 2, [np.arange(states), np.arange(states) + 10]
    with pytest.raises(ValueError, match=r"np.column_stack\(R\) if each is an action's"):
        from_mdptoolbox(stay, by_action, 0.9)
    assert from_mdptoolbox(stay, np.column_stack(by_action), 0.9).rewards[0, 1] == 10


def test_one_long_row_does_not_make_a_sparse_model_dense():
    states = 3000
    matrix = sparse.eye_array(states, format="lil")
    matrix[0] = 1 / states
    rewards = sparse.csr_array(matrix != 0) * np.arange(states)
    mdp = from_mdptoolbox([matrix], [rewards], 0.9)
    np.testing.assert_allclose(mdp.rewards[:, 0], [(states - 1) / 2, *range(1, states)])
    assert mdp.transitions.probabilities.size == states


def assert_matrix(matrix, tensor):
    assert isinstance(matrix, sparse.csr_array)
    assert matrix.has_canonical_format
    assert matrix.nnz == np.count_nonzero(tensor)
    np.testing.assert_allclose(matrix.toarray(), tensor.reshape(-1, len(tensor)), atol=1e-15)


def episodic_tensor():
    return forms.dense_model(forms.THETA, episodic=True)[0] * forms.ALLOWED[..., None]


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("form", forms.FORMS)
def test_every_form_goes_to_scipy(form, monkeypatch):
    # Several blocks, of which the last is not full.
    monkeypatch.setattr(export, "_BLOCK_ENTRIES", 5 * forms.STATES * forms.ACTIONS)
    assert_matrix(to_scipy(forms.build(form, forms.THETA, 0.9, episodic=True)), episodic_tensor())


@pytest.mark.parametrize("form", thorough_except(["custom"], forms.FORMS))
def test_a_chain_goes_to_scipy(form):
    mdp, tensor = forms.build(form, forms.THETA, 0.9, episodic=True), episodic_tensor()
    policy, weights = forms.ALLOWED.argmax(1), forms.ALLOWED / forms.ALLOWED.sum(1, keepdims=True)
    chain = mdp.under(policy.reshape(forms.SHAPE))
    assert_matrix(to_scipy(chain), tensor[np.arange(forms.STATES), policy])
    chain = mdp.under(weights.reshape(*forms.SHAPE, -1))
    assert_matrix(to_scipy(chain), np.einsum("sa,sat->st", weights, tensor))


def test_a_large_factored_model_goes_to_scipy_without_its_tensor():
    size = 300
    ring = (np.arange(size)[:, None, None] + [0, 1]) % size
    factor = jaxdp.Sparse(ring, np.broadcast_to([0.25, 0.75], ring.shape))
    form = jaxdp.Factored(np.arange(size**2)[::-1, None], [None, factor])
    matrix = to_scipy(jaxdp.MDP(form, np.zeros(size**2), states=(size, size)))
    step = 0.25 * np.eye(size) + 0.75 * np.roll(np.eye(size), 1, 1)
    assert not (matrix - sparse.kron(sparse.eye_array(size), step, "csr")[::-1]).count_nonzero()


def test_the_rounding_of_a_form_by_fft_is_not_exported():
    class Blur(jaxdp.Form):
        shape = 30, 1

        def expect(self, values):
            kernel = jnp.fft.rfft(jnp.zeros(30).at[:2].set(0.5))
            return jnp.fft.irfft(jnp.fft.rfft(values) * kernel)[:, None]

    expected = (np.eye(30) + np.roll(np.eye(30), -1, 1)) / 2
    assert_matrix(to_scipy(jaxdp.MDP(Blur(), np.zeros(30))), expected)


def test_what_cannot_go_to_scipy(monkeypatch):
    mdp = jaxdp.MDP(P, R, 0.9)
    with pytest.raises(ValueError, match="inside jit"):
        jax.jit(to_scipy)(mdp)
    monkeypatch.setattr("jaxdp.backend.limits.MAX_INDEX", 10)
    with pytest.raises(ValueError, match="non-zeros are too many"):
        to_scipy(mdp)
