"""One model, with parameters, written in every form."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

import jaxdp
from jaxdp import MDP, Factored, Sparse

SHAPE, STATES, ACTIONS = (3, 4), 12, 3
_rng = np.random.default_rng(7)
# The first axis has five afterstates, so its factor is rectangular.
AFTERSTATE = _rng.integers(5 * 4, size=(STATES, ACTIONS)).astype(np.int32)
_FIRST = _rng.random((5, 3)) * [[1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0], [1, 1, 1]]
_SECOND = _rng.random((4, 4)) * [[1, 1, 1, 1], [0, 0, 1, 0], [1, 0, 0, 1], [0, 1, 0, 0]]
_REWARDS = _rng.normal(size=(2, STATES, ACTIONS))
ALLOWED = np.arange(STATES * ACTIONS).reshape(STATES, ACTIONS) % 5 != 1
TERMINAL = np.isin(np.arange(STATES), [2, 5, 11])
THETA = np.array([0.3, 0.7])


class Matrix(jaxdp.Form):
    """A form from outside the package, with only what is required."""

    rows: jax.Array

    @property
    def shape(self):
        return STATES, ACTIONS

    def expect(self, values):
        return jnp.dot(self.rows, values, precision="highest").reshape(self.shape)


def arrays(theta, xp=np):
    """The factors, the tensor and the rewards."""
    first = _FIRST * (1 + theta[0] * np.arange(3))
    factors = [x / x.sum(1, keepdims=True) for x in (first, _SECOND)]
    return factors, xp.kron(*factors)[AFTERSTATE], _REWARDS[0] + theta[1] ** 2 * _REWARDS[1] - 3


def dense_model(theta, episodic=False):
    """`P` and `R` for the oracles, with a terminal state as one action that pays 2 and ends."""
    _, P, R = arrays(theta)
    R = np.where(ALLOWED, R, -np.inf)
    if episodic:
        P[TERMINAL], R[TERMINAL] = 0, [2, -np.inf, -np.inf]
    return P, R


def build(form, theta, discount, episodic=False):
    factors, P, R = arrays(theta, jnp)
    # What a forbidden pair holds must not matter.
    P, R = jnp.where(ALLOWED[..., None], P, jnp.nan), jnp.where(ALLOWED, R, jnp.nan)
    common = {"states": SHAPE, "discount": discount, "terminal_values": 2.0}
    if form in ("table", "recomputed"):

        def step(state, action, event):
            pair = state[0] * 4 + state[1], action
            return event, R[pair], P[pair][event[0] * 4 + event[1]]

        return MDP.from_function(
            step,
            actions=ACTIONS,
            events={"first": 3, "second": 4},
            allowed=lambda state, action: jnp.asarray(ALLOWED)[state[0] * 4 + state[1], action],
            terminal=(lambda state: jnp.asarray(TERMINAL.reshape(SHAPE))[state])
            if episodic
            else None,
            store=form == "table",
            **common,
        )
    if form == "scipy":
        support = sparse.csr_array(arrays(THETA)[1].reshape(-1, STATES))
        with mock.patch("jaxdp.forms.tail.MOST_PADDED_STATES", 0):  # It then has a tail.
            transitions = Sparse.from_scipy(support, ACTIONS)
        head, tail = jnp.take_along_axis(P, transitions.successors, -1), transitions.tail
        transitions = transitions._with(
            probabilities=jnp.where(transitions.probabilities > 0, head, 0),
            tail=tail._replace(probabilities=P[tail[:3]]),
        )
    else:
        transitions = {
            "dense": P,
            "sparse": Sparse(np.broadcast_to(np.arange(STATES)[::-1], P.shape), P[..., ::-1]),
            "factored": Factored(AFTERSTATE, factors),
            "custom": Matrix(P.reshape(-1, STATES)),
        }[form]
    return MDP(transitions, R, allowed=ALLOWED, terminal=TERMINAL if episodic else None, **common)


FORMS = ["dense", "sparse", "scipy", "factored", "table", "recomputed", "custom"]
