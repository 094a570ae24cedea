"""Value iteration: `v(s) <- max_a [r(s, a) + discount * E v(s')]`."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxdp.models.arrays import take
from jaxdp.models.record import static
from jaxdp.solvers.bellman import Bellman
from jaxdp.solvers.bounds import Criterion
from jaxdp.solvers.loop import Iterate, Method, centre


class ValueIteration(Method):
    """Repeated backups. With `in_place`, each state sees the new values of those before it in
    C order (Gauss-Seidel), and an ordinary backup after each pass gives the bound."""

    in_place: bool = static(default=False)

    def start(self, bellman: Bellman, offset: Array) -> Any:
        return offset

    def step(self, criterion: Criterion, at: Iterate, memory: Any) -> tuple[Array, Any, Any]:
        if self.in_place:
            values = backup_in_place(criterion.bellman, at.values, memory)
            values, offset, _ = centre(criterion.bellman, values)
            return values, memory + offset, 1
        if criterion.damping == 1:
            return at.backup.values, memory, 0
        return at.values + criterion.damping * (at.backup.values - at.values), memory, 0


def backup_in_place(bellman: Bellman, values: Array, offset: Any = 0) -> Array:
    """One Gauss-Seidel pass over `values + offset`, returned without the offset."""
    terminal, may_rest = bellman.pairs.terminal, bellman.may_rest

    def update(state: Array, values: Array) -> Array:
        rewards, expected = bellman.pairs.at(values, state)
        action_values = rewards + bellman.discount * expected - (1 - bellman.discount) * offset
        best = bellman.decide(
            action_values[:, None],
            terminal=None if terminal is None else take(terminal, state)[None],
            may_rest=None if may_rest is None else take(may_rest, state)[None],
        )
        return lax.dynamic_update_slice(values, best.values, (state,))

    return lax.fori_loop(jnp.int32(0), jnp.int32(values.size), update, values)
