"""Hold the solves that use a model's graph to their promise, state by state: `reach`, `must_end`,
`rtol`, and the gain from a start. Each can be forced onto the path that large models take."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxdp
from jaxdp import Status
from jaxdp.criteria.chance import Chance, goal_of
from jaxdp.criteria.ordered import Ordered
from jaxdp.graph.interior import Capacity
from jaxdp.methods import Request
from jaxdp.solver.run import runner
from scripts.awkward.exact import UNBOUNDED, Exact, Vector
from scripts.awkward.models import STATES, Model, build, generate

CRITERIA = ("reach", "must_end", "relative", "multichain")
#: A component at a time, with elimination and without.
ORDERED = ("ordered", "passes")
#: A step that costs `_TOLL` is nothing to a policy that ends, and astronomical to any other.
_NEARLY_ONE, _TOLL = 1 - Fraction(1, 2**600), Fraction(1, 2**300)
_ALLOWANCE = Fraction(1, 10**55)
#: In place of an action that may lead to where no policy ends.
_UNSAFE = -2
_RTOL = {"float64": 1e-6, "float32": 1e-2}


def _question(seed: int, criterion: str) -> Model:
    """For `reach`, the states worth 1 are the goal, and a discount of -1 asks for the least."""
    kind = {"multichain": "average", "relative": ["total", "discounted"][seed % 2]}
    model = generate(seed, kind.get(criterion, "total"))
    if criterion == "reach":
        goal = model.terminal & (np.random.default_rng([seed, 2]).random(STATES) < 0.6)
        model = model._replace(terminal_values=goal * 1.0, discount=(-1.0) ** seed)
    return model


def _solve(model: Model, criterion: str, form: str, method: str, rtol: float, least: bool) -> Any:
    mdp = build(model, form, model.discount if criterion == "relative" else 1.0)
    goal, ends = model.terminal_values > 0, criterion == "must_end"
    if criterion == "multichain":
        return jaxdp.solve_average(mdp, start=jnp.arange(1, STATES + 1) / math.comb(STATES + 1, 2))
    if method not in ORDERED:
        if criterion == "reach":
            return jaxdp.reach(mdp, goal, minimize=least, rtol=rtol)
        return jaxdp.solve(mdp, must_end=ends, rtol=None if ends else rtol)
    mdp, pairs = mdp.for_solving(), STATES * mdp.num_actions
    ordered: Any = Ordered(
        must_end=ends,
        capacity=Capacity(STATES, pairs, pairs * STATES),
        allowance=-np.inf if method == "passes" else 200.0,
        undiscounted=criterion != "relative",
        exact_rewards=criterion == "reach",
    )
    if criterion == "reach":
        mdp, ordered = mdp._with_goal(goal_of(goal, None, least)), Chance(ordered, least)
    return runner(None, Request(rtol=None if ends else rtol), None, None, True)(ordered, mdp)


def trial(
    criterion: str, form: str, method: str, precision: str
) -> Callable[[int], tuple[str, str]]:
    """A function from a seed to the status's name and a broken promise, if there is one."""
    rtol = _RTOL[precision]

    @jax.jit(static_argnums=1)
    def solve(model: Model, least: bool) -> Any:
        solution = _solve(model, criterion, form, method, rtol, least)
        return solution, solution.lower, solution.upper

    def one(seed: int) -> tuple[str, str]:
        model = _question(seed, criterion)
        # A discount that `jit` rounds to 1 reaches the solver as 1, and that is the question.
        is_rounded = method in ORDERED or np.float32(model.discount) == 1
        if is_rounded and precision == "float32" and criterion == "relative":
            model = model._replace(discount=float(np.float32(model.discount)))
        with jax.enable_x64(precision == "float64"):
            solution, lower, upper = jax.device_get(
                solve(jax.tree.map(np.asarray, model), model.discount < 0)
            )
        status = Status(int(solution.status))
        best, earned = _exactly(model, criterion, solution.policy.tolist())
        if status:
            lenient = method in ORDERED or precision == "float32"
            return status.name, _check_refusal(status, model, criterion, best, lenient)
        if np.isinf(model.rewards[np.arange(STATES), solution.policy][~model.terminal]).any():
            return status.name, "a forbidden action"
        relative = rtol if criterion in ("reach", "relative") else None
        return status.name, _check_answer(solution, lower, upper, best, earned, relative)

    return one


