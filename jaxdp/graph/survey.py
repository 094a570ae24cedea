"""What a component's pairs pay and leave for, and the error that it takes over from its exits."""

import jax.numpy as jnp

from jaxdp.backend.arrays import least_relative
from jaxdp.backend.sequential import Variables, greater, lesser, when
from jaxdp.backend.shapes import Flag, Scalar
from jaxdp.graph.ledger import Ledger, Outlook


class Survey:
    """A summary of the pairs that `note` is shown."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, zero = ledger, ledger.zero
        self._seen = Variables(gains=False, costs=False)
        self._exits = Variables(best=-ledger.infinity, free=-ledger.infinity, worst=zero)
        #: An exit's error is at most `absolute`; and at most `relative` times what the pair earns
        #: by it, plus `negligible`.
        self._error = Variables(absolute=zero, relative=zero, negligible=zero)

    def note(self, ahead: Outlook) -> None:
        ledger, seen, exits, most = self._ledger, self._seen, self._exits, self._error
        seen.gains = seen.gains | ledger.may_gain(ahead.reward)
        seen.costs = seen.costs | (ahead.reward < 0)
        exits.best = greater(exits.best, ahead.greatest)
        exits.worst = lesser(exits.worst, ahead.least)
        exits.free = greater(
            exits.free, jnp.where((ahead.reward == 0) & (ahead.leaving > 0), ahead.least, -jnp.inf)
        )

        @when(ahead.worst_error > 0)
        def _() -> None:
            error = (ahead.error + ledger.underflow) * (1 + 2 * ledger.rounding)
            size = jnp.abs(ahead.total)
            tiny = size < least_relative(ledger.dtype) * ledger.roundoff
            most.absolute = greater(most.absolute, error / ahead.leaving)
            most.relative = greater(most.relative, jnp.where(tiny, 0, error / size))
            most.negligible = greater(most.negligible, jnp.where(tiny, error / ahead.leaving, 0))

    @property
    def gains(self) -> Flag:
        """Whether some reward may be positive."""
        return self._seen.gains

    @property
    def best_exit(self) -> Scalar:
        return self._exits.best

    @property
    def best_free_exit(self) -> Scalar:
        """The most that a pair which pays nothing is sure of, if it leaves."""
        return self._exits.free

    @property
    def has_errors(self) -> Flag:
        return self._error.absolute > 0

    def inherited(self, size: Scalar) -> Scalar:
        """How far the exits' errors may move a value of this size."""
        seen, exits, error = self._seen, self._exits, self._error
        # Values scale with the rewards and exits only if those all have one sign.
        mixed = (seen.gains | (exits.best > 0)) & (seen.costs | (exits.worst < 0))
        scales = ~mixed & (error.relative < 0.5) & (self._ledger.cancelled == 0)
        return lesser(
            jnp.where(scales, error.relative * size + error.negligible, jnp.inf), error.absolute
        )
