"""The interface of a criterion, and the equation from which most take their derivatives."""

import functools
from abc import ABC, abstractmethod
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxdp.backend import Record, static
from jaxdp.backend.batching import one_by_one, when
from jaxdp.backend.shapes import ByAction, Condition, Flag, Integer, Scalar, StateMask, Values
from jaxdp.bellman import Bellman
from jaxdp.graph.chains import Inverse
from jaxdp.methods import Iterate, Method, Request
from jaxdp.methods.implicit import root
from jaxdp.model import Status


class Results(NamedTuple):
    """The parts of an answer that have derivatives. A finite horizon adds an axis of time."""

    values: Float[Array, "*time S"]
    log_probabilities: Float[Array, "*steps A S"] | None
    gain: Scalar | None = None
    #: The gain from each state, if a start was given.
    gains: Values | None = None


class Answer(NamedTuple):
    """A solve's flat result."""

    results: Results
    #: The values less a constant, without the rounding that adding it brings.
    centred: Values
    policy: Int[Array, "*steps S"]
    bound: Scalar
    status: Integer
    steps: Integer
    #: A state at fault, or -1.
    culprit: Integer
    #: A bound for each value, if some have a better one than `bound`.
    errors: Values | None = None

    @property
    def error_by_state(self) -> Values:
        return (
            jnp.full_like(self.results.values, self.bound) if self.errors is None else self.errors
        )

    def has_status(self, *statuses: Status) -> Flag:
        return functools.reduce(jnp.logical_or, (self.status == x.value for x in statuses))

    def with_errors(self) -> Answer:
        return self._replace(errors=self.error_by_state)

    @staticmethod
    def of(end: Iterate, values: Values, gain: Scalar | None = None) -> Answer:
        results, progress = Results(values, end.backup.log_probabilities, gain), end.progress
        outcome = progress.bound, progress.status, progress.steps
        return Answer(results, end.backup.values, end.policy, *outcome, culprit=jnp.int32(-1))


class Criterion(Record, ABC):
    """What is maximised. Its fields are differentiated like the model's."""

    def answer(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        """`solve`, as a whole batch should run it."""
        return one_by_one(bellman.tuning, type(self).solve, self, bellman, method, request)

    @abstractmethod
    def solve(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        """The answer, with a true bound. It runs on constants, and is never differentiated."""

    @abstractmethod
    def results(self, bellman: Bellman, answer: Answer) -> Results:
        """The answer's results again, as a differentiable function of the model."""


class OrElse(Criterion):
    """For a traced model: the `second` way to an answer, if the `first` ends in such a status."""

    first: Criterion
    second: Criterion
    statuses: tuple[Status, ...] = static()

    def solve(self, bellman: Bellman, method: Method, request: Request) -> Answer:
        found = self.first.solve(bellman, method, request).with_errors()

        def again(_: Answer) -> Answer:
            return self.second.solve(bellman, method, request).with_errors()

        return when(found.has_status(*self.statuses), again, found)

    def results(self, bellman: Bellman, answer: Answer) -> Results:
        return self.second.results(bellman, answer)


def optimality_root(
    bellman: Bellman, answer: Answer, centring: Condition, looping: bool | StateMask = False
) -> tuple[Values, ByAction | None, Scalar]:
    """The root `y` of one backup, the log-probabilities there, and the gain.

    The policy is frozen if the backup is piecewise linear.
    Where `centring`, `y = V - discount * mean(V)`. That equation lacks the eigenvalue which makes
    `V`'s singular at discount 1, and the gain, `discount * mean(y)`, is what each step adds.
    The `looping` states earn nothing for ever; they have no equation, and stay at 0.
    """
    discount, found = bellman.greatest_discount, answer.results
    weight = jnp.where(centring, discount, 0)
    frozen = bellman.temperature is None and bellman.is_risk_neutral
    if frozen:
        chain = bellman.chain(answer.policy)
        rewards = chain.rewards()

    def backup(y: Values) -> Values:
        new = rewards + chain.discounted(chain.expect(y)) if frozen else bellman.backup(y).values
        return jnp.where(looping, 0, new) - weight * y.mean()

    level = found.gain
    if level is None:
        level = lax.stop_gradient(1 - discount) * found.values.mean()
    solution = jnp.where(centring, answer.centred - answer.centred.mean() + level, found.values)
    inverse = None
    if bellman.tuning.narrow and bellman.is_risk_neutral:
        pairs = bellman.chain(answer.policy, found.log_probabilities).pairs
        inverse = Inverse.of(
            pairs, discount, centring, None if isinstance(looping, bool) else looping
        )
    y = root(bellman.tuning, backup, solution, inverse)
    logs = None if bellman.temperature is None else bellman.backup(y).log_probabilities
    return y, logs, weight * y.mean()
