"""What passes from one step of a method to the next."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxdp.backend import Record, static
from jaxdp.backend.shapes import Integer, Policy, Scalar, Values
from jaxdp.bellman import Backup, Residual

#: The status of a solve that goes on.
RUNNING = -1


class Progress(NamedTuple):
    """How a solve is getting on. The operators count the steps and work; the loop does the rest."""

    status: Integer
    #: Backups over all actions, and expectations of any kind.
    steps: Integer
    work: Integer
    bound: Scalar
    #: The span of the residual that would meet the tolerance.
    target_span: Scalar
    span_at_last_halving: Scalar
    steps_since_halving: Integer
    #: The steps so far that changed no action and did not cut the span tenfold.
    standstills: Integer

    @staticmethod
    def after_first_backup(dtype: np.dtype) -> Progress:
        zero, one, unknown = jnp.int32(0), jnp.int32(1), jnp.array(jnp.inf, dtype)
        return Progress(
            status=jnp.int32(RUNNING),
            steps=one,
            work=one,
            bound=unknown,
            target_span=unknown,
            span_at_last_halving=unknown,
            steps_since_halving=zero,
            standstills=zero,
        )


class Iterate(Record):
    """Some values, and one backup of them. Only `Operators` make one.

    If no episode ends, `solve` shifts all values by a constant at each backup, and adds the right
    constant at the end.

    Attributes:
        previous: `[S]`, the values that were backed up.
    """

    previous: Values
    backup: Backup
    residual: Residual
    progress: Progress
    #: What the operators themselves keep between steps.
    carried: PyTree
    #: The share of the backup's change that `values` show.
    damping: float = static()

    @property
    def values(self) -> Values:
        """`[S]`, the result of the backup."""
        return self.towards(self.backup.values)

    @property
    def policy(self) -> Policy:
        """`[S]`, the actions that are greedy for `previous`."""
        return self.backup.policy

    def towards(self, values: Values) -> Values:
        if self.damping == 1:
            return values
        return self.previous + self.damping * (values - self.previous)

    def spending(self, work: int | Integer) -> Iterate:
        return self._with(progress=self.progress._replace(work=self.progress.work + work))


class Evaluation(NamedTuple):
    """The result of `Operators.evaluate`.

    Attributes:
        values: `[S]`, the values of the policy.
        of: The iterate that was evaluated. Pass it as `last` to `backup`, so that the
            evaluation counts towards the solve's limit on work.
    """

    values: Values
    of: Iterate
