"""One variant's work, from parameters to results, as a traced program."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdp.backend.arrays import working_dtype
from jaxdp.backend.convert import is_traced
from jaxdp.backend.program import Program
from jaxdp.backend.spelling import spelled
from jaxdp.batch.keywords import declared_static
from jaxdp.batch.plan import Column, Plan
from jaxdp.model.mdp import MDP
from jaxdp.model.names import defaults_of, split_key
from jaxdp.model.status import Status, flag
from jaxdp.solver.solution import Solution

KEEPABLE = ("value", "action", "policy")
RESERVED = (*KEEPABLE, "error_bound", "converged", "status", "steps", "gain")


@dataclasses.dataclass(frozen=True)
class Recipe:
    build: Callable[..., MDP]
    solve: Callable[[MDP], Solution]
    measure: Callable[[MDP, Solution, dict[str, Any]], dict[str, Any]] | None
    keep: tuple[str, ...]


class Job:
    """The work for the variants that share `row`'s static parameters."""

    #: The names of each result's dimensions, and the labels along the state axes.
    dims: dict[str, tuple[str, ...]]
    labels: dict[str, Any]
    #: If actions are text, the program gives their indices.
    action_names: tuple[str, ...] | None
    pairs: int

    def __init__(self, recipe: Recipe, plan: Plan, row: int) -> None:
        self._recipe, self._plan, self.row = recipe, plan, row
        self._values = plan.values_at(row)
        self.inputs = self._input_shapes()
        self.program, self.results = Program.trace(self._run, self.inputs)
        if any(labels is None for labels in self.labels.values()):
            self._compute_labels()

    def _input_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        plan = self._plan
        return {
            column.key: jax.ShapeDtypeStruct(column.values.shape[1:], _traced_type(plan, column))
            for column in plan.traced
        }

    def _model(self, traced: dict[str, Any]) -> tuple[MDP, dict[str, Any]]:
        keywords = self._plan.keywords(self._values | traced)
        try:
            mdp = self._recipe.build(**keywords)
        except jax.errors.JAXTypeError as error:
            raise ValueError(
                f"build needs the value of a traced parameter ({', '.join(traced)}); "
                + spelled("write it with jax.numpy, or name the parameter in {static}")
            ) from error
        if not isinstance(mdp, MDP):
            raise ValueError(f"build must return a jaxdp.MDP, not {type(mdp).__name__}")
        return mdp, keywords

    def _run(self, traced: dict[str, Any]) -> dict[str, Any]:
        mdp, keywords = self._model(traced)
        return self._results(mdp, self._recipe.solve(mdp), keywords)

    def _results(self, mdp: MDP, solution: Solution, keywords: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(solution, Solution):
            raise ValueError(f"solve must return a Solution, not {type(solution).__name__}")
        self.pairs = mdp.num_states * mdp.num_actions
        self.action_names = solution.action_names
        self.labels = {k: None if is_traced(v) else np.asarray(v) for k, v in mdp.states.items()}

        action = solution.policy if solution.action_names else solution.action
        kept = {"value": solution.values, "action": action, "policy": solution.policy}
        timed = solution.values.ndim > len(mdp.shape)
        by_step = (*(["step"] if timed else []), *mdp.space.names)
        dims = {
            "value": (*(["time"] if timed else []), *mdp.space.names),
            "action": (*by_step, "action_part")[: action.ndim],
            "policy": by_step,
        }
        results = {name: kept[name] for name in self._recipe.keep}
        measures = self._measure(mdp, solution, keywords)
        status = solution.status
        for name, amount in measures.items():
            status = flag((status == 0) & jnp.isnan(amount).any(), Status.NAN_MEASURE, status)
            by_state = mdp.space.names if amount.shape[: len(mdp.shape)] == mdp.shape else ()
            dims[name] = (*by_state, *(f"{name}_{i}" for i in range(amount.ndim - len(by_state))))
        results |= measures
        if solution.gain is not None:
            results["gain"] = solution.gain
        results |= {"error_bound": solution.error_bound, "steps": solution.steps}
        results |= {"converged": status == 0, "status": status}
        self.dims = {name: dims.get(name, ()) for name in results}
        return results

    def _measure(self, mdp: MDP, solution: Solution, keywords: dict[str, Any]) -> dict[str, Any]:
        if self._recipe.measure is None:
            return {}
        measures = self._recipe.measure(mdp, solution, defaults_of(self._recipe.build) | keywords)
        if not isinstance(measures, dict) or not all(isinstance(name, str) for name in measures):
            raise ValueError("measure must return a dict from names to arrays")
        if taken := [name for name in measures if name in RESERVED]:
            raise ValueError(f"measure cannot return {taken[0]!r}: the sweep uses that name")
        # As floats, so that a failed variant's can be NaN.
        floats = {name: jnp.asarray(amount, working_dtype()) for name, amount in measures.items()}
        failed = jnp.isnan(solution.values.ravel()[0])
        return {name: jnp.where(failed, jnp.nan, amount) for name, amount in floats.items()}

    def _compute_labels(self) -> None:
        """Labels that `build` makes with JAX: evaluate them, unless they differ by variant."""
        one = {key: np.asarray([self._values[key]], x.dtype) for key, x in self.inputs.items()}
        for name in [name for name, labels in self.labels.items() if labels is None]:

            def labels(traced: dict[str, Any], name: str = name) -> Any:
                return self._model(traced)[0].states[name]

            try:
                shared = jax.vmap(labels, out_axes=None, axis_size=1)
                self.labels[name] = np.asarray(jax.jit(shared)(one))
            except ValueError:
                self.labels[name] = np.arange(jax.eval_shape(jax.vmap(labels), one).shape[1])


def _traced_type(plan: Plan, column: Column) -> np.dtype:
    """Integers stay integers, unless the parameter is known to be real: then `[1, 2]` and
    `[1.5, 2.5]` share a compilation."""
    default = defaults_of(plan.build).get(split_key(column.key)[0])
    real = declared_static(plan.build) is not None or any(
        isinstance(x, float) for x in jax.tree.leaves(default)
    )
    if real or column.values.dtype.kind == "f":
        return working_dtype()
    whole = jax.dtypes.canonicalize_dtype(np.int64)
    if (column.values.astype(whole) != column.values).any():
        raise ValueError(f"{column.key} has values that do not fit {whole}; pass floats")
    return whole
