"""The cores and the memory that this process may use."""

import functools
import math
import os

lazy import psutil

from jaxdp.backend import cgroups


@functools.cache
def host_memory() -> int:
    """Bytes that this process may use: the least of RAM, its cgroups' limits and its ulimits."""
    limits = [psutil.virtual_memory().total]
    if (limit := cgroups.memory_limit()) is not None:
        limits.append(int(limit))
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            soft, _ = process.rlimit(kind)
            if soft != psutil.RLIM_INFINITY:
                limits.append(max(soft - taken, 0))
    return min(limits)


def core_count() -> int:
    """How many threads can be kept busy: the cores that the process may run on, or its CPU
    quota, rounded up, if that is less."""
    cores, quota = _allowed_cores(), cgroups.cpu_quota()
    return cores if quota is None else min(cores, math.ceil(quota))


def fit_thread_pools_to_quota() -> None:
    """XLA and OpenBLAS size their pools by the affinity alone, unless these variables are set
    before they start. The user's own settings stay."""
    if (cores := core_count()) < _allowed_cores():
        for name, fallback in (
            ("PJRT_NPROC", "NPROC"),
            ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"),
        ):
            if fallback not in os.environ:
                os.environ.setdefault(name, str(cores))


def _allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
