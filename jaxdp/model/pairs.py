"""What a solver sees of a model: the rewards and transitions of every state and action.

Here and in the solvers the state axis comes last, so tables are `[A, S]`.
"""

import abc
import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree, Shaped
lazy import chex

from jaxdp.backend import Record, Tuning
from jaxdp.backend.arrays import pick, take
from jaxdp.backend.batching import when
from jaxdp.backend.shapes import (
    ByAction,
    ByState,
    Flag,
    Integer,
    MaskByAction,
    Number,
    Policy,
    StateMask,
    Values,
)
from jaxdp.forms.base import AtState, Form
from jaxdp.forms.payments import Outcome, Payments, Transition
from jaxdp.forms.rows import is_large
from jaxdp.forms.wrappers import Mixture

type StatesLast = Shaped[Array, "... S"]


class Doom(NamedTuple):
    """The states that are worth -inf. The solvers keep them finite, and apart from the rest."""

    states: StateMask
    #: Whether what they could gain does not count, because only policies that end do.
    forfeit: Flag


class Goal(NamedTuple):
    """Further states in which an episode ends."""

    stops: StateMask
    #: What each terminal state is worth, if nothing else is to pay. If None, the rewards stay, and
    #: the new terminal states are worth 0.
    prizes: Values | None


class Pairs(Record, abc.ABC):
    """Stored whole (`Table`) or made a block at a time (`Recomputed`).

    A terminal state is one whose every action pays its terminal value and ends the episode.
    """

    terminal: StateMask | None
    #: The reward of each transition, if the model was given those and stores them.
    payments: Payments | None
    tuning: Tuning

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]:
        """`(S, A)`."""

    @property
    def entries(self) -> float:
        """About how many numbers a backup reads, or inf if that is not known."""
        return math.inf

    @abc.abstractmethod
    def map[T](self, function: Callable[..., T], *by_state: PyTree) -> T:
        """`function(table, *by_state)` over all states, perhaps a block of them at a time.

        The arguments and results are pytrees of arrays whose last axis is the state.
        """

    @abc.abstractmethod
    def at(self, values: Values, state: Integer) -> tuple[AtState, AtState]:
        """One state's rewards and expected next values."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, state: Integer, action: Integer) -> Transition:
        """A random transition of one pair."""

    @abc.abstractmethod
    def arrivals(self) -> Number | Values:
        """As `Form.arrivals`."""

    @abc.abstractmethod
    def under(self, choice: Policy | ByAction) -> Pairs:
        """The Markov chain of a policy, which is indices `[S]` or weights `[A, S]`."""

    @abc.abstractmethod
    def stopped_at(self, goal: Goal) -> Pairs:
        """With the goal's states terminal too. Their rows stay, and are ignored."""

    @abc.abstractmethod
    def shunning(self, doom: Doom) -> Pairs:
        """With every pair forbidden that may lead from another state to a doomed one."""

    def as_table(self) -> Table:
        """With the rewards stored. Transitions that were computed anew still are."""
        rewards = self.map(lambda table: table.rewards)
        return Table(self.terminal, None, self.tuning, rewards, _Unstored(self))

    def follow(self, values: Values) -> Values:
        """A chain's expected next values."""
        return self.map(lambda table: table.expect(values)[0])

    def payoffs(self) -> Values:
        """A chain's rewards."""
        return self.map(lambda table: table.rewards[0])


