"""The interface of a transition form, and its general implementations."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdp.backend.arrays import cast_floats, pick, take, unit_roundoff, zero_invalid
from jaxdp.backend.record import Record
from jaxdp.forms.payments import Outcome, Payments


class Form(Record):
    """How transition probabilities are held.

    A subclass declares its arrays as annotated fields and defines `shape` and `expect`.
    Every other method is derived from those two, and is there to be overridden for speed.
    """

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of states and actions, `(S, A)`."""
        raise NotImplementedError(f"{type(self).__name__} must define shape")

    def expect(self, values: Array) -> Array:
        """The expected next value `[S, A]` of each pair, linear in `values[S]`."""
        raise NotImplementedError(f"{type(self).__name__} must define expect")

    @property
    def terms(self) -> Any:
        """An upper limit on the products added up in one expectation; it sizes the rounding."""
        return self.shape[0]

    def terms_among(self, used: Array) -> Any:
        """`terms`, if only the pairs `used[S, A]` count."""
        return self.terms

    def arrivals(self, count: int) -> Any:
        """An upper limit, for all states or for each of the `count`, on the products added up
        when a distribution is carried into it. It is `terms` for the transposed expectation."""
        return self.shape[0] * float(self.shape[1])

    def placed(self, shape: tuple[int, ...]) -> "Form":
        """The form in a state space of this shape. `MDP` calls this before anything else."""
        return self

    def normalised(self, used: Array, count: int) -> tuple["Form", Array]:
        """The form with rows that sum to 1, and what each row `[S, A]` summed to before.

        A sum of NaN reports a negative or non-finite probability. Rows outside `used[S, A]`
        may hold anything, and must give finite expectations afterwards. `count` is the
        number of states.
        """
        totals = self.expect(jnp.ones(count))
        # Masking a NaN's row would hide it from the values, but not from their transpose.
        form = jax.tree.map(lambda x: zero_invalid(x, x == x) if x.dtype.kind == "f" else x, self)
        return Rescaled.of(form, totals, used), totals

    def strays(self, count: int) -> Any:
        """The pairs `[S, A]` that can lead outside a space of `count` states."""
        return False

    def describe_stray(self, state: int, action: int, count: int) -> str:
        """What is wrong with a concrete pair that `strays`."""
        return "a successor is outside the state space"

    def ending(self) -> Array | None:
        """The chance `[S, A]` that a pair ends the episode, which `expect` counts as worth 0."""
        return None

    def restrict(self, policy: Array) -> "Form":
        """The form whose only action in each state is `policy[S]`."""
        return Restricted(self, policy)

    def float32_approximation(self) -> "Form":
        """A faster form whose float32 `expect` is right to about 1e-6. No bound rests on it."""
        return cast_floats(self, jnp.float32)

    def expect_at(self, values: Array, state: Array) -> Array:
        """`expect(values)[state]`, of shape `[A]`."""
        return take(self.expect(values), state)

    def average(self, amounts: Array) -> Array:
        """The expectation `[S, A]` of an amount for each successor, `[S, A, S]`."""
        states, actions = self.shape
        check_successor_shape(amounts, (states, actions, states))
        return lax.map(
            lambda row: jax.vmap(self.expect_at, (0, None))(*row).diagonal(),
            (amounts, jnp.arange(states)),
        )

    def largest(self, values: Array) -> Array:
        """The largest of `values[S]` over each pair's possible successors; -inf if none."""
        states = jnp.arange(values.size)

        def include(state: Array, largest: Array) -> Array:
            hit = self.expect((states == state).astype(values.dtype)) > 0
            return jnp.where(hit, jnp.maximum(largest, values[state]), largest)

        return lax.fori_loop(0, values.size, include, jnp.full(self.shape, -jnp.inf, values.dtype))

    def sample(self, key: Array, state: Array, action: Array) -> tuple[Array, Any]:
        """A random successor of one pair, and whether that transition ends the episode."""
        row = jax.grad(lambda values: self.expect_at(values, state)[action])
        chances = row(jnp.zeros(self.shape[0]))
        # An expectation by FFT, say, leaves rounding of either sign where there is no chance.
        noise = 8 * unit_roundoff(chances.dtype) * chances.max()
        return draw(key, jnp.where(chances > noise, chances, 0)), False

    def outcome(self, key: Array, state: Array, action: Array) -> Outcome:
        """`sample`, with the place of that transition in `payments`."""
        successor, ends = self.sample(key, state, action)
        return Outcome(successor, ends, action, successor)

    def payments(self, amounts: Array) -> Payments:
        """What `average` takes, as `outcome` indexes it."""
        return Payments(amounts)


