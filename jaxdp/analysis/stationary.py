"""Where a policy spends its time in the long run, and what it earns there."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdp.analysis.start import Start, as_start
from jaxdp.models.arrays import norm, spoil, unit_roundoff
from jaxdp.models.convert import is_traced
from jaxdp.models.mdp import MDP
from jaxdp.models.pairs import Pairs
from jaxdp.models.policy import policy_array
from jaxdp.models.status import Status, flag
from jaxdp.solvers import arguments, linear
from jaxdp.solvers.batching import one_by_one_on_cpu
from jaxdp.solvers.bellman import Chain
from jaxdp.solvers.derivatives import differentiate_as, root, solve_or_nan
from jaxdp.solvers.linear import Operator
from jaxdp.solvers.reachability import can_reach, class_anchors
from jaxdp.solvers.solution import raise_on_failure

_DAMPING = 0.9
#: The most mass that may be misplaced, by estimate.
_WORST_ERROR = {"float64": 1e-6, "float32": 1e-4}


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
        raise ValueError("a model with `ends` has no long run; use its values, or leave `ends` out")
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
    return jax.tree.map(lambda x: spoil(x, ~ok), results), found.status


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

    def balance(accuracy: Any, active: Array) -> Array:
        def operator(x: Array) -> Array:
            return push(x) - x.mean()

        shares = linear.solve(operator, uniform, uniform, accuracy, _DAMPING, active, _mass)[0]
        return shares.clip(0) / shares.clip(0).sum()

    anchors, several = None, jnp.array(False)
    if first is not None:
        # The most visited state of a class is the one that it returns to soonest.
        rank = jnp.argsort(jnp.argsort(balance(1e-3, active))).astype(dtype)
        anchors = class_anchors(pairs, rank, -jnp.inf, active)
        several = anchors.sum() > 1

    # A small residual can hide a large error if the chain mixes slowly. The response to an
    # arbitrary reward shows by how much.
    states = jnp.arange(count, dtype=dtype)
    probe, alone = jnp.sin(2.4 * (states + 1)) + states / count, active & ~several
    response, measured, _ = linear.solve(
        lambda y: pull(y) - y.mean(), probe, None, 1e-3 / count**0.25, _DAMPING, alone
    )
    sensitivity, roundoff = jnp.maximum(norm(response), 1), unit_roundoff(dtype)
    shares = balance(1e-9 / sensitivity, alone)
    error = sensitivity * jnp.maximum(_mass(push(shares) - shares), roundoff)
    if anchors is None:
        several = ~can_reach(
            Chain(pairs, None, None), states == shares.argmax(), dtype, active
        ).all()
    else:
        weighted = _from_start(pairs, first, anchors, several)
        shares = jnp.where(several, weighted.clip(0), shares)
        error, measured = jnp.where(several, jnp.abs(shares.sum() - 1), error), measured | several
    status = flag(~(measured & (error <= _WORST_ERROR[dtype.name])), Status.ILL_CONDITIONED)
    status = flag(several & (anchors is None), Status.SEVERAL_CLASSES, status)
    return _Found(shares, anchors, jnp.where(active, status, fault))


def _mass(vector: Array) -> Array:
    return jnp.abs(vector).sum()


def _from_start(pairs: Pairs, first: Any, anchors: Array, needed: Any = True) -> Array:
    """Each class's chance of being entered, times its visits between two returns to its anchor.

    The chain stopped at the anchors always ends, so none of the three systems is singular.
    """
    pull, push = _operators(pairs, first.dtype)

    def solve(operator: Operator, b: Array) -> Array:
        b = jnp.where(needed, b, 0)
        return lax.custom_linear_solve(lambda x: x - operator(x), b, solve_or_nan, solve_or_nan)

    def visits(entries: Array) -> Array:
        return solve(lambda x: jnp.where(anchors, 0, push(x)), entries)

    return_times = solve(lambda y: pull(jnp.where(anchors, 0, y)), jnp.ones_like(first))
    entered = first + push(visits(jnp.where(anchors, 0, first)))
    return visits(jnp.where(anchors, entered / return_times, 0))
