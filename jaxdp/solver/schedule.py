"""Models and policies that change from step to step, and the loop that goes through them."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PyTree

from jaxdp.backend import Record, bounded_jit, is_traced
from jaxdp.backend.arrays import take
from jaxdp.backend.convert import as_array, brief, is_being_traced
from jaxdp.backend.program import Program
from jaxdp.backend.shapes import AnyArray, Indices, Integer
from jaxdp.backend.stack import Stack
from jaxdp.model import MDP, Status
from jaxdp.model.policy import policy_array
from jaxdp.model.several import alike, check_like
from jaxdp.solver import arguments
from jaxdp.solver.solution import PolicyLike, Solution

#: One model for all steps, one for each, or a function of the steps that have elapsed.
type Models = MDP | Sequence[MDP] | Callable[[int], MDP]


class Step(Record, abc.ABC):
    """The body of a loop over time. Its fields are the same at every step."""

    def needs(self, mdp: MDP) -> MDP:
        """The part of a model that it reads."""
        return mdp.for_solving()

    @abc.abstractmethod
    def __call__(self, mdp: MDP, carry: PyTree, given: PyTree) -> tuple[PyTree, PyTree]:
        """The new carry and this step's results, as for `lax.scan`."""


class Schedule:
    """The model at each step. Call `set_length` before `scan`."""

    def __init__(self, models: Models, needs_discount: bool) -> None:
        self._models, self._needs_discount = models, needs_discount
        self._program = _traced(models) if callable(models) else None
        #: How many models were listed, if they were.
        self.count: int | None = None
        if not (isinstance(models, MDP) or callable(models)):
            if not isinstance(models, Sequence) or not models or not isinstance(models[0], MDP):
                raise TypeError(
                    "expected a jaxdp.MDP, a list of them or a function of the step that returns "
                    f"one, not {brief(models)}"
                )
            self.count = len(alike(models, "the list"))
        self.length = 0
        #: The first model. If `models` was traced, its arrays are only shapes.
        self.first: MDP = self.at(0) if self._program is None else self._program.code.outputs
        self._check(self.first)

    @property
    def is_constant(self) -> bool:
        return isinstance(self._models, MDP)

    def set_length(self, length: int) -> None:
        if self.count is not None and self.count < length:
            raise ValueError(
                f"there are {self.count} models for {length} steps; to repeat them, list them "
                "again, as in week * 4"
            )
        self.length = length

    def at(self, time: int) -> MDP:
        try:
            mdp = model_at(self._models, time)
            if time:
                check_like(self.first, mdp, "the model")
            self._check(mdp)
        except ValueError as error:
            if self.is_constant:
                raise
            raise ValueError(f"at step {time}: {error}") from error
        return mdp

    def _check(self, mdp: MDP) -> None:
        arguments.check_model(mdp, needs_discount=self._needs_discount)
        if mdp.facts.is_uniformised and not self.is_constant:
            raise ValueError(
                "each model from rates has a clock of its own, so they cannot take turns"
            )

    def scan(
        self, step: Step, carry: PyTree, given: PyTree = None, reverse: bool = False
    ) -> tuple[PyTree, PyTree]:
        """`lax.scan` over the models and `given`. It compiles once for each kind of model."""
        source: _Source
        if self._program is not None:
            source = _Computed(self._program)
        elif self.is_constant or not self.length:
            source = _Constant(step.needs(self.first))
        elif is_being_traced():
            source = _Listed.of(list(map(self.at, range(self.length))), step)
        else:
            return self._scan_on_host(step, carry, given, reverse)
        return _scan(source, step, carry, given, self.length, reverse)

    def _scan_on_host(
        self, step: Step, carry: PyTree, given: PyTree, reverse: bool
    ) -> tuple[PyTree, PyTree]:
        """No model is copied, and a function's are made one at a time."""
        on_host, results = jax.tree.map(_for_indexing, given), {}
        for time in range(self.length)[:: -1 if reverse else 1]:
            now = jax.tree.map(lambda array, time=time: array[time], on_host)
            carry, results[time] = _take(step, step.needs(self.at(time)), carry, now)
            jax.block_until_ready(carry)
        rows = (results[time] for time in range(self.length))
        return carry, jax.tree.map(lambda *parts: jax.device_put(np.stack(parts)), *rows)


def model_at(models: Models, time: int) -> MDP:
    if isinstance(models, MDP):
        return models
    return models(time) if callable(models) else models[time]


def _traced(function: Callable[[int], MDP]) -> Program | None:
    """None if it needs to know the step. Any mistake in it then shows when it is called."""
    try:
        # As a Python integer would, it takes on the precision of what it is combined with.
        program, result = Program.trace(function, 0)
    except TypeError, ValueError, IndexError:
        return None
    return program if isinstance(result, MDP) else None


