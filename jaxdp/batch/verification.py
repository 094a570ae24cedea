"""Checking results that another program stored against today's model.

A stored variant is *confirmed*, and reused; or *contradicted*, so that the store belongs to a
different sweep; or neither, and solved again: an old failure, or a result at another tolerance.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdp.batch.engine import Runner
from jaxdp.batch.job import Job, Recipe
from jaxdp.batch.layout import Layout
from jaxdp.batch.plan import Chunk, Plan
from jaxdp.bellman.operator import Bellman
from jaxdp.model.mdp import MDP
from jaxdp.model.status import Status
from jaxdp.solver.solution import Solution

#: Results by name, each with a leading axis over variants.
Arrays = dict[str, np.ndarray]

#: Bounds within this factor of each other count as the same accuracy.
_SAME_ACCURACY = 4
#: A result with no bound of its own contradicts another that differs by this share of its size.
_CLEARLY_DIFFERENT = 1e-3
_SOLUTION_FIELDS = {
    "value": "values",
    "gain": "gain",
    "error_bound": "error_bound",
    "steps": "steps",
}


class Contradiction(Exception):
    """A stored result is wrong for today's model."""


class PolicyReport(NamedTuple):
    """How the stored policy fares in the states where today's takes another action."""

    #: The most that an action's value is below the best; NaN if that cannot be computed.
    gap: Any
    #: Whether tied actions could be a loop that never ends, as they can at discount 1.
    may_loop: Any
    #: The largest of today's values, in size.
    scale: Any


class Check(Job):
    """`job`, given a variant's stored results as well as its parameters.

    If `solve` takes a start, it starts from them, and one backup usually certifies them. The
    values, gain, bound and status are today's. The measures and action labels are computed from the
    stored solution, so they do not depend on how ties were broken.
    """

    def __init__(self, recipe: Recipe, plan: Plan, job: Job) -> None:
        names = [name for name in (*_SOLUTION_FIELDS, "action", "policy") if name in job.results]
        self._stored = {name: job.results[name] for name in names}
        self._timed = "time" in job.dims.get("value", ())
        self._job = job
        super().__init__(recipe, plan, job.row)

    def _input_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        return self._job.inputs | {f"stored/{name}": x for name, x in self._stored.items()}

    def _compute_labels(self) -> None:
        self.labels = self._job.labels

    def stored_inputs(self, layout: Layout, stored: Arrays, rows: np.ndarray) -> Arrays:
        found = {name: stored[name][layout.index(name, rows, self._job)] for name in self._stored}
        if self.action_names and "action" in found:
            indices = {label: index for index, label in enumerate(self.action_names)}
            find = np.vectorize(lambda label: indices.get(label, -1), otypes=[np.int32])
            found["action"] = find(found["action"])
        return {f"stored/{name}": array for name, array in found.items()}

    def _run(self, traced: dict[str, Any]) -> dict[str, Any]:
        mdp, keywords = self._model({key: traced[key] for key in self._job.inputs})
        stored = {name: traced[f"stored/{name}"] for name in self._stored}
        policy = stored.get("policy", stored.get("action"))
        if policy is not None and "policy" not in stored and not self._job.action_names:
            policy = mdp.action_index(policy)
        today = self._recipe.solve(mdp, **self._start(stored.get("value"), policy))

        fields = {field: stored[name] for name, field in _SOLUTION_FIELDS.items() if name in stored}
        if policy is not None:
            fields["policy"] = policy
            if today.numeric_action is not None:
                labels = mdp.action_labels.at(jnp.maximum(policy, 0))
                fields["numeric_action"] = labels.astype(today.numeric_action.dtype)
        results = self._results(mdp, today._with(**fields), keywords)
        for name in stored.keys() & _SOLUTION_FIELDS.keys():
            results[name] = getattr(today, _SOLUTION_FIELDS[name])
        # No result of a stored sweep has a "/" in its name.
        report = _report(mdp, today, policy)._asdict()
        return results | {f"report/{name}": entry for name, entry in report.items()}

    def _start(self, values: Array | None, policy: Array | None) -> dict[str, Array]:
        """The arguments that make `solve` start from the stored solution, if it takes them."""
        # Another start can break ties another way, which only a stored policy hides from a measure.
        if values is None or self._timed or (policy is None and self._recipe.measure is not None):
            return {}
        parameters = inspect.signature(self._recipe.solve).parameters
        return {
            name: start
            for name, start in {"initial_values": values, "initial_policy": policy}.items()
            if start is not None and name in parameters and parameters[name].default is None
        }