class Rescaled(Form):
    """Another form, with each row multiplied by `scale[S, A]`.

    `largest` and `outcome` still see a row whose scale is 0; it is forbidden or terminal.
    """

    form: Form
    scale: Array

    @staticmethod
    def of(form: Form, totals: Array, used: Array) -> "Rescaled":
        good = used & (totals > 0)
        return Rescaled(form, jnp.where(good, 1 / jnp.where(good, totals, 1), 0))

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.shape

    @property
    def terms(self) -> Any:
        return self.form.terms_among(self.scale > 0) + 1

    def arrivals(self, count: int) -> Any:
        return self.form.arrivals(count) + 1

    def expect(self, values: Array) -> Array:
        return _scaled(self.scale, self.form.expect(values))

    def expect_at(self, values: Array, state: Array) -> Array:
        return _scaled(take(self.scale, state), self.form.expect_at(values, state))

    def restrict(self, policy: Array) -> Form:
        return Rescaled(self.form.restrict(policy), pick(self.scale.T, policy)[:, None])

    def average(self, amounts: Array) -> Array:
        return _scaled(self.scale, self.form.average(amounts))

    def ending(self) -> Array | None:
        ending = self.form.ending()
        return None if ending is None else _scaled(self.scale, ending)

    def largest(self, values: Array) -> Array:
        return self.form.largest(values)

    def outcome(self, key: Array, state: Array, action: Array) -> Outcome:
        return self.form.outcome(key, state, action)

    def payments(self, amounts: Array) -> Payments:
        return self.form.payments(amounts)


def _scaled(scale: Array, expected: Array) -> Array:
    return scale * jnp.where(scale > 0, expected, 0)


class Restricted(Form):
    """Another form under `policy[S]`, by computing every action and keeping one."""

    form: Form
    policy: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.shape[0], 1

    @property
    def terms(self) -> Any:
        return self.form.terms

    def arrivals(self, count: int) -> Any:
        # One action in each state contributes; the others add exact zeros.
        return jnp.minimum(self.form.arrivals(count), self.shape[0] + self.terms)

    def _chosen(self, table: Array) -> Array:
        return pick(table.T, self.policy)[:, None]

    def expect(self, values: Array) -> Array:
        return self._chosen(self.form.expect(values))

    def expect_at(self, values: Array, state: Array) -> Array:
        return take(self.form.expect_at(values, state), take(self.policy, state))[None]

    def ending(self) -> Array | None:
        ending = self.form.ending()
        return None if ending is None else self._chosen(ending)

    def largest(self, values: Array) -> Array:
        return self._chosen(self.form.largest(values))

    def outcome(self, key: Array, state: Array, action: Array) -> Outcome:
        return self.form.outcome(key, state, take(self.policy, state))._replace(action=action)


class Mixture(Form):
    """Another form under a policy that takes each action with probability `weights[A, S]`."""

    form: Form
    weights: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.shape[0], 1

    @property
    def terms(self) -> Any:
        return self.form.terms + self.form.shape[1] + 1

    def arrivals(self, count: int) -> Any:
        return self.form.arrivals(count) + 1

    def _mixed(self, table: Array) -> Array:
        return (self.weights * table.T).sum(0)[:, None]

    def expect(self, values: Array) -> Array:
        return self._mixed(self.form.expect(values))

    def expect_at(self, values: Array, state: Array) -> Array:
        return (self.weights[:, state] * self.form.expect_at(values, state)).sum(keepdims=True)

    def restrict(self, policy: Array) -> Form:
        return self

    def ending(self) -> Array | None:
        ending = self.form.ending()
        return None if ending is None else self._mixed(ending)

    def largest(self, values: Array) -> Array:
        return jnp.where(self.weights > 0, self.form.largest(values).T, -jnp.inf).max(0)[:, None]

    def average(self, amounts: Array) -> Array:
        return self._mixed(self.form.average(jnp.repeat(amounts, self.form.shape[1], 1)))

    def outcome(self, key: Array, state: Array, action: Array) -> Outcome:
        choice, move = jax.random.split(key)
        return self.form.outcome(move, state, draw(choice, self.weights[:, state]))

    def payments(self, amounts: Array) -> Payments:
        return self.form.payments(jnp.repeat(amounts, self.form.shape[1], 1))


def draw(key: Array, weights: Array) -> Array:
    """A random index, with chances in proportion to `weights[n]`; never one of weight 0."""
    return jax.random.categorical(key, jnp.log(lax.stop_gradient(weights))).astype(jnp.int32)


def check_successor_shape(amounts: Array, shape: tuple[int, ...]) -> None:
    if amounts.shape != shape:
        raise ValueError(f"rewards by successor must have shape {shape}, not {amounts.shape}")
