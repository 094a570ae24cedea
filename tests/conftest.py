import gc
import json
import os
from pathlib import Path

import jax
import pytest

from jaxdp.backend import disk_cache, tuning
from jaxdp.backend.disk_cache import enable_cache
from jaxdp.model import padding

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"

#: A GPU machine may lack these. Their tests are then skipped, but never in CI.
DISPENSABLE = {"quantecon", "gymnasium", "openpyxl", "zarr"}

# Some tests start further processes, which must find room on a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Nearly all of the suite's time is compilation, and optimising tiny programs is half of that.
_QUICK = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", _QUICK)
gc.set_threshold(100_000)
jax.config.update("jax_traceback_in_locations_limit", 0)
# The workers share what they compile, and so does the next run.
enable_cache(Path(__file__).parents[1] / ".jax_cache")
# Tests change the package as they run, and count on a shape of their own to be traced anew. These
# two have their own tests.
disk_cache.for_programs = lambda: None
padding.UNPADDED_SHAPES = int(os.environ.get("UNPADDED_SHAPES", 10**9))

#: Part of every `jit`'s key, so that no trace made with one tuning serves the other.
_IS_ACCELERATOR = jax.make_user_context(False)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    begun = set()
    for item in items:
        if item.get_closest_marker("mostly_thorough") and not item.get_closest_marker("thorough"):
            if item.function in begun:
                item.add_marker("thorough")
            begun.add(item.function)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except ModuleNotFoundError as error:
        if error.name not in DISPENSABLE or os.environ.get("CI"):
            raise
        pytest.skip(f"{error.name} is not installed")


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def float32(float64):
    """JAX's default precision."""
    with jax.enable_x64(False):
        yield


@pytest.fixture
def accelerator_tuning(monkeypatch):
    """The CPU runs the programs that a GPU would."""
    monkeypatch.setattr(tuning, "CPU", tuning.ACCELERATOR)
    with _IS_ACCELERATOR(True):
        yield


@pytest.fixture
def reference():
    """Loads other people's full answers, which are not part of the repository, or skips."""

    def load(name):
        path = REFERENCE / f"{name}.json"
        if not path.exists():
            pytest.skip(f"{path.name} is not here")
        return json.loads(path.read_text("utf-8"))

    return load


@pytest.fixture
def compilations():
    """A list that gains an entry at every compilation."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
