"""A model too large to store, computed again a block of states at a time."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PRNGKeyArray, PyTree, Shaped

from jaxdp.backend import Tuning, static
from jaxdp.backend.arrays import take, working_dtype
from jaxdp.backend.limits import device_memory
from jaxdp.backend.program import Program
from jaxdp.backend.shapes import ByAction, Indices, Integer, Policy, StateMask, Values, Vector
from jaxdp.backend.storage import ALWAYS_FITS, STORED_SHARE
from jaxdp.forms.payments import Transition
from jaxdp.forms.sparse import Sparse
from jaxdp.model import validation
from jaxdp.model.events import outcomes
from jaxdp.model.pairs import Doom, Goal, Pairs, Table
from jaxdp.model.validation import Facts, Findings, Raw


def worth_storing(states: int, actions: int, events: int, tuning: Tuning) -> bool:
    size = states * actions * (events + 1) * (4 + working_dtype().itemsize)
    fits = size <= ALWAYS_FITS or size <= STORED_SHARE * device_memory(tuning.on_host)
    return fits and size <= tuning.stored_bytes


class Recomputed(Pairs):
    """Holds only what is needed for each state, and the programs that give the rest."""

    #: `(state, action, event) -> (successor, reward, probability)`, on indices.
    outcome: Program
    #: `(state, action) -> bool`.
    allows: Program | None
    #: The numbers of states, actions and events.
    sizes: tuple[int, int, int] = static()
    terminal_values: Values | None = None
    #: Set once the model is put under a policy.
    choice: Policy | ByAction | None = None
    doom: Doom | None = None
    #: Each goal that was added, with the terminal states from before it.
    goals: tuple[tuple[Goal, StateMask | None], ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        return self.sizes[0], self.sizes[1] if self.choice is None else 1

    @property
    def _is_restricted(self) -> bool:
        """Whether a policy takes one action in each state, so that no other is computed."""
        return self.choice is not None and self.choice.ndim == 1

    def table(self, states: Indices, kept: bool = False) -> tuple[Table, Findings]:
        """The rows of some states, checked and normalised; with more care if they are `kept`."""
        # The function is called only where its result counts. Elsewhere it could give NaN,
        # which masking would hide from the values but not from their gradient.
        source, terminal, worth = states, None, jnp.zeros(())
        given = self.goals[0][1] if self.goals else self.terminal
        if given is not None and self.terminal_values is not None:
            terminal, worth = take(given, states), take(self.terminal_values, states)
            source = jnp.where(terminal, given.argmin().astype(states.dtype), states)
        actions, allowed = jnp.arange(self.sizes[1], dtype=jnp.int32), None
        if self.choice is not None and self._is_restricted:
            actions = take(self.choice, source)[:, None]
        elif self.allows is not None:
            allowed = jax.vmap(jax.vmap(self.allows, (None, 0)), (0, None))(source, actions)
            first_allowed = allowed.argmax(1, keepdims=True).astype(jnp.int32)
            actions = jnp.where(allowed, actions[None], first_allowed)
            allowed = allowed if terminal is None else allowed | terminal[:, None]

        by_pair = jax.vmap(functools.partial(outcomes, self.sizes[2], self.outcome), (None, 0))
        by_state = jax.vmap(by_pair, (0, 0 if actions.ndim == 2 else None))
        successors, rewards, chances = by_state(source, actions)
        raw = Raw(Sparse(successors, chances), rewards, allowed, terminal, worth, self.tuning)
        table, findings = validation.tabulate(raw, self.sizes[0], kept=kept)
        for goal, _ in self.goals:
            table = table.stopped_at(jax.tree.map(lambda array: take(array, states), goal))
        if self.doom is not None:
            table = table.shunning(self.doom, take(self.doom.states, states))
        if self.choice is not None and self.choice.ndim == 2:
            table = table.mix(self.choice[:, states])
        return table, findings

    def _in_blocks[T](self, function: Callable[[Integer, Indices], T], axis: int) -> T:
        """Join `function(start, states)` along `axis`. The last block overlaps the one before."""
        count, actions, events = self.sizes
        width = events if self._is_restricted else actions * events
        size = min(max(self.tuning.block_entries // width, 1), count)

        # Under `grad`, a block is computed again, not kept.
        @jax.checkpoint
        def block(start: Integer) -> T:
            return function(start, start + jnp.arange(size, dtype=jnp.int32))

        if size == count:
            return block(jnp.int32(0))

        def whole(part: jax.ShapeDtypeStruct) -> Shaped[Array, "..."]:
            shape = list(part.shape)
            shape[axis] = count
            return jnp.zeros(shape, part.dtype)

        def step(number: Integer, joined: T) -> T:
            start = jnp.minimum(number * size, count - size).astype(jnp.int32)
            return jax.tree.map(
                lambda x, part: lax.dynamic_update_slice_in_dim(x, part, start, axis % x.ndim),
                joined,
                block(start),
            )

        empty = jax.tree.map(whole, jax.eval_shape(block, jnp.int32(0)))
        return lax.fori_loop(0, -(-count // size), step, empty)

    def map[T](self, function: Callable[..., T], *by_state: PyTree) -> T:
        def block(start: Integer, states: Indices) -> T:
            parts = jax.tree.map(
                lambda x: lax.dynamic_slice_in_dim(x, start, len(states), x.ndim - 1), by_state
            )
            return function(self.table(states)[0], *parts)

        return self._in_blocks(block, -1)

    def survey(self, store: bool) -> tuple[Pairs, Facts, Integer]:
        """One pass: these pairs, as a table if `store`; their facts; the state most at fault."""

        def block(start: Integer, states: Indices) -> PyTree:
            table, findings = self.table(states, kept=store)
            facts = validation.summarise(table, findings)
            facts = jax.tree.map(lambda fact: jnp.broadcast_to(fact, states.shape), facts)
            # Blocks are joined along their first axis.
            stored = table._with(terminal=None, rewards=table.rewards.T) if store else None
            return stored, facts._with(fault=findings.worst)

        stored, facts = self._in_blocks(block, 0)
        pairs = stored._with(terminal=self.terminal, rewards=stored.rewards.T) if store else self
        return pairs, jax.tree.map(jnp.max, facts), facts.fault.argmax().astype(jnp.int32)

    def at(self, values: Values, state: Integer) -> tuple[Vector, Vector]:
        return self.table(state[None])[0].at(values, jnp.int32(0))

    def sample(self, key: PRNGKeyArray, state: Integer, action: Integer) -> Transition:
        return self.table(state[None])[0].sample(key, jnp.int32(0), action)

    def arrivals(self) -> Values:
        # A random policy may take every action.
        pairs = self if self._is_restricted else self._with(choice=None)

        def possible(values: Values, table: Table) -> Vector:
            rows = table.form.rows()
            assert rows is not None
            return jnp.where(rows.probabilities > 0, take(values, rows.successors), 0).sum((1, 2))

        # Each state's count is the slope of a sum over all the possible successors.
        counts = jax.grad(lambda values: pairs.map(functools.partial(possible, values)).sum())
        return counts(jnp.zeros(self.sizes[0], jnp.float32)) + 1

    def stopped_at(self, goal: Goal) -> Pairs:
        terminal = goal.stops if self.terminal is None else self.terminal | goal.stops
        return self._with(terminal=terminal, goals=(*self.goals, (goal, self.terminal)))

    def shunning(self, doom: Doom) -> Pairs:
        return self._with(doom=doom)

    def under(self, choice: Policy | ByAction) -> Pairs:
        if self.shape[1] == 1:
            return self
        chain = self._with(choice=choice)
        if chain._is_restricted and worth_storing(self.sizes[0], 1, self.sizes[2], self.tuning):
            return chain.survey(store=True)[0]
        return chain
