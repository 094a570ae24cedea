import functools
import json
import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxdp
from jaxdp import MDP, SolveError, Status, sweep
from jaxdp.backend.tuning import Tuning
from jaxdp.batch import runner
from jaxdp.problems import car_rental
from tests import oracles

SMALL = {"max_cars": 4, "max_move": 2}
P, R = oracles.random_model(1, forbid=0)
SCALE = 1.0
MODIFIED = functools.partial(jaxdp.solve, method=jaxdp.ModifiedPolicyIteration())


def truth(discount=0.9, **options):
    return oracles.optimal_values(*oracles.car_rental_tensor(**SMALL | options), discount)


def assert_matches(row, expected):
    values, policy = expected
    assert np.abs(row.value.values.ravel() - values).max() <= row.error_bound + 1e-11
    assert np.array_equal(row.action.values.ravel(), policy - 2)


def test_a_grid_solves_every_pair():
    grid = {"move_cost": [0.5, 1, 3], "requests[0]": np.array([1, 5])}
    ds = sweep(car_rental, grid=grid, fixed=SMALL)
    assert ds.value.dims == ("move_cost", "requests[0]", "lot_1", "lot_2")
    assert set(ds) == {"value", "action", "error_bound", "converged", "status", "steps"}
    for cost in grid["move_cost"]:
        for mean in grid["requests[0]"]:
            row = ds.sel({"move_cost": cost, "requests[0]": mean})
            assert_matches(row, truth(move_cost=cost, requests=(mean, 4)))


def test_variants_keep_their_order_across_chunks():
    rng = np.random.default_rng(0)
    variants = {"move_cost": rng.uniform(0.1, 4, 2500), "requests": rng.uniform(1, 4, (2500, 2))}
    ds = sweep(car_rental, variants=variants, fixed=SMALL)
    for row in [0, 624, 625, 1300, 2499]:
        expected = truth(**{key: column[row] for key, column in variants.items()})
        assert_matches(ds.isel(variant=row), expected)
    assert np.array_equal(ds.requests, variants["requests"])


def test_a_dataframe_keeps_its_index():
    frame = pd.DataFrame({"move_cost": [1, 2], "requests": [(1, 2), (3, 1)]}, index=["low", "é"])
    ds = sweep(car_rental, variants=frame, fixed=SMALL)
    assert_matches(ds.sel(variant="é"), truth(move_cost=2, requests=(3, 1)))


@pytest.mark.thorough
def test_swept_sizes_and_strings_share_one_result():
    variants = {"max_cars": [2, 4, 2], "overflow": ["discard", "forbid", "discard"]}
    variants["price"] = [5, 6, 7]
    ds = sweep(car_rental, variants=variants, fixed={"max_move": 2}, solve=MODIFIED)
    assert ds.value.shape == (3, 5, 5)
    assert_matches(ds.isel(variant=1), truth(price=6))
    small = ds.isel(variant=2, lot_1=slice(3), lot_2=slice(3))
    assert_matches(small, truth(max_cars=2, overflow="discard", price=7))
    assert ds.value[2].isnull().sum() == ds.action[2].isnull().sum() == 25 - 9


def test_float64_is_for_the_call_only(float32):
    assert sweep(car_rental, grid={"price": [9]}, fixed=SMALL).value.dtype == np.float64
    assert not jax.config.jax_enable_x64
    assert car_rental().dtype == np.float32


def test_arrays_that_a_float32_program_holds_keep_their_digits(float32):
    halves, data = {"first": R / 2}, types.SimpleNamespace(P=P.copy(), second=R / 2)

    def rewards(scale):
        return halves["first"] * scale + jnp.asarray(data.second) * scale

    def build(scale):
        return MDP(data.P, rewards(scale), 0.9)

    # No emptying of JAX's caches would free what a traced program holds.
    held = jax.make_jaxpr(build)(1.0)
    ds = sweep(build, grid={"scale": [1.0]}, solve=functools.partial(MODIFIED, tol=1e-11))
    np.testing.assert_allclose(ds.value[0], oracles.optimal_values(P, R, 0.9)[0], 0, 1e-11)
    del held
    assert jax.jit(rewards)(1.0).dtype == np.float32


