"""The result of a solve, and how a failed one is reported."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Num

from jaxdp.backend import Record, is_traced, spelled, static
from jaxdp.backend.arrays import nan_where, working_dtype, zero_invalid
from jaxdp.backend.shapes import AnyArray, Flag, Floats, Integer, Numbers, Scalar
from jaxdp.bellman import Risk
from jaxdp.criteria.base import Answer
from jaxdp.forms.audit import holds_foreign
from jaxdp.model import FIRST_INVALID, MDP, SolveError, Status, Table
from jaxdp.model.precision import BUILT_IN_FLOAT32

type Numeric = Num[Array, "..."]

#: The `limits` of a solution from `reach`.
CHANCES = 0.0, 1.0
_UNPROVED_CHANCES = (
    "some chance cannot be proved to within rtol of itself, as episodes last too long for this "
    "precision; pass a larger rtol, or strict=False for the bounds that were proved"
)
_COMPOUNDING = (
    "some discounts are 1 or more, and under some policy their products along the way do not fall "
    "towards 0, or fall too slowly for that to be proved; lower them, or call solve_finite"
)
_IN_A_USERS_FORM = (
    "; in a Form of your own, a very small chance or a rounding like an FFT's has that effect too, "
    "which an array or a Sparse avoids"
)


class Solution(Record):
    """The result of a solve, as a pytree.

    When `converged`, every value is within `error_bound` of the truth, rounding included, and the
    policy loses at most `2 * error_bound` in any state. A failed solve has NaN values, a policy
    of -1, and an `action` that is NaN, empty text or the least integer.

    Attributes:
        values: Of shape `mdp.shape`, after an axis of time if the horizon is finite.
        policy: Action indices, likewise.
        error_bound: A scalar.
        status: A `Status` code.
        steps: The backups over all actions that it took.
        gain: The reward a step from `solve_average`, whose bound covers this and not the values;
            otherwise None.
        log_probabilities: `[*policy.shape, A]` if the policy is stochastic; otherwise None.
        culprit: The flat index of a state at fault, or -1.
        risk: The `Risk` that it was solved with, or None.
        gains: The best gain from each state, if `solve_average` was given a start; otherwise None.
        errors: A bound for each value, or None if `error_bound` is the best that is known.
    """

    values: Float[Array, "*space"]
    policy: Int[Array, "*space"]
    error_bound: Scalar
    status: Integer
    steps: Integer
    gain: Scalar | None
    log_probabilities: Float[Array, "*space A"] | None
    culprit: Integer
    numeric_action: Numeric | None
    action_names: tuple[str, ...] | None = static()
    risk: Risk | None = None
    gains: Float[Array, "*space"] | None = None
    errors: Float[Array, "*space"] | None = None
    #: Every value is known to lie in this range.
    limits: tuple[float, float] = static(default=(-np.inf, np.inf))

    @property
    def converged(self) -> Flag:
        """Whether the solve succeeded."""
        return self.status == Status.CONVERGED.value

    @property
    def gains_differ(self) -> Flag:
        """Whether the best gain is proved to differ between states."""
        if self.gains is None:
            return jnp.zeros_like(self.converged)
        return jnp.ptp(self.gains.reshape(*self.status.shape, -1), -1) > 2 * self.error_bound

    @property
    def _holds_chances(self) -> bool:
        """Whether it comes from `reach`."""
        return self.limits == CHANCES

    def _figures(self) -> dict[str, Scalar]:
        """The further results that a sweep keeps."""
        return {} if self.gain is None else {"gain": self.gain}

    @property
    def lower(self) -> Float[Array, "*space"]:
        """No state's true value is less; after `solve_average`, no state's best gain."""
        return self._end_of_range(-1)

    @property
    def upper(self) -> Float[Array, "*space"]:
        """No state's true value is more; after `solve_average`, no state's best gain."""
        return self._end_of_range(1)

    def _end_of_range(self, side: int) -> Floats:
        def by_state(scalar: Floats) -> Floats:
            """After any axes of a batch."""
            return lax.broadcast_in_dim(scalar, self.values.shape, range(scalar.ndim))

        middle = self.values if self.gain is None else by_state(self.gain)
        middle = lax.stop_gradient(middle if self.gains is None else self.gains)
        errors = by_state(self.error_bound) if self.errors is None else self.errors
        end = jnp.nextafter(middle + side * errors, jnp.full_like(middle, side * np.inf))
        return jnp.where((errors == 0) | (middle == -jnp.inf), middle, end).clip(*self.limits)

    @property
    def action(self) -> AnyArray:
        """The labels of the policy's actions, with a last axis if each has several numbers."""
        if self.numeric_action is not None:
            return self.numeric_action
        return np.array([*(self.action_names or ()), ""])[np.asarray(self.policy)]

    @property
    def probabilities(self) -> Float[Array, "*space A"] | None:
        """`[*policy.shape, A]` if the policy is stochastic; otherwise None."""
        return None if self.log_probabilities is None else exponentials(self.log_probabilities)

    def __repr__(self) -> str:
        status: object = self.status
        if isinstance(status, Array) and not is_traced(status) and status.ndim == 0:
            status = Status(int(status)).name
        return (
            f"Solution(status={status}, error_bound={self.error_bound}, steps={self.steps}, "
            f"shape={np.shape(self.values)})"
        )


