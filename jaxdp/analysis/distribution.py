"""`distribution`: where a policy is likely to be, step by step."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdp.analysis.markov import MarkovChain
from jaxdp.backend import bounded_jit, check_memory, whole
from jaxdp.backend.arrays import nan_where
from jaxdp.backend.shapes import AnyArray, Flag, Indices, Integer, Numbers, Values
from jaxdp.model import MDP, Status, flag
from jaxdp.model.start import as_start
from jaxdp.solver.schedule import Models, Plan, Step
from jaxdp.solver.solution import PolicyLike, raise_on_failure


def distribution(
    models: Models, policy: PolicyLike, start: Numbers, steps: int | None = None
) -> Float[Array, " times *space"]:
    """The chance of each state after each step, under a policy. Its only error is rounding.

    A terminal state is never left. What ends by a `Sparse`'s `ends` is in no state afterwards.

    Args:
        models: One model, one for each step, or a function of the step, as for `solve_finite`.
            Discounts are ignored.
        policy: As `evaluate` takes it, so perhaps a finite horizon's.
        start: A state's indices, or a distribution in the state space's shape.
        steps: How many to take; by default as many as the policy has, or else the models.

    Returns:
        `[steps + 1, *shape]`, from the start on. Under `jit` or `vmap`, bad input gives NaN.

    Raises:
        ValueError: For a bad policy or start, or a result that would not fit in memory.

    Example:
        >>> mdp = jaxdp.MDP([[[0.5, 0.5]], [[0.0, 1.0]]], [0.0, 0.0])
        >>> jaxdp.distribution(mdp, 0, start=0, steps=2).tolist()
        [[1.0, 0.0], [0.5, 0.5], [0.25, 0.75]]
    """
    plan = Plan.of(models, policy, None if steps is None else whole(steps, "steps"), False)
    first, length = plan.schedule.first, plan.schedule.length
    what = f"{length:,} steps over {first.num_states:,} states"
    check_memory(2.0 * length * first.num_states * first.dtype.itemsize, what, "take fewer")
    if (given := as_start(start, first)) is None:
        raise ValueError("distribution needs a start: a state's indices, or a distribution")
    chances, valid = given.distribution(first)
    _, (later, faults) = plan.schedule.scan(_Forward(plan.stationary), chances, plan.by_step)
    plan.explain(faults)
    found, status = _joined(chances, later, valid, faults)
    raise_on_failure(status, first)
    return found.reshape(-1, *first.shape)


class _Forward(Step):
    stationary: AnyArray | None

    def __call__(
        self, mdp: MDP, chances: Values, policy: AnyArray | None
    ) -> tuple[Values, tuple[Values, Integer]]:
        model = mdp._with(discount=None, durations=None)
        chain = model.under(self.stationary if policy is None else policy)
        later = MarkovChain(chain.pairs, chain.facts.terms).push(chances)
        return later, (later, chain.facts.fault)


@bounded_jit
def _joined(
    first: Values, later: Float[Array, "steps S"], valid: Flag, faults: Indices
) -> tuple[Float[Array, "times S"], Integer]:
    status = jnp.maximum(faults.max(initial=0), flag(~valid, Status.INVALID_ARGUMENT))
    return nan_where(jnp.concatenate([first[None], later]), status != 0), status
