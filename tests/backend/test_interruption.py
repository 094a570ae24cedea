"""Each script starts a solve that takes hours, and sends itself Ctrl-C."""

import gzip
import os
import signal
import subprocess
import sys
import threading

import pytest
import xarray as xr

from jaxdp.backend.interruption import interruptibly, run_all

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

START = """
import atexit, os, pathlib, signal, sys, threading, time

signal.signal(signal.SIGINT, signal.default_int_handler)
log = open("log", "w")  # Only Python's finalisation flushes it.
atexit.register(log.write, "atexit")

import jax, numpy as np, jaxdp

assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
jax.config.update("jax_enable_x64", True)

class SlowToFinalise:
    "Gives abandoned threads the time to ask for the interpreter again."
    def __del__(self, sleep=time.sleep):
        sleep(0.5)

def ring(discount=1 - 1e-7, states=20_000):
    i = np.arange(states)
    moves = jaxdp.Sparse(((i + 1) % states)[:, None, None], np.ones((states, 1, 1)))
    return jaxdp.MDP(moves, (i == 0) * 1.0, discount)

def solve(mdp, max_steps=10**9):
    return jaxdp.solve(mdp, jaxdp.ValueIteration(), max_steps=max_steps, strict=False)

def interrupt(when=lambda: True):
    def wait_and_send():
        while not when():
            time.sleep(0.01)
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGINT)
    threading.Thread(target=wait_and_send, daemon=True).start()
"""

UNCAUGHT = """
values = jax.jit(lambda mdp: solve(mdp).values)(ring())
try:
    interrupt()
    jax.device_get(values)
finally:
    log.write("finally ")
"""

CAUGHT = """
try:
    solve(ring(), max_steps=2)  # Compiles.
    interrupt()
    np.asarray(solve(ring()).values)
except KeyboardInterrupt:
    log.write("caught ")
sys.exit(7)
"""

SWEEP = """
import gzip
packed = gzip.open("packed", "w")
packed.write(b"whole")
slow = SlowToFinalise()
interrupt(lambda: any(pathlib.Path().glob("store/status/c/0")))
try:
    jaxdp.sweep(ring, grid={"discount": [0.5, 1 - 1e-7]}, solve=solve, store="store")
except KeyboardInterrupt:
    log.write("caught ")
"""

COMMAND = """
pathlib.Path("model.py").write_text('''
import __main__

notes = open("notes", "w")

def build():
    notes.write("built")
    __main__.interrupt()
    return __main__.ring()
''')
sys.argv[1:] = ["solve", "model.py:build", "--method", "value-iteration"]
from jaxdp.cli import main
main()
"""

HELD = """
from jaxdp.backend.interruption import interruptibly

interrupt()
interruptibly(lambda: time.sleep(1000))  # The function keeps these globals alive.
"""

NORMAL = """
def slowly(word):
    time.sleep(0.5)
    log.write(word)
    log.flush()

jax.jit(lambda: jax.debug.callback(lambda: slowly("callback ")))()
threading.Thread(target=slowly, args=["thread "]).start()
"""


def run(script, folder):
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    command = [sys.executable, "-c", START + script]
    ended = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120
    )
    return ended.returncode, (folder / "log").read_text(), ended.stderr


@pytest.mark.thorough
def test_a_script_ends_by_the_signal_and_loses_nothing(tmp_path):
    status, log, errors = run(UNCAUGHT, tmp_path)
    assert (status, log) == (-signal.SIGINT, "finally atexit")
    assert errors.endswith("KeyboardInterrupt\n")


@pytest.mark.thorough
def test_a_script_that_catches_it_ends_with_its_own_status(tmp_path):
    assert run(CAUGHT, tmp_path)[:2] == (7, "caught atexit")


def test_a_sweep_abandons_a_long_variant_and_keeps_the_finished_one(tmp_path):
    assert run(SWEEP, tmp_path)[:2] == (0, "caught atexit")
    assert gzip.decompress((tmp_path / "packed").read_bytes()) == b"whole"
    stored = xr.open_zarr(tmp_path / "store", chunks=None)
    assert stored.status.values.tolist() == [0, -1]
    assert stored.value[0, -2:].values == pytest.approx([0.25, 0.5], abs=1e-6)


def test_the_command_line_ends_with_130(tmp_path):
    status, _, errors = run(COMMAND, tmp_path)
    assert (status, (tmp_path / "notes").read_text()) == (130, "built")
    assert errors.splitlines()[-1].startswith("jaxdp: interrupted")


def test_a_file_that_an_abandoned_call_can_reach_is_flushed(tmp_path):
    assert run(HELD, tmp_path)[:2] == (-signal.SIGINT, "atexit")


def test_a_normal_exit_waits_for_callbacks_and_threads(tmp_path):
    status, log, _ = run(NORMAL, tmp_path)
    assert (status, sorted(log.split())) == (0, ["atexit", "callback", "thread"])
    assert not (tmp_path / "cache").exists()


def test_after_an_error_the_tasks_that_have_begun_are_finished():
    begun, failing, results = threading.Event(), threading.Event(), []

    def slow():
        begun.set()
        failing.wait()
        threading.Event().wait(0.3)
        return "finished"

    def work(task, device):
        if task == "slow":
            results.append(interruptibly(slow))
        else:
            begun.wait()
            failing.set()
            interruptibly(int, task)

    with pytest.raises(ValueError, match="bad"):
        run_all(["slow", "bad", "slow"], work, [None, None])
    assert results == ["finished"]
