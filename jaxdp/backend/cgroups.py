"""The limits that Linux control groups put on this process, as Slurm and containers set them."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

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
    """The folders of the process's group and its visible ancestors, with their cgroup version."""
    own_groups = {}
    for line in _lines("cgroup"):
        if entry := re.fullmatch(r"\d+:([^:]*):(/.*)", line):
            if not entry[1]:
                own_groups[2] = PurePosixPath(entry[2])
            elif controller in entry[1].split(","):
                own_groups[1] = PurePosixPath(entry[2])
    for version, top_group, folder in _mounts(controller):
        own = own_groups.get(version)
        # A container's mount shows only the groups from `top_group` down.
        if own is not None and own.is_relative_to(top_group):
            below = own.relative_to(top_group)
            if ".." not in below.parts:
                yield from ((folder / group, version) for group in (below, *below.parents))


def _mounts(controller: str) -> Iterator[tuple[int, str, Path]]:
    """The version, top group and folder of each mount that may hold this controller."""
    for line in _lines("mountinfo"):
        mount = re.fullmatch(r"(?:\S+ ){3}(\S+) (\S+) .*? - (cgroup2?) \S* (\S+)", line)
        if mount and (mount[3] == "cgroup2" or controller in mount[4].split(",")):
            folder = ROOT / _unescape(mount[2]).lstrip("/")
            yield 2 if mount[3] == "cgroup2" else 1, _unescape(mount[1]), folder


def _unescape(path: str) -> str:
    """The mount table writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda digits: chr(int(digits[1], 8)), path)


def _lines(name: str) -> list[str]:
    try:
        return os.fsdecode((ROOT / "proc" / "self" / name).read_bytes()).split("\n")
    except OSError:
        return []
