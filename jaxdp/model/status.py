"""Every way in which a computation can end, with its cause and its remedy."""

import enum
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int

from jaxdp.backend import spelled
from jaxdp.backend.arrays import working_dtype


class Status(enum.IntEnum):
    """How a computation ended: the codes in `Solution.status`.

    Stores hold these numbers, so they never change. Codes from 20 on mean that the input was bad.

    Attributes:
        NOT_RUN: A sweep's variant was not solved here.
        CONVERGED: The error bound meets the tolerance.
        MAX_STEPS: The step limit came first.
        PRECISION: Rounding error is larger than the tolerance.
        OVERFLOW: The values overflowed, or became NaN.
        UNBOUNDED: At discount 1, a loop gains for ever, or every state that is not terminal is
            worth -inf.
        UNCERTIFIED: No error bound could be proved at discount 1.
        MULTICHAIN: The best average reward differs between states, and no start was given or the
            model's closed parts could not be solved apart.
        SEVERAL_CLASSES: A policy's long run depends on the first state.
        ILL_CONDITIONED: A chain mixes too slowly for the tolerance to be proved.
        NAN_MEASURE: A sweep's `measure` returned NaN.
        INFEASIBLE: No policy keeps within the limits.
        NO_ACTION: A state that is not terminal has no allowed action.
        INVALID_REWARD: A reward is NaN or +inf, or a terminal value is not finite.
        INVALID_ROW_SUM: An allowed action's probabilities do not sum to 1.
        INVALID_PROBABILITY: A probability is negative or not finite.
        INVALID_SUCCESSOR: A successor is outside the state space.
        INVALID_POLICY: A policy is not one of this model's.
        INVALID_ARGUMENT: A solver's argument is out of range.
        INVALID_DISCOUNT: The discount is out of range, or varies and compounds to 1 or more.
        INVALID_PARAMETER: A condition given to `MDP.require` fails.
        INVALID_FORM: A form's `expect` is not linear, or not in full precision.
        INVALID_RISK: A risk breaks one of the conditions in `Risk`, or is not finite.

    Example:
        >>> jaxdp.Status(0).name, jaxdp.Status(0).advice
        ('CONVERGED', 'the error bound meets the tolerance')
    """

    NOT_RUN = -1
    CONVERGED = 0
    MAX_STEPS = 1
    PRECISION = 2
    OVERFLOW = 3
    UNBOUNDED = 4
    UNCERTIFIED = 5
    MULTICHAIN = 6
    SEVERAL_CLASSES = 7
    ILL_CONDITIONED = 8
    NAN_MEASURE = 9
    INFEASIBLE = 10
    # A model with several faults reports the highest code, which is the likeliest root cause.
    NO_ACTION = 20
    INVALID_REWARD = 21
    INVALID_ROW_SUM = 22
    INVALID_PROBABILITY = 23
    INVALID_SUCCESSOR = 24
    INVALID_POLICY = 25
    INVALID_ARGUMENT = 26
    INVALID_DISCOUNT = 27
    INVALID_PARAMETER = 28
    INVALID_FORM = 29
    INVALID_RISK = 30

    @property
    def advice(self) -> str:
        """The cause and the remedy, as a sentence without its full stop."""
        narrow = working_dtype() != jnp.float64 and self in _CURED_BY_DIGITS
        return spelled(_ADVICE[self] + (", or {more_digits}" if narrow else ""))


#: Codes from here on mean that the input was bad, so there is no iterate worth returning.
FIRST_INVALID = Status.NO_ACTION

_CURED_BY_DIGITS = (Status.PRECISION, Status.OVERFLOW, Status.UNCERTIFIED, Status.ILL_CONDITIONED)

_ADVICE = {
    Status.NOT_RUN: "this variant belongs to another shard, or its sweep was stopped",
    Status.CONVERGED: "the error bound meets the tolerance",
    Status.MAX_STEPS: "the step limit came before the tolerance; {more_steps}, "
    "or use the default method",
    Status.PRECISION: "rounding error is larger than the tolerance; {larger_tol}",
    Status.OVERFLOW: "the values overflowed or became NaN; scale the rewards down, or check any "
    "method or risk of your own",
    Status.UNBOUNDED: "the total reward is unbounded, because a loop gains for ever or no state "
    "can surely end; add a terminal state, use a discount below 1, or {average}",
    Status.UNCERTIFIED: "no error bound could be proved at discount 1, because a loop's rewards "
    "cancel or episodes last too long for this precision; use a discount below 1",
    Status.MULTICHAIN: "the best average reward differs between states; {start} for the gain "
    "from one state, or if that fails too, use a discount",
    Status.SEVERAL_CLASSES: "the policy has several closed classes, so the long run depends "
    "on the first state; pass start",
    Status.ILL_CONDITIONED: "the chain mixes too slowly for the tolerance to be proved in this "
    "precision; a tol above the error bound would pass",
    Status.NAN_MEASURE: "the solve converged, but measure returned NaN",
    Status.INFEASIBLE: "no policy keeps within the limits",
    Status.NO_ACTION: "a state that is not terminal has no allowed action",
    Status.INVALID_REWARD: "a reward is NaN or +inf, or a terminal value is not finite",
    Status.INVALID_ROW_SUM: "the probabilities of an allowed action do not sum to 1",
    Status.INVALID_PROBABILITY: "a probability is negative or not finite",
    Status.INVALID_SUCCESSOR: "a successor is outside the state space",
    Status.INVALID_POLICY: "the policy takes an unknown or forbidden action, its probabilities "
    "do not sum to 1, or it comes from a failed solve",
    Status.INVALID_ARGUMENT: "tol, rtol, temperature, start, a limit or the initial or final "
    "values are out of range",
    Status.INVALID_DISCOUNT: "the discount is not between 0 and 1, is 1 in a continuing task, or "
    "is not 1 with {must_end}; or it differs between states, and under some policy its product "
    "along a path does not fall towards 0",
    Status.INVALID_PARAMETER: "a parameter of the problem is out of range, or needs larger "
    "sizes than a traced model was given (see lost_sales_caps)",
    Status.INVALID_FORM: "the form's expect is not linear in the values, or is not computed in "
    "full precision, so no bound would hold; it must be a sum of probabilities times values",
    Status.INVALID_RISK: "no bound holds for this risk: its next_values is not finite (as when exp "
    "underflows), is not monotone or does not pass a constant through; or its rounding is "
    "negative; or a built-in risk's numbers are out of range",
}


class SolveError(RuntimeError):
    """A computation ended without an answer that meets its tolerance.

    Args:
        message: The cause and the remedy.
        status: Becomes the attribute.
        result: Becomes the attribute.

    Attributes:
        status: The `Status` that says why, or None.
        result: What was finished, such as a `Solution` or a sweep's dataset; or None.
    """

    def __init__(self, message: str, status: Status | None = None, result: Any = None) -> None:
        super().__init__(message)
        self.status = status
        self.result = result


def flag(condition: ArrayLike, status: Status, otherwise: ArrayLike = 0) -> Int[Array, "..."]:
    """`status` where the condition holds, as an int32 array; elsewhere, by default, `CONVERGED`."""
    return jnp.where(condition, jnp.int32(status), jnp.asarray(otherwise, jnp.int32))
