"""The Bellman backup, which every method and criterion shares. Only this applies the discount."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
lazy import chex

from jaxdp.backend import Record, Tuning, static
from jaxdp.backend.arrays import take, unit_roundoff
from jaxdp.backend.shapes import (
    ByAction,
    Condition,
    Integer,
    Number,
    Policy,
    Scalar,
    StateMask,
    Values,
)
from jaxdp.bellman import choice
from jaxdp.bellman.risk import BuiltIn, Expectation, Risk, attach
from jaxdp.forms.careful import Careful
from jaxdp.graph.chains import Inverse
from jaxdp.model import MDP, Facts, Pairs, Table

#: At discount 1, the policy entry of a state that chooses to earn nothing for ever.
REST = -1


class Backup(NamedTuple):
    """The result of one pass over the states."""

    #: The best action value, or with a temperature the soft maximum.
    values: Values
    #: The best action, or the current one if that is as good within the margin.
    policy: Policy
    #: How far `policy`'s action value is below `values`.
    gap: Values
    #: With a temperature.
    log_probabilities: ByAction | None = None
    #: The second largest action value, if `Bellman.finds_runner_up`.
    runner_up: Values | None = None


class Chain(Record):
    """A model under a fixed policy."""

    pairs: Pairs
    discount: Scalar
    #: The states that `REST`.
    resting: StateMask | None = None
    #: With a temperature.
    entropy_bonus: Values | None = None

    def _unless_resting(self, values: Values) -> Values:
        return values if self.resting is None else jnp.where(self.resting, 0, values)

    def rewards(self) -> Values:
        rewards, bonus = self.pairs.payoffs(), self.entropy_bonus
        return self._unless_resting(rewards if bonus is None else rewards + bonus)

    def expect(self, values: Values) -> Values:
        """The expected next values."""
        return self._unless_resting(self.pairs.follow(values))

    def discounted(self, next_values: Values) -> Values:
        return self.discount * next_values

    def inverse(self, centred: Condition = False) -> Inverse | None:
        """For its equation, if it is narrow."""
        return Inverse.of(self.pairs, self.discount, centred, self.resting)

    def with_less_discount(self, amount: Scalar) -> Chain:
        return self._with(discount=self.discount - amount)

    def float32_approximation(self) -> Chain:
        assert isinstance(self.pairs, Table)
        pairs = self.pairs._with(form=self.pairs.form.float32_approximation())
        return self._with(pairs=pairs, discount=self.discount.astype(jnp.float32))


class Bellman(Record):
    """The optimality equation of one model: `v = max_a (r + discount * E v)`."""

    pairs: Pairs
    facts: Facts
    discount: Scalar
    temperature: Scalar | None
    risk: Risk
    #: At discount 1, the states that may `REST`.
    may_rest: StateMask | None = None
    #: Such backups have no derivative.
    finds_runner_up: bool = static(default=False)

    @staticmethod
    def of(mdp: MDP, temperature: Number | None = None, risk: Risk | None = None) -> Bellman:
        """A model with no discount is not discounted."""
        mdp = mdp._with_one_discount()
        if mdp.facts.is_uniformised and (risk is not None or temperature is not None):
            raise ValueError(
                "a model from rates takes neither a risk nor a temperature, whose effect would "
                "depend on how fast its clock ticks"
            )
        discount = jnp.asarray(1 if mdp.discount is None else mdp.discount, mdp.dtype)
        scale = None if temperature is None else jnp.asarray(temperature, mdp.dtype)
        bellman = Bellman(mdp.pairs, mdp.facts, discount, scale, risk or Expectation())
        if bellman.is_risk_neutral:
            return bellman
        risk, pairs, facts = attach(bellman.risk, mdp.pairs, mdp.facts, discount)
        return bellman._with(risk=risk, pairs=pairs, facts=facts)

    @property
    def dtype(self) -> np.dtype:
        return self.discount.dtype

    @property
    def roundoff(self) -> float:
        return unit_roundoff(self.dtype)

    @property
    def num_states(self) -> int:
        return self.pairs.shape[0]

    @property
    def tuning(self) -> Tuning:
        return self.pairs.tuning

    @property
    def greatest_discount(self) -> Scalar:
        """A backup multiplies the distance between any two values by at most this."""
        return self.discount

    def with_fault(self, status: Integer) -> Bellman:
        """With this `Status` too. Unless it is 0, a solve takes no step and reports it."""
        return self._with(facts=self.facts._with(fault=jnp.maximum(self.facts.fault, status)))

    def unless_faulty(self, status: Integer) -> Integer:
        return jnp.where(self.facts.fault != 0, self.facts.fault, status)

    @property
    def is_risk_neutral(self) -> bool:
        return type(self.risk) is Expectation

    @property
    def works_by_rows(self) -> bool:
        """Whether some pairs can be backed up without the others. A user's risk gets them all."""
        return self.is_risk_neutral or isinstance(self.risk, BuiltIn)

    @property
    def never_terminates(self) -> Condition:
        """Whether no episode ends. Adding a constant to the values then changes no choice."""
        if self.may_rest is not None:
            return False
        return True if self.facts.episodic is None else ~self.facts.episodic

    def action_values(self, table: Table, values: Values | None) -> ByAction:
        """Values of None stand for zeros, and spare the expectation."""
        if values is None and self.works_by_rows:
            return table.rewards
        if values is None:
            values = jnp.zeros(self.num_states, self.dtype)
        next_values = self.risk.next_values(table.form, values)
        chex.assert_shape(next_values, table.shape, custom_message="next_values must be [S, A]")
        return table.rewards + self.discount * table.if_terminal(0, next_values.T)

    def backup(
        self, values: Values | None, policy: Policy | None = None, margin: Number = 0
    ) -> Backup:
        """One pass. `policy` stays wherever no action beats it by more than `margin`."""

        def rows(table: Table, current: Policy | None, may_rest: StateMask | None) -> Backup:
            action_values = self.action_values(table, values)
            return self.decide(action_values, table.terminal, current, margin, may_rest)

        return self.pairs.map(rows, policy, self.may_rest)

    def decide(
        self,
        action_values: ByAction,
        terminal: StateMask | None,
        current: Policy | None = None,
        margin: Number = 0,
        may_rest: StateMask | None = None,
    ) -> Backup:
        """The second half of `backup`: the choice among the actions of some states."""
        if self.finds_runner_up:
            best, policy, held, runner_up = choice.rank(self.tuning, action_values, current, True)
        else:
            best, policy, held, runner_up = choice.greedy(self.tuning, action_values, current)
        logs = None
        if self.temperature is not None:
            soft, logs = choice.logit(action_values, best, self.temperature)
            # A terminal state earns no entropy, and a logit policy has no ties to keep.
            best, current = soft if terminal is None else jnp.where(terminal, best, soft), None
        if may_rest is not None:
            policy = jnp.where(may_rest & (best <= 0), REST, policy)
            best = jnp.where(may_rest, jnp.maximum(best, 0), best)
        if current is None:
            return Backup(best, policy, jnp.zeros_like(best), logs, runner_up)
        if may_rest is not None:
            held = jnp.where(current == REST, 0, held)
        keep = best - held <= margin + 2 * self.roundoff * jnp.abs(best)
        policy, gap = jnp.where(keep, current, policy), jnp.where(keep, best - held, 0)
        return Backup(best, policy, gap, logs, runner_up)

    def pass_in_place(self, values: Values, shortfall: Number = 0) -> Values:
        """A Gauss-Seidel pass: each state sees the new values of the states before it.

        The pass is over `values + discount * shortfall / (1 - discount)`, and its result leaves
        that constant out again.
        """
        if not self.is_risk_neutral:
            raise ValueError("in_place does not work with a risk")

        def update(state: Integer, values: Values) -> Values:
            rewards, expected = self.pairs.at(values, state)
            action_values = rewards + self.discount * expected - self.discount * shortfall
            terminal, may_rest = (
                None if mask is None else take(mask, state)[None]
                for mask in (self.pairs.terminal, self.may_rest)
            )
            best = self.decide(action_values[:, None], terminal, may_rest=may_rest)
            return lax.dynamic_update_slice(values, best.values, (state,))

        return lax.fori_loop(jnp.int32(0), jnp.int32(values.size), update, values)

    def linearised(self, values: Values) -> Bellman:
        """The risk-neutral equation that has the same derivative at these values."""
        if not isinstance(self.pairs, Table):
            return self
        table = self.pairs._with(form=self.risk.linearise(self.pairs.form, values))
        return self._with(pairs=table, risk=Expectation())

    def linear_chain(self, values: Values, backup: Backup) -> Chain:
        """The chain of this backup of these values, with any risk made linear there."""
        narrows = isinstance(self.risk, BuiltIn) and self.temperature is None
        bellman = self._with(pairs=self.pairs.under(backup.policy)) if narrows else self
        return bellman.linearised(values).chain(backup.policy, backup.log_probabilities)

    def carefully(self) -> Bellman:
        """The same equation with less rounding, if its rows are long and in float32."""
        careful = isinstance(self.pairs, Table) and Careful.of(self.pairs.form, self.dtype)
        if not careful:
            return self
        facts = self.facts._with(terms=careful.terms + self.facts.rescalings)
        return self._with(pairs=self.pairs._with(form=careful), facts=facts)

    def chain(self, policy: Policy, log_probabilities: ByAction | None = None) -> Chain:
        """The chain that a backup's policy or, with a temperature, its probabilities make."""
        chex.assert_shape(policy, (self.num_states,))
        resting = None if self.may_rest is None else policy == REST
        if log_probabilities is None or self.temperature is None:
            return Chain(self.pairs.under(jnp.maximum(policy, 0)), self.discount, resting)
        weights = jnp.exp(log_probabilities)
        entropy = -(weights * jnp.where(weights > 0, log_probabilities, 0)).sum(0)
        if self.pairs.terminal is not None:
            entropy = jnp.where(self.pairs.terminal, 0, entropy)
        return Chain(self.pairs.under(weights), self.discount, resting, self.temperature * entropy)

    def tie_margin(self, size: Scalar) -> Scalar:
        """The rounding to expect between equal action values, for values up to `size`."""
        return self.roundoff * jnp.minimum(2 * self.facts.terms + 4, 16) * size

    def rounding(self, before: Scalar, after: Scalar | Values, extra_terms: int = 0) -> Scalar:
        """A bound on the error of one computed backup, from the norms of its values.

        It covers the rounding of the model's inputs and of their normalisation. Only the best
        action's reward enters, through `after`, so a huge penalty elsewhere costs nothing.
        """
        terms, least = self.facts.terms + extra_terms, jnp.finfo(self.dtype).tiny
        if self.facts.is_faded:
            before *= jnp.maximum(self.discount, 1)
        relative = (2 * terms + 6) * self.roundoff
        relative = jnp.where(relative < 0.5, relative / (1 - relative), jnp.inf)
        error = self.risk.rounding(relative, before) + 3 * self.roundoff * after
        if self.facts.cancelled is not None:
            error += relative * (before + after + self.facts.cancelled)
        if self.temperature is not None:
            entropy = jnp.maximum(self.roundoff * self.temperature, least)
            error += entropy * (4 * self.pairs.shape[1] + 8)
        underflow = (2 * terms + 8) * least
        return error + jnp.where(before + after > 0, underflow, 0)
