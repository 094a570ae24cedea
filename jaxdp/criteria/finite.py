"""`solve_finite`: backward induction."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxdp.backend.arrays import norm
from jaxdp.backend.batching import one_by_one_on_cpu
from jaxdp.backend.compilation import bounded_jit
from jaxdp.backend.convert import whole
from jaxdp.backend.limits import check_memory
from jaxdp.bellman import elimination
from jaxdp.bellman.elimination import Leaders
from jaxdp.bellman.operator import Bellman
from jaxdp.methods.loop import Request
from jaxdp.model.mdp import MDP
from jaxdp.model.status import Status, flag
from jaxdp.solver import arguments
from jaxdp.solver.derivatives import differentiate_as
from jaxdp.solver.solution import Solution, finished, publish


def solve_finite(
    mdp: MDP,
    horizon: int,
    final_values: Any = 0.0,
    *,
    tol: Any = None,
    temperature: Any = None,
    strict: bool = True,
) -> Solution:
    """The best `horizon` decisions, after which a state that is not terminal is worth its
    `final_values`.

    `values[t]`, for `t` from 0 to `horizon`, and `policy[t]`, up to `horizon - 1`, are for when
    `t` steps have elapsed. The only error is rounding. The options are `solve`'s.
    """
    arguments.check_model(mdp)
    horizon, temperature = (
        whole(horizon, "horizon"),
        arguments.as_temperature(temperature),
    )
    columns = 2 + (0 if temperature is None else mdp.num_actions)
    what = f"a horizon of {horizon:,} steps over {mdp.num_states:,} states"
    check_memory(horizon * mdp.num_states * columns * mdp.dtype.itemsize, what, "shorten it")
    request = Request(
        arguments.as_amount(tol, "tol"),
        values=arguments.as_values(final_values, "final_values", mdp),
    )
    return finished(_solve(mdp.for_solving(), request, temperature, horizon, strict), mdp, strict)


@functools.partial(bounded_jit, static_argnames=("horizon", "strict"))
def _solve(mdp: MDP, request: Request, temperature: Any, horizon: int, strict: bool) -> Solution:
    bellman = Bellman.of(mdp, temperature)
    fault = arguments.fault_of(mdp, bellman.discount, [request.tol, temperature], request.values)
    inputs: Any = bellman, request.values
    if elimination.pays(bellman):
        found = one_by_one_on_cpu(
            functools.partial(_induct, horizon), bellman._with(ranks=True), request.values
        )
    else:
        found = _induct(horizon, *lax.stop_gradient(inputs))
    values, logs, policy, bound, size = found

    status = flag(
        bound <= request.tolerance(size), Status.CONVERGED, request.at_floor(bound, size, bellman)
    )
    status = jnp.where(fault != 0, fault, flag(~jnp.isfinite(size), Status.OVERFLOW, status))
    values, logs = differentiate_as(
        lambda inputs, _: _induct(horizon, *inputs)[:2], status == 0, (values, logs), inputs
    )
    return publish(
        mdp,
        strict,
        values=values,
        policy=policy,
        bound=bound,
        status=status,
        steps=horizon,
        log_probabilities=logs,
    )


class _Stage(NamedTuple):
    #: `[horizon + 1, S]`, filled from the end up to `values`.
    table: Array
    values: Array
    #: The norm of `values`, and a bound on their error.
    size: Array
    error: Array
    leaders: Leaders | None


def _induct(horizon: int, bellman: Bellman, final: Array) -> tuple[Any, ...]:
    """The values, log-probabilities and policies, the error bound, and the values' norm."""
    if bellman.pairs.terminal is not None:
        final = jnp.where(bellman.pairs.terminal, bellman.backup(None).values, final)

    def step(later: _Stage, time: Array) -> tuple[_Stage, Any]:
        if later.leaders is None:
            backup, leaders = bellman.backup(later.values), None
        else:
            leaders = later.leaders.moved_to(bellman, later.values)
            backup, leaders = leaders.caught_up(bellman, leaders.skips).backup(bellman, later.size)
        size = norm(lax.stop_gradient(backup.values))
        error = bellman.discount * later.error + bellman.rounding(later.size, size)
        table = lax.dynamic_update_index_in_dim(later.table, backup.values, time, 0)
        now = _Stage(table, backup.values, size, error, leaders)
        return now, (backup.log_probabilities, backup.policy, size, error)

    size = norm(lax.stop_gradient(final))
    zeros = jnp.zeros_like(final)
    leaders = Leaders.of(bellman, zeros, zeros[0], bellman.backup(None)) if bellman.ranks else None
    table = jnp.broadcast_to(final, (horizon + 1, final.size))
    last = _Stage(table, final, size, bellman.roundoff * size, leaders)
    times = jnp.arange(horizon, dtype=jnp.int32)
    first, (logs, policy, sizes, errors) = lax.scan(step, last, times, reverse=True)
    bound, size = jnp.append(errors, last.error).max(), jnp.append(sizes, size).max()
    # The sum of the errors is itself rounded at every step.
    return first.table, logs, policy, bound * (1 + 4 * bellman.roundoff) ** horizon, size
