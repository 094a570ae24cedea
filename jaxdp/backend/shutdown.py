"""Ending a process in which XLA still works, as it does after Ctrl-C.

Python finalises as usual: exit handlers run, files are closed and the status is its own. A script
that caught Ctrl-C looks like any other by then, so no exit waits for an unread result.
"""

import atexit
import contextlib
import ctypes
import gc
import io
import signal
import sys
import threading
import time
import types
from pathlib import Path

import jax
from jax._src import xla_bridge

from jaxdp.backend.interruption import has_unfinished_threads

#: How long an exit waits for native threads to rest. Idle pools spin for a moment first.
_GRACE_SECONDS = 0.3


def let_exit_abandon_work() -> None:
    """Exit handlers run last in, first out, so this one runs before JAX drops its clients."""
    atexit.register(_abandon_work)


def _abandon_work() -> None:
    """Keep the exit from waiting for running programs, and from crashing under them."""
    if (client := xla_bridge._backends.get("cpu")) is not None:
        # Its destructor waits for every running program. This reference is never released.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))
        # Programs that print or call back are awaited, as JAX itself does.
        jax.effects_barrier()
    if has_unfinished_threads():
        _put_first(_LastCleanup("_jaxdp_last_cleanup"))
        _park_crashing_threads()
        _skip_static_destructors()
    elif client is not None and not _native_threads_rest_soon():
        _skip_static_destructors()


class _LastCleanup(types.ModuleType):
    """An abandoned thread may keep the script's globals alive, through a model's function, and
    Python would then never close what they hold. This is a module because Python drops those
    right after the last exit handler."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._script_globals = vars(sys.modules["__main__"])

    def __del__(self) -> None:
        # The newest go first, so that each finaliser still finds what was defined before it.
        for name in reversed(list(self._script_globals)):
            if not name.startswith("__"):
                self._script_globals[name] = None
        flush_open_files()


def _put_first(module: types.ModuleType) -> None:
    """Modules are dropped in order, and a finaliser may import one, as `gzip`'s does."""
    others = list(sys.modules)
    sys.modules[module.__name__] = module
    for name in others:
        sys.modules[name] = sys.modules.pop(name)


def flush_open_files() -> None:
    """Write out the buffer of every file that Python has open."""
    buffered = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom
    for thing in gc.get_objects():
        if issubclass(type(thing), buffered):
            with contextlib.suppress(OSError, ValueError):
                thing.flush()


def _linux_libc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if sys.platform == "linux" else None


def _park_crashing_threads() -> None:
    """A thread that waits for a JAX array checks for signals every so often. Once Python 3.15
    finalises, jaxlib does so without a thread state, which is a segmentation fault, and would end
    the process before its files are closed. Make such a thread sleep for good instead."""
    if libc := _linux_libc():
        libc.signal(signal.SIGSEGV, libc.pause)


def _skip_static_destructors() -> None:
    """After Python has finalised, C's `exit` would destroy XLA's static objects under the
    running threads, which crashes. Make it flush C's files and leave, with the same status."""
    if (libc := _linux_libc()) and hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)
        libc["__cxa_atexit"](libc.fflush, None, None)


def _native_threads_rest_soon() -> bool:
    deadline = time.monotonic() + _GRACE_SECONDS
    # Work that passes between threads can slip through one look.
    while any(_native_thread_is_running() for _ in range(3)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def _native_thread_is_running() -> bool:
    """Whether Linux shows a thread at work that `threading` did not start."""
    known = {str(thread.native_id) for thread in threading.enumerate()}
    for task in Path("/proc/self/task").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state = (task / "stat").read_bytes().rpartition(b") ")[2][:1]
            if state in (b"R", b"D") and task.name not in known:
                return True
    return False