def _sure_states(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The states from which some policy surely ends, and the pairs that keep to them."""
    hopeful, possible = np.ones(STATES, bool), model.transitions > 0
    while True:
        safe, found = (model.rewards > -np.inf) & ~possible[:, :, ~hopeful].any(2), model.terminal
        for _ in range(STATES):
            found = found | (hopeful & (safe & possible[:, :, found].any(2)).any(1))
        if (found == hopeful).all():
            return hopeful, safe
        hopeful = found


def _exactly(model: Model, criterion: str, policy: list[int]) -> tuple[Vector, Vector]:
    """The best values or gains, and the policy's. An unbounded one is astronomical."""
    sign, sure = int(math.copysign(1, model.discount)), np.ones(STATES, bool)
    if criterion == "reach":
        rewards = np.where(model.rewards > -np.inf, 0, -np.inf)
        model = model._replace(rewards=rewards, terminal_values=sign * model.terminal_values)
    if criterion == "must_end":
        sure, safe = _sure_states(model)
        rewards = np.where(safe, model.rewards, -np.inf)
        policy = np.where(safe[np.arange(STATES), policy], policy, _UNSAFE).tolist()
        model = model._replace(rewards=rewards, terminal=model.terminal | ~sure)
    discounted = criterion == "relative" and model.discount < 1
    exact = Exact(model, Fraction(model.discount) if discounted else _NEARLY_ONE)
    if criterion == "must_end":
        exact.options = [{a: (r - _TOLL, row) for a, (r, row) in x.items()} for x in exact.options]
    best, earned = exact.optimum(policy)
    scale = 1 - _NEARLY_ONE if criterion == "multichain" else 1
    unsafe = [a == _UNSAFE and not ends for a, ends in zip(policy, model.terminal, strict=True)]
    doomed = Fraction(-(UNBOUNDED**2))
    return (
        [sign * scale * x if ok else doomed for x, ok in zip(best, sure, strict=True)],
        [doomed if bad else sign * scale * x for x, bad in zip(earned, unsafe, strict=True)],
    )


def _check_answer(
    solution: Any, lower: Any, upper: Any, best: Vector, earned: Vector, rtol: float | None
) -> str:
    for state, (low, high) in enumerate(zip(lower.tolist(), upper.tolist(), strict=True)):
        truth = best[state]
        if high == -math.inf:
            if truth > -UNBOUNDED:
                return f"state {state} is worth {float(truth):.2e}, not -inf"
            continue
        if not Fraction(low) - _ALLOWANCE <= truth <= Fraction(high) + _ALLOWANCE:
            return f"state {state} is worth {float(truth)!r}, not {low!r} to {high!r}"
        if abs(truth - earned[state]) > Fraction(high) - Fraction(low) + _ALLOWANCE:
            return (
                f"the policy earns {float(earned[state])!r} in state {state}, not {float(truth)!r}"
            )
        if rtol is not None and high - low > 2.1 * rtol * max(abs(float(truth)), 1e-18):
            return f"state {state} has a bound of {high - low:.2e} for {float(truth):.2e}"
    if solution.gain is not None:
        truth = sum((x * (i + 1) for i, x in enumerate(best)), Fraction(0)) / math.comb(
            STATES + 1, 2
        )
        if (
            abs(Fraction(float(solution.gain)) - truth)
            > Fraction(float(solution.error_bound)) + _ALLOWANCE
        ):
            return f"the gain is {float(truth)!r}, not {solution.gain!r}"
    return ""


def _check_refusal(
    status: Status, model: Model, criterion: str, best: Vector, lenient: bool
) -> str:
    """A refusal must be true. Unless `lenient`, a model with only costs, or none, has no other."""
    running = [x for x, ends in zip(best, model.terminal, strict=True) if not ends]
    unbounded = max(best) > UNBOUNDED or (running and max(running) < -UNBOUNDED)
    rewards = model.rewards[model.rewards > -np.inf]
    mixed = rewards.min() < 0 < rewards.max()
    if status is Status.UNBOUNDED:
        # Where a loop's rewards cancel, rounding decides.
        return "" if unbounded or mixed else "of a model with finite values"
    rare = model.transitions[model.transitions > 0].min() < 1e-3 or (
        model.discount > 0.9999 and model.discount < 1
    )
    extreme = np.abs(rewards).max() > 1e8 * np.abs(rewards[rewards != 0]).min(initial=np.inf)
    # A value that is the difference of larger ones may have no digits left.
    cancels = criterion == "relative" and (
        np.append(rewards, model.terminal_values).min()
        < 0
        < np.append(rewards, model.terminal_values).max()
    )
    excused = rare or (
        criterion != "reach" and (extreme or cancels or (mixed and criterion != "multichain"))
    )
    return "" if lenient or unbounded or excused else "of an ordinary model"
