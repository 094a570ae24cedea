"""Solve awkward models in one setting, and hold each answer to the promise."""

import collections
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxdp
from jaxdp import Status
from scripts.awkward import chains, decisions, structure
from scripts.awkward.exact import NEARLY_ONE, UNBOUNDED, Exact
from scripts.awkward.models import ACTIONS, Model, build, generate, tuned

CRITERIA = (
    "discounted",
    "total",
    "average",
    "finite",
    "soft",
    "long_run",
    *structure.CRITERIA,
    *decisions.CRITERIA,
)
#: The forms whose entries can be read one at a time; all but the first are sparse.
_STORED = ("dense", "sparse", "scipy", "table")
METHODS = {
    "default": None,
    "policy": jaxdp.PolicyIteration(),
    "modified": jaxdp.ModifiedPolicyIteration(),
    "value": jaxdp.ValueIteration(),
    "in_place": jaxdp.ValueIteration(in_place=True),
}
#: Methods whose work grows with the horizon get this many steps, and may fail loudly there.
_SLOW, _SLOW_STEPS = ("modified", "value", "in_place"), 100_000


class Setting(NamedTuple):
    criterion: str
    form: str
    method: str
    precision: str

    @property
    def exists(self) -> bool:
        """See `tuned` for the methods "narrow" and "short"."""
        if self.criterion in decisions.CRITERIA:
            return self.method == "default" and decisions.exists(self.criterion, self.form)
        if self.method == "short":
            return self.criterion in ("discounted", "total", "long_run")
        if self.method in structure.ORDERED:
            return self.form in _STORED and self.criterion in structure.CRITERIA[:3]
        if self.method == "narrow":
            return self.form in _STORED[1:] and self.criterion in (
                "discounted",
                "total",
                "average",
                "long_run",
            )
        return self.method == "default" or self.criterion in (
            "discounted",
            "total",
            "average",
            "soft",
        )


def run(setting: Setting, seeds: Iterable[int]) -> tuple[collections.Counter[str], list[str]]:
    """How many ended in each status, and a line for each broken promise."""
    if setting.criterion == "long_run":
        trial = chains.trial(setting.form, setting.precision, setting.method)
    elif setting.criterion in decisions.CRITERIA:
        trial = decisions.trial(setting.criterion, setting.form, setting.precision)
    elif setting.criterion in structure.CRITERIA:
        trial = structure.trial(*setting)
    else:
        trial = _trial(setting)
    statuses, faults = collections.Counter[str](), []
    for seed in seeds:
        status, fault = trial(seed)
        statuses[status] += 1
        if fault:
            faults.append(f"{' '.join(setting)}, seed {seed}: {status}, {fault}")
    return statuses, faults


def _trial(setting: Setting) -> Callable[[int], tuple[str, str]]:
    """A function from a seed to the status's name and a broken promise, if there is one."""

    @jax.jit
    def solve(model: Model) -> jaxdp.Solution:
        mdp = build(model, setting.form, 1.0 if setting.criterion == "total" else model.discount)
        mdp = tuned(mdp, setting.method)
        if setting.criterion == "finite":
            return jaxdp.solve_finite(mdp, 5)
        solver = jaxdp.solve_average if setting.criterion == "average" else jaxdp.solve
        return solver(
            mdp._with(continuing=True),
            METHODS.get(setting.method),
            max_steps=_SLOW_STEPS if setting.method in _SLOW else None,
            temperature=model.temperature if setting.criterion == "soft" else None,
        )

    def one(seed: int) -> tuple[str, str]:
        model = generate(seed, setting.criterion)
        with jax.enable_x64(setting.precision == "float64"):
            solution = jax.device_get(solve(jax.tree.map(np.asarray, model)))
        status = Status(int(solution.status))
        if status and setting.method == "short":
            return status.name, ""
        return status.name, (_check_refusal if status else _check_answer)(setting, model, solution)

    return one


def _exact(setting: Setting, model: Model, bonus: Any = 0) -> Exact:
    limit = setting.criterion in ("total", "average")
    return Exact(model, NEARLY_ONE if limit else Fraction(model.discount), Fraction(bonus))