def test_a_float32_model_is_not_passed_off_as_float64(float32):
    model = MDP(P, 1000 * R, 0.9)
    for build in (lambda x: model.replace(discount=x), lambda x: model.replace(rewards=R * x)):
        with pytest.raises(ValueError, match=r"built in float32.*precision='float32'"):
            sweep(build, grid={"x": [0.9]})
    ds = sweep(build, grid={"x": [1.0]}, precision="float32", solve=MODIFIED)
    assert np.abs(ds.value[0] - oracles.optimal_values(P, R, 0.9)[0]).max() <= ds.error_bound


def test_float32_can_be_asked_for():
    ds = sweep(car_rental, grid={"price": [9]}, fixed=SMALL, precision="float32", solve=MODIFIED)
    assert ds.value.dtype == np.float32
    assert_matches(ds.isel(price=0), truth(price=9))


def test_failures_are_named_and_the_rest_is_kept():
    options = {"grid": {"move_cost": [1, np.nan, 2], "requests[0]": [3, -1]}, "fixed": SMALL}
    with pytest.raises(SolveError, match=r"4 of 6(.|\n)*row 1 .*requests must be") as caught:
        sweep(car_rental, **options)
    ds = sweep(car_rental, **options, strict=False)
    assert ds.equals(caught.value.result)
    assert ds.converged.values.tolist() == [[True, False], [False, False], [True, False]]
    assert ds.value[1].isnull().all()
    assert ds.action[1].isnull().all()
    assert_matches(ds.isel({"move_cost": 2, "requests[0]": 0}), truth(move_cost=2))


def test_new_values_and_lengths_compile_nothing(compilations):
    sweep(car_rental, grid={"price": [8, 9]}, fixed=SMALL | {"discount": 0.9})
    compilations.clear()
    ds = sweep(car_rental, grid={"price": np.linspace(1, 2, 77)}, fixed=SMALL | {"discount": 0.5})
    assert compilations == []
    assert_matches(ds.isel(price=-1), truth(0.5, price=2))


def test_changed_globals_and_closures_are_seen(monkeypatch):
    rewards = R.copy()

    def build(bonus):
        return MDP(P, rewards * SCALE + bonus, 0.9)

    def check(expected):
        values = sweep(build, grid={"bonus": [0.0]}, solve=MODIFIED).value[0]
        np.testing.assert_allclose(values, oracles.optimal_values(P, expected, 0.9)[0], atol=1e-6)

    check(R)
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    check(2 * R)
    rewards[0] = 7
    check(2 * rewards)


def test_measure_and_keep():
    def measure(mdp, solution, keywords):
        return {"root": jnp.sqrt(keywords["price"] - 5), "q": jaxdp.q_values(mdp, solution)}

    ds = sweep(
        car_rental,
        grid={"price": [9, 4]},
        fixed=SMALL,
        measure=measure,
        keep=["policy"],
        strict=False,
    )
    assert "value" not in ds
    assert ds.status.values.tolist() == [0, Status.NAN_MEASURE]
    assert ds.root[0] == 2
    assert ds.q.dims == ("price", "lot_1", "lot_2", "q_0")
    assert np.array_equal(ds.q[0].argmax("q_0"), ds.policy[0])


def test_labels_integers_and_static_numbers():
    def build(column, size):
        labels = {"level": jnp.linspace(0, 1, 12)}
        rewards = jnp.asarray(R)[:, column] * len(range(size))
        return MDP(P, rewards, 0.9, states=labels, actions=["a", "b", "c"])

    ds = sweep(build, grid={"column": [0, 2], "size": [3]}, static=["size"], solve=MODIFIED)
    values, policy = oracles.optimal_values(P, np.tile(3 * R[:, 2:], 3), 0.9)
    np.testing.assert_allclose(ds.value[1, 0], values, atol=1e-6)
    np.testing.assert_allclose(ds.level, np.linspace(0, 1, 12))
    assert ds.action[1, 0].values.tolist() == ["abc"[index] for index in policy]
    with pytest.raises(ValueError, match="name the parameter in static"):
        sweep(build, grid={"column": [0], "size": [3]})


