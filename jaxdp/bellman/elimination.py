"""Action elimination: backups that skip the states whose best action provably stays the best.

When the values change by `Δ`, two actions' values move apart by at most `discount * span(Δ)`.
While a state's action leads the others by more than the sum of those, its row alone gives the
backup. The chosen rows are kept side by side, which also serves policy evaluation.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxdp.backend.arrays import pick_rows, reduce_together, take
from jaxdp.backend.shapes import Flag, Indices, Integer, Policy, Scalar, StateMask, Values
from jaxdp.bellman.operator import Backup, Bellman
from jaxdp.forms.base import Form
from jaxdp.model import Table


def is_worthwhile(bellman: Bellman) -> bool:
    """Whether the model is a large table with enough actions, and its maximum is hard."""
    table = bellman.pairs
    if not isinstance(table, Table) or table.shape[1] < bellman.tuning.eliminate_from:
        return False
    plain = bellman.temperature is None and bellman.may_rest is None and bellman.works_by_rows
    return plain and table.is_large


class Leaders(NamedTuple):
    """Each state's action at the last backup, and how safe it is."""

    #: A lower bound, at `values`, on its true lead over every other action.
    lead: Values
    values: Values
    policy: Policy
    #: The rows of the actions `stored`, which `caught_up` makes the policy's.
    chain: Table
    stored: Policy

    @staticmethod
    def of(bellman: Bellman, values: Values, size: Scalar, backup: Backup) -> Leaders:
        """After a backup, with its runner-up, of these values, whose norm is `size`."""
        lead, policy = _lead(bellman, _table(bellman), backup, size), backup.policy
        return Leaders(lead, values, policy, _table(bellman).restrict(policy), policy)

    def moved_to(self, bellman: Bellman, values: Values) -> Leaders:
        change, roundoff = values - self.values, bellman.roundoff
        low, high = reduce_together(least=[change], most=[change])
        size = jnp.maximum(-low, high)
        with_zero = jnp.maximum(high, 0) - jnp.minimum(low, 0)
        span = jnp.where(bellman.never_terminates, high - low, with_zero)
        drift = bellman.greatest_discount * span + 16 * roundoff * size
        return self._replace(lead=(1 - 4 * roundoff) * self.lead - drift, values=values)

    @property
    def _doubted(self) -> StateMask:
        return ~(self.lead > 0)

    def skips(self, bellman: Bellman) -> Flag:
        """Whether `backup` will use the chain."""
        most = int(bellman.tuning.most_in_doubt * self.lead.size)
        return self._doubted.sum(dtype=jnp.int32) <= most

    def caught_up(self, bellman: Bellman, needed: bool | Flag = True) -> Leaders:
        table, chain = _table(bellman), self.chain

        def rows(states: Indices) -> tuple[Form, Values, Indices]:
            actions = take(self.policy, states)
            rewards = take(table.rewards, (actions, states))
            return pick_rows(table.form, actions, states), rewards, actions

        stale = needed & (self.stored != self.policy)
        old = chain.form, chain.rewards[0], self.stored
        form, rewards, stored = _update(bellman, stale, rows, old, table.form.row_width)
        return self._replace(chain=chain._with(form=form, rewards=rewards[None]), stored=stored)

    def backup(
        self, bellman: Bellman, size: Scalar, margin: Scalar | None = None
    ) -> tuple[Backup, Leaders]:
        """`bellman.backup` of `values`, whose norm is `size`. With no margin, no tie is kept."""
        table = _table(bellman)

        def in_full(rows: Table, policy: Policy) -> tuple[Backup, Values]:
            ties = () if margin is None else (policy, margin)
            backup = bellman._with(pairs=rows).backup(self.values, *ties)
            return backup._replace(runner_up=None), _lead(bellman, rows, backup, size)

        def some(states: Indices) -> tuple[Backup, Values]:
            terminal, form, policy = jax.tree.map(
                lambda array: take(array, states), (table.terminal, table.form, self.policy)
            )
            rewards = take(table.rewards.T, states).T
            return in_full(table._with(terminal=terminal, rewards=rewards, form=form), policy)

        def skipping() -> tuple[Backup, Values]:
            held = bellman.action_values(self.chain, self.values)[0]
            kept = Backup(held, self.policy, jnp.zeros_like(held)), self.lead
            width = table.shape[1] * table.form.row_width
            return _update(bellman, self._doubted, some, kept, width)

        backup, lead = lax.cond(self.skips(bellman), skipping, lambda: in_full(table, self.policy))
        return backup, self._replace(lead=lead, policy=backup.policy)


def _table(bellman: Bellman) -> Table:
    assert isinstance(bellman.pairs, Table)
    return bellman.pairs


def _lead(bellman: Bellman, rows: Table, backup: Backup, size: Scalar) -> Values:
    """How far the policy's action value is above all others, less the rounding of both."""
    assert backup.runner_up is not None
    best, rival = backup.values, backup.runner_up
    rounding = 3 * bellman.rounding(size, jnp.maximum(jnp.abs(best), jnp.abs(rival)))
    lead = jnp.where(rival == -jnp.inf, jnp.inf, best - rival - rounding)
    return rows.if_terminal(jnp.inf, jnp.where(backup.gap == 0, lead, 0))


def _update[T](
    bellman: Bellman, mask: StateMask, function: Callable[[Indices], T], arrays: T, entries: int
) -> T:
    """Put `function(states)` into the arrays `[S, ...]` at the states in the mask, by blocks.

    The function reads so many `entries` for each state.
    """
    size = max(
        min(bellman.tuning.block_entries // entries, mask.size // bellman.tuning.least_blocks), 1
    )
    ranks, every = jnp.cumsum(mask, dtype=jnp.int32), jnp.arange(mask.size, dtype=jnp.int32)
    # The last block is filled up with state 0.
    listed = jnp.zeros(mask.size + size, jnp.int32)
    listed = listed.at[jnp.where(mask, ranks - 1, len(listed))].set(every, mode="drop")

    def block(number: Integer, arrays: T) -> T:
        states = lax.dynamic_slice(listed, (number * size,), (size,))
        return jax.tree.map(
            lambda array, part: array.at[states].set(part, mode="promise_in_bounds"),
            arrays,
            function(states),
        )

    return lax.fori_loop(jnp.int32(0), (ranks[-1] + size - 1) // size, block, arrays)
