import functools

import jax
import numpy as np
import pytest
from scipy import stats

import jaxdp
from jaxdp import Status
from jaxdp.problems import car_rental
from jaxdp.problems.distributions import poisson
from tests import oracles
from tests.helpers import METHODS, assert_certified, error

EXERCISE = {"free_moves": 1, "parking_cost": 4.0}
VERSIONS = {"book": {}, "forbid": EXERCISE, "discard": EXERCISE | {"overflow": "discard"}}


@functools.cache
def tensor(version):
    return oracles.car_rental_tensor(**VERSIONS[version])


@functools.cache
def truth(version, discount=0.9):
    return oracles.optimal_values(*tensor(version), discount)


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("method", METHODS)
def test_every_method_matches_brute_force(method):
    for version, options in VERSIONS.items():
        solution = jaxdp.solve(car_rental(**options), METHODS[method])
        values, policy = truth(version)
        assert_certified(solution, values)
        assert np.array_equal(solution.action.ravel(), policy - 5)


def test_corner_values():
    values = jaxdp.solve(car_rental(), tol=1e-9).values
    assert values[0, 0] == pytest.approx(421.4140634, abs=5e-8)
    assert values[20, 20] == pytest.approx(636.9896068, abs=5e-8)


def test_reference_tables(reference):
    exercise = reference("car_rental_exercise_4_7")
    answers = {
        "book": reference("car_rental"),
        "discard": exercise,
        "forbid": exercise["with_overflowing_moves_forbidden"],
    }
    for version, answer in answers.items():
        mdp = car_rental(**VERSIONS[version])
        solution = jaxdp.solve(mdp)
        assert_certified(solution, answer["results"]["values"])
        assert np.array_equal(solution.action, answer["results"]["policy"])
        assert mdp.allowed.sum() == answer["results"]["feasible_state_action_pairs"]


def test_policy_iteration_from_never_moving():
    mdp = car_rental()
    never = mdp.action_index(np.zeros(mdp.shape, int))
    run = jaxdp.history(mdp, jaxdp.PolicyIteration(), 5, initial_policy=never)
    assert (np.diff(run.policy, axis=0) != 0).sum((1, 2)).tolist() == [318, 272, 79, 8, 0]
    for values, policy in zip(run.values, run.policy, strict=True):
        expected = oracles.policy_values(*tensor("book"), 0.9, policy.ravel())
        np.testing.assert_allclose(values.ravel(), expected, atol=1e-9)


@pytest.mark.mostly_thorough
@pytest.mark.parametrize(("max_cars", "max_move"), [(1, 3), (6, 2), ((4, 9), 1)])
def test_random_parameters_agree_with_quantecon(max_cars, max_move):
    from quantecon.markov import DiscreteDP

    rng = np.random.default_rng(max_move)
    for _ in range(8):
        options = {
            "max_cars": max_cars,
            "max_move": max_move,
            "requests": rng.uniform(0, 7, 2),
            "returns": rng.uniform(0, 7, 2),
            "price": rng.uniform(1, 20),
            "move_cost": rng.uniform(0, 5),
            "free_moves": rng.integers(3),
            "parking_limit": rng.integers(6),
            "parking_cost": rng.uniform(0, 5),
            "overflow": "discard" if max_move == 2 else "forbid",
        }
        discount = rng.choice([0.3, 0.9, 0.99])
        P, R = oracles.car_rental_tensor(**options)
        peer = DiscreteDP(R, P, discount).solve("policy_iteration")
        solution = jaxdp.solve(car_rental(discount=discount, **options))
        assert_certified(solution, peer.v)
        earned = oracles.policy_values(P, R, discount, solution.policy.ravel())
        assert (peer.v - earned).max() <= 2 * solution.error_bound + 1e-10


@pytest.mark.parametrize("discount", [0.9, 0.99, 0.9999])
def test_float32_policy_is_exact_and_its_bound_true(float32, discount):
    solution = jaxdp.solve(car_rental(discount=discount))
    values, policy = truth("book", discount)
    assert solution.values.dtype == np.float32
    assert np.array_equal(solution.policy.ravel(), policy)
    assert error(solution, values) <= solution.error_bound <= 1e-3 * values.max()


@pytest.mark.parametrize(("requests", "returns"), [((0, 500), (500, 0)), ((0, 0), (0, 0))])
def test_extreme_means(requests, returns):
    P, R = oracles.car_rental_tensor(requests=requests, returns=returns)
    solution = jaxdp.solve(car_rental(requests=requests, returns=returns))
    assert_certified(solution, oracles.optimal_values(P, R, 0.9)[0])