def test_seeds_defaults_records_and_a_multi_index():
    def build(seed, scale=1.0):
        return MDP(P, scale * jax.random.normal(jax.random.key(seed), R.shape), 0.9)

    frame = pd.DataFrame(
        {"seed": [1, 2]}, pd.MultiIndex.from_tuples([("a", 1), ("b", 1)], names=["x", "y"])
    )
    options = {
        "solve": MODIFIED,
        "measure": lambda mdp, solution, given: {"twice": 2 * given["scale"]},
    }
    ds = sweep(build, variants=frame, **options)
    expected = oracles.optimal_values(P, np.asarray(build(2).rewards), 0.9)[0]
    np.testing.assert_allclose(ds.value.sel(x="b", y=1), expected, atol=1e-6)
    assert ds.twice.values.tolist() == [2, 2]
    assert np.array_equal(
        sweep(build, variants=frame.to_dict("records"), **options).value, ds.value
    )


@pytest.mark.thorough
def test_the_accelerator_path_gives_the_same(request, monkeypatch):
    def measure(mdp, solution, keywords):
        return {"lockstep": mdp.pairs.tuning.lockstep}

    def batched(function, *arguments, **options):
        if "axis_size" in options:
            widths.append(options["axis_size"])
        return vmap(function, *arguments, **options)

    widths, vmap = [], jax.vmap
    options = {"grid": {"price": np.linspace(1, 9, 300)}, "fixed": SMALL, "measure": measure}
    with jax.default_device(jax.devices("cpu")[0]):
        monkeypatch.setattr(jax, "vmap", batched)
        expected = sweep(car_rental, **options)
        assert not expected.lockstep.any()
        assert not widths
        request.getfixturevalue("accelerator_tuning")
        found = sweep(car_rental, **options)
    assert found.lockstep.all()
    assert widths == [256]
    np.testing.assert_allclose(found.value, expected.value, atol=2e-6)


def test_a_sweep_follows_the_default_device_of_its_call(monkeypatch, tmp_path):
    def compile_on_host(code, constants, width, device, tuning, pairs):
        assert (device.platform, tuning.on_host, Tuning.of().on_host) == ("cpu", True, True)
        return compile_anywhere(code, constants, width, device, tuning, pairs)

    pytest.importorskip("zarr")
    compile_anywhere = runner._compile
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(runner, "_compile", compile_on_host)
    with jax.default_device(jax.devices("cpu")[0]):
        ds = sweep(car_rental, grid={"price": [9]}, fixed=SMALL, store=tmp_path)
    assert json.loads(ds.attrs["jaxdp"])["software"]["backend"] == "cpu"
    assert_matches(ds.isel(price=0), truth(price=9))


def test_progress_is_silent_in_a_pipe(capsys):
    sweep(car_rental, grid={"price": [8, 9]}, fixed=SMALL)
    assert capsys.readouterr() == ("", "")
    sweep(car_rental, grid={"price": [8, 9]}, fixed=SMALL, progress=True)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"move_cots": [1]}}, "did you mean 'move_cost'"),
        ({"grid": {"price": 3}}, "needs a sequence"),
        ({"grid": {"price": []}}, "no values"),
        ({"grid": {"price": [1]}, "fixed": {"price": 2}}, "given twice"),
        ({"grid": {"requests[2]": [1]}}, "2 entries"),
        ({"grid": {"price": ["8"]}}, "real numbers"),
        ({"variants": {"price": [1], "move_cost": [1, 2]}}, "equally long"),
        ({"grid": {"price": [1]}, "keep": ["values"]}, "did you mean 'value'"),
        ({"grid": {"price": [1]}, "shard": (2, 2)}, "shard must be"),
        ({"grid": {"price": range(40_000), "move_cost": range(40_000)}}, "too large.*pass a store"),
        ({"grid": dict.fromkeys(["price", "move_cost", "discount"], range(2000))}, "32-bit"),
        ({"variants": {"price": {0: 5.0, 1: 7.0}}}, "needs a sequence"),
        ({"grid": {"requests[0]": [1]}, "fixed": {"request_pmf": [1, 1]}}, "no effect"),
        ({}, "give a grid or variants"),
    ],
)
def test_bad_requests_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sweep(car_rental, **options)
