"""Value iteration: `v(s) <- max_a [r(s, a) + discount * E v(s')]`."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxdp.backend.arrays import take
from jaxdp.backend.batching import when
from jaxdp.backend.record import static
from jaxdp.bellman.operator import Bellman
from jaxdp.criteria.bounds import Criterion
from jaxdp.methods.loop import Iterate, Method

_PATIENCE = 32


class ValueIteration(Method):
    """Repeated backups. With `in_place`, each state sees the new values of those before it in
    C order (Gauss-Seidel), and an ordinary backup after each pass gives the bound."""

    in_place: bool = static(default=False)

    def step(self, criterion: Criterion, at: Iterate, memory: Any) -> tuple[Array, Any, Any]:
        bellman, values = criterion.bellman, at.backup.values
        if self.in_place:
            # Unlike an ordinary backup, a pass depends on the level of the values. It starts
            # from their proved lower bound, from which it can only rise.
            gain = jnp.where(bellman.closed, bellman.discount * at.residual.low, 0)
            # That level is also all that passes are slow to find, and the bound supplies it
            # for ordinary backups, so those take over until the residual halves again.
            useful = ~jnp.asarray(bellman.closed) | (at.idle < _PATIENCE)
            values = when(useful, lambda values: backup_in_place(bellman, values, gain), values)
        if criterion.damping != 1:
            values = at.values + criterion.damping * (values - at.values)
        return values, memory, int(self.in_place)


def backup_in_place(bellman: Bellman, values: Array, gain: Any = 0) -> Array:
    """One Gauss-Seidel pass over `values + gain / (1 - discount)`, returned without that term."""
    terminal, may_rest = bellman.pairs.terminal, bellman.may_rest

    def update(state: Array, values: Array) -> Array:
        rewards, expected = bellman.pairs.at(values, state)
        action_values = rewards + bellman.discount * expected - gain
        best = bellman.decide(
            action_values[:, None],
            terminal=None if terminal is None else take(terminal, state)[None],
            may_rest=None if may_rest is None else take(may_rest, state)[None],
        )
        return lax.dynamic_update_slice(values, best.values, (state,))

    return lax.fori_loop(jnp.int32(0), jnp.int32(values.size), update, values)
