import jax
import numpy as np
import pytest
from scipy import sparse

import jaxdp
from jaxdp import MDP, Sparse
from tests.forms import ACTIONS, STATES, THETA, Matrix, arrays

P = arrays(THETA)[1]
#: Each transition pays its own number.
PAID = np.arange(P.size, dtype=float).reshape(P.shape)
KEY = jax.random.key(0)


def by_function(store):
    def step(state, action, event):
        return (
            event,
            (state * ACTIONS + action) * STATES + event,
            jax.numpy.asarray(P)[state, action, event],
        )

    return MDP.from_function(step, states=STATES, actions=ACTIONS, events=STATES, store=store)


MODELS = {
    "dense": lambda: MDP(P, PAID),
    "sparse": lambda: MDP(
        Sparse(np.broadcast_to(np.arange(STATES)[::-1], P.shape), P[..., ::-1]), PAID[..., ::-1]
    ),
    "scipy": lambda: MDP(Sparse.from_scipy(sparse.csr_array(P.reshape(-1, STATES)), ACTIONS), PAID),
    "toolbox": lambda: jaxdp.io.from_mdptoolbox(
        [sparse.csr_array(P[:, action]) for action in range(ACTIONS)], PAID.swapaxes(0, 1), None
    ),
    "custom": lambda: MDP(Matrix(P.reshape(-1, STATES)), PAID),
    "table": lambda: by_function(True),
    "recomputed": lambda: by_function(False),
}


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("form", MODELS)
def test_a_step_pays_the_reward_of_its_own_transition(form):
    mdp, mixed = MODELS[form](), np.full((STATES, ACTIONS), 1 / ACTIONS)
    path = jaxdp.simulate(mdp, mixed, KEY, 0, 300)
    assert np.array_equal(path.rewards, PAID[path.states[:-1], path.actions, path.states[1:]])
    for policy in (1, mixed):
        path = jaxdp.simulate(mdp.under(policy), 0, KEY, 0, 300)
        state, action, successor = np.unravel_index(np.asarray(path.rewards, int), P.shape)
        assert np.array_equal([state, successor], [path.states[:-1], path.states[1:]])
        assert set(action) == ({1} if policy is not mixed else {0, 1, 2})


@pytest.mark.thorough
def test_frozen_lake_episodes_total_0_or_1():
    import gymnasium

    mdp = jaxdp.io.from_gymnasium(gymnasium.make("FrozenLake-v1"), 0.99)
    solution = jaxdp.solve(mdp, jaxdp.ValueIteration())
    paths = jax.vmap(lambda key: jaxdp.simulate(mdp, solution, key, 0, 400))(
        jax.random.split(KEY, 500)
    )
    totals = np.asarray(paths.rewards.sum(1))
    assert set(totals) == {0, 1}
    assert totals.mean() == pytest.approx(14 / 17, abs=0.06)
