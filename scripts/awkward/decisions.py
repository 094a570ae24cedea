"""Awkward models with uneven discounts, durations, rates, changes in time, risks or limits."""

import decimal
import itertools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxdp
from jaxdp import Status, risk
from scripts.awkward.exact import NEARLY_ONE, Exact, Vector
from scripts.awkward.models import ACTIONS, STATES, Model, build, generate

RISKS = ("entropic", "worst_of", "l1", "interval")
CRITERIA = ("uneven", "durations", "rates", "schedule", "periodic", *RISKS, "limits", "long_limits")
_LONG_RUN = ("durations", "long_limits")
#: Far below any bound but 0. It allows for limits in the discount, and for 60-digit logarithms.
_ALLOWANCE = Fraction(1, 10**35)

type _Row = dict[int, Fraction]
type _Option = tuple[Fraction, _Row]
#: From a state, an action and the next values to the reward and the row that nature makes of them.
type _Nature = Callable[[int, int, Vector], _Option]


def exists(criterion: str, form: str) -> bool:
    if criterion in ("rates", "interval"):
        return form in ("dense", "sparse")
    if criterion == "l1":
        return form in ("dense", "sparse", "table", "eliminating")
    return form != "eliminating" or not criterion.endswith("limits")


class _Case(NamedTuple):
    model: Model
    #: Another with the same terminal states and allowed actions.
    other: Model
    #: What the criterion needs besides.
    numbers: Any


def _generate(seed: int, criterion: str) -> _Case:
    rng, pairs = np.random.default_rng([seed, 1]), (STATES, ACTIONS)
    model, donor = generate(seed, "discounted"), generate(seed + 10**6, "discounted")
    if criterion == "long_limits":
        model = model._replace(terminal=np.zeros(STATES, bool))
    model = model._replace(discount=min(model.discount, 0.9999))
    scale = np.median(np.abs(model.rewards[np.isfinite(model.rewards)])) or 1
    other = model._replace(
        transitions=donor.transitions, rewards=model.rewards + scale * rng.normal(size=pairs)
    )
    numbers: Any = 10 ** rng.uniform(-1, 1, pairs) ** rng.choice([1, 3])
    if criterion == "uneven":
        numbers = rng.choice([model.discount, 0.9, 0.5, 0], pairs)
        numbers[rng.integers(STATES)] = rng.choice([0.99, 1, 1.05, 1.5])
    elif criterion == "entropic":
        numbers = rng.choice([0, 1e-9, 1e-3, 0.1, 1, 30, 1e4]) * rng.choice([1, 1, -1]) / scale
    elif criterion in ("l1", "interval"):
        numbers = rng.choice([0, 1e-9, 0.1, 0.5, 1, 2.5]) * rng.choice([1, 0.5], pairs)
    elif criterion.endswith("limits"):
        metrics = rng.integers(0, 3, (2, *pairs)) * rng.choice([1, 1e-6, 1e5], (2, 1, 1))
        policy = np.where(np.isfinite(model.rewards), rng.random(pairs), -1).argmax(1)
        chosen = [{action: Fraction(1)} for action in policy.tolist()]
        used = [_figure(model, criterion, chosen, metric) for metric in metrics]
        numbers = metrics, np.array(used, float) * rng.choice([1, 1.1, 0.9, 3], 2)
    return _Case(model, other, numbers)


def _solve(case: _Case, criterion: str, form: str) -> jaxdp.Solution:
    model, other, numbers = case
    mdp, second = (build(x, form, x.discount)._with(continuing=True) for x in (model, other))
    if criterion in ("uneven", "durations", "l1"):
        numbers = jnp.pad(numbers, [(0, 0), (0, mdp.num_actions - ACTIONS)], mode="edge")
    match criterion:
        case "uneven":
            return jaxdp.solve(mdp.replace(discount=numbers))
        case "durations":
            durations, facts = mdp._clock().durations(numbers)
            return jaxdp.solve_average(mdp._with(durations=durations, facts=facts))
        case "rates":
            rates = _in_form(model.transitions * numbers[..., None], form)
            ends = {"terminal": model.terminal, "terminal_values": model.terminal_values}
            rate = _rate(model)
            return jaxdp.solve(
                jaxdp.MDP.from_rates(rates, model.rewards, rate, continuing=True, **ends)
            )
        case "schedule":
            return jaxdp.solve_finite([mdp, second, second, mdp])
        case "periodic":
            return jaxdp.solve(jaxdp.periodic([mdp, second]))
        case "entropic":
            return jaxdp.solve(mdp, risk=risk.Entropic(numbers))
        case "worst_of":
            return jaxdp.solve(mdp, risk=risk.WorstOf([mdp, second]))
        case "l1":
            return jaxdp.solve(mdp, risk=risk.L1(numbers))
        case "interval":
            mdp = jaxdp.MDP(
                _in_form(model.transitions, form),
                model.rewards,
                model.discount,
                terminal=model.terminal,
                terminal_values=model.terminal_values,
            )
            bounds = (model.transitions + side * numbers[..., None] for side in (-1, 1))
            return jaxdp.solve(mdp, risk=risk.Interval(*bounds))
    mdp = mdp.replace(metrics=dict(zip("ab", numbers[0], strict=True)))
    limits = dict(zip("ab", numbers[1], strict=True))
    return jaxdp.solve_constrained(mdp, limits, 0, average=criterion == "long_limits")


