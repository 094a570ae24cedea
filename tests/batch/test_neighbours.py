"""Grids whose variants start from their neighbours, and work that all variants share."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxdp
from jaxdp import MDP, sweep
from jaxdp.backend import sweep_sizes
from jaxdp.backend.hoisting import split
from jaxdp.backend.tuning import CPU
from jaxdp.batch.neighbours import Runs
from jaxdp.batch.plan import Plan
from tests import oracles

P, R = oracles.random_model(3, states=9, actions=3)
R = np.where(np.isfinite(R), R, -5.0)
# The third action is the second again, but for its reward: they tie where `bonus` is 0.
P[:, 2], R[:, 2] = P[:, 1], R[:, 1]
SLOPES = np.random.default_rng(1).normal(size=(9, 1)) * [0, 1, 1]
GRID = {"tilt": np.linspace(-2, 2, 25), "bonus": np.arange(12, -13, -1) / 8}


def build(tilt, bonus):
    return MDP(P, R + jnp.sin(tilt) * SLOPES + bonus * np.array([0, 0, 1]), 0.95)


@functools.cache
def whole():
    return sweep(build, grid=GRID)


def test_every_variant_keeps_its_bound_and_the_actions_of_a_solve_from_zero():
    found = whole().stack(row=list(GRID)).transpose("row", ...)
    table = {name: found[name].values for name in GRID}
    cold = sweep(build, variants=table)
    np.testing.assert_array_equal(found.action, cold.action)
    assert found.steps.mean() < cold.steps.mean() - 0.5
    assert (found.action[table["bonus"] == 0] == 1).any()
    for row in range(0, found.sizes["row"], 7):
        rewards = np.asarray(build(table["tilt"][row], table["bonus"][row]).rewards)
        error = np.abs(found.value[row] - oracles.optimal_values(P, rewards, 0.95)[0]).max()
        assert error <= found.error_bound[row] + 1e-12 <= 1e-6


def test_a_tie_is_not_decided_by_the_error_of_the_start():
    def twins(tilt, bonus):
        """State 0 chooses between two alike states, of which the second pays a bonus."""
        moves = np.eye(3)[[[1, 2], [1, 0], [2, 0]]]
        stay = jnp.array([0, 1, 1 + tilt * bonus**3])
        return MDP(moves, jnp.stack([stay, jnp.array([0, -9, -9])], 1), 0.9)

    found = sweep(twins, grid={"tilt": np.linspace(-2, 2, 24), "bonus": GRID["bonus"]})
    assert (found.action.sel(bonus=0, state=0) == 0).all()


@pytest.mark.thorough
def test_the_numbers_do_not_depend_on_cores_shards_or_resumes(monkeypatch, tmp_path):
    pytest.importorskip("zarr")
    expected = whole()
    for cores in (1, 7):
        monkeypatch.setattr(sweep_sizes, "core_count", lambda cores=cores: cores)
        xr.testing.assert_equal(sweep(build, grid=GRID), expected)
    for shard in ((2, 3), (0, 5), None):
        stored = sweep(build, grid=GRID, store=tmp_path / "aligned", shard=shard)
    xr.testing.assert_equal(stored.load(), expected)
    # A store's chunks may cut through the runs.
    monkeypatch.setattr(Runs, "block_shape", lambda runs, rows: (1, 20))
    xr.testing.assert_equal(sweep(build, grid=GRID, store=tmp_path / "cut").load(), expected)


def test_a_failed_variant_does_not_spoil_its_neighbours():
    def failing(tilt, bonus):
        return build(tilt, bonus).require(bonus != 0.5, "not that")

    found = sweep(failing, grid=GRID, strict=False)
    assert (found.converged == (found.bonus != 0.5)).all()
    rest = found.drop_sel(bonus=0.5), whole().drop_sel(bonus=0.5)
    np.testing.assert_allclose(rest[0].value, rest[1].value, atol=2e-6)
    np.testing.assert_array_equal(rest[0].action, rest[1].action)


@pytest.mark.parametrize("seed", range(20))
def test_runs_cover_any_rows_from_their_starts(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, [60, 90, 4])
    grid = {f"p{axis}": np.arange(float(size)) for axis, size in enumerate(shape)}
    plan = Plan(lambda **_: None, grid, None, None, ())
    if (runs := Runs.of(plan, CPU, 100)) is None:
        assert plan.size < 256 * shape[2] or shape[1] < 4
        return
    for chunk in plan.chunks(runs.block_shape(int(random.integers(1, plan.size)))):
        assert sorted(runs.walk_to(chunk.rows)) == list(chunk.rows)
    rows = np.unique(random.integers(plan.size, size=30))
    walk = runs.walk_to(rows)
    places = np.stack(np.unravel_index(walk, plan.shape), 1)
    follows = (np.diff(places, axis=0) == np.eye(3)[runs.column.axis]).all(1)
    (is_first,) = runs.inputs(walk).values()
    assert set(rows) <= set(walk)
    assert (is_first | np.append(False, follows)).all()


def test_what_no_parameter_affects_is_computed_once():
    calls = []

    def costly(rewards):
        calls.append(1)
        return rewards

    @jax.jit
    def model(bonus):
        rewards = jax.pure_callback(costly, jax.ShapeDtypeStruct(R.shape, R.dtype), R)
        rewards += jax.pure_callback(lambda: costly(0.0), jax.ShapeDtypeStruct((), R.dtype))
        return MDP(P, rewards + bonus, 0.5, continuing=True)

    found = sweep(model, variants={"bonus": np.arange(2000.0)})
    best = oracles.optimal_values(P, R, 0.5)[0]
    np.testing.assert_allclose(found.value, best + 2 * np.arange(2000)[:, None], atol=1e-6)
    assert len(calls) == 2


def test_a_large_table_is_normalised_once_whatever_its_rewards():
    shape = 512, 8, 512

    def values(tensor, rewards):
        return jaxdp.solve(MDP(tensor, rewards, 0.9)).values

    types = [jax.ShapeDtypeStruct(x, float) for x in (shape, shape[:2])]
    parts = split(jax.make_jaxpr(values)(*types).jaxpr, 1)

    def divides_table(code):
        return any(
            x.primitive.name == "div" and x.outvars[0].aval.shape == shape for x in code.eqns
        )

    assert divides_table(parts.once.jaxpr)
    assert not divides_table(parts.each.jaxpr)


def test_shared_work_is_dropped_and_redone_when_memory_is_short(monkeypatch):
    def model(power, bonus):
        noise = jax.random.uniform(jax.random.key(0), R.shape)
        return MDP(P, noise**power + bonus, 0.5)

    options = {"grid": {"bonus": np.arange(9.0), "power": [1, 2]}, "static": ["power"]}
    expected = sweep(model, **options)
    monkeypatch.setattr(sweep_sizes, "SHARED_MEMORY_SHARE", 0)
    xr.testing.assert_equal(sweep(model, **options), expected)
    np.testing.assert_allclose(expected.value.diff("bonus"), 2, atol=2e-6)
