"""Ctrl-C while XLA works.

Nothing stops a compilation or a compiled loop once it has begun, so it is abandoned: the caller
stops waiting for it, and `shutdown.py` lets the process end while it still runs.
"""

import contextvars
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait

import jax

#: Not every platform lets Ctrl-C end a wait that has no timeout.
_POLL_SECONDS = 0.1


class _Team:
    """The threads of one `run_all`. Only the main thread gets Ctrl-C, and tells them here."""

    def __init__(self) -> None:
        self.interrupted = False
        #: The threads that are outside XLA, and may be writing a file.
        self.awaited: set[int] = set()


_team: contextvars.ContextVar[_Team] = contextvars.ContextVar("team")
#: The calls that are still running, whether or not anyone waits for them.
_unfinished: set[Future] = set()


def run_all[T, W](tasks: Iterable[T], work: Callable[[T, W], None], workers: Iterable[W]) -> None:
    """Call `work(task, worker)` for every task, on a thread for each worker.

    After an error, the tasks that have begun are finished, no other begins, and it is raised.
    After Ctrl-C, a thread is abandoned if it is in `abandonably`. Any other is awaited until its
    task ends or makes such a call, so results that it has are still stored.
    """
    team, queue, lock, stop = _Team(), iter(tasks), threading.Lock(), threading.Event()

    def take_tasks(worker: W) -> None:
        _team.set(team)
        team.awaited.add(threading.get_ident())
        try:
            while not (stop.is_set() or team.interrupted):
                with lock:
                    task = next(queue, None)
                if task is None:
                    return
                work(task, worker)
        finally:
            stop.set()
            team.awaited.discard(threading.get_ident())

    try:
        outcomes = [start_thread(take_tasks, worker) for worker in workers]
        _wait_for(outcomes)
    finally:
        team.interrupted = True
        while team.awaited:
            time.sleep(0.005)
    for outcome in outcomes:
        outcome.result()


def interruptibly[T](function: Callable[..., T], *arguments: object) -> T:
    """`function(*arguments)`, on a new thread that Ctrl-C abandons. It must write no results.

    JAX heeds Ctrl-C while it waits for an array, but not always while it compiles, nor while it
    runs a program on the calling thread, as it does if the program's loops have small bodies.
    """
    outcome = start_thread(function, *arguments)
    _wait_for([outcome])
    return outcome.result()


def abandonably[T](function: Callable[..., T], *arguments: object) -> T:
    """`function(*arguments)` in a task of `run_all`, whose own thread Ctrl-C then abandons, so it
    must write no results. A new thread for each call would slow sweeps of tiny models."""
    team = _team.get()
    if team.interrupted:
        raise KeyboardInterrupt
    team.awaited.discard(threading.get_ident())
    try:
        result = function(*arguments)
    finally:
        team.awaited.add(threading.get_ident())
    if team.interrupted:
        raise KeyboardInterrupt
    return result


def has_unfinished_threads() -> bool:
    """Whether a call that was started here, and perhaps abandoned, is still running."""
    return not all(outcome.done() for outcome in _unfinished.copy())


def _wait_for[T](outcomes: list[Future[T]]) -> None:
    while wait(outcomes, _POLL_SECONDS).not_done:
        pass


def start_thread[T](function: Callable[..., T], *arguments: object) -> Future[T]:
    """Call it with the caller's precision and device, on a thread that does not delay the exit."""
    x64, device = jax.config.values["jax_enable_x64"], jax.config.values["jax_default_device"]
    outcome: Future[T] = Future()

    def call() -> None:
        _unfinished.add(outcome)
        try:
            with jax.enable_x64(x64), jax.default_device(device):
                outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)
        finally:
            _unfinished.discard(outcome)

    threading.Thread(target=call, name="jaxdp", daemon=True).start()
    return outcome
