"""The limits that Linux control groups put on this process, as Slurm and containers set them."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

#: Where `proc` and `sys` are.
ROOT = Path("/")


def memory_limit() -> float | None:
    """The bytes that the process may use, or None if no group says."""
    return _least("memory", {1: ["memory.limit_in_bytes"], 2: ["memory.max"]})


def cpu_quota() -> float | None:
    """How many cores' worth of time the process may use, or None if no group says."""
    return _least("cpu", {1: ["cpu.cfs_quota_us", "cpu.cfs_period_us"], 2: ["cpu.max"]})


def _least(controller: str, files: dict[int, list[str]]) -> float | None:
    """The least limit of any group. The files for each cgroup version hold an amount and, for
    CPU time, its period. A group with no limit lacks them, or holds "max" or -1 as the amount."""
    limits = []
    for group, version in _groups(controller):
        with contextlib.suppress(OSError, ValueError, ZeroDivisionError):
            text = " ".join((group / name).read_text() for name in files[version])
            amount, *period = map(int, text.split())
            limits.append(amount / period[0] if period else amount)
    return min((limit for limit in limits if limit > 0), default=None)


def _groups(controller: str) -> Iterator[tuple[Path, int]]:
    """The folders of the process's group and its ancestors, with their cgroup version.

    A container may have its own group at the top of the mount. The other folders are then absent.
    """
    try:
        memberships = os.fsdecode((ROOT / "proc/self/cgroup").read_bytes())
    except OSError:  # Not Linux.
        return
    mount = ROOT / "sys/fs/cgroup"
    for controllers, name in re.findall(r"^\d+:([^:\n]*):/(.*)", memberships, re.MULTILINE):
        own = Path(name)
        if ".." in own.parts:  # The group is outside what is mounted.
            continue
        for group in (own, *own.parents):
            if not controllers:
                yield mount / group, 2
            elif controller in controllers.split(","):
                yield mount / controllers / group, 1
