"""The values found so far, each with a bound on its error; and the solution of a state that is on
no cycle but its own loops."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxdp.backend import Record, static
from jaxdp.backend.arrays import pick, unit_roundoff
from jaxdp.backend.sequential import Cells, Variables, each, greater, item, lesser, when
from jaxdp.backend.shapes import ByAction, Flag, Integer, Policy, Scalar
from jaxdp.graph.listing import END, Listing, Visit
from jaxdp.model import Status, flag


class Problem(Record):
    """The best total reward of a stored model. A discount counts as a chance of ending."""

    listing: Listing
    rewards: ByAction
    #: None if it is known to be 1.
    discount: Scalar | None
    #: As in `Facts`.
    terms: Scalar
    cancelled: Scalar | None
    #: Whether only the policies that surely end count. If not, a loop that pays 0 is worth 0.
    must_end: bool = static()
    #: Whether the rewards were not rounded on their way into the model.
    exact_rewards: bool = static()


class Outlook(NamedTuple):
    """A pair's reward, and its transitions that leave some set of states for solved ones."""

    reward: Scalar
    #: Their total chance.
    leaving: Scalar
    #: The sums of each chance times its successor's value, that value's magnitude, and its error.
    #: The first two include the reward.
    total: Scalar
    magnitude: Scalar
    error: Scalar
    #: The least and greatest of those values, and the greatest of their errors.
    least: Scalar
    greatest: Scalar
    worst_error: Scalar

    @property
    def is_doomed(self) -> Flag:
        return self.least == -jnp.inf


