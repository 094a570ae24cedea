"""The one loop: take a step of the method, bound the error, and decide whether to go on."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import PyTree

from jaxdp.backend import budgets
from jaxdp.backend.batching import narrowing_loop, when
from jaxdp.backend.shapes import Flag, Integer, Policy, Values
from jaxdp.bellman import Bellman, elimination
from jaxdp.methods.accelerated import Centred, Eliminating
from jaxdp.methods.base import Method, take_step
from jaxdp.methods.iterate import RUNNING, Iterate
from jaxdp.methods.operators import Operators
from jaxdp.methods.stopping import Request, StoppingRule, judge
from jaxdp.model import Status, flag

#: The last iterate, and the method's memory.
type State = tuple[Iterate, PyTree]


def fixed_point(rule: StoppingRule, method: Method, request: Request) -> Iterate:
    """Iterate until the status is settled."""
    tuning = rule.bellman.tuning
    operators = (Eliminating if elimination.is_worthwhile(rule.bellman) else Centred)(rule)

    def running(state: State) -> Flag:
        return state[0].progress.status == RUNNING

    def advance(state: State) -> State:
        last = state[0]
        new, memory = take_step(method, operators, *state)
        # A step that made no backup counts too, or the loop might never end.
        steps = jnp.maximum(new.progress.steps, last.progress.steps + 1)
        new = new._with(progress=new.progress._replace(steps=steps))
        new = judge(rule, request, new, last.residual.span)
        return _failing_with(rule.refutation(new), new), memory

    first = judge(rule, request, _first(operators, request), last_span=jnp.inf)
    first = _failing_with(rule.bellman.facts.fault, first)
    start, rescue = (first, method.init(operators, first)), method.rescue(operators)
    if rescue is None:
        return narrowing_loop(tuning, running, advance, start)[0]

    if not tuning.fallbacks:
        patience = budgets.work_without_fallbacks(rule.bellman.num_states)

        def hopeful(state: State) -> Flag:
            gives_up = rescue.is_needed(state[1]) & (state[0].progress.work > patience)
            return running(state) & ~gives_up

        end = narrowing_loop(tuning, hopeful, advance, start)
        return _failing_with(flag(running(end), Status.MAX_STEPS), end[0])

    def rescued(state: State) -> State:
        values, memory = rescue.run(*state)
        return _as_if_evaluated(state[0], values), memory

    def run_until_rescue(state: State) -> State:
        state = narrowing_loop(
            tuning, lambda s: running(s) & ~rescue.is_needed(s[1]), advance, state
        )
        return when(running(state), rescued, state)

    return lax.while_loop(running, run_until_rescue, start)[0]


def _failing_with(fault: int | Integer, iterate: Iterate) -> Iterate:
    status = jnp.where(fault != 0, fault, iterate.progress.status)
    return iterate._with(progress=iterate.progress._replace(status=status))


def _as_if_evaluated(last: Iterate, values: Values) -> Iterate:
    """The iterate with no residual left, so that the next step takes these values as they are."""
    half = last.residual.span / 2
    return last._with(
        previous=values,
        backup=last.backup._replace(values=values + last.backup.gap),
        residual=last.residual._replace(low=-half, high=half, changed=jnp.zeros_like(half)),
    )


def _first(operators: Operators, request: Request) -> Iterate:
    bellman = operators.equation
    if request.values is None and request.policy is None:
        return operators.start(None, _scattered_actions(bellman), 0)
    # If zero is the answer, no other start ever meets a tolerance relative to it.
    solved = (bellman.backup(None).values == 0).all()
    values = None if request.values is None else jnp.where(solved, 0, request.values)
    margin = jnp.where(solved, 0, jnp.inf).astype(bellman.dtype)
    return operators.start(values, request.policy, margin)


def _scattered_actions(bellman: Bellman) -> Policy | None:
    """Arbitrary actions to break the first ties with, in a large model whose episodes end.

    Far from the end all actions tie. If all those states took the first, the end's value could
    cross only one of them at each backup; through a mix it spreads during evaluation too.
    """
    states, actions = bellman.pairs.shape
    if bellman.facts.episodic is None or states < bellman.tuning.scatter_ties_from:
        return None
    hashed = jnp.arange(states, dtype=jnp.uint32) * jnp.uint32(2654435761)
    hashed = (hashed ^ (hashed >> 15)) * jnp.uint32(2246822519)
    return ((hashed >> 8) % actions).astype(jnp.int32)
