"""Where a policy spends its time in the long run, and what it earns there."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial
from jaxtyping import Float, PyTree

from jaxdp.analysis.averages import Amount, find_average
from jaxdp.analysis.markov import MarkovChain
from jaxdp.analysis.shares import Error, Shares, differentiable_shares, find_shares
from jaxdp.backend import bounded_jit, budgets, is_traced
from jaxdp.backend.arrays import nan_where
from jaxdp.backend.batching import one_by_one
from jaxdp.backend.convert import is_being_traced
from jaxdp.backend.shapes import AnyArray, ByAction, Integer, Number, Numbers, Scalar, Values
from jaxdp.graph.listing import can_list
from jaxdp.methods.implicit import differentiate_as
from jaxdp.model import MDP, Pairs, Status, flag
from jaxdp.model.policy import Choice, metric_under, policy_array
from jaxdp.model.start import Start, as_start
from jaxdp.solver import arguments, plans
from jaxdp.solver.run import scale_of_solve
from jaxdp.solver.solution import PolicyLike, raise_on_failure

#: The shares of time, or the averages by name.
type _Figures = Values | dict[str, Scalar]


def stationary(
    mdp: MDP, policy: PolicyLike, start: Numbers | None = None, *, tol: Number | None = None
) -> Float[Array, "*space"]:
    """The long-run share of time that a policy spends in each state.

    A periodic chain's is the average over its period, and a terminal state is never left.

    Args:
        mdp: One model; its discount is ignored.
        policy: Action indices, probabilities or a `Solution`.
        start: A state's indices, or a distribution in the state space's shape. It is needed if
            the chain has several closed classes.
        tol: The errors of all the shares provably add up to at most this, rounding included.
            By default 1e-6; in float32 1e-4, plus what rounding allows, up to 1e-3.

    Returns:
        Shares of shape `mdp.shape`, which sum to 1.

    Raises:
        ValueError: For a bad policy or start, or a model with `ends`.
        SolveError: If the tolerance cannot be proved. Under `jit` or `vmap`, a failure gives NaN.
    """
    return _run(mdp, policy, start, tol, averages=False).reshape(mdp.shape)


def long_run(
    mdp: MDP, policy: PolicyLike, start: Numbers | None = None, *, tol: Number | None = None
) -> dict[str, Scalar]:
    """What a policy earns a step in the long run: the reward, and each of the model's metrics.

    If steps have durations, the figures are for one unit of time.

    Args:
        mdp: One model; its discount is ignored.
        policy: Action indices, probabilities or a `Solution`.
        start: As in `stationary`.
        tol: Each result is provably within this of the truth, rounding included. The default is
            `stationary`'s, times the amount's size: its mean magnitude in the long run, and at
            least 1 unless it is always smaller.

    Returns:
        A scalar for "reward" and for each metric.

    Raises:
        ValueError: For a bad policy or start, or a model with `ends`.
        SolveError: As in `stationary`.

    Example:
        >>> mdp = jaxdp.problems.car_rental()
        >>> print(f"{jaxdp.long_run(mdp, jaxdp.solve(mdp))['reward']:.2f} a day")
        48.86 a day
    """
    return _run(mdp, policy, start, tol, averages=True)


def _run(
    mdp: MDP, policy: PolicyLike, start: Numbers | None, tol: Number | None, averages: bool
) -> PyTree:
    arguments.check_model(mdp, needs_discount=False)
    metrics = mdp.lazy_metrics if averages else {}
    model = mdp.for_solving()._with(discount=None, lazy_metrics=metrics)
    given, tol = policy_array(policy, mdp.space, mdp.num_actions), arguments.as_amount(tol, "tol")
    first, model = as_start(start, mdp), plans.narrowed(model, mdp._outline)
    if start is None and tol is None and _is_likely_plain(model):
        results, status, _ = _analyse(plans.without_fallbacks(model), given, None, None, averages)
        if not int(status):
            return results
    results, status, bound = _analyse(model, given, first, tol, averages)
    refused = not is_traced(status) and int(status) == Status.ILL_CONDITIONED
    if refused and not model.pairs.tuning.narrow and can_list(model.pairs):
        results, status, bound = _analyse(plans.as_narrow(model), given, first, tol, averages)
    if not is_traced(status) and int(status) == Status.INVALID_POLICY:
        mdp.under(given)  # Raises, naming the state.
    raise_on_failure(status, mdp, bound=bound)
    return results


def _is_likely_plain(mdp: MDP) -> bool:
    """Whether a concrete model's chain is worth a try with no fallback."""
    return not (is_being_traced() or mdp.pairs.tuning.narrow) and mdp.pairs.terminal is None


class _Found(NamedTuple):
    shares: Shares
    averages: dict[str, Scalar]
    status: Integer
    #: The largest error bound among the results that miss their tolerance.
    bound: Scalar