def _report(mdp: MDP, today: Solution, policy: Array | None) -> PolicyReport:
    scale, average = jnp.abs(today.values).max(), today.gain is not None
    if policy is None:
        return PolicyReport(jnp.zeros_like(scale), jnp.array(False), scale)
    differs = (policy != today.policy).reshape(-1, mdp.num_states)
    if mdp.discount is None and not average:  # `solve` chose the discount.
        return PolicyReport(jnp.where(differs.any(), jnp.nan, 0 * scale), differs.any(), scale)
    bellman = Bellman.of(mdp._with(discount=None) if average else mdp, risk=today.risk)
    # One row for each step of a finite horizon, and otherwise one in all.
    values = today.values.reshape(-1, mdp.num_states)
    steps = values[-len(differs) :], policy.reshape(differs.shape).astype(jnp.int32)
    gaps = lax.map(lambda step: bellman.backup(step[0], step[1], jnp.inf).gap, steps)
    may_loop = differs.any() & (bellman.discount == 1) & (not average and len(values) == 1)
    return PolicyReport(jnp.where(differs, gaps, 0).max(), may_loop, scale)


class Verifier:
    """`runner` and `fill` are the sweep's own ways to run a job, and to solve rows of the plan."""

    def __init__(
        self,
        recipe: Recipe,
        layout: Layout,
        jobs: dict[int, Job],
        runner: Callable[[Job, Any], Runner],
        fill: Callable[[Arrays, np.ndarray, Any], None],
    ) -> None:
        self._recipe, self._layout, self._plan, self._jobs = recipe, layout, layout.plan, jobs
        self._runner, self._fill = runner, fill
        self._checks: dict[int, Check] = {}

    def trace(self) -> None:
        """Call this before `confirms`, in the thread whose JAX settings are the caller's."""
        self._checks = self._checks or {
            group: Check(self._recipe, self._plan, job) for group, job in self._jobs.items()
        }

    def confirms(self, chunk: Chunk, stored: Arrays, checksummed: bool, device: Any) -> bool:
        """Whether every variant of the chunk can be reused. Raises `Contradiction`."""
        rows = np.arange(chunk.start, chunk.stop)
        try:
            return self._confirms(rows, stored, device)
        except Contradiction:
            if checksummed:
                raise
        # Only floats are stored bare, so only they can be zeroed and still be read. If today's
        # numbers in place of the zeros end the contradiction, it was damage.
        today = self._solved(rows, device)
        mended = {
            name: np.where(array == 0, today[name], array) if array.dtype.kind == "f" else array
            for name, array in stored.items()
        }
        self._confirms(rows, mended, device)
        return False

    def _solved(self, rows: np.ndarray, device: Any) -> Arrays:
        arrays = self._layout.blank(len(rows))
        self._fill(arrays, rows, device)
        return arrays

    def _confirms(self, rows: np.ndarray, stored: Arrays, device: Any) -> bool:
        converged, confirmed = stored["status"] == Status.CONVERGED, True
        if converged.any():
            old = {name: array[converged] for name, array in stored.items()}
            findings = _compare(old, *self._checked(rows[converged], old, device))
            for name, finding in findings.items():
                if finding.contradicted.any():
                    where = self._plan.describe(int(rows[converged][finding.contradicted][0]))
                    raise Contradiction(
                        f"its model, solver or measure differs: the stored {name} of {where} "
                        "is not what this sweep finds"
                    )
            confirmed = all(finding.confirmed.all() for finding in findings.values())
        if confirmed and not converged.all():
            # A failure proves nothing about its model. It stands only if it happens again.
            old = {name: array[~converged] for name, array in stored.items()}
            new = self._solved(rows[~converged], device)
            confirmed = all(_identical(old[name], new[name]).all() for name in old)
        return confirmed

    def _checked(
        self, rows: np.ndarray, stored: Arrays, device: Any
    ) -> tuple[Arrays, PolicyReport]:
        """What the `Check`s give for these rows."""
        arrays, groups = self._layout.blank(len(rows)), self._plan.group_of(rows)
        report = PolicyReport(*(np.empty(len(rows), kind) for kind in (float, bool, float)))
        for group in np.unique(groups).tolist():
            check, members = self._checks[group], np.flatnonzero(groups == group)
            columns = self._plan.traced_values(rows[members])
            columns |= check.stored_inputs(self._layout, stored, members)
            for part, results in self._runner(check, device)(columns, len(members)):
                self._layout.place(arrays, members[part], self._jobs[group], results)
                for name, column in report._asdict().items():
                    column[members[part]] = results[f"report/{name}"]
        return arrays, report


