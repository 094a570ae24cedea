import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from jaxdp.backend.disk_cache import DiskCache, enable_cache

SETTINGS = {
    "jax_compilation_cache_dir": None,
    "jax_compilation_cache_max_size": -1,
    "jax_persistent_cache_min_compile_time_secs": 1.0,
}
DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "garbage": lambda data: random.Random(0).randbytes(len(data)),
    "one bit": lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:],
}


def key(number):
    return f"jit_f-{number:064x}"


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


@pytest.fixture
def loads():
    """Compiles a program as a new process would, and says whether it came from the disk."""
    events, before = [], {name: jax.config.values[name] for name in SETTINGS}

    def listen(event, **details):
        events.append(event)

    def run():
        events.clear()
        assert jax.jit(lambda x: 3 * x + 1)(np.arange(3.0)).tolist() == [1, 4, 7]
        return "/jax/compilation_cache/cache_hits" in events

    for name, value in SETTINGS.items():
        jax.config.update(name, value)
    jax.monitoring.register_event_listener(listen)
    yield run
    jax.monitoring.unregister_event_listener(listen)
    for name, value in before.items():
        jax.config.update(name, value)
    reset_cache()


@pytest.fixture
def user_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "home" / name)
    return tmp_path / "home" / "jaxdp"


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_torn_entry_heals_silently(tmp_path, loads, damage):
    assert not loads()
    enable_cache(tmp_path)
    assert [loads(), loads()] == [False, True]
    (entry,) = tmp_path.glob("*.jaxdp")
    entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert [loads(), loads()] == [False, True]


def test_the_entries_longest_unused_go_first(tmp_path):
    cache = DiskCache(tmp_path, 3500)
    for number in range(3):
        cache.put(key(number), bytes(1000))
        os.utime(tmp_path / f"{key(number)}.jaxdp", (number, number))
    assert cache.get(key(0)) == bytes(1000)
    cache.put(key(3), bytes(1000))
    cache.put(key(4), bytes(4000))
    assert [number for number in range(5) if cache.get(key(number))] == [0, 2, 3]


def test_only_the_caches_own_files_are_deleted(tmp_path, loads):
    others = {"notes-cache", "model.jaxdp", f"{key(1)}-cache"}
    for name in [*others, f"{key(2)}.jaxdp", f"{key(3)}.jaxdp.{'a' * 32}"]:
        (tmp_path / name).write_bytes(bytes(200_000))
    jax.config.update("jax_compilation_cache_max_size", 100_000)
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    enable_cache()
    assert [loads(), loads()] == [False, True]
    assert {path.name for path in tmp_path.iterdir() if path.stat().st_size == 200_000} == others


def test_writers_that_share_a_folder_read_only_whole_entries(tmp_path):
    def use(seed):
        cache, rng, hits = DiskCache(tmp_path, 50_000), random.Random(seed), 0
        for number in rng.choices(range(80), k=200):
            value = bytes([number]) * 1000
            found = cache.get(key(number))
            assert found in (None, value)
            hits += found == value
            cache.put(key(number), value)
        return hits

    with ThreadPoolExecutor(4) as pool:
        assert min(pool.map(use, range(4))) > 0
    # Each writer may fill a twentieth of the limit before it looks again.
    assert size_of(tmp_path) <= 50_000 + 4 * 2500


def test_a_read_only_folder_is_still_read(tmp_path, loads, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(30, "Read-only file system")

    enable_cache(tmp_path)
    loads()
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert loads()
    next(tmp_path.glob("*.jaxdp")).unlink()
    assert [loads(), loads()] == [False, False]


def test_the_users_folder_is_used_if_it_can_be_made(tmp_path, user_folder, loads):
    (tmp_path / "home").write_text("not a folder")
    enable_cache()
    assert [loads(), loads()] == [False, False]
    (tmp_path / "home").unlink()
    assert [loads(), loads()] == [False, True]
    assert any(user_folder.iterdir())


def test_without_a_home_nothing_is_written(tmp_path, loads, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: Path("~/.cache", name))
    enable_cache()
    assert not loads()
    assert not any(tmp_path.iterdir())