def _rate(model: Model) -> Any:
    return 2.0**-10 * jnp.ceil(2**10 * (1 - model.discount))


def _in_form(tensor: Any, form: str) -> Any:
    successors = np.broadcast_to(np.arange(STATES), tensor.shape)
    return tensor if form == "dense" else jaxdp.Sparse(successors, tensor)


def trial(criterion: str, form: str, precision: str) -> Callable[[int], tuple[str, str]]:
    solve = jax.jit(lambda case: _solve(case, criterion, form))

    def one(seed: int) -> tuple[str, str]:
        case = _generate(seed, criterion)
        with jax.enable_x64(precision == "float64"):
            solution = jax.device_get(solve(jax.tree.map(np.asarray, case)))
        status = Status(int(solution.status))
        if status:
            return status.name, _check_refusal(case, criterion, status, precision)
        check = _check_limits if criterion.endswith("limits") else _check_values
        with decimal.localcontext(prec=60, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN):
            return status.name, check(case, criterion, solution)

    return one


def _check_refusal(case: _Case, criterion: str, status: Status, precision: str) -> str:
    model = case.model
    if criterion == "uneven" and status is Status.INVALID_DISCOUNT:
        return (
            "" if _growth(case) > (0.99 if precision == "float32" else 1 - 2e-5) else "but it fades"
        )
    if status is Status.INFEASIBLE:
        return "but a mixture is within the limits" if _is_feasible(case, criterion) else ""
    if precision == "float32":
        return "" if status < Status.NO_ACTION else "of a valid model"
    if status is Status.MULTICHAIN and criterion in _LONG_RUN:
        # Only if some policy has several closed classes.
        chains = _chains(
            model,
            np.where(model.terminal[:, None, None], np.eye(STATES)[:, None], model.transitions),
        )
        several = (np.abs(np.linalg.eigvals(chains) - 1) < 1e-9).sum(1) > 1
        return "" if several.any() else "but every policy has one class"
    amounts = np.abs(model.rewards[np.isfinite(model.rewards) & (model.rewards != 0)])
    # A huge penalty that some state cannot avoid drowns a gain, or one start's value, in rounding.
    drowned = criterion in (*_LONG_RUN, "limits") and amounts.max(initial=0) > 1e7 * amounts.min(
        initial=np.inf
    )
    return "" if drowned and status is Status.PRECISION else "of an ordinary model"


def _chains(model: Model, tensor: np.ndarray) -> np.ndarray:
    """Every policy's matrix."""
    allowed = np.isfinite(model.rewards) | model.terminal[:, None]
    return tensor[np.arange(STATES), list(itertools.product(*map(np.flatnonzero, allowed)))]


def _growth(case: _Case) -> float:
    """The largest spectral radius of any policy's discounted matrix."""
    factors = np.where(case.model.terminal[:, None], 0, case.numbers)
    chains = _chains(case.model, case.model.transitions * factors[..., None])
    return np.abs(np.linalg.eigvals(chains)).max()


def _changed(exact: Exact, change: Callable[[int, int, Fraction, _Row], _Option]) -> Exact:
    for state, options in enumerate(exact.options):
        for action, option in options.items():
            options[action] = option if exact.terminal[state] else change(state, action, *option)
    return exact


def _scaled(row: _Row, factor: Fraction) -> _Row:
    return {successor: chance * factor for successor, chance in row.items()}


