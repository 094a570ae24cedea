"""When to stop: the tolerance is met, rounding allows no more, or the steps have run out."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import jax.numpy as jnp

from jaxdp.backend import budgets
from jaxdp.backend.shapes import Flag, Integer, Number, Policy, Scalar, Values
from jaxdp.bellman import Bellman, Chain, Residual
from jaxdp.methods.iterate import RUNNING, Iterate, Progress
from jaxdp.model import Status, flag


class Request(NamedTuple):
    """What the caller asked for; None stands for the default."""

    tol: Number | None = None
    max_steps: int | Integer | None = None
    values: Values | None = None
    policy: Policy | None = None
    #: Of each state's own value; and what will do instead, if rounding rules that out.
    rtol: Number | None = None
    worst_rtol: Number | None = None

    def tolerance(self, size: Scalar, least: Number = 0) -> Number:
        """For a bound on all the values at once, whose magnitudes run from `least` to `size`."""
        if self.rtol is not None:
            return jnp.maximum(0 if self.tol is None else self.tol, self.rtol * least)
        return budgets.DEFAULT_TOLERANCE * jnp.minimum(1, size) if self.tol is None else self.tol

    def status_at_floor(self, bound: Scalar, size: Scalar, bellman: Bellman) -> Integer:
        """The status of a solve that rounding stopped short of its tolerance."""
        # Values of 0, as a fair game's are, have no size; the stakes or the temperature stand in.
        for scale in (bellman.facts.cancelled, bellman.temperature):
            if scale is not None:
                size = jnp.where(size <= bound, jnp.maximum(size, scale), size)
        too_coarse = self.tol is not None or ~(bound <= budgets.WORST_PRECISION * size)
        return flag(too_coarse, Status.PRECISION)

    def is_exhausted(self, steps: Integer, work: int | Integer = 0) -> Flag:
        if self.max_steps is None:
            return (steps >= budgets.MAX_STEPS) | (work >= budgets.MAX_WORK)
        return steps >= self.max_steps


class Bound(NamedTuple):
    """The answer is within `slope * span + floor` of the truth, and its norm is `size`."""

    slope: Number
    floor: Scalar
    size: Scalar
    #: No value is nearer to 0.
    least: Number = 0


class StoppingRule(ABC):
    """What the loop needs to know of a criterion."""

    #: The share of each plain step that is taken. Below 1, periodic models settle.
    damping: float = 1
    #: Whether each backup is sure to shrink the error.
    contracts = False

    def __init__(self, bellman: Bellman) -> None:
        self.bellman = bellman

    @abstractmethod
    def bound(self, residual: Residual) -> Bound: ...

    @abstractmethod
    def has_stalled(self, residual: Residual, steps_since_halving: Integer) -> Flag:
        """Whether no more progress can be expected."""

    def regularised(self, chain: Chain, progress: Progress) -> Chain:
        """The chain to evaluate in place of this one, whose equation may be singular."""
        return chain

    def refutation(self, iterate: Iterate) -> int | Integer:
        """A `Status` that says why there is provably no answer, or 0."""
        return 0


def judge(rule: StoppingRule, request: Request, new: Iterate, last_span: Number) -> Iterate:
    """The iterate with its error bound and its status, which is `RUNNING` unless it is the last."""
    residual, span, progress = new.residual, new.residual.span, new.progress
    slope, floor, size, least = rule.bound(residual)
    bound, tolerance = slope * span + floor, request.tolerance(size, least)
    halved = span < progress.span_at_last_halving / 2
    steps_since_halving = jnp.where(halved, 0, progress.steps_since_halving + 1)

    # A value that decays to 0 would shrink the span for ever, long after that stops counting.
    settled = (span >= last_span) | (span <= residual.rounding / budgets.NEGLIGIBLE_RESIDUAL)
    only_rounding = (span <= 2 * residual.rounding) & (residual.gap <= residual.rounding)
    at_floor = (settled & only_rounding) | rule.has_stalled(residual, steps_since_halving)

    status = flag(request.is_exhausted(progress.steps, progress.work), Status.MAX_STEPS, RUNNING)
    status = jnp.where(at_floor, request.status_at_floor(bound, size, rule.bellman), status)
    status = flag(~jnp.isfinite(span + size), Status.OVERFLOW, status)
    status = flag((bound <= tolerance) & (bound < jnp.inf), Status.CONVERGED, status)

    resolution = 2 * rule.bellman.roundoff * residual.values_norm
    progress = progress._replace(
        status=status,
        bound=bound,
        target_span=jnp.fmax((tolerance - floor) / slope, resolution),
        span_at_last_halving=jnp.where(halved, span, progress.span_at_last_halving),
        steps_since_halving=steps_since_halving,
        standstills=progress.standstills + ((residual.changed == 0) & (span > last_span / 10)),
    )
    return new._with(progress=progress)
