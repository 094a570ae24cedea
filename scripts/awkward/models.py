"""Small random models that are hard on solvers, and each of them in every form."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxdp
from jaxdp.backend.tuning import CPU
from jaxdp.forms.sparse import Ragged
from jaxdp.forms.tail import Tail
from jaxdp.solver import plans

STATES, ACTIONS = 6, 3
FORMS = ("dense", "sparse", "scipy", "factored", "table", "recomputed", "custom", "eliminating")
DISCOUNTS = (0, 1e-9, 0.1, 0.5, 0.9, 0.9, 0.99, 0.999, 0.9999, 1 - 1e-6, 1 - 1e-8)


class Model(NamedTuple):
    transitions: Any
    #: -inf forbids.
    rewards: Any
    terminal: Any
    terminal_values: Any
    discount: Any
    temperature: Any


def generate(seed: int, criterion: str) -> Model:
    rng = np.random.default_rng(seed)
    shape = (STATES, ACTIONS, STATES)
    weights = [
        rng.random(shape),
        rng.integers(1, 4, shape).astype(float),  # Simple fractions, so that actions tie.
        10.0 ** -rng.integers(0, 6, shape),  # Rare events.
    ][rng.integers(3)]
    support = rng.random(shape) < rng.choice([0, 0, 0.15, 0.4, 1])
    states, actions = np.indices(shape[:2])
    step = [rng.integers(STATES, size=shape[:2]), states + 1, states + actions][rng.integers(3)]
    support[states, actions, step % STATES] = True
    if rng.random() < 0.25:  # Two closed classes.
        side = np.arange(STATES) < rng.integers(1, STATES)
        support &= side[:, None, None] == side
        support[states, actions, states] |= ~support.any(2)
    transitions = weights * support / (weights * support).sum(2, keepdims=True)

    rewards = [rng.normal(size=shape[:2]), rng.integers(-2, 3, shape[:2]).astype(float)][
        rng.integers(2)
    ]
    signs = [rewards, -np.abs(rewards), np.abs(rewards), rewards - 1, rewards + 100]
    rewards = signs[rng.choice(5, p=[0.2, 0.4, 0.1, 0.3, 0] if criterion == "total" else None)]
    rewards = rewards * (
        rng.random(shape[:2]) >= rng.choice([0, 0, 0.3, 0.8, 1], p=[0.3, 0.3, 0.2, 0.18, 0.02])
    )
    if rng.random() < 0.3:  # A copy of an action, exact or a hair better.
        transitions[:, 2], rewards[:, 2] = (
            transitions[:, 0],
            rewards[:, 0] + rng.choice([0, 1e-9]) * np.abs(rewards[:, 0]),
        )
    scale = 10.0 ** rng.choice([-9, -4, 0, 0, 0, 4, 9])
    rewards = rewards * scale
    for penalty, chance in ((-1e12 * scale, 0.15), (-np.inf, 0.4)):
        spared = actions == rng.integers(ACTIONS, size=(STATES, 1))
        rewards = np.where(
            (rng.random(shape[:2]) < 0.4) & ~spared & (rng.random() < chance), penalty, rewards
        )
    rewards[np.isinf(rewards).all(1), 0] = 0

    ending = {"total": 0.9, "average": 0.1}.get(criterion, 0.4)
    terminal = (rng.random(STATES) < 0.35) & (rng.random() < ending)
    worth = rng.integers(-3, 4, STATES) * scale * rng.integers(2)
    discount = (
        1.0
        if criterion in ("total", "average")
        else rng.choice(DISCOUNTS + (1,) * 3 * (criterion == "finite"))
    )
    return Model(transitions, rewards, terminal, worth, discount, scale * rng.choice([1e-3, 1, 30]))


class _Matrix(jaxdp.Form):
    tensor: jax.Array

    @property
    def shape(self) -> tuple[int, int]:
        return STATES, ACTIONS

    def expect(self, values: jax.Array) -> jax.Array:
        return (self.tensor * values[None, None]).sum(-1)


class _SeemsLarge(jaxdp.Sparse):
    """It claims rows so wide that the solvers eliminate actions."""

    def __init__(self, successors: Any, probabilities: Any) -> None:
        super().__init__(successors, probabilities)

    @property
    def row_width(self) -> int:
        return int(CPU.large_table)


def build(model: Model, form: str, discount: Any) -> jaxdp.MDP:
    """Works on traced arrays."""
    tensor, rewards = model.transitions, model.rewards
    if form in ("table", "recomputed"):
        return jaxdp.MDP.from_function(
            lambda state, action, event: (
                event,
                rewards[state, action],
                tensor[state, action, event],
            ),
            states=STATES,
            actions=ACTIONS,
            events=STATES,
            discount=discount,
            terminal=lambda state: model.terminal[state],
            terminal_values=model.terminal_values,
            store=form == "table",
        )
    successors: Any = np.broadcast_to(np.arange(STATES), tensor.shape)
    if form == "eliminating":  # It takes five actions; the two more are forbidden.
        tensor, successors = (jnp.pad(x, [(0, 0), (0, 2), (0, 0)]) for x in (tensor, successors))
        rewards = jnp.pad(rewards, [(0, 0), (0, 2)], constant_values=-jnp.inf)
    if form == "scipy":
        places: Any = np.indices((STATES, ACTIONS, STATES - 2), np.int32).reshape(3, -1)
        starts: Any = np.arange(STATES + 1, dtype=np.int32) * ACTIONS * (STATES - 2)
        tail = Tail(places[0], places[1], places[2] + 2, tensor[..., 2:].ravel(), starts)
        head = jaxdp.Sparse(successors[..., :2], tensor[..., :2])
        transitions: Any = Ragged(**vars(head), tail=tail)
    elif form == "factored":
        afterstate = np.arange(STATES * ACTIONS).reshape(STATES, ACTIONS)
        transitions = jaxdp.Factored(afterstate, [tensor.reshape(-1, STATES), jnp.ones((1, 1))])
    else:
        transitions = {
            "dense": tensor,
            "sparse": jaxdp.Sparse(successors, tensor),
            "custom": _Matrix(tensor),
            "eliminating": _SeemsLarge(successors, tensor),
        }[form]
    return jaxdp.MDP(
        transitions,
        rewards,
        discount,
        terminal=model.terminal,
        terminal_values=model.terminal_values,
    )


def tuned(mdp: jaxdp.MDP, method: str) -> jaxdp.MDP:
    """For two kinds of the default method: "narrow" solves chains by elimination, and "short" is
    the program without fallbacks. That one may refuse, since the whole program then follows it."""
    if method == "short":
        return plans.without_fallbacks(mdp)
    return plans.as_narrow(mdp) if method == "narrow" else mdp
