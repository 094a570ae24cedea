"""`reach`, `must_end`, `rtol` and values of -inf. `tests/test_promise.py` has the random models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdp
from jaxdp import MDP, SolveError, Sparse
from jaxdp.problems import car_rental, gridworld
from tests.chains import ruin, slippery_ladder
from tests.helpers import assert_certified, deterministic

STEPS = 2500


def assert_encloses(solution, truth, rtol=1e-6):
    """Up to the rounding of the truth itself."""
    slack = 1e-13 * np.abs(truth)
    assert ((solution.lower - slack <= truth) & (truth <= solution.upper + slack)).all()
    assert (solution.upper - solution.lower <= 2.01 * rtol * np.abs(truth)).all()


def gauntlet(safe=0.95, size=STEPS):
    """Each step is passed with chance `safe` or 0.9, and otherwise leads to the last state."""
    successors = np.full((size, 2, 2), size - 1)
    successors[:-1, :, 0] = np.arange(1, size)[:, None]
    chances = jnp.broadcast_to(jnp.array([[0.9, 0.1], [safe, 1 - safe]]), successors.shape)
    return MDP(Sparse(successors, chances), np.zeros(size)), np.arange(size) == size - 2


@pytest.mark.thorough
def test_tiny_chances_keep_their_digits_in_a_large_model():
    (mdp, goal), left = gauntlet(), np.arange(STEPS - 2, -2, -1)
    best, worst = jaxdp.reach(mdp, goal), jaxdp.reach(mdp, goal, minimize=True)
    assert_encloses(best, 0.95**left * (left >= 0))
    assert_encloses(worst, 0.9**left * (left >= 0))
    assert (best.policy[:-2] == 1).all()
    assert (worst.policy[:-2] == 0).all()
    blocked = jaxdp.reach(mdp, goal, avoid=np.arange(STEPS) == 100)
    assert blocked.upper[:101].max() == 0 < blocked.lower[101]


@pytest.mark.thorough
def test_a_sweep_and_a_derivative_of_such_a_chance():
    def chance(safe):
        return jaxdp.reach(*gauntlet(safe)).values[0]

    safe, goal = np.array([0.92, 0.95]), gauntlet()[1]
    results = jaxdp.sweep(
        lambda safe: gauntlet(safe)[0], grid={"safe": safe}, solve=lambda x: jaxdp.reach(x, goal)
    )
    np.testing.assert_allclose(results.value[:, 0], safe ** (STEPS - 2), rtol=1e-9)
    np.testing.assert_allclose(jax.grad(chance)(0.95), (STEPS - 2) * 0.95 ** (STEPS - 3), 1e-6)


@pytest.mark.thorough
def test_tiny_chances_keep_their_digits_in_any_form():
    def step(rung, action, slips):
        return jnp.where(slips, 0, rung + 1), 0.0, jnp.where(slips, 0.9, 0.1)

    mdp = MDP.from_function(
        step, states=42, actions=1, events=2, terminal=lambda x: (x == 0) | (x == 41), store=False
    )
    rungs = np.arange(42)
    assert_encloses(jaxdp.reach(mdp, rungs == 41), 0.1 ** (41.0 - rungs) * (rungs > 0))


@pytest.mark.thorough
def test_the_car_rentals_chances_match_a_linear_solve():
    mdp = car_rental(max_cars=6, max_move=2)
    goal, avoid = np.zeros((2, 7, 7), bool)
    goal[6, 6] = avoid[0, 0] = True
    solution = jaxdp.reach(mdp, goal, avoid)
    steps = jaxdp.io.to_scipy(mdp).toarray().reshape(49, -1, 49) * ~(goal | avoid).reshape(49, 1, 1)
    chain = steps[np.arange(49), solution.policy.ravel()]
    truth = np.linalg.solve(np.eye(49) - chain, goal.ravel())
    assert_encloses(solution, truth.reshape(7, 7))
    assert (steps @ truth <= truth[:, None] * (1 + 1e-6)).all()


@pytest.mark.thorough
@pytest.mark.parametrize("ups", [(0.6, 0.4), (0.4, 0.6)])
def test_actions_that_tie_because_their_chances_underflow(ups):
    height = np.arange(3000)
    successors = np.stack([height + 1, height - 1], 1).clip(0, 2999)[:, None]
    form = Sparse(*np.broadcast_arrays(successors, np.array([[up, 1 - up] for up in ups])))
    least = jaxdp.reach(MDP(form, np.zeros(3000)), height == 2999, height == 0, minimize=True)
    truth = (2 / 3) ** (2999.0 - height[1600:])
    np.testing.assert_allclose(least.values[1600:], truth, rtol=1e-6)
    assert least.upper[:1000].max() < 1e-270


@pytest.mark.thorough
def test_a_chain_whose_episodes_last_for_ages():
    # Haddad and Monmege's example. An episode takes about 2 ** 100 steps.
    solution = jaxdp.reach(slippery_ladder(100, 0.7), np.arange(201) == 0)
    assert solution.lower[100] <= 0.7 <= solution.upper[100] <= 0.7 + 1e-10
    with pytest.raises(ValueError, match="chances from reach"):
        jaxdp.q_values(slippery_ladder(100, 0.7), solution)


@pytest.mark.thorough
def test_dead_ends_are_worth_minus_infinity_and_the_rest_is_solved():
    mdp = deterministic([[1, 2], [1, 1]], [[-1, -5], [-1, -2]])
    solution = jaxdp.solve(mdp)
    assert solution.values.tolist() == [-5, -np.inf, 0]
    assert solution.lower[1] == solution.upper[1] == -np.inf
    assert solution.error_bound < 1e-12
    assert jaxdp.q_values(mdp, solution)[:2].tolist() == [[-np.inf, -5], [-np.inf, -np.inf]]
    assert jaxdp.optimal_actions(mdp, solution)[0].tolist() == [False, True]
    with pytest.raises(SolveError, match="UNBOUNDED at state 0"):
        jaxdp.solve(deterministic([[1, 1], [1, 1]], [[-1, -5], [-1, -2]]))


@pytest.mark.thorough
def test_a_dead_end_spoils_no_derivative():
    def value(cost):
        successors = np.array([[1, 2], [1, 1], [2, 2]])[..., None]
        rewards = -cost * jnp.array([[1, 5], [1, 2], [0, 0]])
        mdp = MDP(Sparse(successors, np.ones((3, 2, 1))), rewards, 1, terminal=[0, 0, 1])
        return jaxdp.solve(mdp).values[0]

    assert jax.grad(value)(2.0) == pytest.approx(-5)


@pytest.mark.thorough
def test_a_sealed_cell_in_a_large_grid():
    cells = np.full((50, 50), -1.0, object)
    cells[0, 1] = cells[1, 0] = None
    cells[49, 49] = 0
    rows, columns = np.indices(cells.shape)
    values = jaxdp.solve(gridworld(cells, [(49, 49)])).values
    assert values[0, 0] == -np.inf
    np.testing.assert_allclose(values[2:], (rows + columns - 98)[2:])


@pytest.mark.thorough
def test_must_end_rules_out_a_free_loop():
    mdp = deterministic([[0, 2], [1, 1]], [[0, -3], [0, 1]])
    solution = jaxdp.solve(mdp, must_end=True)
    assert solution.values.tolist() == [-3, -np.inf, 0]
    assert solution.policy[0] == 1
    with pytest.raises(ValueError, match="must_end needs a discount of 1"):
        jaxdp.solve(mdp.replace(discount=0.9), must_end=True)


def test_replace_adds_terminal_states():
    mdp = deterministic([[1, 1], [2, 2]], [[-1, -1], [-7, -7]])
    assert_certified(jaxdp.solve(mdp.replace(terminal=[False, True, False])), [-1, 0, 0])


@pytest.mark.thorough
def test_a_loose_tolerance_is_met_sooner():
    # A smaller model is factorised, which gives all the digits at once.
    mdp = ruin(200, 0.3, cost=1.0)
    loose, tight = (jaxdp.solve(mdp, tol=tol) for tol in (1e-1, 1e-8))
    assert loose.steps < tight.steps
    assert ((loose.lower <= tight.values) & (tight.values <= loose.upper)).all()


@pytest.mark.thorough
def test_a_wide_dense_model_in_float32(float32):
    rng = np.random.default_rng(0)
    P, rewards = rng.random((701, 2, 701)), rng.random((701, 2))
    P[..., -1] = 0.03 / 0.97 * P[..., :-1].sum(-1)
    P /= P.sum(-1, keepdims=True)
    solution = jaxdp.solve(MDP(P, rewards, 1, terminal=np.arange(701) == 700))
    truth = np.zeros(701)
    for _ in range(1000):
        truth[:-1] = (rewards + P @ truth).max(1)[:-1]
    assert_certified(solution, truth, 1e-3 * truth.max())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"goal": [0, 2, 1]}, "goal must be a mask"),
        ({"goal": [True, False]}, "goal"),
        ({"goal": [0, 0, 1], "rtol": -1}, "rtol must be"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxdp.reach(deterministic([[1, 1], [2, 2]], [[0, 0], [0, 0]]), **arguments)


class GauntletByFFT(jaxdp.Form):
    """Half go on to the next state, and half to the last. It rounds as the largest value does."""

    size: int = jaxdp.static()

    @property
    def shape(self):
        return self.size, 1

    def expect(self, values):
        shift = jnp.exp(2j * np.pi * jnp.arange(self.size // 2 + 1) / self.size)
        return (jnp.fft.irfft(jnp.fft.rfft(values) * shift, self.size) + values[-1])[:, None] / 2

    def largest(self, values):
        return jnp.maximum(jnp.roll(values, -1), values[-1])[:, None]


@pytest.mark.thorough
def test_a_form_by_fft_keeps_the_digits_of_tiny_chances_and_of_none():
    size = 100
    states = np.arange(size)
    mdp = MDP(GauntletByFFT(size), np.zeros(size), terminal=states == size - 1)
    found = jaxdp.reach(mdp, states == size - 2, avoid=states == 5)
    assert_encloses(found, np.where((states > 5) & (states < size - 1), 0.5 ** (98.0 - states), 0))
