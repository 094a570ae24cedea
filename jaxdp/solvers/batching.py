"""How loops of uneven length behave under `vmap`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdp.models.arrays import on_cpu

T = TypeVar("T")


def one_by_one_on_cpu(function: Callable[..., T], *arguments: Any) -> T:
    """Call `function`, which must close over no tracer and is not differentiated.

    A CPU gains nothing from running a batch's loops in lockstep: every member waits for the
    slowest, and the working set leaves the cache. There `vmap` becomes a loop over members.
    """
    arguments = lax.stop_gradient(arguments)
    return (jax.custom_batching.sequential_vmap(function) if on_cpu() else function)(*arguments)


def with_constants(
    function: Callable[[Array], Array], example: Array
) -> tuple[Callable[[list[Array], Array], Array], list[Array]]:
    """`function` as one of its closed-over arrays and its argument; and those arrays."""
    traced = jax.make_jaxpr(function)(example)
    jaxpr = traced.jaxpr
    return lambda constants, x: jax.core.eval_jaxpr(jaxpr, constants, x)[0], list(traced.consts)


def when(condition: Array, update: Callable[[T], T], state: T) -> T:
    """`update(state)` if the condition holds, else `state`.

    Unlike `lax.cond`, this also skips the work under `vmap`, when no member needs it.
    """
    return lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (jnp.array(False), update(carry[1])),
        (condition, state),
    )[1]


def select(condition: Array, if_true: T, if_false: T) -> T:
    """`jnp.where` on every leaf."""
    return jax.tree.map(functools.partial(jnp.where, condition), if_true, if_false)
