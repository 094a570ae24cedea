"""A model too large to store, computed again a block of states at a time."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdp.backend.arrays import on_cpu, take, working_dtype
from jaxdp.backend.limits import device_memory
from jaxdp.backend.program import Program
from jaxdp.backend.record import static
from jaxdp.forms.base import Mixture
from jaxdp.forms.sparse import Sparse
from jaxdp.model import validation
from jaxdp.model.events import outcomes
from jaxdp.model.pairs import Pairs, Table
from jaxdp.model.validation import Facts, Findings, Raw

T = TypeVar("T")


def _block_entries() -> int:
    """How many outcomes are computed at once: a cache's worth, or enough to fill a GPU."""
    return 2**17 if on_cpu() else 2**24


def worth_storing(states: int, actions: int, events: int) -> bool:
    size = states * actions * (events + 1) * (4 + working_dtype().itemsize)
    return size <= 2**27 or size <= min(device_memory() / 8, 7e8 if on_cpu() else np.inf)


class Recomputed(Pairs):
    """Holds only what is needed for each state, and the programs that give the rest."""

    #: `[S]`, where there are terminal states.
    terminal_values: Any
    #: `(state, action, event) -> (successor, reward, probability)`, on indices.
    outcome: Program
    #: `(state, action) -> bool`.
    allows: Program | None
    #: `[S]` or `[A, S]`, once the model is put under a policy.
    choice: Array | None
    sizes: tuple[int, int, int] = static()

    @property
    def shape(self) -> tuple[int, int]:
        return self.sizes[0], self.sizes[1] if self.choice is None else 1

    @property
    def _width(self) -> int:
        """The outcomes that are computed for each state."""
        restricted = self.choice is not None and self.choice.ndim == 1
        return self.sizes[2] * (1 if restricted else self.sizes[1])

    def rows(self, states: Array) -> tuple[Table, Findings]:
        # The function is called only where its result counts. Elsewhere it could give NaN,
        # which masking would hide from the values but not from their gradient.
        source, terminal, worth = states, None, jnp.zeros(())
        if self.terminal is not None:
            terminal, worth = take(self.terminal, states), take(self.terminal_values, states)
            source = jnp.where(terminal, self.terminal.argmin().astype(states.dtype), states)
        actions, allowed = jnp.arange(self.sizes[1], dtype=jnp.int32), None
        if self.choice is not None and self.choice.ndim == 1:
            actions = take(self.choice, source)[:, None]
        elif self.allows is not None:
            allowed = jax.vmap(jax.vmap(self.allows, (None, 0)), (0, None))(source, actions)
            actions = jnp.where(
                allowed, actions[None], allowed.argmax(1, keepdims=True).astype(jnp.int32)
            )
            allowed = allowed if terminal is None else allowed | terminal[:, None]

        by_pair = jax.vmap(functools.partial(outcomes, self.sizes[2], self.outcome), (None, 0))
        by_state = jax.vmap(by_pair, (0, 0 if actions.ndim == 2 else None))
        successors, rewards, chances = by_state(source, actions)
        raw = Raw(Sparse(successors, chances), rewards, allowed, terminal, worth)
        table, findings = validation.tabulate(raw, self.sizes[0])
        if self.choice is not None and self.choice.ndim == 2:
            table = table.mix(self.choice[:, states])
        return table, findings

    def _in_blocks(self, function: Callable[[Array, Array], T], axis: int) -> T:
        """Join `function(start, states)` along `axis`. The last block overlaps the one before."""
        count = self.sizes[0]
        size = min(max(_block_entries() // self._width, 1), count)

        # Under `grad`, a block is computed again, not kept.
        @jax.checkpoint
        def block(start: Array) -> T:
            return function(start, start + jnp.arange(size, dtype=jnp.int32))

        if size == count:
            return block(jnp.int32(0))

        def whole(part: Any) -> Array:
            shape = list(part.shape)
            shape[axis] = count
            return jnp.zeros(shape, part.dtype)

        def step(number: Array, joined: T) -> T:
            start = jnp.minimum(number * size, count - size).astype(jnp.int32)
            return jax.tree.map(
                lambda x, part: lax.dynamic_update_slice_in_dim(x, part, start, axis % x.ndim),
                joined,
                block(start),
            )

        empty = jax.tree.map(whole, jax.eval_shape(block, jnp.int32(0)))
        return lax.fori_loop(0, -(-count // size), step, empty)

    def map(self, function: Callable[..., T], *by_state: Any) -> T:
        def block(start: Array, states: Array) -> T:
            parts = jax.tree.map(
                lambda x: lax.dynamic_slice_in_dim(x, start, len(states), x.ndim - 1), by_state
            )
            return function(self.rows(states)[0], *parts)

        return self._in_blocks(block, -1)

    def survey(self, store: bool) -> tuple[Pairs, Facts, Array]:
        """One pass: these pairs, as a table if `store`; their facts; the state most at fault."""

        def block(start: Array, states: Array) -> Any:
            table, findings = self.rows(states)
            facts = validation.summarise(table, findings)
            facts = jax.tree.map(lambda fact: jnp.broadcast_to(fact, states.shape), facts)
            stored = (table.rewards.T, table.form, table.payments) if store else None
            return stored, facts._with(fault=findings.worst)

        stored, facts = self._in_blocks(block, 0)
        pairs = Table(self.terminal, stored[0].T, *stored[1:]) if store else self
        return pairs, jax.tree.map(jnp.max, facts), facts.fault.argmax().astype(jnp.int32)

    def at(self, values: Array, state: Array) -> tuple[Array, Array]:
        return self.rows(state[None])[0].at(values, jnp.int32(0))

    def sample(self, key: Array, state: Array, action: Array) -> tuple[Array, Any, Array]:
        return self.rows(state[None])[0].sample(key, jnp.int32(0), action)

    def arrivals(self) -> Any:
        # Each state's count is the slope of a sum over all the possible successors.
        def total(values: Array) -> Array:
            def rows(table: Table) -> Array:
                form: Any = table.form.form if isinstance(table.form, Mixture) else table.form
                return jnp.where(form.probabilities > 0, take(values, form.successors), 0).sum(
                    (1, 2)
                )

            return self.map(rows).sum()

        return jax.grad(total)(jnp.zeros(self.sizes[0], jnp.float32)) + 1

    def restrict(self, policy: Array) -> Pairs:
        restricted = self._with(choice=policy)
        if worth_storing(self.sizes[0], 1, self.sizes[2]):
            return restricted.survey(store=True)[0]
        return restricted

    def mix(self, weights: Array) -> Pairs:
        return self._with(choice=weights)
