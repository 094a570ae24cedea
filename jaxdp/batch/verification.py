"""Checking results that another program stored against today's model.

A stored variant is *confirmed*, and reused; or *contradicted*, so that the store belongs to a
different sweep; or neither, and solved again: an old failure, or a result at another tolerance.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Device, lax
from jaxtyping import Array, Bool, Float, Int
lazy import chex

from jaxdp.backend.arrays import finite_norm
from jaxdp.backend.shapes import Condition
from jaxdp.batch.engine import Engine
from jaxdp.batch.job import Job, Traced
from jaxdp.batch.plan import Arrays, Chunk, Rows
from jaxdp.bellman import Bellman
from jaxdp.model import MDP, Status
from jaxdp.solver.solution import Solution

#: Bounds within this factor of each other count as the same accuracy.
_SAME_ACCURACY = 4
#: A result with no bound of its own contradicts another that differs by this share of its size.
_CLEARLY_DIFFERENT = 1e-3
#: Rounding may move a result, and a bound, by these powers of the machine epsilon, and an action's
#: value by this many epsilons; all relative to the largest entry.
_RESULT_ROUNDING, _BOUND_ROUNDING, _TIE_ROUNDING = 0.6, 0.75, 16

#: Results, and the fields of `Solution` that they come from.
_FIELDS = {"value": "values", "gain": "gain", "error_bound": "error_bound", "steps": "steps"}
#: A check's further results. No result of a stored sweep has a "/" in its name.
#: - gap: how far a stored action's value is below the best, where today's action is another; NaN
#:   if that cannot be computed.
#: - may_loop: whether tied actions could form a loop that never ends, as they can at discount 1.
#: - scale: the largest of today's values, in size.
_GAP, _MAY_LOOP, _SCALE = "check/gap", "check/may_loop", "check/scale"

type Verdicts = Bool[np.ndarray, " variants"]


class Contradiction(Exception):
    """A stored result is wrong for today's model."""


class Finding(NamedTuple):
    """About one result, for each variant."""

    confirmed: Verdicts
    contradicted: Verdicts


class Verifier:
    """Traces the checks, so make it in the thread whose JAX settings are the caller's."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._checks = engine, {}
        for group, job in engine.jobs.items():
            stored = [name for name in (*_FIELDS, "action", "policy") if name in job.results]
            inputs = {name: job.results[name] for name in stored}  # No parameter is named so.
            self._checks[group] = job.with_program(functools.partial(_check, job), inputs)

    def confirms(self, chunk: Chunk, stored: Arrays, checksummed: bool, device: Device) -> bool:
        """Whether every variant of the chunk can be reused. Raises `Contradiction`."""
        try:
            return self._confirms(chunk.rows, stored, device)
        except Contradiction:
            if checksummed:
                raise
        # Only floats are stored uncompressed, so only they can be zeroed and still be read. If
        # today's numbers in place of the zeros end the contradiction, it was damage.
        today = self._engine.solve(chunk.rows, device)
        mended = {
            name: np.where(array == 0, today[name], array) if array.dtype.kind == "f" else array
            for name, array in stored.items()
        }
        self._confirms(chunk.rows, mended, device)
        return False

    def _confirms(self, rows: Rows, stored: Arrays, device: Device) -> bool:
        engine, converged = self._engine, stored["status"] == Status.CONVERGED
        if count := int(converged.sum()):
            old = {name: array[converged] for name, array in stored.items()}
            extra = {name: np.empty(count) for name in (_GAP, _MAY_LOOP, _SCALE)}
            new = engine.layout.blank(count) | extra
            findings = _compare(old, engine.fill(new, rows[converged], device, self._checks, old))
            for name, finding in findings.items():
                if finding.contradicted.any():
                    where = engine.plan.describe(int(rows[converged][finding.contradicted][0]))
                    raise Contradiction(
                        f"its model, solver or measure differs: the stored {name} of {where} "
                        "is not what this sweep finds"
                    )
            if not all(finding.confirmed.all() for finding in findings.values()):
                return False
        if converged.all():
            return True
        # A failure proves nothing about its model. It stands only if it happens again.
        new = engine.solve(rows[~converged], device)
        return all(_equal(array[~converged], new[name]).all() for name, array in stored.items())


def _check(job: Job, inputs: Traced, memory: None) -> tuple[Traced, None]:
    """The job's results, given a variant's stored results as well as its parameters.

    If `solve` takes a start, it starts from them, and one backup usually certifies them. The
    values, gain, bound and status are today's. The measures and action labels are computed from the
    stored solution, so they do not depend on how ties were broken.
    """
    mdp, keywords = job.model(inputs)
    stored = {name: array for name, array in inputs.items() if name in job.results}
    policy = stored.get("policy", stored.get("action"))
    if policy is not None and "policy" not in stored and not job.action_names:
        policy = mdp.action_index(policy)
    today = job.recipe.solution(mdp, keywords, **_warm_start(job, stored.get("value"), policy))

    fields = {name: field for name, field in _FIELDS.items() if name in stored}
    old = today._with(**{field: stored[name] for name, field in fields.items()})
    if policy is not None:
        old = old._with(policy=policy)
        if today.numeric_action is not None:
            labels = mdp.action_labels.at(jnp.maximum(policy, 0))
            old = old._with(numeric_action=labels.astype(today.numeric_action.dtype))
    results = job.results_of(mdp, old, keywords) | _compare_policies(mdp, today, policy)
    return results | {name: getattr(today, field) for name, field in fields.items()}, None


def _warm_start(
    job: Job, values: Float[Array, "..."] | None, policy: Int[Array, "..."] | None
) -> Traced:
    """The arguments that make `solve` start from the stored solution, if it takes them."""
    # Another start can break ties another way, which only a stored policy hides from a measure.
    ties_matter = policy is None and job.recipe.measure is not None
    if values is None or "time" in job.dims["value"] or ties_matter:
        return {}
    return {
        name: start
        for name, start in {"initial_values": values, "initial_policy": policy}.items()
        if start is not None and job.solve_takes(name)
    }


def _compare_policies(mdp: MDP, today: Solution, policy: Int[Array, "..."] | None) -> Traced:
    """How the stored policy fares in the states where today's takes another action."""
    scale, average = finite_norm(today.values), today.gain is not None
    if policy is None:
        return {_GAP: jnp.zeros_like(scale), _MAY_LOOP: jnp.array(False), _SCALE: scale}
    chex.assert_equal_shape([policy, today.policy])
    # One row for each step of a finite horizon, and otherwise one in all.
    differs = (policy != today.policy).reshape(-1, mdp.num_states)
    undiscounted: Condition
    if mdp.discount is None and not average:  # `solve` chose the discount.
        gaps, undiscounted = jnp.full(differs.shape, jnp.nan, scale.dtype), True
    else:
        values = jnp.maximum(today.values, jnp.finfo(scale.dtype).min / 4).reshape(
            -1, mdp.num_states
        )
        model, length = mdp._per_unit_of_time() if average else (mdp, None)
        values = values if length is None else values / length
        steps = values[-len(differs) :], policy.reshape(differs.shape).astype(jnp.int32)
        bellman = Bellman.of(model, risk=today.risk)
        gaps = lax.map(lambda step: bellman.backup(step[0], step[1], jnp.inf).gap, steps)
        undiscounted = bellman.greatest_discount >= 1
        undiscounted &= not average and len(values) == 1
    gap = jnp.where(differs, gaps, 0).max()
    return {_GAP: gap, _MAY_LOOP: differs.any() & undiscounted, _SCALE: scale}