class Finding(NamedTuple):
    """About one result, for each variant."""

    confirmed: np.ndarray
    contradicted: np.ndarray


def _compare(old: Arrays, new: Arrays, report: PolicyReport) -> dict[str, Finding]:
    """A finding for each result of variants that were stored as converged."""
    old_bound, new_bound = old["error_bound"].astype(float), new["error_bound"].astype(float)
    slack, epsilon = old_bound + new_bound, float(np.finfo(old["error_bound"].dtype).eps)
    certified, never = "gain" if "gain" in old else "value", np.zeros(len(slack), bool)
    findings = {}
    for name in ["status", *(name for name in old if name not in ("error_bound", "steps"))]:
        if old[name].dtype.kind != "f":
            same = _identical(old[name], new[name])
            findings[name] = Finding(same, ~same)
            continue
        distance, size = _distance(old[name], new[name])
        if name == certified:
            findings[name] = Finding(distance <= slack, distance > slack)
        else:
            # Relative values move by about the gain's error in each backup; a measure need not.
            close = epsilon**0.6 * size + (2 * slack if name == "value" else 0)
            far = _CLEARLY_DIFFERENT * size + 2 * slack
            findings[name] = Finding(distance <= close, distance > far)

    tied = report.gap <= 2 * slack + 16 * epsilon * report.scale
    worse = report.gap > 2 * slack + _CLEARLY_DIFFERENT * report.scale
    findings["choice of actions"] = Finding(tied & ~report.may_loop, worse)

    # A much looser check does not vouch for the stored bound. A much tighter one that took more
    # than a backup suggests that the stored variant misses today's tolerance.
    rounding = np.where(old_bound > 0, epsilon**0.75 * report.scale, 0)
    vouched = new_bound <= _SAME_ACCURACY * old_bound + rounding
    accurate = (new["steps"] <= 1) | (old_bound <= _SAME_ACCURACY * new_bound + rounding)
    findings["error_bound"] = Finding(vouched & accurate, never)
    return findings


def _equal_entries(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """`[variants, entries]`, where NaN equals NaN."""
    return ((old == new) | ((old != old) & (new != new))).reshape(len(old), -1)


def _identical(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.asarray(_equal_entries(old, new).all(1))


def _distance(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each variant: the largest difference, and the size of the largest finite entry."""
    equal = _equal_entries(old, new)
    old, new = old.reshape(equal.shape), new.reshape(equal.shape)
    with np.errstate(invalid="ignore", over="ignore"):
        difference = np.where(equal, 0, np.abs(old.astype(float) - new))
    distance = np.where(np.isnan(difference), np.inf, difference).max(1, initial=0)
    return distance, np.abs(new).max(1, initial=0, where=np.isfinite(new))
