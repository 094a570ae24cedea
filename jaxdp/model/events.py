"""All the events of one state and action, with derivatives that impossible ones cannot spoil."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxdp.backend.arrays import moving_leaves
from jaxdp.backend.program import Program
from jaxdp.backend.shapes import Floats, Indices, Integer, Vector

#: The successor, the reward and the probability of each event.
type Outcomes = tuple[Indices, Vector, Vector]
type _Arguments = tuple[Program, Integer, Integer]


def _evaluate(outcome: Program, state: Integer, action: Integer, events: Indices) -> Outcomes:
    return jax.vmap(outcome, (None, None, 0))(state, action, events)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def outcomes(count: int, outcome: Program, state: Integer, action: Integer) -> Outcomes:
    """`outcome(state, action, event)` for each of `count` events."""
    return _evaluate(outcome, state, action, jnp.arange(count, dtype=jnp.int32))


def _outcomes_jvp(
    count: int, primals: _Arguments, tangents: _Arguments
) -> tuple[Outcomes, Outcomes]:
    """A reward such as `log(c)` may have no finite slope on an event of probability 0, and a
    weight of 0 would not cancel that. Such a reward is differentiated at another event."""
    outcome, state, action = primals
    events = jnp.arange(count, dtype=jnp.int32)
    moving, changes, rebuild = moving_leaves(outcome, tangents[0])

    def evaluate(moving: list[Floats], events: Indices = events) -> Outcomes:
        return _evaluate(rebuild(moving), state, action, events)

    fixed = lax.stop_gradient(moving)
    _, rewards, chances = lax.stop_gradient(evaluate(fixed))
    troubled = chances == 0
    # A finite slope there is kept for second derivatives, if it can be computed forwards.
    if not outcome.uses("custom_vjp_call"):
        slopes = jax.jvp(evaluate, (fixed,), ([jnp.ones_like(x) for x in fixed],))[1][1]
        troubled &= ~jnp.isfinite(rewards + slopes)
    substitutes = jnp.where(troubled, chances.argmax().astype(jnp.int32), events)

    def safely(moving: list[Floats]) -> Outcomes:
        successors, _, chances = evaluate(moving)
        return successors, jnp.where(troubled, rewards, evaluate(moving, substitutes)[1]), chances

    return jax.jvp(safely, (moving,), (changes,))


outcomes.defjvp(_outcomes_jvp, symbolic_zeros=True)