def _check_values(case: _Case, criterion: str, solution: Any) -> str:
    model, other, numbers = case
    discount, policy = Fraction(model.discount), np.ravel(solution.policy).tolist()
    exact, second, found = Exact(model, discount), Exact(other, discount), np.ravel(solution.values)
    if criterion == "schedule":
        best, earned = _induction([exact, second, second, exact], solution.policy.tolist())
    elif criterion in RISKS:
        best, earned = _against(exact, _nature(case, criterion, exact, second), policy)
    else:
        if criterion == "uneven" and _growth(case) > 1 + 1e-9 and numbers.max() > 1:
            return "but the discounts compound"
        if criterion == "uneven" and _growth(case) > 1 - 1e-9:
            return "but the discounts do not fade"
        best, earned = _ordinary(case, criterion, exact, second).optimum(policy)
    if criterion == "durations":
        best, earned = ([x * (1 - NEARLY_ONE) for x in vector] for vector in (best, earned))
        found = np.full(len(best), solution.gain)
    bound = Fraction(float(solution.error_bound)) + _ALLOWANCE
    error = max(abs(Fraction(x) - truth) for x, truth in zip(found.tolist(), best, strict=True))
    loss = max(truth - x for truth, x in zip(best, earned, strict=True))
    if error > bound or loss > 2 * bound:
        return f"error {float(error):.2e}, loss {float(loss):.2e}, bound {float(bound):.2e}"
    return ""


def _ordinary(case: _Case, criterion: str, exact: Exact, second: Exact) -> Exact:
    """The case as a model with one discount."""
    if criterion == "periodic":
        _changed(exact, lambda s, a, reward, row: (reward, {t + STATES: p for t, p in row.items()}))
        exact.options += second.options
        return exact

    def change(state: int, action: int, reward: Fraction, row: _Row) -> _Option:
        number = Fraction(case.numbers[state, action])
        if criterion == "uneven":
            return reward, _scaled(row, number)
        if criterion == "durations":
            return reward, _scaled(row, 1 - (1 - NEARLY_ONE) * number)
        rates = {
            t: Fraction(p) * number for t, p in enumerate(case.model.transitions[state, action])
        }
        with jax.enable_x64(True):
            wait = 1 / (sum(rates.values()) + Fraction(float(_rate(case.model))))
        return reward * wait, _scaled(rates, wait)

    exact.discount = Fraction(1)
    return _changed(exact, change)


def _induction(steps: list[Exact], policies: list[list[int]]) -> tuple[Vector, Vector]:
    best = steps[-1].induction([])[0]
    earned = list(best)
    for exact, policy in zip(steps[::-1], policies[::-1], strict=True):
        best = [max(q.values()) for q in exact.action_values(best[:STATES])] + best
        table = zip(exact.action_values(earned[:STATES]), policy, strict=True)
        earned = [q[action] for q, action in table] + earned
    return best, earned


def _mean(row: _Row, values: Vector) -> Fraction:
    return sum((chance * values[t] for t, chance in row.items()), Fraction(0))


def _nature(case: _Case, criterion: str, exact: Exact, second: Exact) -> _Nature:
    """Nature's best answer, which is exact at these values."""

    def answer(state: int, action: int, values: Vector) -> _Option:
        reward, row = own = exact.options[state][action]
        if not row:
            return own
        if criterion == "worst_of":
            both = own, second.options[state][action]
            return min(both, key=lambda x: x[0] + exact.discount * _mean(x[1], values))
        if criterion == "entropic":
            worth, row = _tilted(row, values, Fraction(float(case.numbers)))
            return reward + exact.discount * (worth - _mean(row, values)), row
        order, width = sorted(row, key=values.__getitem__), Fraction(case.numbers[state, action])
        if criterion == "l1":
            floor, room = {order[0]: min(width / 2, Fraction(1))}, row
        else:
            given = {t: Fraction(case.model.transitions[state, action, t]) for t in row}
            floor = {t: max(p - width, Fraction(0)) for t, p in given.items()}
            room = {t: min(p + width, Fraction(1)) - floor[t] for t, p in given.items()}
        worst, left = dict.fromkeys(row, Fraction(0)) | floor, max(1 - sum(floor.values()), 0)
        for successor in order:
            worst[successor] += (poured := min(left, room[successor]))
            left -= poured
        return reward, _scaled(worst, 1 / sum(worst.values(), Fraction(0)))

    return answer


def _decimal(number: Fraction) -> decimal.Decimal:
    return decimal.Decimal(number.numerator) / number.denominator


def _tilted(row: _Row, values: Vector, aversion: Fraction) -> tuple[Fraction, _Row]:
    """The entropic risk's value and its derivative."""
    if not aversion:
        return _mean(row, values), row
    top = max(-aversion * values[t] for t in row)
    exponents = {t: -aversion * values[t] - top for t in row}
    weights = {t: _decimal(row[t]) * _decimal(x).exp() for t, x in exponents.items() if x > -200}
    total = sum(weights.values(), decimal.Decimal(0))
    tilted = {t: Fraction(weight) for t, weight in weights.items()}
    return -(top + Fraction(total.ln())) / aversion, _scaled(
        tilted, 1 / sum(tilted.values(), Fraction(0))
    )


