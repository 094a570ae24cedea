"""Column generation: prices give a policy, and the best mixture of the policies gives new prices.

Each solve bounds the optimum from above, and each mixture from below. Until some mixture keeps
within the limits, the reward counts for nothing, and the excess is what is minimised.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxdp.backend import budgets
from jaxdp.backend.arrays import unit_roundoff
from jaxdp.backend.shapes import ByAction, Flag, Integer, Scalar, Values, Vector
from jaxdp.limits import simplex
from jaxdp.limits.simplex import Basis
from jaxdp.limits.task import Figures, Task, default_tolerance
from jaxdp.methods.iterate import RUNNING
from jaxdp.model import Status, flag


class Policies(NamedTuple):
    """Some policies, with what each comes to."""

    actions: Int[Array, "n S"]
    visits: Float[Array, "n S"]
    figures: Float[Array, "n amounts"]


class Programme(NamedTuple):
    """Its rows are the limits, each over its scale, and the sum of the shares. Its columns are the
    room left under each limit, the excess over each, and the policies."""

    basis: Basis
    #: The limits, and any excess over them that is mere rounding.
    targets: Vector
    scales: Vector
    is_feasible: Flag

    @property
    def holds_policy(self) -> Bool[Array, " rows"]:
        return self.basis >= 2 * self.scales.size

    @property
    def places(self) -> Basis:
        """Where the basis's policies stand among all; 0 for another column."""
        return (self.basis - 2 * self.scales.size).clip(0)

    @property
    def totals(self) -> Vector:
        return jnp.append(self.targets / self.scales, 1)

    def columns(self, figures: Float[Array, "n amounts"]) -> tuple[Float[Array, "rows n"], Vector]:
        """The matrix, and each column's gain."""
        count = self.scales.size
        unit = jnp.eye(count + 1, count, dtype=figures.dtype)
        used = jnp.pad(figures[:, 1:] / self.scales[None], [(0, 0), (0, 1)], constant_values=1)
        excess = jnp.full(count, self.is_feasible - 1.0, figures.dtype)
        gains = jnp.concatenate([0 * excess, excess, self.is_feasible * figures[:, 0]])
        return jnp.concatenate([unit, -unit, used.T], 1), gains

    def solved(self, figures: Float[Array, "n amounts"]) -> tuple[Vector, Vector, Scalar]:
        """At this basis: its columns' amounts, the limits' prices, and the gain."""
        matrix, gains = self.columns(figures)
        amounts, prices = simplex.at_basis(matrix[:, self.basis], gains[self.basis], self.totals)
        return amounts, prices[:-1] / self.scales, (amounts * gains[self.basis]).sum()

    def improved(self, figures: Float[Array, "n amounts"], known: Bool[Array, " n"]) -> Programme:
        count = self.scales.size
        spare = jnp.repeat(jnp.array([True, ~self.is_feasible]), count)
        usable = jnp.concatenate([spare, known])
        basis = simplex.maximise(*self.columns(figures), usable, self.totals, self.basis)
        best = self._replace(basis=basis)

        amounts, is_excess = best.solved(figures)[0], (basis >= count) & ~best.holds_policy
        excess = jnp.zeros_like(self.scales).at[basis % count].add(jnp.where(is_excess, amounts, 0))
        fits = excess.sum() <= unit_roundoff(figures.dtype) ** budgets.NEGLIGIBLE_EXCESS
        return Programme(
            jnp.where(fits & is_excess, basis - count, basis),
            jnp.where(fits, self.targets + excess * self.scales, self.targets),
            self.scales,
            fits,
        )


class Search(NamedTuple):
    policies: Policies
    #: The last turn in which each place's policy was new or in the basis; -1 if it is empty.
    used_at: Int[Array, " n"]
    programme: Programme
    #: Of the reward and the metrics, for the next solve; and the values that it starts from.
    weights: Figures
    values: Values
    #: The least upper bound so far, and the prices that gave it.
    upper: Scalar
    prices: Vector
    #: The largest objective in size among the policies.
    size: Scalar
    turns: Integer
    status: Integer


