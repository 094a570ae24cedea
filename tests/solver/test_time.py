"""Models and policies that change from step to step, held to plain recursion in NumPy."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxdp
from jaxdp import MDP
from jaxdp.problems import car_rental
from tests import forms, oracles
from tests.helpers import as_sparse, assert_certified

ARRAYS = [(*oracles.random_model(seed), discount) for seed, discount in enumerate([0.9, 1, 0.5])]
ORDER = [0, 1, 1, 2, 0]
FINAL = np.arange(12.0)
VALUES, POLICIES = oracles.backward([ARRAYS[i] for i in ORDER], FINAL)
WEEK = [(3, 4)] * 5 + [(6, 2), (1, 1)]


def listed():
    models = [MDP(*arrays) for arrays in ARRAYS]
    return [models[i] for i in ORDER]


def traceable(time):
    return MDP(*(jnp.array(part)[jnp.array(ORDER)[time]] for part in zip(*ARRAYS, strict=True)))


def in_two_forms(time):
    P, R, discount = ARRAYS[ORDER[time]]
    return MDP(as_sparse(P) if time % 2 else P, R, discount)


WAYS = {
    "list": lambda: jaxdp.solve_finite(listed(), final_values=FINAL),
    "traceable": lambda: jaxdp.solve_finite(traceable, 5, FINAL),
    "untraceable": lambda: jaxdp.solve_finite(in_two_forms, 5, FINAL),
    "stacked under jit": jax.jit(lambda: jaxdp.solve_finite(in_two_forms, 5, FINAL)),
}


@pytest.mark.parametrize("way", WAYS)
def test_backward_recursion(way):
    solution = WAYS[way]()
    assert_certified(solution, VALUES, 1e-12, oracle_error=1e-15)
    assert (solution.policy == POLICIES).all()


def test_one_compilation_for_any_number_of_steps(compilations):
    models = [MDP(*oracles.random_model(seed, states=5), 0.9) for seed in range(9)]
    compilations.clear()
    jaxdp.solve_finite(models)
    assert compilations.count("jit(_take)") <= 1


def test_the_step_keeps_float64():
    P, R, _ = ARRAYS[0]
    solution = jaxdp.solve_finite(lambda t: MDP(P, R + t / 3, 1), 4)
    truth = oracles.backward([(P, R + t / 3, 1) for t in range(4)])[0]
    assert_certified(solution, truth, 1e-12, oracle_error=1e-15)


def test_what_follows_from_a_finite_horizon():
    models, solution = listed(), WAYS["list"]()
    assert_certified(jaxdp.evaluate(models, solution), VALUES)
    np.testing.assert_allclose(jaxdp.q_values(models, solution).max(-1), VALUES[:-1], atol=1e-12)
    assert (jaxdp.optimal_actions(models, solution).argmax(-1) == POLICIES).all()

    chances, law, earned, weight = jaxdp.distribution(models, solution, 3), np.eye(12)[3], 0, 1
    for time, (number, policy) in enumerate(zip(ORDER, POLICIES, strict=True)):
        P, R, discount = ARRAYS[number]
        np.testing.assert_allclose(chances[time], law, atol=1e-15)
        earned += weight * law @ R[np.arange(12), policy]
        law, weight = law @ P[np.arange(12), policy], weight * discount
    assert earned + weight * chances[-1] @ FINAL == pytest.approx(VALUES[0, 3])

    keys = jax.random.split(jax.random.key(0), 4000)
    paths = jax.vmap(lambda key: jaxdp.simulate(models, solution, key, 3))(keys)
    assert (POLICIES[np.arange(5), paths.states[:, :-1]] == paths.actions).all()
    np.testing.assert_allclose(
        np.bincount(paths.states[:, -1], minlength=12) / 4000, law, atol=0.03
    )
    one = jaxdp.simulate(models, solution, keys[7], 3)
    assert (one.states == paths.states[7]).all()

    plt.switch_backend("agg")
    assert (jaxdp.plot.policy(models, solution, step=3).lines[0].get_ydata() == POLICIES[3]).all()
    np.testing.assert_allclose(
        jaxdp.plot.solution(models, solution, step=4)[1].lines[0].get_ydata(), VALUES[4]
    )
    plt.close("all")


def test_one_model_with_a_policy_for_each_step():
    P, R, discount = ARRAYS[0]
    mdp, uniform = MDP(P, R, discount), np.isfinite(R) / np.isfinite(R).sum(1, keepdims=True)
    solution = jaxdp.solve_finite(mdp, 3, FINAL)
    assert_certified(jaxdp.evaluate(mdp, solution), solution.values)
    chain = (
        np.einsum("sa,sat->st", uniform, P)[:, None],
        (uniform * np.nan_to_num(R)).sum(1)[:, None],
    )
    truth = oracles.backward([(*chain, discount)] * 3)[0]
    assert_certified(jaxdp.evaluate(mdp, uniform, horizon=3), truth)


@pytest.mark.thorough
def test_gradients_and_sweeps_pass_through_a_schedule():
    P, R, _ = ARRAYS[0]

    def value(x):
        return jaxdp.solve_finite(lambda t: MDP(P, R + x * t * FINAL[:, None], 0.9), 4).values[0, 0]

    def truth(x):
        return oracles.backward([(P, R + x * t * FINAL[:, None], 0.9) for t in range(4)])[0][0, 0]

    slopes = jax.jit(jax.vmap(jax.grad(value)))(np.array([0.1, 0.3]))
    np.testing.assert_allclose(
        slopes, [(truth(x + 1e-6) - truth(x - 1e-6)) / 2e-6 for x in (0.1, 0.3)]
    )

    def solve(mdp, params):
        return jaxdp.solve_finite(lambda t: MDP(P, R + params["x"] * t * FINAL[:, None], 0.9), 4)

    results = jaxdp.sweep(lambda x: MDP(P, R, 0.9), grid={"x": [0.1, 0.3]}, solve=solve)
    np.testing.assert_allclose(results.value[:, 0, 0], [truth(0.1), truth(0.3)])


def test_mistakes_name_their_step():
    P, R, _ = ARRAYS[0]
    models, forbidden = listed(), np.array(POLICIES)
    forbidden[2] = ARRAYS[1][1].argmin(1)
    for message, call in {
        "5 models for 7 steps": lambda: jaxdp.solve_finite(models, 7),
        "5 models for 3 steps": lambda: jaxdp.solve_finite(models, 3),
        "needs a horizon": lambda: jaxdp.solve_finite(traceable),
        "model 1 has states of shape": lambda: jaxdp.solve_finite(
            [models[0], MDP([[[1]]], [0], 1)]
        ),
        "at step 2: .* sum to 2": lambda: jaxdp.solve_finite(
            lambda t: MDP(P * (1 + (t == 2)), R, 1), 4
        ),
        "at step 2: the policy at state": lambda: jaxdp.evaluate(models, forbidden),
        "has 5 steps, so it cannot take 6": lambda: jaxdp.distribution(traceable, POLICIES, 0, 6),
        "how many steps": lambda: jaxdp.distribution(models[0], POLICIES[0], 0),
        "step must be from 0 to 4": lambda: jaxdp.plot.policy(models, POLICIES, step=5),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_a_weekly_car_rental_equals_backward_recursion():
    days = [car_rental(4, 2, requests=requests) for requests in WEEK]
    arrays = [(*oracles.car_rental_tensor(4, 2, requests), 0.9) for requests in WEEK]
    week, (values, policies) = jaxdp.periodic(days), oracles.backward(arrays * 50)
    assert week.shape == (7, 5, 5)
    assert list(week.states) == ["phase", "lot_1", "lot_2"]
    assert all(isinstance(form, jaxdp.Factored) for form in week.transitions.phases.groups)
    solution = jaxdp.solve(week)
    assert_certified(solution, values[:7])
    assert (solution.policy.reshape(7, -1) == policies[:7]).all()
    np.testing.assert_allclose(week.metrics["lost"][125:150], days[5].metrics["lost"])
    assert_certified(jaxdp.solve_finite(days * 2), oracles.backward(arrays * 2)[0])


@pytest.mark.thorough
@pytest.mark.parametrize(
    "kinds", [("dense", "sparse", "factored"), ("recomputed", "custom", "scipy")]
)
def test_phases_of_different_forms_and_discounts(kinds):
    thetas, discounts = [forms.THETA * scale for scale in (1, 2, 0.5)], [0.9, 1.0, 0.8]
    cycle = jaxdp.periodic(map(forms.build, kinds, thetas, discounts, strict=True), ["a", "b", "c"])
    arrays = [
        (*forms.dense_model(x), discount) for x, discount in zip(thetas, discounts, strict=True)
    ]
    solution = jaxdp.solve(cycle)
    assert_certified(solution, oracles.backward(arrays * 150)[0][:3])

    P, R = np.zeros((3, 12, 3, 3, 12)), np.concatenate([x[1] for x in arrays])
    for phase, (own, _, _) in enumerate(arrays):
        P[phase, :, :, (phase + 1) % 3] = own
    P, chosen = P.reshape(36, 3, 36), (np.arange(36), solution.policy.ravel())
    assert jaxdp.solve_average(cycle).gain == pytest.approx(oracles.best_gain(P, R), abs=2e-6)
    shares = oracles.limit_matrix(P[chosen])[0]
    assert jaxdp.long_run(cycle, solution)["reward"] == pytest.approx(shares @ R[chosen], abs=1e-6)
    path = jaxdp.simulate(cycle, solution, jax.random.key(0), (1, 0, 0), 50)
    flat = np.ravel_multi_index(tuple(path.states.T), cycle.shape)
    assert (P[flat[:-1], path.actions, flat[1:]] > 0).all()


def test_phases_must_match():
    P, R, _ = ARRAYS[0]
    plain = MDP(P, R, 0.9)
    for message, other in {
        "metrics": plain.replace(metrics={"x": R}),
        "labels": plain.replace(actions=[3, 4, 5]),
        "discount": plain.replace(discount=None),
    }.items():
        with pytest.raises(ValueError, match=f"model 1 differs from the first in .*{message}"):
            jaxdp.periodic([plain, other])
