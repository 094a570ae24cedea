"""The Bellman backup, which every method and criterion shares."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdp.backend.arrays import in_groups, pick, reduce_groups, unit_roundoff
from jaxdp.backend.record import Record, static
from jaxdp.backend.tuning import Tuning
from jaxdp.model.mdp import MDP
from jaxdp.model.pairs import Pairs, Table
from jaxdp.model.validation import Facts

#: At discount 1, the policy entry of a state that chooses to earn nothing for ever.
REST = -1


class Backup(NamedTuple):
    """The result of one pass over the states."""

    #: `[S]`: the best action value, or with a temperature the soft maximum.
    values: Array
    #: `[S]`: the best action, or the current one if that is as good within the margin.
    policy: Array
    #: `[S]`: how far `policy`'s action value is below `values`.
    gap: Array
    #: `[A, S]`, with a temperature.
    log_probabilities: Array | None
    #: `[S]`, if `Bellman.ranks`: the second largest action value.
    runner_up: Array | None = None


class Chain(Record):
    """A model under a fixed policy."""

    pairs: Pairs
    #: `[S]`: the states that `REST`.
    resting: Array | None
    #: `[S]`: the entropy bonus, with a temperature.
    bonus: Array | None

    def _unless_resting(self, values: Array) -> Array:
        return values if self.resting is None else jnp.where(self.resting, 0, values)

    def expect(self, values: Array) -> Array:
        """The expected next values `[S]`."""
        return self._unless_resting(self.pairs.follow(values))

    def rewards(self) -> Array:
        rewards = self.pairs.payoffs()
        return self._unless_resting(rewards if self.bonus is None else rewards + self.bonus)


class Bellman(Record):
    """The optimality equation of one model: `v = max_a (r + discount * E v)`."""

    pairs: Pairs
    facts: Facts
    discount: Array
    temperature: Array | None = None
    #: `[S]`: at discount 1, the states that may `REST`.
    may_rest: Array | None = None
    #: Whether backups also find the runner-up. They then have no derivative.
    ranks: bool = static(default=False)

    @staticmethod
    def of(mdp: MDP, temperature: Any = None, discount: Any = None) -> "Bellman":
        discount = jnp.asarray(mdp.discount if discount is None else discount, mdp.dtype)
        if temperature is not None:
            temperature = jnp.asarray(temperature, mdp.dtype)
        return Bellman(mdp.pairs, mdp.facts, discount, temperature)

    @property
    def dtype(self) -> np.dtype:
        return self.discount.dtype

    @property
    def roundoff(self) -> float:
        return unit_roundoff(self.dtype)

    @property
    def closed(self) -> Any:
        """Whether no episode ends. Adding a constant to the values then changes no choice."""
        if self.may_rest is not None:
            return False
        return True if self.facts.episodic is None else ~self.facts.episodic

    def action_values(self, table: Table, values: Array | None) -> Array:
        """`[A, S]`. Values of None stand for zeros and spare the expectation."""
        if values is None:
            return table.rewards
        return table.rewards + self.discount * table.expect(values)

    def backup(self, values: Array | None, policy: Array | None = None, margin: Any = 0) -> Backup:
        """One pass. `policy[S]` stays wherever no action beats it by more than `margin`."""

        def rows(table: Table, current: Array | None, may_rest: Array | None) -> Backup:
            action_values = self.action_values(table, values)
            return self.decide(action_values, table.terminal, current, margin, may_rest)

        return self.pairs.map(rows, policy, self.may_rest)

    def decide(
        self,
        action_values: Array,
        terminal: Array | None,
        current: Array | None = None,
        margin: Any = 0,
        may_rest: Array | None = None,
    ) -> Backup:
        """The choice among `action_values[A, n]`."""
        if self.ranks:
            best, policy, held, second = _reduce(action_values, current, runner_up=True)
        else:
            (best, policy, held), second = _best(action_values, current), None
        logs = None
        if self.temperature is not None:
            best, logs = _soften(action_values, best, self.temperature, terminal)
            current = None
        if may_rest is not None:
            policy = jnp.where(may_rest & (best <= 0), REST, policy)
            best = jnp.where(may_rest, jnp.maximum(best, 0), best)
        if current is None:
            return Backup(best, policy, jnp.zeros_like(best), logs, second)
        if may_rest is not None:
            held = jnp.where(current == REST, 0, held)
        keep = best - held <= margin + 2 * self.roundoff * jnp.abs(best)
        policy, gap = jnp.where(keep, current, policy), jnp.where(keep, best - held, 0)
        return Backup(best, policy, gap, logs, second)

    def chain(self, policy: Array, log_probabilities: Array | None = None) -> Chain:
        """The chain that a backup's policy or, with a temperature, its probabilities make."""
        resting = None if self.may_rest is None else policy == REST
        if log_probabilities is None or self.temperature is None:
            return Chain(self.pairs.under(jnp.maximum(policy, 0)), resting, None)
        weights = jnp.exp(log_probabilities)
        entropy = -(weights * jnp.where(weights > 0, log_probabilities, 0)).sum(0)
        if self.pairs.terminal is not None:
            entropy = jnp.where(self.pairs.terminal, 0, entropy)
        return Chain(self.pairs.under(weights), resting, self.temperature * entropy)

    def tie_margin(self, size: Array) -> Array:
        """The rounding to expect between equal action values, for values up to `size`."""
        return self.roundoff * jnp.minimum(2 * self.facts.terms + 4, 16) * size

    def rounding(self, before: Array, after: Array, extra_terms: int = 0) -> Array:
        """A bound on the error of one computed backup, from the norms of its values.

        It covers the rounding of the model's inputs and of their normalisation. Only the best
        action's reward enters, through `after`, so a huge penalty elsewhere costs nothing.
        """
        terms, least = self.facts.terms + extra_terms, jnp.finfo(self.dtype).tiny
        relative = (2 * terms + 6) * self.roundoff
        relative = jnp.where(relative < 0.5, relative / (1 - relative), jnp.inf)
        error = relative * before + 3 * self.roundoff * after
        if self.facts.cancelled is not None:
            error += relative * (before + after + self.facts.cancelled)
        if self.temperature is not None:
            entropy = jnp.maximum(self.roundoff * self.temperature, least)
            error += entropy * (4 * self.pairs.shape[1] + 8)
        underflow = (2 * terms + 8) * least
        return error + jnp.where(before + after > 0, underflow, 0)