@functools.partial(bounded_jit, static=("averages",), scale=scale_of_solve)
def _analyse(
    mdp: MDP, policy: AnyArray, start: Start | None, tol: Number | None, averages: bool
) -> tuple[_Figures, Integer, Scalar]:
    chain, choice = mdp.follow(policy)
    durations, chain = chain.durations, chain._per_unit_of_time()[0]
    if jax.eval_shape(_ending, chain.pairs) is not None:
        raise ValueError("a model with `ends` has no long run; use its values, or leave `ends` out")
    fault, first = arguments.fault_of(chain, tol), None
    if start is not None:
        first, valid = start.distribution(chain)
        fault = jnp.maximum(fault, flag(~valid, Status.INVALID_ARGUMENT))
    amounts = _amounts(mdp, chain, choice, durations) if averages else {}
    found = one_by_one(
        chain.pairs.tuning, _find, chain.pairs, chain.facts.terms, amounts, first, tol, fault
    )

    def exactly(inputs: tuple[MDP, Values | None], found: _Found) -> _Figures:
        """The results as a function of the model, for their derivatives."""
        chain, first = inputs
        markov = MarkovChain(chain.pairs, chain.facts.terms)
        shares = differentiable_shares(markov, first, found.shares)
        if not averages:
            return shares
        return {name: (shares * x).sum() for name, x in _earned(chain).items()}

    ok, results = found.status == 0, found.averages if averages else found.shares.chances
    results = differentiate_as(exactly, ok, results, (chain, first), found)
    return jax.tree.map(lambda x: nan_where(x, ~ok), results), found.status, found.bound


def _ending(pairs: Pairs) -> ByAction | None:
    return pairs.map(lambda table: None if (x := table.form.ending()) is None else x.T)


def _earned(chain: MDP) -> dict[str, Values]:
    """The reward and each metric. A terminal state earns nothing."""
    amounts = {"reward": chain.pairs.payoffs()} | {k: x[:, 0] for k, x in chain.metrics.items()}
    return {
        name: jnp.where(chain.terminal, 0, x).astype(chain.dtype) for name, x in amounts.items()
    }


def _amounts(mdp: MDP, chain: MDP, choice: Choice, durations: AnyArray | None) -> dict[str, Amount]:
    earned, cancelled = _earned(chain), chain.facts.cancelled
    magnitudes = {"reward": jnp.abs(earned["reward"]) + (0 if cancelled is None else cancelled)}
    for name, table in mdp.metrics.items():
        magnitude = metric_under(Partial(jnp.abs, table), choice.actions)
        magnitude = magnitude if durations is None else magnitude / durations
        magnitudes[name] = magnitude[:, 0].astype(chain.dtype)
    return {name: Amount(x, magnitudes[name]).within(~chain.terminal) for name, x in earned.items()}


def _find(
    pairs: Pairs,
    terms: Scalar,
    amounts: dict[str, Amount],
    first: Values | None,
    tol: Number | None,
    fault: Integer,
) -> _Found:
    chain = MarkovChain(pairs, terms)
    default = Error(*jnp.array(budgets.LONG_RUN_TOLERANCES[chain.dtype.name], chain.dtype))
    aim = default.measured / 10 if tol is None else 0
    shares = find_shares(chain, first, aim, fault == 0)
    ambiguous = shares.several & (first is None)

    def judge(error: Error, size: Number) -> Integer:
        usual = Error(default.bound * size, default.measured * size)
        wanted = usual if tol is None else Error(*jnp.full(2, tol))
        missed = flag(error.meets(usual), Status.PRECISION, Status.ILL_CONDITIONED)
        return flag(error.meets(wanted), Status.CONVERGED, missed)

    def average(amount: Amount) -> tuple[Scalar, Scalar, Integer]:
        amount = amount.within(shares.classes.closed)
        size, finite = amount.size(shares.chances), jnp.isfinite(amount.magnitudes).all()
        active = (fault == 0) & ~ambiguous & finite
        value, error = find_average(
            chain, shares, amount, lambda error: active & (judge(error, size) != 0)
        )
        # A metric that is not finite in the long run has no error to bound.
        value = jnp.where(finite, value, (shares.chances * amount.values).sum())
        return value, error.bound, jnp.where(finite, judge(error, size), 0)

    values, bounds, statuses = (), shares.error.bound, judge(shares.error, 1)
    if amounts:
        stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *amounts.values())
        values, bounds, statuses = lax.map(average, stacked)
    else:  # No two distributions are further apart than 2, so that says nothing.
        bounds = jnp.where(bounds < 2, bounds, jnp.inf)
    status = flag(ambiguous, Status.SEVERAL_CLASSES, statuses.max())
    return _Found(
        shares,
        dict(zip(amounts, values, strict=True)),
        jnp.where(fault == 0, status, fault),
        jnp.where(statuses == 0, 0, bounds).max(),
    )
