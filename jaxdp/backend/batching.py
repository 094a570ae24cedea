"""How loops of uneven length behave under `vmap`."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import PyTree

from jaxdp.backend.arrays import take
from jaxdp.backend.shapes import AnyArray, Condition, Flag
from jaxdp.backend.tuning import Tuning


def one_by_one[T](tuning: Tuning, function: Callable[..., T], *arguments: PyTree) -> T:
    """Call `function`, which must close over no tracer and is not differentiated.

    Unless the tuning runs batches in lockstep, a `vmap` of this is a loop over its members.
    """
    arguments = lax.stop_gradient(arguments)
    if tuning.lockstep:
        return function(*arguments)
    return jax.custom_batching.sequential_vmap(function)(*arguments)


def narrowing_loop[T](
    tuning: Tuning, going: Callable[[T], Flag], step: Callable[[T], T], state: T
) -> T:
    """`lax.while_loop`, with no derivative; `going` must close over no tracer.

    In lockstep, a wide batch would take as many steps as its slowest member. Here its last
    running members are gathered into a narrower batch, and go on alone.
    """
    if not tuning.lockstep:
        return lax.while_loop(going, step, state)
    apply, constants = with_constants(step, state)

    @jax.custom_batching.custom_vmap
    def loop(constants: list[AnyArray], state: T) -> T:
        return lax.while_loop(going, functools.partial(apply, constants), state)

    @loop.def_vmap
    def batched(
        count: int, mapped: PyTree, constants: list[AnyArray], states: T
    ) -> tuple[T, PyTree]:
        advance = jax.vmap(
            lambda constants, state: select(going(state), apply(constants, state), state),
            ([0 if own else None for own in mapped[0]], 0),
        )

        def finish(count: int, constants: list[AnyArray], states: T) -> T:
            few = count // tuning.narrowing if count >= tuning.narrow_from else 0
            states = lax.while_loop(
                lambda states: jax.vmap(going)(states).sum() > few,
                functools.partial(advance, constants),
                states,
            )
            if not few:
                return states
            slow = lax.top_k(jax.vmap(going)(states).astype(jnp.int32), few)[1]
            theirs = [
                take(x, slow) if own else x for x, own in zip(constants, mapped[0], strict=True)
            ]
            finished = finish(few, theirs, jax.tree.map(lambda x: take(x, slow), states))
            return jax.tree.map(lambda x, part: x.at[slow].set(part), states, finished)

        states = jax.tree.map(
            lambda x, own: x if own else lax.broadcast(x, (count,)), states, mapped[1]
        )
        return finish(count, constants, states), jax.tree.map(lambda _: True, states)

    return loop(constants, state)


def with_constants[T](
    function: Callable[[T], T], example: T
) -> tuple[Callable[[list[AnyArray], T], T], list[AnyArray]]:
    """`function` as one of its closed-over arrays and its argument; and those arrays."""
    traced = jax.make_jaxpr(function)(example)
    jaxpr, structure = traced.jaxpr, jax.tree.structure(example)

    def apply(constants: list[AnyArray], x: T) -> T:
        results = jax.core.eval_jaxpr(jaxpr, constants, *jax.tree.leaves(x))
        return jax.tree.unflatten(structure, results)

    return apply, list(traced.consts)


def when[T](condition: Condition, update: Callable[[T], T], state: T) -> T:
    """`update(state)` if the condition holds, else `state`.

    Unlike `lax.cond`, this also skips the work under `vmap`, when no member needs it.
    """
    return lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (jnp.array(False), update(carry[1])),
        (condition, state),
    )[1]


def select[T](condition: Condition, if_true: T, if_false: T) -> T:
    """`jnp.where` on every leaf."""
    return jax.tree.map(functools.partial(jnp.where, condition), if_true, if_false)
