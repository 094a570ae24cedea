"""The interface of a transition form, with a general implementation of each optional method."""

import abc
import dataclasses
import math
from annotationlib import Format, get_annotations
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PRNGKeyArray, Shaped

from jaxdp.backend import Record
from jaxdp.backend.arrays import cast_floats, pick, take, unit_roundoff
from jaxdp.backend.shapes import ByEntry, ByState, Integer, MaskByState, Number, Policy, Values
from jaxdp.forms.payments import Outcome, Payments, Sample
from jaxdp.forms.tail import Tail

#: A number for each action of one state.
type AtState = Float[Array, " A"]


class Rows(NamedTuple):
    """The transitions of a form that stores `K` entries for each state and action.

    Attributes:
        successors: The state `[S, A, K]` that each entry leads to. A row may repeat one.
        probabilities: The chance `[S, A, K]` of each entry.
        ends: The entries `[S, A, K]` that end the episode, or None if none can.
    """

    successors: Int[Array, "S A K"]
    probabilities: ByEntry
    ends: Bool[Array, "S A K"] | None = None


class Entries(NamedTuple):
    """Every transition of a form: `Rows`, and those that do not fit them."""

    #: None if entry `k` of every row leads to state `k`.
    successors: Int[Array, "S A K"] | None
    probabilities: ByEntry
    ends: Bool[Array, "S A K"] | None = None
    tail: Tail | None = None

    def scaled(self, scale: ByState) -> Entries:
        """With each pair's chances multiplied by its scale."""
        tail = self.tail
        if tail is not None:
            chances = tail.probabilities * take(scale, (tail.states, tail.actions))
            tail = tail._replace(probabilities=chances)
        return self._replace(probabilities=self.probabilities * scale[..., None], tail=tail)

    def with_loops(self, chances: ByState) -> Entries:
        """With one more entry in each row of successors, which leads back to its own state."""
        own = lax.broadcasted_iota(jnp.int32, (*chances.shape, 1), 0)
        return self._replace(
            successors=jnp.concatenate([self.successors, own], 2),  # type: ignore[list-item]
            probabilities=jnp.concatenate([self.probabilities, chances[..., None]], 2),
            ends=None if self.ends is None else jnp.pad(self.ends, [(0, 0), (0, 0), (0, 1)]),
        )


