"""What a solver sees of a model: the rewards and transitions of every state and action.

Here and in the solvers the state axis comes last, so tables are `[A, S]`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxdp.backend.arrays import pick, take
from jaxdp.backend.record import Record
from jaxdp.backend.tuning import Tuning
from jaxdp.forms.base import Form, Mixture
from jaxdp.forms.payments import Payments

T = TypeVar("T")


class Pairs(Record):
    """Stored whole (`Table`) or made a block at a time (`Recomputed`).

    A terminal state is one whose every action pays its terminal value and ends the episode.
    """

    terminal: Array | None

    @property
    def tuning(self) -> Tuning:
        return Tuning.of()

    @property
    def shape(self) -> tuple[int, int]:
        """`(S, A)`."""
        raise NotImplementedError

    def map(self, function: Callable[..., T], *by_state: Any) -> T:
        """`function(table, *by_state)` over all states, perhaps a block of them at a time.

        The arguments and results are pytrees of arrays whose last axis is the state.
        """
        raise NotImplementedError

    def at(self, values: Array, state: Array) -> tuple[Array, Array]:
        """One state's rewards and expected next values, each `[A]`."""
        raise NotImplementedError

    def sample(self, key: Array, state: Array, action: Array) -> tuple[Array, Any, Array]:
        """A random successor of one pair, whether the episode ends with it, and its reward."""
        raise NotImplementedError

    def arrivals(self) -> Any:
        """As `Form.arrivals`."""
        raise NotImplementedError

    def without_payments(self) -> "Pairs":
        """With only the expected rewards, which are all that a solver needs."""
        return self

    def restrict(self, policy: Array) -> "Pairs":
        """Keep the action `policy[S]` in each state."""
        raise NotImplementedError

    def mix(self, weights: Array) -> "Pairs":
        """One action in each state: all of them, mixed by `weights[A, S]`."""
        raise NotImplementedError

    def under(self, choice: Array) -> "Pairs":
        """The Markov chain of a choice, which is indices `[S]` or weights `[A, S]`."""
        if self.shape[1] == 1:
            return self
        return self.restrict(choice) if choice.ndim == 1 else self.mix(choice)

    def follow(self, values: Array) -> Array:
        """A chain's expected next values `[S]`."""
        return self.map(lambda table: table.expect(values)[0])

    def payoffs(self) -> Array:
        """A chain's rewards `[S]`."""
        return self.map(lambda table: table.rewards[0])


class Table(Pairs):
    """`rewards[A, S]`, which are -inf for a forbidden pair, and a normalised form."""

    rewards: Array
    form: Form
    #: Where the model was given a reward for each transition.
    payments: Payments | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.shape

    @property
    def allowed(self) -> Array:
        return self.rewards > -jnp.inf

    def if_terminal(self, value: Any, otherwise: Array) -> Array:
        if self.terminal is None:
            return otherwise
        return jnp.where(jnp.broadcast_to(self.terminal, otherwise.shape), value, otherwise)

    def expect(self, values: Array) -> Array:
        """The expected next value `[A, S]`; nothing follows the end of an episode."""
        return self.if_terminal(0, self.form.expect(values).T)

    def ending(self) -> Array:
        """The chance `[A, S]` that the episode ends with this step."""
        ending = self.form.ending()
        return self.if_terminal(1, jnp.zeros_like(self.rewards) if ending is None else ending.T)

    def largest(self, values: Array, end: Any = 0) -> Array:
        """The largest possible next value `[A, S]`, if the episode's end is worth `end`."""
        largest = self.if_terminal(end, self.form.largest(values).T)
        return jnp.where(self.ending() > 0, jnp.maximum(largest, end), largest)

    def map(self, function: Callable[..., T], *by_state: Any) -> T:
        return function(self, *by_state)

    def at(self, values: Array, state: Array) -> tuple[Array, Array]:
        expected = self.form.expect_at(values, state)
        if self.terminal is not None:
            expected = jnp.where(take(self.terminal, state), 0, expected)
        return self.rewards[:, state], expected

    def sample(self, key: Array, state: Array, action: Array) -> tuple[Array, Any, Array]:
        outcome, reward = self.form.outcome(key, state, action), take(self.rewards, (action, state))
        if self.payments is not None:
            is_terminal = self.terminal is not None and take(self.terminal, state)
            reward = jnp.where(is_terminal, reward, self.payments.of(state, outcome))
        return outcome.successor, outcome.ends, reward

    def arrivals(self) -> Any:
        return self.form.arrivals(self.shape[0])

    def without_payments(self) -> "Table":
        return self if self.payments is None else self._with(payments=None)

    def restrict(self, policy: Array) -> "Table":
        rewards, payments = pick(self.rewards, policy)[None], self.payments
        return Table(
            self.terminal,
            rewards,
            self.form.restrict(policy),
            payments and payments.restrict(policy),
        )

    def mix(self, weights: Array) -> "Table":
        mixed = (weights * jnp.where(self.allowed, self.rewards, 0)).sum(0, keepdims=True)
        rewards = self.if_terminal(self.rewards.max(0, keepdims=True), mixed)
        return Table(self.terminal, rewards, Mixture(self.form, weights), self.payments)