def search(task: Task, limits: Vector, tol: Scalar | None) -> Search:
    count, states, dtype = limits.size, task.start.size, limits.dtype
    places = budgets.POLICIES_A_ROW * (count + 1)

    def turn(last: Search) -> Search:
        is_first, counts_reward = last.turns == 0, last.weights[0] > 0
        size = jnp.where(is_first, task.reach[0], last.size)
        aim = (default_tolerance(size) if tol is None else tol) * budgets.GAP_SHARE
        negligible = task.roundoff**budgets.NEGLIGIBLE_EXCESS
        best = task.best(last.weights, jnp.where(counts_reward, aim, negligible) / 8, last.values)
        visited = task.visited(best.policy)
        charges = last.weights[1:] * limits
        upper = (
            best.upper
            + charges.sum()
            + (count + 2) * task.roundoff * (jnp.abs(charges).sum() + jnp.abs(best.upper))
        )
        is_least = counts_reward & (upper < last.upper)

        place = last.used_at.argmin()
        new = Policies(best.policy, visited.visits, visited.figures)
        policies = jax.tree.map(lambda kept, x: kept.at[place].set(x), last.policies, new)
        used_at = last.used_at.at[place].set(last.turns)
        first = _first_programme(task, limits, visited.figures)
        before = jax.tree.map(lambda x, y: jnp.where(is_first, x, y), first, last.programme)
        # Once to find a mixture within the limits, and once more to find the best.
        programme = lax.fori_loop(
            0, 2, lambda _, x: x.improved(policies.figures, used_at >= 0), before
        )
        _, prices, gain = programme.solved(policies.figures)
        kept = jnp.where(programme.holds_policy, programme.places, places)

        least_upper = jnp.where(is_least, upper, last.upper)
        noise = 2 * (best.slack + (last.weights * visited.errors).sum())
        is_stuck = ~is_first & (programme.basis == before.basis).all()
        is_stuck &= programme.is_feasible == counts_reward
        closed = (
            programme.is_feasible & counts_reward & (least_upper - gain <= jnp.maximum(aim, noise))
        )
        closed &= ~is_first | (default_tolerance(jnp.abs(gain)) >= default_tolerance(size))
        status = flag(last.turns >= budgets.TURNS_A_ROW * (count + 1), Status.MAX_STEPS, RUNNING)
        status = jnp.where(is_stuck, flag(~programme.is_feasible, Status.PRECISION), status)
        status = flag(closed, Status.CONVERGED, status)
        status = flag(
            ~counts_reward & ~programme.is_feasible & (upper < 0), Status.INFEASIBLE, status
        )
        return Search(
            policies,
            used_at.at[kept].set(last.turns + 1, mode="drop"),
            programme,
            jnp.append(programme.is_feasible, prices.clip(0)).astype(dtype),
            best.values,
            least_upper,
            jnp.where(is_least, last.weights[1:], last.prices),
            jnp.maximum(last.size, jnp.abs(visited.figures[0])),
            last.turns + 1,
            jnp.where(best.status == 0, status, best.status),
        )

    zero, blank = jnp.zeros((), dtype), jnp.zeros((places, states), dtype)
    start = Search(
        Policies(blank.astype(jnp.int32), blank, jnp.zeros((places, count + 1), dtype)),
        jnp.full(places, -1, jnp.int32),
        _first_programme(task, limits, jnp.zeros(count + 1, dtype)),
        jnp.eye(count + 1, dtype=dtype)[0],
        blank[0],
        zero + jnp.inf,
        0 * limits,
        zero,
        jnp.int32(0),
        jnp.int32(RUNNING),
    )
    return lax.while_loop(lambda last: last.status == RUNNING, turn, start)


def _first_programme(task: Task, limits: Vector, figures: Figures) -> Programme:
    """With one policy, and the room or the excess that it leaves."""
    count, usage = limits.size, figures[1:]
    scales = jnp.maximum(jnp.abs(limits), jnp.abs(usage))
    scales = jnp.maximum(scales, task.roundoff ** (1 / 3) * task.reach[1:])
    basis = jnp.append(jnp.arange(count) + count * (usage > limits), 2 * count).astype(jnp.int32)
    return Programme(basis, limits, jnp.where(scales > 0, scales, 1), jnp.array(False))


def mixture(policies: Policies, shares: Vector, actions: int) -> ByAction:
    """The one random policy that visits each pair as often as these do together. In a state that
    none visits, it follows the one with the greatest share."""
    chosen = jax.nn.one_hot(policies.actions, actions, dtype=shares.dtype, axis=1)
    noise = 4 * unit_roundoff(shares.dtype) * policies.visits.sum(1, keepdims=True)
    visits = shares[:, None] * jnp.where(policies.visits > noise, policies.visits, 0)
    totals = visits.sum(0, keepdims=True)
    weights = (visits[:, None] * chosen).sum(0) / jnp.where(totals > 0, totals, 1)
    return jnp.where(totals > 0, weights, chosen[shares.argmax()])