class Form(Record, abc.ABC):
    """How the transition probabilities of `S` states and `A` actions are held.

    A subclass declares its arrays as annotated fields, which become its constructor's arguments
    and its leaves as a pytree, and defines `shape` and `expect`. Every other method is derived
    from those two, and may be overridden for speed. A pair is a state with an action.

    Raises:
        TypeError: On making an instance of a subclass that lacks `shape` or `expect`.

    Example:
        >>> class Ring(jaxdp.Form):
        ...     size: int = jaxdp.static()
        ...
        ...     @property
        ...     def shape(self):
        ...         return self.size, 2
        ...
        ...     def expect(self, values):  # stay, or step to the next state
        ...         return jnp.stack([values, jnp.roll(values, -1)], axis=1)
        >>> Ring(3).expect(jnp.array([10.0, 20.0, 30.0])).tolist()
        [[10.0, 20.0], [20.0, 30.0], [30.0, 10.0]]
    """

    def __init_subclass__(cls) -> None:
        # A dataclass would take the method `rows` for the default of a field with that name.
        if "rows" in get_annotations(cls, format=Format.STRING) and "rows" not in vars(cls):
            cls.rows = dataclasses.field()  # type: ignore[method-assign]
        super().__init_subclass__()

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of states and actions, `(S, A)`."""

    @abc.abstractmethod
    def expect(self, values: Values) -> ByState:
        """The expected next value of each pair.

        It is traced by JAX, and must be linear in the values and computed in their precision.

        Args:
            values: A number for each state, `[S]`.

        Returns:
            `[S, A]`, in the type of the values.
        """

    def rows(self) -> Rows | None:
        """The successors and probabilities of every pair, if the form stores them as rows.

        In a model's form each row sums to 1, or to 0 if its pair is forbidden or terminal.

        Returns:
            A named tuple of `successors`, `probabilities` and `ends`, each `[S, A, K]`; `ends`
            may be None. None by default, as for `Factored` or a very uneven SciPy matrix.
        """
        return None

    @property
    def row_width(self) -> int:
        """`K`, if every array of the form begins with the axes `[S, A]`; otherwise 0.

        Solvers may then cut some states' rows out of all the arrays.
        """
        return 0

    @property
    def terms(self) -> Number:
        """An upper limit on the products added up in one expectation; by default `S`.

        The error bounds allow for that many roundings.
        """
        return self.shape[0]

    def terms_among(self, used: MaskByState) -> Number:
        """`terms`, if only some pairs count.

        Args:
            used: The pairs that count, `[S, A]`.

        Returns:
            A scalar; by default `terms`.
        """
        return self.terms

    def arrivals(self, count: int) -> Number | Values:
        """`terms` for the transposed expectation, which carries a distribution forwards.

        Args:
            count: The number of states that successors lie among.

        Returns:
            An upper limit on the products added up in one state: a scalar, or `[count]`.
        """
        return self.shape[0] * float(self.shape[1])

    def placed(self, shape: tuple[int, ...]) -> Form:
        """The form in a state space. `MDP` calls this before it computes with the form.

        Args:
            shape: The shape of the state space.

        Returns:
            By default, the form itself.

        Raises:
            ValueError: If the form does not fit that shape.
        """
        return self

    def normalised(self, used: MaskByState, count: int) -> tuple[Form, ByState] | None:
        """The form with its own arrays changed so that each row sums to 1.

        Args:
            used: The pairs `[S, A]` that count. The others' rows may hold anything, and must give
                finite expectations afterwards.
            count: The number of states that successors lie among.

        Returns:
            That form, and what each row `[S, A]` summed to before: NaN if it has a negative or
            non-finite probability. By default None, and `MDP` scales the expectations instead.
        """
        return None

    def strays(self, count: int) -> bool | MaskByState:
        """The pairs that can lead outside the state space.

        Args:
            count: The number of states.

        Returns:
            A mask `[S, A]`, or False if there can be none.
        """
        return False

    def describe_stray(self, state: int, action: int, count: int) -> str:
        """What is wrong with a pair that `strays`. The form's arrays are not traced.

        Args:
            state: The state's flat index.
            action: The action's index.
            count: The number of states.

        Returns:
            A clause for an error message.
        """
        return "a successor is outside the state space"

    def ending(self) -> ByState | None:
        """The chance that each pair ends the episode, which `expect` counts as worth 0.

        Returns:
            `[S, A]`, or by default None: no transition ends it.
        """
        return None

    def restrict(self, policy: Policy) -> Form:
        """The form under a policy. By default it computes every action and keeps one.

        Args:
            policy: An action's index for each state, `[S]`.

        Returns:
            A form of shape `(S, 1)`.
        """
        return Restricted(self, policy)

    def float32_approximation(self) -> Form:
        """A faster form, for the steps of a solve on which no bound rests.

        Returns:
            A form whose `expect` of float32 values is right to about 1e-6.
        """
        return cast_floats(self, jnp.float32)

    def expect_at(self, values: Values, state: Integer) -> AtState:
        """One state's expected next values. By default every state's are computed.

        Args:
            values: A number for each state, `[S]`.
            state: The state's flat index.

        Returns:
            `expect(values)[state]`, of shape `[A]`.
        """
        return take(self.expect(values), state)

    def average(self, amounts: ByEntry) -> ByState:
        """The expectation of an amount that depends on the successor, such as a reward.

        Args:
            amounts: `[S, A, S]`; or `[S, A, K]`, for a `Sparse` that was made from such arrays.

        Returns:
            `[S, A]`.

        Raises:
            ValueError: If the amounts have another shape.
        """
        states, actions = self.shape
        check_successor_shape(amounts, (states, actions, states))
        return lax.map(
            lambda row: jax.vmap(self.expect_at, (0, None))(*row).diagonal(),
            (amounts, jnp.arange(states)),
        )

    def largest(self, values: Values) -> ByState:
        """The largest value among each pair's possible successors, by default in `S` expectations.

        A state is then a successor unless its indicator's expectation is exactly 0.

        Args:
            values: A number for each state, `[S]`.

        Returns:
            `[S, A]`; -inf for a pair with no successor.
        """
        states = jnp.arange(values.size)

        def include(state: Integer, largest: ByState) -> ByState:
            hit = jnp.abs(self.expect((states == state).astype(values.dtype))) > 0
            return jnp.where(hit, jnp.maximum(largest, values[state]), largest)

        return lax.fori_loop(0, values.size, include, jnp.full(self.shape, -jnp.inf, values.dtype))

    def sample(self, key: PRNGKeyArray, state: Integer, action: Integer) -> Sample:
        """A random transition of one pair, by default from one transposed expectation.

        Args:
            key: A JAX random key.
            state: The state's flat index.
            action: The action's index.

        Returns:
            The successor's flat index, and whether the transition ends the episode.
        """
        row = jax.grad(lambda values: self.expect_at(values, state)[action])
        chances = row(jnp.zeros(self.shape[0]))
        # An expectation by FFT, say, leaves rounding of either sign where there is no chance.
        noise = 8 * unit_roundoff(chances.dtype) * chances.max()
        return draw(key, jnp.where(chances > noise, chances, 0)), False

    def outcome(self, key: PRNGKeyArray, state: Integer, action: Integer) -> Outcome:
        """`sample`, with the place of that transition's reward in `payments`.

        Args:
            key: A JAX random key.
            state: The state's flat index.
            action: The action's index.

        Returns:
            A named tuple of `successor`, `ends`, `action` and `slot`.
        """
        successor, ends = self.sample(key, state, action)
        return Outcome(successor, ends, action, successor)

    def payments(self, amounts: ByEntry) -> Payments:
        """The rewards of single transitions, which a simulation pays.

        Args:
            amounts: As for `average`.

        Returns:
            The amounts, laid out so that an `outcome` indexes them.
        """
        return Payments(amounts)

    @property
    def _size(self) -> float:
        """About how many numbers one expectation reads, or inf if that is not known."""
        return math.prod(self.shape) * self.row_width or math.inf

    def _entries(self) -> Entries | None:
        """The transitions, if they are stored and the package's own `expect` reads them."""
        return None

    def _expect_distinct(self, values: Values) -> Float[Array, "*rows"]:
        """`expect`, but only once for pairs that are known to share their transitions."""
        return self.expect(values)

    def _for_each_pair(self, distinct: Float[Array, "*rows"]) -> ByState:
        """From a number for each result of `_expect_distinct`."""
        return distinct

    def _is_clean(self, count: int) -> Bool[Array, ""]:
        """Whether every row, used or not, is known to be safe to compute with once it is scaled."""
        return jnp.array(False)

    def _for_users(self) -> Form | ByEntry:
        """What `MDP.transitions` shows."""
        return self


