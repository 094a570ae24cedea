"""What the cases share: the row that they report, and clocks."""

import functools
import importlib.util
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
TOLERANCE = 1e-6


class Row(NamedTuple):
    """Times are in seconds, and memory is in bytes."""

    work: str
    warm: float
    cold: float | None = None
    #: Building and validating the model, warm, where that is not part of the work.
    build: float | None = None
    memory: float | None = None
    peer: str = ""
    against: float | None = None
    #: The target: how many times as fast as the peer, or how many times as slow.
    at_least: float | None = None
    at_most: float | None = None
    memory_limit: float | None = None
    time_limit: float | None = None
    #: The column in the table of interfaces, if the row belongs there.
    interface: str = ""


CASES: dict[str, Callable[[], Iterator[Row]]] = {}


def case(name: str, *arguments: Any) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        CASES[name] = functools.partial(function, *arguments)
        return function

    return register


def rows_of(name: str, environment: dict[str, str]) -> Iterator[Row]:
    """Run a case in a new process, so that its cold time and peak memory are its own."""
    command = [sys.executable, str(ROOT / "scripts" / "benchmark.py"), "--inside", name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        lines = process.stdout or ()
        yield from (Row(**json.loads(text[4:])) for text in lines if text.startswith("ROW "))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def command(folder: str, *arguments: Any) -> str:
    """Run Python with an empty cache folder of its own. It keeps bytecode, as users' does."""
    environment = os.environ | {"XDG_CACHE_HOME": folder, "PYTHONDONTWRITEBYTECODE": ""}
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True
    )


def installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def has_peer(name: str = "numpy") -> bool:
    return bool(os.environ.get("BENCHMARK_PEERS", "1")) and installed(name)


def once(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    if "jax" in sys.modules:
        sys.modules["jax"].block_until_ready(result)
    return time.perf_counter() - start, result


def warm(function: Callable[[], Any], budget: float = 1.0) -> float:
    """The median of three or more runs; of one, if that takes over five seconds."""
    times = [once(function)[0]]
    while times[0] < 5 and (len(times) < 3 or sum(times) < budget):
        times.append(once(function)[0])
    return statistics.median(times)


def timed(function: Callable[[], Any], budget: float = 1.0) -> tuple[float, float, Any]:
    """The warm time, the cold time and the result."""
    cold, result = once(function)
    return warm(function, budget), cold, result


def in_turns(*functions: Callable[[], Any], rounds: int = 7) -> list[float]:
    """Warm times, taken in turns so that the machine's drift hits all alike."""

    def turn(function: Callable[[], Any]) -> float:
        first = once(function)[0]
        return first if first > 0.2 else warm(function, 0.1)

    taken = [list(map(turn, functions)) for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*taken, strict=True)]


def peak() -> float:
    """This process's greatest resident size so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def fastest(
    peers: dict[str, Callable[[], Any]],
    expected: Any,
    within: float = 2.1 * TOLERANCE,
    ours: Callable[[], Any] | None = None,
) -> dict[str, Any]:
    """The `Row` fields of the fastest peer whose answer agrees with `expected`.

    If that takes under five seconds, it is timed again in turns with `ours`.
    """
    times = {}
    for name, run in peers.items():
        first, answer = once(run)
        error = np.abs(np.ravel(answer) - np.ravel(expected)).max()
        if error > within:
            print(f"{name} is off by {error:.1e}, and is left out", file=sys.stderr)
        else:
            times[name] = first if first > 5 else warm(run, 0.3)
    if peers and not times:
        raise RuntimeError("no peer agrees with jaxdp")
    best = min(times, key=times.__getitem__, default=None)
    if best is None:
        return {}
    # mdpsolver cannot run again without loading its model again.
    if ours is None or times[best] > 5 or best == "mdpsolver":
        return {"peer": best, "against": times[best]}
    return dict(zip(("warm", "against"), in_turns(ours, peers[best]), strict=True), peer=best)