def _reduce(action_values: Array, current: Array | None, runner_up: bool = False) -> Any:
    """The largest of `action_values[A, n]`, its first index, the value at `current[n]`, and
    perhaps the second largest. One reduction gives them all, so XLA never stores the table."""
    table = held = in_groups(action_values, -np.inf, Tuning.of())
    actions = jnp.arange(table.size // table.shape[2], dtype=jnp.int32).reshape(table.shape[:2])
    if len(table) > 1:
        # Kept small, or XLA would store a number for every pair.
        actions = lax.optimization_barrier(actions)
    actions = lax.broadcast_in_dim(actions, table.shape, (0, 1))
    if current is not None:
        held = jnp.where(actions == current[None, None], table, -jnp.inf)

    def better(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
        second = (b[0] > a[0]) | ((b[0] == a[0]) & (b[1] < a[1]))
        found = lax.max(a[0], b[0]), lax.select(second, b[1], a[1]), lax.max(a[2], b[2])
        return (*found, lax.max(lax.min(a[0], b[0]), lax.max(a[3], b[3]))) if runner_up else found

    tables, starts = (table, actions, held), (-np.inf, 0, -np.inf)
    if runner_up:
        return reduce_groups(
            (*tables, jnp.full_like(table, -np.inf)), (*starts, -np.inf), better, Tuning.of()
        )
    return reduce_groups(tables, starts, better, Tuning.of())


@jax.custom_jvp
def _best(action_values: Array, current: Array | None) -> tuple[Array, Array, Array]:
    return _reduce(action_values, current)


@_best.defjvp
def _best_jvp(primals: tuple[Array, Array | None], tangents: tuple[Array, Any]) -> tuple[Any, Any]:
    # The values are picked, not taken from `_best`: inside a `scan`, JAX can drop this rule
    # before it takes a second derivative.
    policy = _best(*lax.stop_gradient(primals))[1]
    current = policy if primals[1] is None else primals[1]

    def picked(table: Array, index: Any) -> tuple[Any, ...]:
        return pick(table, policy), index, pick(table, current)

    return picked(primals[0], policy), picked(
        tangents[0], np.zeros(policy.shape, jax.dtypes.float0)
    )


def _soften(
    action_values: Array, best: Array, temperature: Array, terminal: Array | None
) -> tuple[Array, Array]:
    """The log-sum-exp `[n]` and the log-probabilities `[A, n]`; the end pays no entropy."""
    allowed = action_values > -jnp.inf
    shift = lax.stop_gradient(best)
    scale = jnp.maximum(temperature, jnp.finfo(best.dtype).tiny)
    logits = jnp.where(
        allowed, jnp.where(allowed, action_values - shift[None], 0) / scale, -jnp.inf
    )
    log_total = jnp.log(jnp.exp(logits).sum(0))
    values = shift + scale * log_total
    if terminal is not None:
        values = jnp.where(terminal, best, values)
    return values, logits - log_total[None]