def _for_indexing(array: AnyArray) -> AnyArray:
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    return array if is_key else np.asarray(array)


class _Source(Record, abc.ABC):
    @abc.abstractmethod
    def at[T](self, time: Integer, function: Callable[[MDP], T]) -> T:
        """`function` of the model at this step."""


class _Constant(_Source):
    mdp: MDP

    def at[T](self, time: Integer, function: Callable[[MDP], T]) -> T:
        return function(self.mdp)


class _Computed(_Source):
    program: Program

    def at[T](self, time: Integer, function: Callable[[MDP], T]) -> T:
        return function(self.program(time))


class _Listed(_Source):
    distinct: Stack
    order: Indices

    @staticmethod
    def of(models: list[MDP], step: Step) -> _Listed:
        distinct = {id(mdp): mdp for mdp in models}
        numbers = {key: number for number, key in enumerate(distinct)}
        order = jnp.array([numbers[id(mdp)] for mdp in models], jnp.int32)
        return _Listed(Stack.of([step.needs(mdp) for mdp in distinct.values()]), order)

    def at[T](self, time: Integer, function: Callable[[MDP], T]) -> T:
        return self.distinct.at(take(self.order, time), function)


@bounded_jit
def _take(step: Step, mdp: MDP, carry: PyTree, given: PyTree) -> tuple[PyTree, PyTree]:
    return step(mdp, carry, given)


@functools.partial(bounded_jit, static=("length", "reverse"))
def _scan(
    source: _Source, step: Step, carry: PyTree, given: PyTree, length: int, reverse: bool
) -> tuple[PyTree, PyTree]:
    # Under `grad`, a step's model is made again, not kept.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def body(carry: PyTree, now: tuple[Integer, PyTree]) -> tuple[PyTree, PyTree]:
        return source.at(now[0], lambda mdp: step(mdp, carry, now[1]))

    return lax.scan(body, carry, (jnp.arange(length), given), reverse=reverse)


def policies_by_step(policy: PolicyLike, mdp: MDP, likely: bool) -> AnyArray | None:
    """Indices `[T, *shape]` or probabilities `[T, *shape, A]`; None if the policy is stationary.

    Whole numbers `[S, A]` could be either, if `T = S = A`. They are by step if that is `likely`.
    """
    if isinstance(policy, Solution):
        if np.shape(policy.values) == np.shape(policy.policy):
            return None
        return policy.policy if policy.probabilities is None else policy.probabilities
    try:
        array = as_array(policy, "policy")
    except ValueError:
        return None
    weights = (*mdp.shape, mdp.num_actions)
    are_indices = array.dtype.kind in "iu" and array.shape[1:] == mdp.shape
    is_timed = (are_indices and (likely or array.shape != weights)) or array.shape[1:] == weights
    return array if is_timed else None


class Plan(NamedTuple):
    """A schedule, and any policy for it, in one of two ways."""

    schedule: Schedule
    by_step: AnyArray | None = None
    stationary: AnyArray | None = None

    @staticmethod
    def of(
        models: Models,
        policy: PolicyLike,
        steps: int | None,
        needs_discount: bool,
        likely_by_step: bool = False,
    ) -> Plan:
        """By default, as many steps as the policy has, or else the models."""
        schedule = Schedule(models, needs_discount)
        first, stationary = schedule.first, None
        by_step = policies_by_step(policy, first, likely_by_step or not schedule.is_constant)
        if by_step is None:
            stationary = policy_array(policy, first.space, first.num_actions)
        else:
            policy_array(np.empty(by_step.shape[1:], bool), first.space, first.num_actions)
        length = steps if steps is not None else schedule.count if by_step is None else len(by_step)
        if length is None:
            raise ValueError("neither the models nor the policy say how many steps there are")
        if by_step is not None and length > len(by_step):
            raise ValueError(f"the policy has {len(by_step)} steps, so it cannot take {length}")
        schedule.set_length(length)
        return Plan(schedule, None if by_step is None else by_step[:length], stationary)

    def explain(self, faults: Indices) -> None:
        """If some step's status is concrete and not 0, check that step again untraced, which
        raises with the cause."""
        if is_traced(faults) or not np.asarray(faults).any():
            return
        time = int(np.flatnonzero(np.asarray(faults))[0])
        mdp = self.schedule.at(time)
        if faults[time] == Status.INVALID_POLICY:
            try:
                mdp.under(self.stationary if self.by_step is None else self.by_step[time])
            except ValueError as error:
                raise ValueError(f"at step {time}: {error}") from None