#: Action indices, probabilities or a solution.
type PolicyLike = Numbers | Solution


def first_step[ArrayT: (Array, np.ndarray)](mdp: MDP, array: ArrayT) -> ArrayT:
    """Values or a policy, without the time axis that a finite horizon gives them."""
    return array[0] if array.ndim > len(mdp.shape) else array


def exponentials(logs: Floats) -> Floats:
    """`exp`, with no NaN in the gradient of a failed member that is masked out."""
    return nan_where(jnp.exp(zero_invalid(logs, ~jnp.isnan(logs))), jnp.isnan(logs))


def action_numbers(mdp: MDP, policy: Int[Array, "*steps S"]) -> Numeric | None:
    """The labels of a policy's actions, unless they are text."""
    if mdp.action_labels.text is not None:
        return None
    labels = mdp.action_labels.at(jnp.maximum(policy, 0))
    return labels if labels.dtype.kind in "if" else labels.astype(jnp.int32)


def publish(mdp: MDP, answer: Answer, strict: bool) -> Solution:
    labels = action_numbers(mdp, answer.policy)
    return published(mdp.shape, mdp.action_labels.text, labels, answer, strict)


def published(
    shape: tuple[int, ...],
    names: tuple[str, ...] | None,
    labels: Numeric | None,
    answer: Answer,
    strict: bool,
) -> Solution:
    """Give flat results `[..., S]` the state space's shape, and blank those of a failure."""
    (values, logs, gain, gains), policy, bound = answer.results, answer.policy, answer.bound
    has_iterate = answer.status < FIRST_INVALID.value
    shown = answer.status == 0 if strict else has_iterate

    def shaped(array: Numeric) -> Numeric:
        return array.reshape(*array.shape[:-1], *shape)

    def blanked(array: Numeric) -> Numeric:
        if array.dtype.kind == "f":
            return nan_where(array, ~shown)
        return jnp.where(shown, array, jnp.iinfo(array.dtype).min)

    def known(bounds: Floats) -> Floats:
        return jnp.where(has_iterate & ~jnp.isnan(bounds), bounds, jnp.inf)

    if labels is not None:
        labels = blanked(labels.reshape(*shaped(policy).shape, *labels.shape[policy.ndim :]))
    if logs is not None:
        logs = blanked(jnp.moveaxis(shaped(logs), logs.ndim - 2, -1))
    return Solution(
        values=blanked(shaped(values)),
        policy=jnp.where(shown, shaped(policy), -1),
        error_bound=known(bound),
        status=answer.status,
        steps=answer.steps,
        gain=None if gain is None else blanked(gain),
        log_probabilities=logs,
        culprit=answer.culprit,
        numeric_action=labels,
        action_names=names,
        gains=None if gains is None else blanked(shaped(gains)),
        errors=None if answer.errors is None or gain is not None else known(shaped(answer.errors)),
    )


def finished(solution: Solution, mdp: MDP, strict: bool) -> Solution:
    """Wait for a concrete solution, here where Ctrl-C is heeded; if `strict`, it must be good."""
    if not is_traced(solution.status):
        solution.status.block_until_ready()
    if strict:
        raise_on_failure(solution.status, mdp, solution)
    return solution


def raise_on_failure(
    status: Integer, mdp: MDP, solution: Solution | None = None, bound: Scalar | None = None
) -> None:
    """Raise `SolveError` if the status is concrete and a failure."""
    if is_traced(status) or not (code := int(status)):
        return
    failure = Status(code)
    where = ""
    if solution is not None and solution.culprit >= 0:
        where = f" at {mdp.space.describe(int(solution.culprit))}"
    elif solution is not None and failure in (Status.MAX_STEPS, Status.PRECISION):
        where = (
            f" after {solution.steps} backups, with an error bound of {solution.error_bound:.3g}"
        )
    elif bound is not None and failure in (Status.PRECISION, Status.ILL_CONDITIONED):
        where = f" with an error bound of {bound:.3g}"
    advice = failure.advice
    unproved = failure in (Status.PRECISION, Status.UNCERTIFIED)
    if unproved and solution is not None and solution._holds_chances:
        more_digits = "" if mdp.dtype == jnp.float64 else spelled(", or {more_digits}")
        where, advice = "", _UNPROVED_CHANCES + more_digits
        if isinstance(mdp.pairs, Table) and holds_foreign(mdp.pairs.form):
            advice += _IN_A_USERS_FORM
    if failure is Status.INVALID_DISCOUNT and mdp.facts.is_faded:
        advice = _COMPOUNDING
    if failure is Status.INVALID_RISK and solution is not None:
        advice = getattr(solution.risk, "_advice", advice)
    if mdp.dtype != working_dtype():
        advice += f"; {BUILT_IN_FLOAT32}"
    raise SolveError(f"{failure.name}{where}: {advice}", failure, solution)