class Restricted(Form):
    """Another form under a policy, by computing every action and keeping one."""

    form: Form
    #: Indices `[S]`; in a `Mixture`, weights `[A, S]`.
    policy: Shaped[Array, "... S"]

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.shape[0], 1

    @property
    def terms(self) -> Number:
        return self.form.terms

    def arrivals(self, count: int) -> Number | Values:
        # One action in each state contributes; the others add exact zeros.
        return jnp.minimum(self.form.arrivals(count), self.shape[0] + self.terms)

    def _under_policy(self, table: ByState) -> Float[Array, "S 1"]:
        return pick(table.T, self.policy)[:, None]

    def expect(self, values: Values) -> ByState:
        return self._under_policy(self.form.expect(values))

    def expect_at(self, values: Values, state: Integer) -> AtState:
        return take(self.form.expect_at(values, state), take(self.policy, state))[None]

    def ending(self) -> ByState | None:
        ending = self.form.ending()
        return None if ending is None else self._under_policy(ending)

    def largest(self, values: Values) -> ByState:
        return self._under_policy(self.form.largest(values))

    def outcome(self, key: PRNGKeyArray, state: Integer, action: Integer) -> Outcome:
        return self.form.outcome(key, state, take(self.policy, state))._replace(action=action)


def draw(key: PRNGKeyArray, weights: Float[Array, " n"]) -> Integer:
    """A random index, with chances in proportion to the weights; never one of weight 0."""
    return jax.random.categorical(key, jnp.log(lax.stop_gradient(weights))).astype(jnp.int32)


def check_successor_shape(amounts: ByEntry, shape: tuple[int, ...]) -> None:
    if amounts.shape != shape:
        raise ValueError(f"rewards by successor must have shape {shape}, not {amounts.shape}")
