import json
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxdp
from jaxdp.problems import car_rental
from tests.batch.stores import files, upgrade
from tests.batch.worker import run, run_cached

zarr = pytest.importorskip("zarr")
WORKER = [sys.executable, str(Path(__file__).with_name("worker.py"))]


def finished(path):
    return sum(not file.name.endswith(".partial") for file in path.glob("status/c/*/*"))


def test_a_store_is_plain_zarr_and_is_read_lazily(tmp_path):
    result = run(store=tmp_path / "s.zarr")
    assert not result.value.variable._in_memory
    with xr.open_zarr(tmp_path / "s.zarr", chunks=None) as opened:
        assert opened.equals(run())
        assert opened.converged.dtype == bool
        provenance = json.loads(opened.attrs["jaxdp"])
    assert (provenance["format"], provenance["build"]) == (2, "car_rental")


@pytest.mark.thorough
def test_names_text_sizes_and_failures_are_stored_and_verified(tmp_path, monkeypatch, writes):
    def build(max_cars, price, requests):
        mdp = car_rental(max_cars, 1, requests, price=price)
        return mdp.replace(actions=["back", "stay", "forth"])

    frame = pd.DataFrame(
        {"max_cars": [1, 2, 2], "price": [1, np.nan, 2], "requests": [(1, 2)] * 3}, ["é", "=b", "c"]
    )
    options = {"variants": frame, "static": ["max_cars"], "strict": False}
    options["solve"] = lambda mdp: jaxdp.solve(mdp, jaxdp.ValueIteration())
    stored = jaxdp.sweep(build, **options, store=tmp_path / "s")
    xr.testing.assert_equal(stored, jaxdp.sweep(build, **options))
    assert stored.action[:, 0, 0].values.tolist() == ["stay", "", "stay"]
    upgrade(monkeypatch)
    assert jaxdp.sweep(build, **options, store=tmp_path / "s").equals(stored)
    assert len(writes) == 3


def test_shards_and_reruns_do_only_what_is_missing(tmp_path, writes):
    part = run(store=tmp_path / "s", shard=(1, 4))
    assert (part.status == -1).sum() == 240
    assert part.action.where(part.status == -1).isnull().all()
    assert np.array_equal(run(shard=(0, 2)).converged, ~run(shard=(1, 2)).converged)
    assert run(store=tmp_path / "s").equals(run())
    run(store=tmp_path / "s")
    assert len(writes) == len({chunk.start for chunk in writes}) == 40


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("upgraded", [False, True])
def test_another_sweeps_store_is_refused_untouched(tmp_path, monkeypatch, upgraded):
    def sweep(prices=(1, 2), cost=2.0, **options):
        fixed = {"max_cars": 4, "max_move": 2, "move_cost": cost, "discount": cost / 4}
        return jaxdp.sweep(
            car_rental, grid={"price": prices}, fixed=fixed, store=tmp_path / "s", **options
        )

    first = sweep().load()
    before = files(tmp_path / "s")
    if upgraded:
        upgrade(monkeypatch)
    for changes in (
        {"prices": (1, 3)},
        {"cost": 2.001},
        {"keep": ["value"]},
        {"precision": "float32"},
    ):
        with pytest.raises(ValueError, match="different sweep"):
            sweep(**changes)
    assert files(tmp_path / "s") == before
    assert sweep().equals(first)


def test_a_name_that_is_no_file_name_is_refused(tmp_path):
    with pytest.raises(ValueError, match="cost/day"):
        run(store=tmp_path / "s", measure=lambda mdp, solution, given: {"cost/day": 1})
    assert not any(tmp_path.iterdir())


def test_other_things_are_not_taken_for_a_store(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    zarr.open_group(tmp_path / "group", mode="w")
    for path in (tmp_path, tmp_path / "notes.txt", tmp_path / "group"):
        with pytest.raises(ValueError, match="not the store of a sweep"):
            run(store=path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["group", "notes.txt"]
    zarr.open_group(tmp_path / "group").attrs["jaxdp"] = json.dumps({"format": 3})
    with pytest.raises(ValueError, match="format 3; upgrade jaxdp"):
        run(store=tmp_path / "group")


@pytest.mark.parametrize("trouble", [OSError, KeyboardInterrupt])
def test_a_full_disk_or_ctrl_c_loses_no_finished_chunk(tmp_path, monkeypatch, writes, trouble):
    assign = zarr.Array.__setitem__

    def troubled(array, block, values):
        if len(writes) >= 5 and array.basename == "steps":
            if trouble is OSError:
                raise OSError(28, "No space left on device")
            if not signals:
                signals.append(signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
        assign(array, block, values)

    signals = []
    with monkeypatch.context() as patched:
        patched.setattr(zarr.Array, "__setitem__", troubled)
        with pytest.raises(trouble):
            run(store=tmp_path / "s")
    assert 5 <= finished(tmp_path / "s") == len(writes) < 40
    assert run(store=tmp_path / "s").equals(run())
    assert len(writes) == 40


@pytest.mark.thorough
def test_twenty_kills_leave_the_same_store(tmp_path):
    # A server that has done the imports, and a shared cache, make each start quick.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["jaxdp.batch.run", "jaxdp.batch.store", "scipy.linalg"])
    path, rng = tmp_path / "killed", random.Random(0)
    for kill in range(20):
        before, drafts = finished(path), len(list(tmp_path.glob(".killed.*")))
        process = processes.Process(target=run_cached, args=(path, tmp_path / "cache"))
        process.start()
        # The first two die while they make the store, the rest among its chunks.
        while process.is_alive() and finished(path) == before:
            if kill < 2 and len(list(tmp_path.glob(".killed.*"))) > drafts:
                break
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.01))
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
    run(store=path)
    run(store=tmp_path / "unbroken")
    assert files(path) == files(tmp_path / "unbroken")
    assert not list(tmp_path.glob(".killed.*"))


@pytest.mark.thorough
def test_two_processes_share_one_store(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    direct = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    processes = [subprocess.Popen([*WORKER, tmp_path / "s", port, i], env=direct) for i in "01"]
    try:
        assert [process.wait(120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert xr.open_zarr(tmp_path / "s", chunks=None).equals(run())


@pytest.mark.thorough
def test_four_devices_give_the_single_device_answer(tmp_path):
    code = f"""
import jax, numpy as np
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_enable_x64", True)
import jaxdp
from jaxdp.batch import engine
from tests import oracles
from tests.batch.stores import files, upgrade
from tests.batch.worker import run

used, runner = set(), engine.Runner
engine.Runner = lambda job, device, *rest: used.add(device) or runner(job, device, *rest)
run(store={str(tmp_path / "s")!r})
assert len(used) == 4

P, R = oracles.random_model(0)
by_state = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "states"), jax.P("states"))
successors = np.broadcast_to(np.arange(12, dtype=np.int32), P.shape)
for form in (P, jaxdp.Sparse(successors, P)):
    mdp = jaxdp.MDP(*jax.device_put((form, R), by_state), 0.99)
    assert not max(jax.tree.leaves(mdp), key=np.size).is_fully_replicated
    solution = jaxdp.solve(mdp)
    assert np.abs(solution.values - oracles.optimal_values(P, R, 0.99)[0]).max() <= 1e-6
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
    assert xr.open_zarr(tmp_path / "s", chunks=None).equals(run())
