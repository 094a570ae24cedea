import errno
import functools
import os
import pickle
import shutil
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxdp
from jaxdp.problems import car_rental
from tests.batch.stores import DAMAGE, PRIZES, assert_right, files, sweep

pytest.importorskip("zarr")


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_rerun_redoes_exactly_the_damaged_chunks(tmp_path, writes, damage):
    sweep(tmp_path)
    before = files(tmp_path)
    for keys in (
        ["value/c/0/0", "action/c/1/0", "status/c/3"],
        ["converged/c/0", "error_bound/c/1", "steps/c/3"],
    ):
        writes.clear()
        for key in keys:
            DAMAGE[damage](tmp_path / key)
        assert_right(sweep(tmp_path))
        assert sorted(chunk.start for chunk in writes) == [0, 1, 3]
        assert files(tmp_path) == before


def test_an_intact_file_in_the_wrong_place_is_damage(tmp_path):
    sweep(tmp_path)
    shutil.copy(tmp_path / "value/c/0/0", tmp_path / "value/c/1/0")
    assert_right(sweep(tmp_path))


@pytest.mark.parametrize("key", ["value/c/0/0", "status/c/0", "prize/c/0"])
def test_xarray_alone_checks_the_checksums(tmp_path, key):
    sweep(tmp_path)
    DAMAGE["zeroed"](tmp_path / key)
    with pytest.raises(ValueError, match="checksum"):
        xr.open_zarr(tmp_path, chunks=None).load()


def test_a_shard_reports_damage_outside_its_share_as_not_run(tmp_path):
    sweep(tmp_path)
    DAMAGE["lost"](tmp_path / "value/c/1/0")
    DAMAGE["zeroed"](tmp_path / "status/c/3")
    before = files(tmp_path)
    part = pickle.loads(pickle.dumps(sweep(tmp_path, shard=(0, 2))))
    assert part.status.values.tolist() == [0, -1, 0, -1]
    assert part.converged.values.tolist() == [True, False, True, False]
    assert part.value[1::2].isnull().all()
    assert files(tmp_path) == before
    assert_right(sweep(tmp_path, shard=(1, 2)))


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("damage", ["lost", "truncated", "zeroed"])
def test_metadata_and_coordinates_heal_with_nothing_solved_again(tmp_path, writes, damage):
    first, before = sweep(tmp_path).load(), files(tmp_path)
    for keys in (
        ["zarr.json", "value/zarr.json", "status/zarr.json", "prize/c/0", "state/zarr.json"],
        ["status/provenance.json", "status/receipts/2.json", "state/c/0"],
    ):
        for key in keys:
            DAMAGE[damage](tmp_path / key)
        assert sweep(tmp_path).identical(first)
        assert files(tmp_path) == before
    assert len(writes) == len(PRIZES)


def test_a_store_with_no_provenance_left_is_refused_untouched(tmp_path):
    sweep(tmp_path)
    for key in ("zarr.json", "status/provenance.json"):
        DAMAGE["zeroed"](tmp_path / key)
    before = files(tmp_path)
    with pytest.raises(ValueError, match=r"zarr\.json is damaged.*backup"):
        sweep(tmp_path)
    assert files(tmp_path) == before


@pytest.mark.skipif(os.name != "posix", reason="only POSIX syncs folders")
def test_a_chunk_is_on_the_disk_before_its_status(tmp_path, monkeypatch):
    sweep(tmp_path, shard=(1, 2))
    events, replace = [], os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", lambda old, new: (replace(old, new), events.append(new)))
    sweep(tmp_path, shard=(0, 4))
    status = events.index(tmp_path / "status/c/0")
    for key in ("value/c/0/0", "action/c/0/0", "error_bound/c/0", "steps/c/0", "converged/c/0"):
        renamed = events.index(tmp_path / key)
        assert (tmp_path / key).stat().st_ino in events[:renamed]
        for folder in Path(key).parents:
            assert (tmp_path / folder).stat().st_ino in events[renamed:status]


def test_shards_create_one_store_at_once_without_hard_links(tmp_path, monkeypatch):
    def no_link(*arguments, **options):
        raise OSError(errno.EPERM, "Operation not permitted")

    def rename_together(*arguments):
        all_drafted.wait(60)
        rename(*arguments)

    all_drafted, rename = threading.Barrier(3), os.rename
    sweep(None)
    monkeypatch.setattr(os, "link", no_link)
    monkeypatch.setattr(os, "rename", rename_together)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda index: sweep(tmp_path / "s", shard=(index, 3)), range(3)))
    assert_right(xr.open_zarr(tmp_path / "s", chunks=None))
    assert os.listdir(tmp_path) == ["s"]
    DAMAGE["lost"](tmp_path / "s/zarr.json")
    assert_right(sweep(tmp_path / "s"))


@pytest.fixture
def format_1(tmp_path):
    """Holds `finished.zarr` and `half.zarr`, which jaxdp 0.1.0 wrote for `rental`."""
    with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def rental(store, build=car_rental):
    plans = pd.DataFrame({"requests[0]": [3, 5], "price": [10, 8]}, index=["today", "cheaper"])
    grid, fixed = {"move_cost": [1, 2, 4]}, {"max_cars": 10}
    return jaxdp.sweep(build, variants=plans, grid=grid, fixed=fixed, store=store)


def assert_same_answers(found, wanted):
    assert found.converged.all()
    assert (abs(found.value - wanted.value) <= found.error_bound + wanted.error_bound).all()
    assert found.action.equals(wanted.action)


def test_format_1_opens_whole_and_resumes(format_1, writes):
    written = xr.open_zarr(format_1 / "finished.zarr", chunks=None).load()
    before = files(format_1 / "finished.zarr")
    assert rental(format_1 / "finished.zarr").identical(written)
    assert before.items() <= files(format_1 / "finished.zarr").items()
    assert not writes

    resumed = rental(format_1 / "half.zarr")
    assert sorted(chunk.start for chunk in writes) == [1, 3, 5]
    assert_same_answers(resumed, written)
    value = resumed.value.sel(variant="cheaper", move_cost=2)[0, 0]
    assert value == pytest.approx(351.627342, abs=2e-6)

    # From now on even one wrong bit is known for damage.
    file = format_1 / "finished.zarr/value/c/0/0/0/0"
    (np.fromfile(file, np.uint64) ^ np.uint64(1 << 50)).tofile(file)
    assert_same_answers(rental(format_1 / "finished.zarr"), written)


@pytest.mark.parametrize("damage", ["lost", "truncated", "zeroed"])
def test_damage_to_format_1_is_redone(format_1, writes, damage):
    path = format_1 / "finished.zarr"
    written = xr.open_zarr(path, chunks=None).load()
    chunks = ["value/c/0/0/0/0", "action/c/0/1/0/0", "error_bound/c/0/2", "status/c/1/0"]
    for key in [*chunks, "price/c/0", "variant/c/0", "status/zarr.json"]:
        DAMAGE[damage](path / key)
    healed = rental(path)
    assert sorted(chunk.start for chunk in writes) == [0, 1, 2, 3]
    assert_same_answers(healed, written)
    assert healed.coords.identical(written.coords)


def test_format_1_refuses_an_edited_model(format_1):
    before = files(format_1 / "half.zarr")
    # The default discount, 0.9, is no parameter of the sweep.
    dearer = functools.wraps(car_rental)(lambda **given: car_rental(**given, discount=0.91))
    with pytest.raises(ValueError, match=r"different sweep.*stored value of row today"):
        rental(format_1 / "half.zarr", dearer)
    assert files(format_1 / "half.zarr") == before