@pytest.mark.parametrize("wide", [True, False])
def test_poisson_tails_are_lumped(wide):
    k = np.arange(700)
    with jax.enable_x64(wide):
        for mean in [0, 1e-30, 1e-5, 3, 25, 500, 1e6]:
            counts = poisson(jax.numpy.asarray(float(mean)), len(k))
            within = 1e-12 if wide else 2e-6
            np.testing.assert_allclose(counts.exactly, stats.poisson.pmf(k, mean), atol=within)
            np.testing.assert_allclose(counts.at_least, stats.poisson.sf(k - 1, mean), atol=within)


@pytest.mark.thorough
def test_a_bad_member_changes_no_other():
    run = jax.jit(jax.vmap(lambda mean: jaxdp.solve(car_rental(4, 2, requests=(mean, 2)))))
    mixed, good = run(np.array([3, -1, np.nan, 2])), run(np.array([3.0, 1, 1, 2]))
    assert mixed.status.tolist() == [0, Status.INVALID_PARAMETER, Status.INVALID_PARAMETER, 0]
    assert np.isnan(mixed.values[1:3]).all()
    assert (mixed.policy[1:3] == -1).all()
    assert (np.abs(mixed.action[1:3].astype(float)) > 2).all()
    assert np.array_equal(mixed.values[::3], good.values[::3])


def test_new_values_compile_nothing(compilations):
    jaxdp.solve(car_rental())
    compilations.clear()
    jaxdp.solve(car_rental(requests=[2.5, np.float32(1)], price=7, discount=np.float64(0.5)))
    jaxdp.solve(car_rental(returns=np.array([1, 2]), move_cost=np.int8(3), free_moves=1.0))
    assert compilations == []


def test_the_product_tensor_is_never_formed():
    assert max(np.size(leaf) for leaf in jax.tree.leaves(car_rental())) == 441 * 11


def test_only_cars_that_move_are_charged():
    free, dear = car_rental(move_cost=0), car_rental(move_cost=2)
    allowed = np.asarray(dear.allowed).reshape(21, 21, 11)
    assert dear.actions[allowed[2, 0]].tolist() == [0, 1, 2]
    charged = np.asarray(free.rewards)[allowed.reshape(441, 11)] - dear.rewards[dear.allowed]
    np.testing.assert_allclose(charged, 2 * dear.metrics["moved"][dear.allowed], atol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"requests": (-1, 2)}, "requests must be a finite number from 0 up"),
        ({"price": np.nan}, "price must be a finite number"),
        ({"price": "ten"}, "price must hold real numbers"),
        ({"max_cars": 2.5}, "max_cars must be a whole number"),
        ({"overflow": "spill"}, "'forbid' or 'discard'"),
        ({"discount": 1.5}, "discount must be between 0 and 1"),
        ({"requests": (1, 2, 3)}, "must agree on the lots"),
        ({"routes": [(0, 2)]}, "numbered from 0 to 1"),
        ({"request_pmf": [[0, 0], [1, 1]]}, "must have a positive entry"),
        ({"max_cars": 10**6}, "too many for 32-bit indices"),
        ({"max_move": 10**12}, "too large"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        car_rental(**options)


@pytest.mark.mostly_thorough
@pytest.mark.parametrize(
    "options",
    [
        {"move_cost": (1.0, 4.0, 0.5), "free_moves": 1, "parking_limit": 1, "parking_cost": 1.5},
        {"routes": [(2, 0), (1, 2)], "overflow": "discard", "free_moves": 1},
    ],
)
def test_three_lots_match_brute_force(options):
    options = options | {"max_cars": (2, 3, 2), "max_move": 1, "requests": (2, 0.5, 1)}
    P, R = oracles.car_rental_tensor(returns=(0.3, 2, 1), **options)
    mdp = car_rental(returns=(0.3, 2, 1), **options)
    assert mdp.actions.shape == (9 if "routes" in options else 19, 3)
    assert_certified(jaxdp.solve(mdp), oracles.optimal_values(P, R, 0.9)[0])


def test_histograms_replace_the_poisson_law():
    requests, returns = [[1, 4, 2], [3, 0, 0, 0, 0, 0, 0, 1]], [0.2, 0.5, 0.3]
    P, R = oracles.car_rental_tensor(4, 2, requests, [returns, returns])
    mdp = car_rental(4, 2, request_pmf=requests, return_pmf=returns)
    assert_certified(jaxdp.solve(mdp), oracles.optimal_values(P, R, 0.9)[0])
    np.testing.assert_allclose(mdp.metrics["rented"] + mdp.metrics["lost"], 8 / 7 + 7 / 4)
