"""Independent answers, in NumPy and SciPy. Nothing here calls a jaxdp solver."""

import itertools

import numpy as np
from scipy import optimize, special, stats


def policy_values(P, R, discount, policy):
    """For indices `[S]` or probabilities `[S, A]`. Rows of `P` may sum to less than 1."""
    policy = np.asarray(policy)
    weights = np.eye(R.shape[1])[policy] if policy.ndim == 1 else policy
    chain = np.einsum("sa,sat->st", weights, P)
    rewards = (weights * np.where(weights > 0, R, 0)).sum(1)
    return np.linalg.solve(np.eye(len(P)) - discount * chain, rewards)


def optimal_values(P, R, discount):
    """Howard's method on dense arrays; -inf forbids."""
    policy = R.argmax(1)
    while True:
        values = policy_values(P, R, discount, policy)
        q = R + discount * P @ values
        better = q.max(1) > q[np.arange(len(P)), policy] + 1e-14 * np.abs(values).max()
        if not better.any():
            return values, policy
        policy = np.where(better, q.argmax(1), policy)


def soft_values(P, R, discount, temperature):
    """Newton's method on the log-sum-exp equation: the values and the probabilities."""
    values = np.zeros(len(P))
    for _ in range(60):
        q = (R + discount * P @ values) / temperature
        weights = special.softmax(q, 1)
        residual = temperature * special.logsumexp(q, 1) - values
        chain = np.einsum("sa,sat->st", weights, P)
        values = values + np.linalg.solve(np.eye(len(P)) - discount * chain, residual)
    return values, weights


def linear_programme(P, R, lower=None):
    """The least `v >= r + P v`: the values at discount 1, where ending rows sum to less than 1."""
    allowed = np.isfinite(R).ravel()
    rows = (P - np.eye(len(P))[:, None]).reshape(-1, len(P))[allowed]
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    result = optimize.linprog(
        np.ones(len(P)), rows, -R.ravel()[allowed], bounds=(lower, None), options=tight
    )
    assert result.success
    return result.x


def total_reward(P, R, policy):
    """A policy's sum of rewards over 2**40 steps, by repeated doubling."""
    states = np.arange(len(P))
    chain, total = P[states, policy], R[states, policy]
    for _ in range(40):
        chain, total = chain @ chain, total + chain @ total
    return total


def limit_matrix(chain):
    """The Cesàro limit of a stochastic matrix."""
    power = (np.eye(len(chain)) + chain) / 2
    for _ in range(60):
        power = power @ power
        power /= power.sum(1, keepdims=True)
    return power


def best_gain(P, R):
    """From the linear programme `g + h >= r + P h`."""
    allowed = np.isfinite(R).ravel()
    rows = (P - np.eye(len(P))[:, None]).reshape(-1, len(P))[allowed]
    costs, matrix = np.eye(len(P) + 1)[0], np.column_stack([-np.ones(len(rows)), rows])
    return optimize.linprog(costs, matrix, -R.ravel()[allowed], bounds=(None, None)).fun


def random_model(seed, states=12, actions=3, forbid=0.2, density=0.4):
    rng = np.random.default_rng(seed)
    P = rng.random((states, actions, states)) * (rng.random((states, actions, states)) < density)
    P[np.arange(states), :, (np.arange(states) + 1) % states] += 0.1
    R = rng.normal(size=(states, actions))
    forbidden = rng.random((states, actions)) < forbid
    forbidden[np.arange(states), rng.integers(actions, size=states)] = False
    return P / P.sum(2, keepdims=True), np.where(forbidden, -np.inf, R)


def _lumped(law, size):
    """The chances of 0 .. size - 1, and of `size` or more."""
    if np.ndim(law):
        chances = np.pad(np.divide(law, np.sum(law)), (0, size + 1))
        return np.append(chances[:size], chances[size:].sum())
    return np.append(stats.poisson.pmf(np.arange(size), law), stats.poisson.sf(size - 1, law))


def _day(capacity, requests, returns):
    """One lot, by enumerating requests and returns: the evening's law and the mean rentals."""
    evening, rented = np.zeros((capacity + 1, capacity + 1)), np.zeros(capacity + 1)
    outs, backs = _lumped(requests, capacity), _lumped(returns, capacity)
    for cars, (wanted, p) in itertools.product(range(capacity + 1), enumerate(outs)):
        rented[cars] += p * min(cars, wanted)
        for back, q in enumerate(backs):
            evening[cars, min(max(cars - wanted, 0) + back, capacity)] += p * q
    return evening, rented


def car_rental_tensor(
    max_cars=20,
    max_move=5,
    requests=(3, 4),
    returns=(3, 2),
    price=10.0,
    move_cost=2.0,
    free_moves=0,
    parking_limit=10,
    parking_cost=0.0,
    overflow="forbid",
    routes=None,
):
    """`P` and `R` with one action for every combination of moves, none merged."""
    lots = len(requests)
    capacities = np.broadcast_to(max_cars, lots)
    routes = list(itertools.combinations(range(lots), 2)) if routes is None else routes
    days = [_day(*lot) for lot in zip(capacities, requests, returns, strict=True)]
    states = list(np.ndindex(*(capacities + 1)))
    actions = list(itertools.product(range(-max_move, max_move + 1), repeat=len(routes)))
    P = np.zeros((len(states), len(actions), len(states)))
    R = np.full(P.shape[:2], -np.inf)
    for (s, state), (a, sent) in itertools.product(enumerate(states), enumerate(actions)):
        morning = np.array(state)
        for (start, end), cars in zip(routes, sent, strict=True):
            morning[start] -= cars
            morning[end] += cars
        if morning.min() < 0 or (overflow == "forbid" and (morning > capacities).any()):
            continue
        morning = np.minimum(morning, capacities)
        paid = np.abs(sent).astype(float)
        paid[0] -= min(max(sent[0], 0), free_moves)
        row = np.ones(1)
        R[s, a] = -(paid * move_cost).sum() - parking_cost * (morning > parking_limit).sum()
        for (evening, rented), cars in zip(days, morning, strict=True):
            row = np.kron(row, evening[cars])
            R[s, a] += price * rented[cars]
        P[s, a] = row
    return P, R


def backward(steps, final=0.0):
    """Plain backward recursion over `(P, R, discount)`: the values and the policies."""
    values, policies = [np.broadcast_to(final, len(steps[0][0]))], []
    for P, R, discount in reversed(steps):
        q = R + discount * (P @ values[0])
        values, policies = [q.max(1), *values], [q.argmax(1), *policies]
    return np.array(values), np.array(policies)


def within_limits(P, R, metrics, limits, discount=None, start=None, durations=1.0):
    """The linear programme over the visits to each pair: its optimum and the limits' prices.
    With no discount it is the long run's, for one unit of time."""
    allowed = np.isfinite(R).ravel()
    flow = (np.eye(len(P))[:, None] - (discount or 1) * P).reshape(-1, len(P))[allowed].T
    if discount is None:
        flow = np.vstack([flow, np.broadcast_to(durations, R.shape).ravel()[allowed]])
        start = np.eye(len(flow))[-1]
    used = np.reshape(metrics, (len(limits), -1))[:, allowed]
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    result = optimize.linprog(-R.ravel()[allowed], used, limits, flow, start, options=tight)
    assert result.success
    return -result.fun, -result.ineqlin.marginals
