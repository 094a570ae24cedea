"""Where a policy spends its time in the long run, and what it earns there."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdp.analysis.start import Start, as_start
from jaxdp.models.arrays import is_traced, norm, unit_roundoff
from jaxdp.models.mdp import MDP
from jaxdp.models.pairs import Pairs
from jaxdp.models.policy import policy_array
from jaxdp.models.status import Status, flag
from jaxdp.solvers import arguments, linear
from jaxdp.solvers.batching import one_by_one_on_cpu
from jaxdp.solvers.bellman import Chain
from jaxdp.solvers.derivatives import differentiate_as, root, solve_or_nan
from jaxdp.solvers.linear import Operator
from jaxdp.solvers.reachability import can_reach, settle
from jaxdp.solvers.solution import raise_on_failure

_DAMPING = 0.9


def stationary(mdp: MDP, policy: Any, start: Any = None) -> Array:
    """The long-run share of time in each state, in the state space's shape.

    A periodic chain's is the average over its period, and a terminal state is never left. If the
    chain has several closed classes, `start` must say where it begins: a state's indices, or a
    distribution in the state space's shape.

    Raises:
        SolveError: On concrete arrays. Under `jit` or `vmap`, a failure gives NaN.
    """
    return _run(mdp, policy, start, averages=False).reshape(mdp.shape)


def long_run(mdp: MDP, policy: Any, start: Any = None) -> dict[str, Array]:
    """The "reward" and each metric, on average a step in the long run. See `stationary`."""
    return _run(mdp, policy, start, averages=True)


def _run(mdp: MDP, policy: Any, start: Any, averages: bool) -> Any:
    arguments.check_model(mdp, needs_discount=False)
    model = mdp._with(discount=None, lazy_metrics=mdp.lazy_metrics if averages else {})
    policy = policy_array(policy, mdp.space, mdp.num_actions)
    results, status = _analyse(model, policy, as_start(start, mdp), averages)
    if not is_traced(status) and int(status) == Status.INVALID_POLICY:
        mdp.under(policy)  # Raises, naming the state.
    raise_on_failure(status, mdp.space)
    return results


def _ending(pairs: Pairs) -> Array | None:
    return pairs.map(lambda table: None if (x := table.form.ending()) is None else x.T)


class _Found(NamedTuple):
    shares: Array
    #: `[S]`: one state of each closed class, if there is a start.
    anchors: Array | None
    status: Array


@functools.partial(jax.jit, static_argnames="averages")
def _analyse(mdp: MDP, policy: Array, start: Start | None, averages: bool) -> tuple[Any, Array]:
    chain = mdp.under(policy)
    if jax.eval_shape(_ending, chain.pairs) is not None:
        raise ValueError(
            "some transitions end the episode, so this model has no long run; use its values"
        )
    fault, first = chain.facts.fault, None
    if start is not None:
        first, valid = start.distribution(chain)
        fault = jnp.maximum(fault, flag(~valid, Status.INVALID_ARGUMENT))
    found = one_by_one_on_cpu(_find, chain.pairs, first, fault, jnp.zeros((), chain.dtype))

    def report(chain: MDP, shares: Array) -> Any:
        if not averages:
            return shares
        amounts = {"reward": chain.pairs.payoffs()} | {k: x[:, 0] for k, x in chain.metrics.items()}
        running = ~chain.terminal
        return {name: (shares * jnp.where(running, x, 0)).sum() for name, x in amounts.items()}

    def exactly(inputs: tuple[MDP, Any], found: _Found) -> Any:
        chain, first = inputs
        push = _operators(chain.pairs, chain.dtype)[1]
        if found.anchors is not None:
            return report(chain, _from_start(chain.pairs, first, found.anchors))
        return report(chain, root(lambda x: push(x) + (1 - x.sum()) / x.size, found.shares))

    ok = found.status == 0
    results = differentiate_as(exactly, ok, report(chain, found.shares), (chain, first), found)
    return jax.tree.map(lambda x: x + jnp.where(ok, 0, jnp.nan), results), found.status


def _operators(pairs: Pairs, dtype: Any) -> tuple[Operator, Operator]:
    """`P y`, which pulls values back a step, and `Pᵀ x`, which pushes a distribution on."""

    def pull(values: Array) -> Array:
        expected = pairs.follow(values)
        return expected if pairs.terminal is None else jnp.where(pairs.terminal, values, expected)

    transposed = jax.vjp(pull, jnp.zeros(pairs.shape[0], dtype))[1]
    return pull, lambda shares: transposed(shares)[0]


def _find(pairs: Pairs, first: Array | None, fault: Array, zero: Array) -> _Found:
    dtype, count, active = zero.dtype, pairs.shape[0], fault == 0
    pull, push = _operators(pairs, dtype)
    uniform = jnp.full(count, 1 / count, dtype)

    def balance(accuracy: Any) -> tuple[Array, Array]:
        return linear.solve(
            lambda x: push(x) - x.mean(), uniform, uniform, accuracy, _DAMPING, active
        )[:2]

    if first is None:
        # A small residual can hide a large error if parts of the chain are barely linked. The
        # response to an arbitrary reward shows by how much.
        probe = (
            jnp.sin(jnp.arange(1, count + 1, dtype=dtype) * 2.4)
            + jnp.arange(count, dtype=dtype) / count
        )
        response, measured, _ = linear.solve(
            lambda y: pull(y) - y.mean(), probe, None, 1e-3 / count**0.25, _DAMPING, active
        )
        sensitivity = jnp.maximum(norm(response), 1)
        shares, solved = balance(1e-9 / sensitivity)
        solved &= measured & (sensitivity * unit_roundoff(dtype) ** 0.6 < 1)
        anchor = jnp.arange(count) == shares.argmax()
        single = can_reach(Chain(pairs, None, None), anchor, dtype, active).all()
        status = flag(~single, Status.SEVERAL_CLASSES, flag(~solved, Status.ILL_CONDITIONED))
        anchors = None
    else:
        anchors = _anchors(pairs, balance(1e-4)[0], active)
        shares = _from_start(pairs, jnp.where(active, first, 0), anchors)
        close = jnp.abs(shares.sum() - 1) < unit_roundoff(dtype) ** 0.4
        status = flag(~close, Status.ILL_CONDITIONED)
    shares = jnp.maximum(shares, 0)
    return _Found(shares / shares.sum(), anchors, jnp.where(active, status, fault))


def _anchors(pairs: Pairs, rough: Array, active: Array) -> Array:
    """The mask `[S]` of each closed class's most visited state, going by `rough` shares."""

    def greatest_within_reach(marks: Array) -> Array:
        def spread(marks: Array) -> Array:
            return jnp.maximum(marks, pairs.map(lambda table: table.largest(marks, -jnp.inf)[0]))

        return settle(spread, marks, active)

    rank = jnp.argsort(jnp.argsort(rough)).astype(rough.dtype)
    top = greatest_within_reach(rank)
    # A transient state can reach a class whose top is lower than its own.
    return (rank == top) & (greatest_within_reach(-top) == -top)


def _from_start(pairs: Pairs, first: Array, anchors: Array) -> Array:
    """Each class's chance of being entered, times its visits between two returns to its anchor.

    The chain stopped at the anchors always ends, so none of the three systems is singular.
    """
    pull, push = _operators(pairs, first.dtype)

    def solve(operator: Operator, b: Array) -> Array:
        return lax.custom_linear_solve(lambda x: x - operator(x), b, solve_or_nan, solve_or_nan)

    def visits(entries: Array) -> Array:
        return solve(lambda x: jnp.where(anchors, 0, push(x)), entries)

    return_times = solve(lambda y: pull(jnp.where(anchors, 0, y)), jnp.ones_like(first))
    entered = first + push(visits(jnp.where(anchors, 0, first)))
    return visits(jnp.where(anchors, entered / return_times, 0))