def _against(exact: Exact, nature: _Nature, policy: Sequence[int]) -> tuple[Vector, Vector]:
    """As `Exact.optimum`. Each policy is evaluated by policy iteration for nature."""
    linear = object.__new__(Exact)
    linear.discount = exact.discount

    def linearised(values: Vector) -> Exact:
        linear.options = [{a: nature(s, a, values) for a in x} for s, x in enumerate(exact.options)]
        return linear

    def evaluate(policy: Sequence[int], values: Vector) -> Vector:
        while True:
            old, values = values, linearised(values).values_of([{a: Fraction(1)} for a in policy])
            values = [Fraction(_decimal(x)) for x in values]
            if max(abs(x - y) for x, y in zip(old, values, strict=True)) <= negligible(values):
                return values

    def negligible(values: Vector) -> Fraction:
        return max(map(abs, values)) / 10**38 + Fraction(1, 10**44)

    first = values = evaluate(policy, [Fraction(0)] * STATES)
    while True:
        table = zip(linearised(values).action_values(values), policy, strict=True)
        margin = 100 * negligible(values)
        better = [
            a if q[a] >= max(q.values()) - margin else max(q, key=q.__getitem__) for q, a in table
        ]
        if better == list(policy):
            return values, first
        policy, values = better, evaluate(better, values)


def _with_amounts(
    model: Model, criterion: str, amounts: Callable[[int, int, Fraction], Fraction], ends: bool
) -> Exact:
    """With other rewards; unless `ends`, the terminal states are worth nothing."""
    worth = model.terminal_values * ends
    discount = NEARLY_ONE if criterion in _LONG_RUN else Fraction(model.discount)
    exact = Exact(model._replace(terminal_values=worth), discount)
    return _changed(exact, lambda s, a, reward, row: (amounts(s, a, reward), row))


def _figure(
    model: Model, criterion: str, weights: list[_Row], metric: np.ndarray | None
) -> Fraction:
    """A policy's reward, or its metric, from state 0."""

    def amount(state: int, action: int, reward: Fraction) -> Fraction:
        return reward if metric is None else Fraction(metric[state, action])

    value = _with_amounts(model, criterion, amount, metric is None).values_of(weights)[0]
    return value * (1 - NEARLY_ONE if criterion in _LONG_RUN else 1)


def _priced(case: _Case, criterion: str, weight: int, prices: Sequence[float]) -> Fraction:
    """The upper bound that these prices give on the weighted reward within the limits."""
    metrics, limits = case.numbers

    def amount(state: int, action: int, reward: Fraction) -> Fraction:
        charges = zip(prices, metrics[:, state, action], strict=True)
        return weight * reward - sum(Fraction(price) * Fraction(x) for price, x in charges)

    best = _with_amounts(case.model, criterion, amount, bool(weight)).optimum([0] * STATES)[0][0]
    best *= 1 - NEARLY_ONE if criterion in _LONG_RUN else 1
    return best + sum(
        Fraction(price) * Fraction(x) for price, x in zip(prices, limits, strict=True)
    )


def _is_feasible(case: _Case, criterion: str) -> bool:
    """Whether no prices show that the limits cannot be met. The bound is convex in their angle."""
    scales = 1 / np.maximum(case.numbers[0].max((1, 2)), 1e-300)
    low, high = 0.0, 1.0
    for _ in range(60):
        points = low, (2 * low + high) / 3, (low + 2 * high) / 3, high
        bounds = [_priced(case, criterion, 0, (scales * [x, 1 - x]).tolist()) for x in points]
        if min(bounds) < 0:
            return False
        low, high = (low, points[2]) if bounds[1] < bounds[2] else (points[1], high)
    return True


def _check_limits(case: _Case, criterion: str, best: Any) -> str:
    model, (metrics, limits) = case.model, case.numbers
    chances = np.exp(best.log_probabilities.astype(float))[:, :ACTIONS].tolist()
    rows = [{a: Fraction(p) for a, p in enumerate(row) if p} for row in chances]
    weights = [_scaled(row, 1 / sum(row.values(), Fraction(0))) for row in rows]
    objective, bound = (
        Fraction(float(best.objective)),
        Fraction(float(best.error_bound)) + _ALLOWANCE,
    )
    if abs(_figure(model, criterion, weights, None) - objective) > bound:
        return "the policy earns another amount"
    if _priced(case, criterion, 1, [float(best.prices[x]) for x in "ab"]) > objective + bound:
        return "the prices leave a wider gap"
    for name, metric, limit in zip("ab", metrics, limits, strict=True):
        used = _figure(model, criterion, weights, metric)
        off = max(abs(used - Fraction(float(best.usage[name]))), used - Fraction(limit))
        if off > Fraction(float(best.usage_bound[name])) + _ALLOWANCE:
            return f"the usage of {name} is off by {float(off):.2e}"
    return ""