class Table(Pairs):
    """Rewards, which are -inf for a forbidden pair, and a normalised form."""

    rewards: ByAction
    form: Form

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.shape

    @property
    def entries(self) -> float:
        return self.form._size

    @property
    def is_large(self) -> bool:
        """Whether the form has rows that can be cut out, wide ones, and too many for the cache."""
        return is_large(self.form, self.tuning)

    @property
    def allowed(self) -> MaskByAction:
        return self.rewards > -jnp.inf

    def as_table(self) -> Table:
        return self

    def if_terminal(self, value: ArrayLike, otherwise: StatesLast) -> StatesLast:
        """`value` in the terminal states."""
        if self.terminal is None:
            return otherwise
        return jnp.where(jnp.broadcast_to(self.terminal, otherwise.shape), value, otherwise)

    def expect(self, values: Values) -> ByAction:
        """The expected next value; nothing follows the end of an episode."""
        return self.if_terminal(0, self.form.expect(values).T)

    def ending(self) -> ByAction:
        """The chance that the episode ends with this step."""
        ending = self.form.ending()
        return self.if_terminal(1, jnp.zeros_like(self.rewards) if ending is None else ending.T)

    def largest(self, values: Values, end: Number = 0) -> ByAction:
        """The largest possible next value, if the episode's end is worth `end`."""
        largest = self.if_terminal(end, self.form.largest(values).T)
        return jnp.where(self.ending() > 0, jnp.maximum(largest, end), largest)

    def map[T](self, function: Callable[..., T], *by_state: PyTree) -> T:
        return function(self, *by_state)

    def at(self, values: Values, state: Integer) -> tuple[AtState, AtState]:
        expected = self.form.expect_at(values, state)
        if self.terminal is not None:
            expected = jnp.where(take(self.terminal, state), 0, expected)
        return self.rewards[:, state], expected

    def sample(self, key: PRNGKeyArray, state: Integer, action: Integer) -> Transition:
        outcome, reward = self.form.outcome(key, state, action), take(self.rewards, (action, state))
        if self.payments is not None:
            is_terminal = self.terminal is not None and take(self.terminal, state)
            reward = jnp.where(is_terminal, reward, self.payments.of(state, outcome))
        return outcome.successor, outcome.ends, reward

    def arrivals(self) -> Number | Values:
        return self.form.arrivals(self.shape[0])

    def under(self, choice: Policy | ByAction) -> Table:
        if self.shape[1] == 1:
            return self
        return self.restrict(choice) if choice.ndim == 1 else self.mix(choice)

    def stopped_at(self, goal: Goal) -> Table:
        stops, prizes = goal
        if prizes is None:
            paid = jnp.where(self.if_terminal(False, stops)[None], 0, self.rewards)
        else:
            paid = prizes[None]
        rewards = jnp.where(self.allowed, paid, -jnp.inf).astype(self.rewards.dtype)
        return self._with(terminal=self.if_terminal(True, stops), rewards=rewards)

    def shunning(self, doom: Doom, own: StateMask | None = None) -> Table:
        """`own` are the doomed among this table's states, if it is a block of the model."""
        own, marks = doom.states if own is None else own, doom.states.astype(self.rewards.dtype)
        fixed, none = lax.stop_gradient(self), jnp.zeros(self.rewards.shape, bool)
        enters = when(doom.states.any(), lambda _: fixed.largest(marks) > 0, none)
        rewards = jnp.where(own[None] & doom.forfeit, jnp.minimum(self.rewards, 0), self.rewards)
        return self._with(rewards=jnp.where(enters & ~own[None], -jnp.inf, rewards))

    def restrict(self, policy: Policy) -> Table:
        """Keep one action in each state."""
        chex.assert_shape(policy, self.shape[:1])
        rewards, form = pick(self.rewards, policy)[None], self.form.restrict(policy)
        payments = self.payments and self.payments.restrict(policy)
        return self._with(rewards=rewards, form=form, payments=payments)

    def mix(self, weights: ByAction) -> Table:
        """One action in each state: all of them, mixed by these weights."""
        chex.assert_equal_shape([weights, self.rewards])
        mixed = (weights * jnp.where(self.allowed, self.rewards, 0)).sum(0, keepdims=True)
        rewards = self.if_terminal(self.rewards.max(0, keepdims=True), mixed)
        return self._with(rewards=rewards, form=Mixture(self.form, weights))


class _Unstored(Form):
    """The transitions of pairs that are not stored."""

    pairs: Pairs

    @property
    def shape(self) -> tuple[int, int]:
        return self.pairs.shape

    def expect(self, values: Values) -> ByState:
        return self.pairs.map(lambda table: table.expect(values)).T

    def expect_at(self, values: Values, state: Integer) -> AtState:
        return self.pairs.at(values, state)[1]

    def largest(self, values: Values) -> ByState:
        return self.pairs.map(lambda table: table.form.largest(values).T).T

    def arrivals(self, count: int) -> Number | Values:
        return self.pairs.arrivals()

    def restrict(self, policy: Policy) -> Form:
        return self.pairs.under(policy).as_table().form

    def outcome(self, key: PRNGKeyArray, state: Integer, action: Integer) -> Outcome:
        successor, ends, _ = self.pairs.sample(key, state, action)
        return Outcome(successor, ends, action, successor)
