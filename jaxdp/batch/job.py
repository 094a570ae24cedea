"""One variant's work, from parameters to results, as a traced program."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, Shaped

from jaxdp.backend import is_traced, spelled
from jaxdp.backend.arrays import working_dtype
from jaxdp.backend.program import Program
from jaxdp.backend.shapes import AnyArray, Numbers
from jaxdp.backend.signatures import signature_of
from jaxdp.batch.keywords import Keywords, declared_static
from jaxdp.batch.plan import Column, Plan
from jaxdp.model import MDP, Status, flag
from jaxdp.model.names import defaults_of, split_key
from jaxdp.solver.solution import Solution

KEEPABLE = ("value", "action", "policy")
RESERVED = (*KEEPABLE, "error_bound", "converged", "status", "steps", "gain")
#: A program may have this among its results. If it is true, the variant is run once more.
AGAIN = "run/again"

#: One variant's parameters or results by name, inside a trace.
type Traced = dict[str, Shaped[Array, "..."]]
#: From a variant's inputs and what the one before it left, to its results and what it leaves.
type Step = Callable[[Traced, PyTree], tuple[Traced, PyTree]]


class Recipe(NamedTuple):
    """What to do for each variant. The fields are `sweep`'s arguments."""

    build: Callable[..., MDP]
    solve: Callable[..., Solution]
    measure: Callable[[MDP, Solution, dict[str, Any]], Mapping[str, Numbers]] | None
    keep: tuple[str, ...]

    def solution(self, mdp: MDP, keywords: Keywords, **starts: AnyArray) -> Solution:
        """`solve` gets the variant's parameters too, if it asks for `params`."""
        if "params" in signature_of(self.solve).parameters:
            return self.solve(mdp, params=defaults_of(self.build) | keywords, **starts)
        return self.solve(mdp, **starts)


