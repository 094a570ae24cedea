"""Ctrl-C while XLA works.

Nothing stops a compilation or a compiled loop once it has begun, so it is abandoned: the caller
stops waiting for it, and `shutdown.py` lets the process end while it still runs.
"""

import _thread
import contextlib
import contextvars
import ctypes
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import jax

T = TypeVar("T")

#: Not every platform lets Ctrl-C end a wait that has no timeout.
POLL_SECONDS = 0.1

#: Only the main thread gets Ctrl-C. Another thread sets this to an event that stands for it.
interrupt_event: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("interrupt_event")

_unfinished_calls: set[Future[Any]] = set()
libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def interruptibly(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, on a thread that Ctrl-C abandons. It must write no file.

    JAX heeds Ctrl-C while it waits for a result, but not always while it compiles, nor while it
    runs a program on the calling thread, as it does if the program's loops have small bodies.
    """
    interrupted = interrupt_event.get(None) or threading.Event()
    x64 = jax.config.jax_enable_x64  # type: ignore[attr-defined]
    outcome: Future[T] = Future()

    def call() -> None:
        _unfinished_calls.add(outcome)
        parking = _park_instead_of_exiting()
        try:
            with jax.enable_x64(x64):
                outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)
        finally:
            if libc and parking:
                libc._pthread_cleanup_pop(parking, 0)
            _unfinished_calls.discard(outcome)

    if not interrupted.is_set():
        # A daemon thread, without the wait for its start that `threading` adds.
        _thread.start_new_thread(call, ())
    while not (outcome.done() or interrupted.is_set()):
        with contextlib.suppress(TimeoutError):
            outcome.exception(POLL_SECONDS)
    if not outcome.done():
        raise KeyboardInterrupt
    return outcome.result()


def _park_instead_of_exiting() -> ctypes.c_void_p | None:
    """Make this thread sleep for good if it comes back from XLA while Python finalises.

    Python 3.14 does so itself. Earlier versions call `pthread_exit`, which in glibc unwinds
    jaxlib's C++ frames and aborts the process. A cleanup handler whose record is not on the
    stack runs before the first frame is unwound. Returns that record, to remove it by.
    """
    if libc is None or not hasattr(libc, "_pthread_cleanup_push"):
        return None
    record = ctypes.cast((ctypes.c_void_p * 8)(), ctypes.c_void_p)
    libc._pthread_cleanup_push(record, libc.pause, None)
    return record


def has_unfinished_calls() -> bool:
    return not all(call.done() for call in _unfinished_calls.copy())
