"""Reading a `start` argument."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxdp.backend.convert import as_array, is_traced
from jaxdp.backend.shapes import AnyArray, Flag, Numbers, Values
from jaxdp.forms.rows import normalise_rows
from jaxdp.model.mdp import MDP
from jaxdp.model.validation import row_tolerance


class Start(NamedTuple):
    """One of: an index along each state axis, `[axes]`; or a distribution, `[S]`."""

    indices: AnyArray | None
    chances: AnyArray | None

    def distribution(self, mdp: MDP) -> tuple[Values, Flag]:
        """The chance of each state, and whether the start was valid."""
        if self.chances is not None:
            chances, total = normalise_rows(jnp.asarray(self.chances, mdp.dtype), jnp.array(True))
            return chances, jnp.abs(total - 1) <= row_tolerance(chances.size, self.chances)
        indices = jnp.asarray(self.indices)
        state = jnp.ravel_multi_index(tuple(indices), mdp.shape, mode="clip")
        valid = ((indices >= 0) & (indices < np.array(mdp.shape))).all()
        return (jnp.arange(mdp.num_states) == state).astype(mdp.dtype), valid


def as_start(start: Numbers | None, mdp: MDP) -> Start | None:
    """From a state's indices, as in `values[start]`, or a distribution over the states."""
    if start is None:
        return None
    given = as_array(start, "start")
    if given.dtype.kind in "iu" and given.ndim <= 1 and given.size == len(mdp.shape):
        indices = given.reshape(-1)
        if not is_traced(indices):
            known = np.asarray(given)
            if ((known < 0) | (known >= mdp.shape)).any():
                raise ValueError(f"start {known.tolist()} is outside the state space {mdp.shape}")
        return Start(indices, None)
    if given.shape != mdp.shape:
        raise ValueError(
            f"start must be a state's {len(mdp.shape)} integer indices, or a distribution of "
            f"shape {mdp.shape}; not {given.dtype} of shape {given.shape}"
        )
    spread = Start(None, given.reshape(-1))
    if not is_traced(valid := spread.distribution(mdp)[1]) and not valid:
        raise ValueError("start's probabilities must not be negative, and must sum to 1")
    return spread
