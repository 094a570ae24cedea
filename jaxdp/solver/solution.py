"""The result of a solve, and how a failed one is reported."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdp.backend.arrays import nan_where, working_dtype, zero_invalid
from jaxdp.backend.convert import is_traced
from jaxdp.backend.record import Record, static
from jaxdp.model.mdp import MDP
from jaxdp.model.precision import BUILT_IN_FLOAT32
from jaxdp.model.status import FIRST_INVALID, SolveError, Status


class Solution(Record):
    """When `converged`, `max |values - true values| <= error_bound`, rounding included, and
    the policy loses at most `2 * error_bound` in any state.

    A failed solve has NaN values, a policy of -1, and an `action` that is NaN, empty text or the
    least integer.
    """

    #: In the state space's shape, after a time axis if the horizon is finite.
    values: Array
    #: Action indices, likewise.
    policy: Array
    error_bound: Array
    #: A `Status` code.
    status: Array
    #: Backups over all actions.
    steps: Array
    #: The reward a step, from `solve_average`. Its bound covers this and not the values.
    gain: Array | None
    #: `[..., A]`, where the policy is stochastic.
    log_probabilities: Array | None
    #: The flat index of a state at fault, or -1.
    culprit: Array
    numeric_action: Array | None
    action_names: tuple[str, ...] | None = static()

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED.value

    @property
    def action(self) -> Any:
        """The labels of the policy's actions."""
        if self.action_names is None:
            return self.numeric_action
        return np.array([*self.action_names, ""])[np.asarray(self.policy)]

    @property
    def probabilities(self) -> Array | None:
        return None if self.log_probabilities is None else exponentials(self.log_probabilities)

    def __repr__(self) -> str:
        status: Any = self.status
        if isinstance(status, Array) and not is_traced(status) and status.ndim == 0:
            status = Status(int(status)).name
        return (
            f"Solution(status={status}, error_bound={self.error_bound}, steps={self.steps}, "
            f"shape={np.shape(self.values)})"
        )


def first_step(mdp: MDP, array: Any) -> Any:
    """Values or a policy, without the time axis that a finite horizon gives them."""
    return array[0] if array.ndim > len(mdp.shape) else array


def exponentials(logs: Array) -> Array:
    """`exp`, with no NaN in the gradient of a failed member that is masked out."""
    return nan_where(jnp.exp(zero_invalid(logs, ~jnp.isnan(logs))), jnp.isnan(logs))


def usable(status: Array, strict: bool) -> Array:
    """Whether a result with this status shows its numbers."""
    return status == 0 if strict else status < FIRST_INVALID.value


def publish(
    mdp: MDP,
    strict: bool,
    *,
    values: Array,
    policy: Array,
    bound: Array,
    status: Array,
    steps: Any,
    gain: Array | None = None,
    log_probabilities: Array | None = None,
    culprit: Any = -1,
) -> Solution:
    """Give flat results `[..., S]` the state space's shape, and blank those of a failure."""
    shown = usable(status, strict)

    def shaped(array: Array) -> Array:
        return array.reshape(*array.shape[:-1], *mdp.shape)

    def blanked(array: Array) -> Array:
        if array.dtype.kind == "f":
            return nan_where(array, ~shown)
        return jnp.where(shown, array, jnp.iinfo(array.dtype).min)

    action = None
    if mdp.action_labels.text is None:
        action = mdp.action_labels.at(jnp.maximum(shaped(policy), 0))
        action = blanked(action if action.dtype.kind in "if" else action.astype(jnp.int32))
    if log_probabilities is not None:
        by_action = shaped(log_probabilities)
        log_probabilities = blanked(jnp.moveaxis(by_action, log_probabilities.ndim - 2, -1))
    return Solution(
        values=blanked(shaped(values)),
        policy=jnp.where(shown, shaped(policy), -1),
        error_bound=jnp.where(usable(status, False) & ~jnp.isnan(bound), bound, jnp.inf),
        status=status,
        steps=jnp.asarray(steps, jnp.int32),
        gain=None if gain is None else blanked(gain),
        log_probabilities=log_probabilities,
        culprit=jnp.asarray(culprit, jnp.int32),
        numeric_action=action,
        action_names=mdp.action_labels.text,
    )


def finished(solution: Solution, mdp: MDP, strict: bool) -> Solution:
    """Wait for a concrete solution, here where Ctrl-C is heeded; if `strict`, it must be good."""
    if not is_traced(solution.status):
        solution.status.block_until_ready()
    if strict:
        raise_on_failure(solution.status, mdp, solution)
    return solution


def raise_on_failure(
    status: Any, mdp: MDP, solution: Solution | None = None, bound: Any = None
) -> None:
    """Raise `SolveError` if the status is concrete and a failure."""
    if is_traced(status) or not (code := int(status)):
        return
    failure = Status(code)
    where = ""
    if solution is not None and solution.culprit >= 0:
        where = f" at {mdp.space.describe(int(solution.culprit))}"
    elif solution is not None and failure in (Status.MAX_STEPS, Status.PRECISION):
        bound = np.asarray(solution.error_bound)
        where = f" after {solution.steps} backups, with an error bound of {bound:.3g}"
    elif bound is not None and failure in (Status.PRECISION, Status.ILL_CONDITIONED):
        where = f" with an error bound of {np.asarray(bound):.3g}"
    advice = failure.advice
    if mdp.dtype != working_dtype():
        advice += f"; {BUILT_IN_FLOAT32}"
    raise SolveError(f"{failure.name}{where}: {advice}", failure, solution)