def _check_answer(setting: Setting, model: Model, solution: Any) -> str:
    exact, found = _exact(setting, model), np.ravel(solution.values)
    policy = solution.policy.tolist()
    chosen = np.take_along_axis(model.rewards, np.atleast_2d(policy).T, 1)
    if np.isinf(chosen[~model.terminal]).any():
        return "a forbidden action"
    if setting.criterion == "finite":
        best, earned = exact.induction(policy)
    elif setting.criterion == "soft":
        best, earned = exact.soft_optimum(
            Fraction(model.temperature), solution.log_probabilities[:, :ACTIONS].tolist()
        )
    else:
        best, earned = exact.optimum(policy)
    if setting.criterion == "average":
        best, earned = ([x * (1 - NEARLY_ONE) for x in vector] for vector in (best, earned))
        found = np.full(len(best), solution.gain)
    doomed = found == -np.inf
    if any(truth > -UNBOUNDED for truth in np.array(best)[doomed]):
        return "a finite value is given as -inf"
    found, best, earned = (np.array(x)[~doomed] for x in (found, best, earned))
    # The allowance is for the limit in the discount, and is far below any bound but 0.
    bound = Fraction(float(solution.error_bound)) + Fraction(1, 10**35)
    error = max(abs(Fraction(x) - truth) for x, truth in zip(found.tolist(), best, strict=True))
    loss = max(truth - x for truth, x in zip(best, earned, strict=True))
    if error > bound or loss > 2 * bound:
        return f"error {float(error):.2e}, loss {float(loss):.2e}, bound {float(bound):.2e}"
    return ""


def _check_refusal(setting: Setting, model: Model, solution: Any) -> str:
    """A refusal must be true; and in float64 it must have a cause in the model."""
    status, start = Status(int(solution.status)), [0] * len(model.rewards)
    if setting.criterion == "average":
        best = _exact(setting, model).optimum(start)[0]
        spread, gain = max(best) - min(best), abs(best[0]) * (1 - NEARLY_ONE)
        if spread > UNBOUNDED:
            return ""
        if status is Status.MULTICHAIN:
            return "but the gains are equal"
        # A huge penalty that must be paid on the way drowns the gain in its rounding.
        amounts = np.abs(model.rewards[model.rewards != 0])
        usual = amounts[amounts < 1e8 * amounts.min(initial=1e9)].max(initial=0)
        if spread > 1e10 * max(gain, usual):
            return ""
    if setting.precision == "float32" and status is not Status.UNBOUNDED:
        return "" if status < Status.NO_ACTION or model.discount > 1 - 1e-7 else "of a valid model"
    if status is Status.MAX_STEPS and setting.method in _SLOW and setting.criterion != "total":
        return "" if model.discount > 0.9991 else "at a modest discount"
    if setting.criterion != "total":
        return "of an ordinary model"

    exact = _exact(setting, model)
    best = exact.optimum(start)[0]
    counting = _exact(
        setting,
        model._replace(rewards=np.ones_like(model.rewards), terminal_values=[0] * len(best)),
    )
    lengths = counting.values_of([{action: Fraction(1)} for action in exact.optimal_policy])
    if status is not Status.UNBOUNDED and any(1e10 < length < UNBOUNDED for length in lengths):
        return ""  # Episodes so long that a rounding at each step is too much.
    sizes = [abs(x) for x in best]
    running = [x for x, ends in zip(best, model.terminal, strict=True) if not ends]
    no_answer = max(best) > UNBOUNDED or max(running, default=0) < -UNBOUNDED
    if no_answer and (solution.culprit < 0 or sizes[int(solution.culprit)] > UNBOUNDED):
        return ""
    # A loop whose rewards cancel has no total; the least bonus makes it unbounded.
    finite = max((size for size in sizes if size < UNBOUNDED), default=0)
    bonus = (
        max(finite, Fraction(np.abs(model.rewards[model.rewards != 0]).min(initial=1e9))) / 10**11
    )
    more, less = (_exact(setting, model, change).optimum(start)[0] for change in (bonus, -bonus))
    hopeless = all(x < -UNBOUNDED for x, ends in zip(less, model.terminal, strict=True) if not ends)
    return "" if max(more) > UNBOUNDED or hopeless else "of an ordinary model"