def _compare(old: Arrays, new: Arrays) -> dict[str, Finding]:
    """A finding for each result of variants that were stored as converged."""
    old_bound, new_bound = old["error_bound"].astype(float), new["error_bound"].astype(float)
    slack, epsilon = old_bound + new_bound, float(np.finfo(old["error_bound"].dtype).eps)
    certified, scale = "gain" if "gain" in old else "value", new[_SCALE]
    findings = {}
    for name in ["status", *(name for name in old if name not in ("error_bound", "steps"))]:
        if old[name].dtype.kind != "f":
            same = np.asarray(_equal(old[name], new[name]).all(1))
            findings[name] = Finding(same, ~same)
            continue
        distance, size = _distance(old[name], new[name])
        close = far = slack
        if name != certified:
            # Relative values move by about the gain's error in each backup; a measure need not.
            close = epsilon**_RESULT_ROUNDING * size + (2 * slack if name == "value" else 0)
            far = _CLEARLY_DIFFERENT * size + 2 * slack
        findings[name] = Finding(distance <= close, distance > far)

    tied = new[_GAP] <= 2 * slack + _TIE_ROUNDING * epsilon * scale
    worse = new[_GAP] > 2 * slack + _CLEARLY_DIFFERENT * scale
    findings["choice of actions"] = Finding(tied & (new[_MAY_LOOP] == 0), worse)

    # A much looser check does not vouch for the stored bound. A much tighter one that took more
    # than a backup suggests that the stored variant misses today's tolerance.
    rounding = np.where(old_bound > 0, epsilon**_BOUND_ROUNDING * scale, 0)
    vouched = new_bound <= _SAME_ACCURACY * old_bound + rounding
    accurate = (new["steps"] <= 1) | (old_bound <= _SAME_ACCURACY * new_bound + rounding)
    findings["error_bound"] = Finding(vouched & accurate, np.zeros_like(vouched))
    return findings


def _equal(old: np.ndarray, new: np.ndarray) -> Bool[np.ndarray, "variants entries"]:
    """NaN equals NaN."""
    return ((old == new) | ((old != old) & (new != new))).reshape(len(old), -1)


def _distance(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each variant: the largest difference, and the size of the largest finite entry."""
    equal = _equal(old, new)
    old, new = old.reshape(equal.shape), new.reshape(equal.shape)
    with np.errstate(invalid="ignore", over="ignore"):
        difference = np.where(equal, 0, np.abs(old.astype(float) - new))
    distance = np.where(np.isnan(difference), np.inf, difference).max(1, initial=0)
    return distance, np.abs(new).max(1, initial=0, where=np.isfinite(new))
