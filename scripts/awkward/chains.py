"""Hold `stationary` and `long_run` to their tolerances, on awkward models under random policies."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxdp
from scripts.awkward.exact import NEARLY_ONE, Exact, Vector, solve_linear
from scripts.awkward.models import ACTIONS, STATES, Model, build, generate, tuned

#: In float64, a chain whose every chance is at least this must not be refused at the default.
_ORDINARY_CHANCE = 0.01


class Question(NamedTuple):
    model: Model
    #: `[S, A]`, and `[S]`.
    policy: Any
    start: Any
    #: From the default down to what no precision can prove; 0 stands for the default.
    tol: Any


def ask(seed: int) -> Question:
    rng, model = np.random.default_rng([seed, 1]), generate(seed, "average")
    if rng.random() < 0.5:  # Parts that are barely linked.
        side = rng.random(STATES) < 0.5
        link = np.where(side[:, None, None] == side, 1, 10.0 ** -rng.integers(1, 15))
        weights = model.transitions * link
        model = model._replace(transitions=weights / weights.sum(2, keepdims=True))
    weights = (0.1 + rng.random((STATES, ACTIONS))) * (model.rewards > -np.inf)
    if rng.random() < 0.7:
        weights = np.eye(ACTIONS)[weights.argmax(1)]
    start = rng.random(STATES) if rng.random() < 0.3 else np.eye(STATES)[rng.integers(STATES)]
    tol = 10.0 ** -rng.integers(2, 15) * (rng.random() < 0.5)
    return Question(model, weights / weights.sum(1, keepdims=True), start / start.sum(), tol)


def answer(question: Question, form: str, default: float, method: str) -> tuple[Any, Any]:
    """The shares and the reward; NaN where they are refused. Works on traced arrays."""
    mdp = build(question.model, form, None)
    mdp, start = tuned(mdp, method), None if method == "short" else question.start
    policy = jnp.pad(question.policy, [(0, 0), (0, mdp.num_actions - ACTIONS)])
    tol = jnp.where(question.tol > 0, question.tol, default)
    largest = jnp.where(question.policy > 0, jnp.abs(question.model.rewards), 0).max()
    return (
        jaxdp.stationary(mdp, policy, start, tol=tol),
        jaxdp.long_run(mdp, policy, start, tol=tol * largest)["reward"],
    )


def _exactly(question: Question) -> tuple[Vector, Fraction, Fraction]:
    """The shares, the reward, and the least chance of a step."""
    model = question.model
    matrix, rewards = [[Fraction(0)] * STATES for _ in range(STATES)], [Fraction(0)] * STATES
    for state, options in enumerate(Exact(model, NEARLY_ONE).options):
        if model.terminal[state]:
            matrix[state][state] = Fraction(1)
            continue
        weights = list(map(Fraction, question.policy[state].tolist()))
        for action, (reward, chances) in options.items():
            rewards[state] += weights[action] / sum(weights) * reward
            for successor, chance in chances.items():
                matrix[state][successor] += weights[action] / sum(weights) * chance
    start = list(map(Fraction, question.start.tolist()))
    shares = solve_linear(
        [
            [(s == t) - NEARLY_ONE * matrix[s][t] for s in range(STATES)]
            + [(1 - NEARLY_ONE) * start[t] / sum(start)]
            for t in range(STATES)
        ]
    )
    reward = sum((x * r for x, r in zip(shares, rewards, strict=True)), Fraction(0))
    return shares, reward, min(chance for row in matrix for chance in row if chance)


def trial(form: str, precision: str, method: str) -> Callable[[int], tuple[str, str]]:
    """A function from a seed to the outcome's name and a broken promise, if there is one."""
    default = 1e-6 if precision == "float64" else 1e-3
    run = jax.jit(lambda question: answer(question, form, default, method))

    def one(seed: int) -> tuple[str, str]:
        question = ask(seed)
        with jax.enable_x64(precision == "float64"):
            shares, reward = jax.device_get(run(jax.tree.map(np.asarray, question)))
        true_shares, true_reward, least_chance = _exactly(question)
        tol = Fraction(question.tol or default)
        largest = Fraction(np.abs(question.model.rewards[question.policy > 0]).max())
        faults = []
        if not np.isnan(shares).any():
            pairs = zip(shares.tolist(), true_shares, strict=True)
            if (error := sum(abs(Fraction(x) - truth) for x, truth in pairs)) > tol:
                faults.append(f"the shares are off by {float(error):.2e}")
        # The allowance is for the limit in the discount.
        allowed = (tol + Fraction(1, 10**35)) * largest
        if not np.isnan(reward) and (error := abs(Fraction(float(reward)) - true_reward)) > allowed:
            faults.append(f"the reward is off by {float(error / largest):.2e} of the largest")
        refused = np.isnan(shares).any() or np.isnan(reward)
        ordinary = precision == "float64" and tol >= 1e-6 and least_chance >= _ORDINARY_CHANCE
        if refused and ordinary and method != "short":
            faults.append("of an ordinary model")
        return "ILL_CONDITIONED" if refused else "CONVERGED", "; ".join(faults)

    return one