class Job:
    """The work for the variants that share `row`'s static parameters."""

    #: The names of each result's dimensions.
    dims: dict[str, tuple[str, ...]]
    #: If actions are text, the program gives their indices.
    action_names: tuple[str, ...] | None
    #: The model's states, and those times its actions.
    num_states: int
    pairs: int
    #: Whether `solve` takes a start, and gives discounted values of a model that never ends.
    may_start_warm: bool

    def __init__(self, recipe: Recipe, plan: Plan, row: int) -> None:
        self.recipe, self.row, self._plan, self._values = recipe, row, plan, plan.values_at(row)
        self.inputs = {column.key: _traced_type(plan, column) for column in plan.traced}
        self._trace(lambda traced, _: (self._run(traced), None), None)
        #: The labels along each state axis.
        self.labels = {
            axis: self._computed_labels(axis) if labels is None else np.asarray(labels)
            for axis, labels in self._known_labels.items()
        }

    def _trace(self, run: Step, memory: PyTree) -> None:
        self.program, (self.results, self.memory) = Program.trace(run, self.inputs, memory)

    def with_program(
        self, run: Step, inputs: dict[str, jax.ShapeDtypeStruct], memory: PyTree = None
    ) -> Job:
        """A job for the same variants that does `run`, with further inputs, and a memory of these
        types that starts as zeros."""
        job = copy.copy(self)
        job.inputs = self.inputs | inputs
        job._trace(run, memory)
        return job

    def solve_takes(self, name: str) -> bool:
        """Whether the recipe's `solve` has this optional parameter, and leaves it open."""
        parameter = signature_of(self.recipe.solve).parameters.get(name)
        return parameter is not None and parameter.default is None

    def model(self, traced: Traced) -> tuple[MDP, Keywords]:
        """The model for these parameters, and the keywords that built it."""
        keywords = self._plan.keywords(self._values | {key: traced[key] for key in self.inputs})
        try:
            mdp = self.recipe.build(**keywords)
        except jax.errors.JAXTypeError as error:
            raise ValueError(
                f"build needs the value of a traced parameter ({', '.join(traced)}); "
                + spelled("write it with jax.numpy, or name the parameter in {static}")
            ) from error
        if not isinstance(mdp, MDP):
            raise ValueError(f"build must return a jaxdp.MDP, not {type(mdp).__name__}")
        return mdp, keywords

    def _run(self, traced: Traced) -> Traced:
        """Tracing this also records what the job needs to know of the model."""
        mdp, keywords = self.model(traced)
        solution = self.recipe.solution(mdp, keywords)
        if not isinstance(solution, Solution):
            raise ValueError(f"solve must return a Solution, not {type(solution).__name__}")
        results = self.results_of(mdp, solution, keywords)
        self.dims = {name: _dims(name, x.shape, mdp, solution) for name, x in results.items()}
        self.pairs, self.action_names = mdp.num_states * mdp.num_actions, solution.action_names
        endless, plain = mdp.facts.episodic is None, solution.values.shape == mdp.shape
        plain &= type(solution) is Solution
        discounted = mdp.discount is not None and solution.gain is None
        self.may_start_warm = (
            endless and plain and discounted and self.solve_takes("initial_values")
        )
        self.num_states = mdp.num_states
        self._known_labels = {axis: None if is_traced(x) else x for axis, x in mdp.states.items()}
        return results

    def results_of(self, mdp: MDP, solution: Solution, keywords: Keywords) -> Traced:
        """What is kept of a solution, its measures, and its status."""
        action = solution.policy if solution.action_names else jnp.asarray(solution.action)
        kept = {"value": solution.values, "action": action, "policy": solution.policy}
        measures, status = self._measures(mdp, solution, keywords), solution.status
        for amount in measures.values():
            status = flag((status == 0) & jnp.isnan(amount).any(), Status.NAN_MEASURE, status)
        results = {name: kept[name] for name in self.recipe.keep} | measures
        if taken := measures.keys() & solution._figures().keys():
            raise ValueError(f"measure cannot return {taken.pop()!r}: the sweep uses that name")
        results |= solution._figures()
        results |= {"error_bound": solution.error_bound, "steps": solution.steps}
        return results | {"converged": status == 0, "status": status}

    def _measures(self, mdp: MDP, solution: Solution, keywords: Keywords) -> Traced:
        if self.recipe.measure is None:
            return {}
        measures = self.recipe.measure(mdp, solution, defaults_of(self.recipe.build) | keywords)
        if not isinstance(measures, dict) or not all(isinstance(name, str) for name in measures):
            raise ValueError("measure must return a dict from names to arrays")
        if taken := [name for name in measures if name in RESERVED]:
            raise ValueError(f"measure cannot return {taken[0]!r}: the sweep uses that name")
        # As floats, so that a failed variant's can be NaN.
        floats = {name: jnp.asarray(amount, working_dtype()) for name, amount in measures.items()}
        failed = jnp.isnan(solution.values.ravel()[0])
        return {name: jnp.where(failed, jnp.nan, amount) for name, amount in floats.items()}

    def _computed_labels(self, axis: str) -> np.ndarray:
        """Labels that `build` makes with JAX; or positions, if they differ by variant."""

        def labels(traced: Traced) -> AnyArray:
            return self.model(traced)[0].states[axis]

        one = {key: np.asarray([self._values[key]], x.dtype) for key, x in self.inputs.items()}
        try:
            return np.asarray(jax.jit(jax.vmap(labels, out_axes=None, axis_size=1))(one))
        except ValueError:
            return np.arange(len(jax.eval_shape(labels, self.inputs)))


def _dims(name: str, shape: tuple[int, ...], mdp: MDP, solution: Solution) -> tuple[str, ...]:
    """The names of a result's dimensions."""
    if name in KEEPABLE:
        timed = solution.values.ndim > len(mdp.shape)
        time = ["time" if name == "value" else "step"] if timed else []
        return (*time, *mdp.space.names, "action_part")[: len(shape)]
    by_state = mdp.space.names if shape[: len(mdp.shape)] == mdp.shape else ()
    return (*by_state, *(f"{name}_{i}" for i in range(len(shape) - len(by_state))))


def _traced_type(plan: Plan, column: Column) -> jax.ShapeDtypeStruct:
    """Integers stay integers, unless the parameter is known to be real: then `[1, 2]` and
    `[1.5, 2.5]` share a compilation."""
    defaults = jax.tree.leaves(defaults_of(plan.build).get(split_key(column.key)[0]))
    real = declared_static(plan.build) is not None or any(isinstance(x, float) for x in defaults)
    if real or column.values.dtype.kind == "f":
        return jax.ShapeDtypeStruct(column.values.shape[1:], working_dtype())
    whole = jax.dtypes.canonicalize_dtype(np.int64)
    if (column.values.astype(whole) != column.values).any():
        raise ValueError(f"{column.key} has values that do not fit {whole}; pass floats")
    return jax.ShapeDtypeStruct(column.values.shape[1:], whole)
