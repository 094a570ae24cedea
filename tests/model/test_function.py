import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdp
from jaxdp import MDP
from tests import oracles
from tests.helpers import METHODS, assert_certified

LEVELS = np.array([2.5, 0.5, 1.0, 1.5, 2.0])


def reservoir(rain, price=2.0, store=None, top=2.5):
    """Unsorted float labels, and chances that depend on the state and action."""

    def step(level, release, inflow):
        wet = rain[0] * level / 3 + rain[1] * release
        chance = jnp.where(inflow > 0, wet, 1 - wet)
        return jnp.minimum(level - release + inflow, top), price * jnp.sqrt(level - release), chance

    return MDP.from_function(
        step,
        states={"level": LEVELS},
        actions=[0, 0.5, 1],
        events=[0, 1],
        allowed=lambda level, release: level > release,
        discount=0.9,
        store=store,
    )


def truth(rain, price=2.0):
    P, R = np.zeros((5, 3, 5)), np.full((5, 3), -np.inf)
    for s, a in np.ndindex(5, 3):
        if (left := LEVELS[s] - a / 2) > 0:
            wet, R[s, a] = rain[0] * LEVELS[s] / 3 + rain[1] * a / 2, price * np.sqrt(left)
            P[s, a] = (1 - wet) * (left == LEVELS) + wet * (min(left + 1, 2.5) == LEVELS)
    return oracles.optimal_values(P, R, 0.9)[0]


@pytest.mark.parametrize("store", [True, False])
def test_new_parameters_compile_nothing(store, compilations):
    jaxdp.solve(reservoir(np.array([0.5, 0.1]), 2.0, store), METHODS["modified"])
    compilations.clear()
    solution = jaxdp.solve(reservoir(np.array([0.2, 0.3]), 7.0, store), METHODS["modified"])
    assert compilations == []
    assert_certified(solution, truth([0.2, 0.3], 7.0))


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("store", [True, False])
def test_sweep_with_a_bad_member(store):
    rain = [[0.5, 0.1], [3.0, 0.1]]
    ds = jaxdp.sweep(reservoir, variants={"rain": rain}, fixed={"store": store}, strict=False)
    assert ds.status.values.tolist() == [0, jaxdp.Status.INVALID_PROBABILITY]
    np.testing.assert_allclose(ds.value.sel(variant=0, level=LEVELS), truth(rain[0]), atol=1e-6)


@pytest.mark.thorough
def test_a_forbidden_pair_cannot_spoil_the_gradient():
    slope = jax.grad(lambda price: jaxdp.solve(reservoir([0.5, 0.1], price)).values[0])(2.0)
    assert slope == pytest.approx(truth([0.5, 0.1], 1.0)[0], rel=1e-6)


def test_faults_name_the_labels():
    with pytest.raises(ValueError, match=r"state 2\.5, action 0\.0: a successor is outside"):
        reservoir([0.5, 0.1], top=9.0)


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (lambda s, a, e: (s, 0, 0.4), {}, "state 0, action 0: the probabilities sum to 0.8"),
        (lambda s, a, e: (s + 0.5, 0, 0.5), {}, "a successor is outside"),
        (lambda s, a, e: (s, 0), {}, "must return"),
        (lambda s, a, e: ((s, s), 0, 0.5), {}, "one label for each"),
        (lambda s, a, e: (min(s, a), 0, 0.5), {}, "jnp.minimum"),
        (lambda s, a, e: (s, 0, 0.5), {"states": (10**5, 10**5)}, "32-bit"),
        (
            lambda s, a, e: (s, 0, 0.5),
            {"states": 10**6, "events": 10**5, "store": True},
            "store=False",
        ),
    ],
)
def test_bad_functions_are_named(step, options, message):
    with pytest.raises(ValueError, match=message):
        MDP.from_function(step, **{"states": 3, "actions": 2, "events": 2} | options)


@pytest.mark.thorough
def test_memory_is_bounded_when_the_table_would_not_fit():
    def run(spread):
        def step(state, action, event):
            return (state + action * event) % 10**6, -spread * action, 1 / 200

        return jaxdp.solve(
            MDP.from_function(step, states=10**6, actions=50, events=200, discount=0.9)
        )

    assert jax.jit(run).lower(1.0).compile().memory_analysis().temp_size_in_bytes < 4e8