class Ledger:
    """Each state's value, error and action, and the reading of pairs against them."""

    def __init__(self, problem: Problem, first_actions: Policy) -> None:
        self.problem, self.listing = problem, problem.listing
        self.dtype = problem.rewards.dtype
        #: `UNCERTIFIED` leaves the model to the general solver. `steps` counts the most passes
        #: over any component.
        self.outcome = Variables(status=0, culprit=-1, steps=1)
        self.zero, self.infinity = jnp.zeros((), self.dtype), jnp.full((), jnp.inf, self.dtype)
        self.cancelled = self.zero if problem.cancelled is None else problem.cancelled
        self.roundoff = unit_roundoff(self.dtype)
        #: Bounds the relative error of a sum over a row, divided by another such sum. Each has
        #: the roundings of its own terms, and those of the probabilities and their normalisation.
        self.rounding = (4 * problem.terms + 16) * self.roundoff
        #: Bounds what underflow takes from such a sum.
        self.underflow = (2 * problem.terms + 4) * jnp.finfo(self.dtype).tiny

        # Terminal states start out solved, and so do those that `Structure` leaves out.
        terminal, worth = self.listing.actions == 0, pick(problem.rewards, first_actions)
        rounded = 2 * self.roundoff * jnp.abs(worth) + self.underflow
        self.values = Cells(jnp.where(terminal, worth, -jnp.inf if problem.must_end else 0))
        self.errors = Cells(
            jnp.where(terminal & (worth != 0) & (not problem.exact_rewards), rounded, 0)
        )
        self.policy = Cells(first_actions)

    def record(self, state: Integer, value: Scalar, error: Scalar, action: Integer) -> None:
        self.values[state], self.errors[state], self.policy[state] = value, error, action

    def fail(self, condition: Flag) -> None:
        self.outcome.status = flag(condition, Status.UNCERTIFIED, self.outcome.status)

    def reward(self, state: Integer, action: Integer) -> Scalar:
        return item(self.problem.rewards, action * self.listing.shape[0] + state)

    def each_action(self, state: Integer) -> Callable[[Callable[[Integer], None]], None]:
        """`for action in` the allowed actions of a state that is not terminal."""

        def run(body: Callable[[Integer], None]) -> None:
            if self.listing.shape[1] == 1:
                return body(jnp.int32(0))

            @each(0, item(self.listing.actions, state))
            def _(action: Integer) -> None:
                when(self.reward(state, action) > -jnp.inf)(lambda: body(action))

        return run

    def may_gain(self, reward: Scalar) -> Flag:
        """Whether the reward is positive, or could be but for the rounding of an average."""
        return (reward != 0) & (reward > -self.rounding * self.cancelled)

    def outlook(
        self,
        state: Integer,
        action: Integer,
        is_inside: Callable[[Integer], Flag],
        visit_inside: Visit | None = None,
    ) -> Outlook:
        """For the set of states that `is_inside` tells. `visit_inside` is shown every transition,
        with a chance of 0 unless it stays in that set."""
        reward = self.reward(state, action)
        zero = self.zero
        can_end = self.listing.entries.ends is not None
        sums = Variables(
            leaving=zero,
            total=reward,
            magnitude=jnp.abs(reward) + self.cancelled,
            error=zero,
            least=self.infinity,
            greatest=-self.infinity,
            worst_error=zero,
        )

        if (discount := self.problem.discount) is not None:
            sums.leaving = 1 - discount
            sums.least, sums.greatest = (
                jnp.where(discount < 1, 0, x) for x in (sums.least, sums.greatest)
            )

        @self.listing.each_transition(state, action)
        def _(successor: Integer, chance: Scalar) -> None:
            chance = chance if discount is None else discount * chance
            ends = can_end and successor == END
            inside = is_inside(successor) & jnp.logical_not(ends)
            if visit_inside is not None:
                visit_inside(successor, jnp.where(inside, chance, 0))
            # Selecting costs less than a branch here.
            leaves = (chance > 0) & ~inside
            value, error = (
                jnp.where(leaves & jnp.logical_not(ends), x[successor], 0)
                for x in (self.values, self.errors)
            )
            sums.leaving += jnp.where(leaves, chance, 0)
            sums.total += chance * value
            sums.magnitude += chance * jnp.abs(value)
            sums.error += chance * error
            sums.least = lesser(sums.least, jnp.where(leaves, value, jnp.inf))
            sums.greatest = greater(sums.greatest, jnp.where(leaves, value, -jnp.inf))
            sums.worst_error = greater(sums.worst_error, error)

        return Outlook(reward, *(getattr(sums, name) for name in Outlook._fields[1:]))

    def solve_alone(self, state: Integer) -> None:
        """Solve a state whose successors, apart from itself, are all solved."""
        best = Variables(
            value=-self.infinity, error=self.zero, action=self.policy[state], gains=False
        )

        @self.each_action(state)
        def _(action: Integer) -> None:
            ahead = self.outlook(state, action, lambda successor: successor == state)
            loops, free = ahead.leaving == 0, (ahead.reward == 0) & (self.cancelled == 0)
            best.gains |= loops & self.may_gain(ahead.reward)

            rests = loops & (ahead.reward == 0) & (not self.problem.must_end)
            offered = rests | ~(loops | ahead.is_doomed)
            scale = 1 / jnp.where(loops, 1, ahead.leaving)
            noise = self.rounding * ahead.magnitude * scale
            error = noise + (ahead.error * (1 + self.rounding) + self.underflow) * scale
            # An average of equal values needs no arithmetic, so chances of 0 and 1 stay exact.
            exact = free & (ahead.least == ahead.greatest)
            value = jnp.where(exact, ahead.least, ahead.total * scale)
            error = jnp.where(exact | loops, ahead.worst_error, error)
            self.fail(offered & ~(jnp.abs(value) < jnp.inf))

            # The error must reach up to what any action could be worth.
            lead = value - best.value
            wins = offered & (lead > noise)
            raised = jnp.where(offered, greater(best.error, error + lead), best.error)
            best.error = jnp.where(wins, greater(error, best.error - lead), raised)
            best.value = jnp.where(wins, value, best.value)
            best.action = jnp.where(wins, action, best.action)

        self.record(state, best.value, best.error, best.action)

        @when(best.gains & ((best.value > -jnp.inf) | (not self.problem.must_end)))
        def _() -> None:
            self.outcome.status = flag(self.cancelled == 0, Status.UNBOUNDED, Status.UNCERTIFIED)
            self.outcome.culprit = state