def robot(step):
    states, actions = {"battery": ["low", "high"]}, ["wait", "search"]
    return MDP.from_function(step, states=states, actions=actions, events=1, discount=0.9)


def test_text_labels_compare_as_text_and_index_as_positions():
    def step(battery, action, event):
        reward = jnp.where("search" == action, 5, 1) * jnp.array([0, 1])[battery]  # noqa: SIM300
        return "high", jnp.where(battery != "low", reward, -1), 1

    assert robot(step).rewards.tolist() == [[-1, -1], [1, 5]]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s, a, e: (s, a == "serch", 1), "did you mean 'search'"),
        (lambda s, a, e: (s, s == "search", 1), "choose from low, high"),
        (lambda s, a, e: (s, 1 - s == "low", 1), "compare that with the position"),
        (lambda s, a, e: (s, 5 if a == "search" else 1, 1), "jnp.where for if"),
        (lambda s, a, e: (jnp.where(a == "wait", "high", s), 0, 1), r"labels\.index"),
        (lambda s, a, e: ("empty", 0, 1), "unknown label 'empty'"),
    ],
)
def test_a_comparison_with_text_is_never_silently_false(step, message):
    with pytest.raises(ValueError, match=message):
        robot(step)


def test_positions_among_different_labels_are_not_taken_for_each_other():
    def travel(step, actions):
        return MDP.from_function(step, states={"town": list("ABC")}, actions=actions, events=1)

    def go(town, goal, event):
        return jnp.where(event == 0, goal, town), 0, 1

    for step in (go, lambda town, goal, event: (town, town == goal, 1)):
        with pytest.raises(ValueError, match="'B' stands elsewhere"):
            travel(step, ["B", "C"])
    assert travel(go, ["A", "B"]).transitions.successors[2, :, 0].tolist() == [0, 1]
    converted = travel(lambda s, a, e: go(s, jnp.array([1, 2])[a], e), ["B", "C"])
    assert converted.transitions.successors[0, :, 0].tolist() == [1, 2]


@pytest.mark.thorough
@pytest.mark.parametrize("store", [True, pytest.param(False, marks=pytest.mark.thorough)])
def test_an_impossible_event_cannot_spoil_the_gradient(store):
    def value(scale):
        def step(state, action, event):
            reward = jnp.log(scale * event) + jnp.sqrt(scale * (2 - event))
            return state, reward, jnp.where(event == 1, 1.0, 0.0)

        mdp = MDP.from_function(step, states=2, actions=1, events=3, discount=0.5, store=store)
        return jaxdp.solve(mdp, METHODS["value"]).values[0]

    # The value is 2 (log x + sqrt x).
    assert jax.jit(jax.grad(value))(4.0) == pytest.approx(1)
    assert jax.jit(jax.hessian(value))(4.0) == pytest.approx(-3 / 16)


def straight_through(slope, kind):
    """Rounding, with a derivative of its own."""
    rounded = kind(lambda x: jnp.round(x))
    if kind is jax.custom_jvp:
        rounded.defjvp(lambda primals, tangents: (rounded(*primals), slope * tangents[0]))
    else:
        rounded.defvjp(lambda x: (rounded(x), None), lambda _, back: (slope * back,))
    return rounded


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("kind", [jax.custom_jvp, jax.custom_vjp])
def test_functions_that_differ_only_in_a_derivative_rule(kind):
    def rewards(x, rounded):
        def step(state, action, event):
            return state, rounded(x), 1

        return MDP.from_function(step, states=2, actions=1, events=1).rewards[0, 0]

    for wrap in (lambda f: f, jax.jit):
        slopes = [jax.grad(rewards)(1.2, wrap(straight_through(k, kind))) for k in (1.0, 5.0)]
        assert slopes == [1, 5]


def test_the_same_derivative_rule_compiles_nothing_new(compilations):
    def build(price):
        def step(state, action, event):
            return state, jax.nn.relu(price - state), 1

        return MDP.from_function(step, states=2, actions=1, events=1)

    build(1.5)
    compilations.clear()
    build(2.5)
    assert compilations == []
