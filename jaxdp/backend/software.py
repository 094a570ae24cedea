"""Which code is running: what was traced or stored by other code means something else."""

import functools
import hashlib
import time
from pathlib import Path

#: This module is among the package's first to load. Some file systems round times by two seconds.
_LOADED_AT = time.time() - 2


@functools.cache
def _sources() -> list[Path]:
    return sorted(Path(__file__).parents[1].rglob("*.py"))


@functools.cache
def source_digest() -> str:
    """A hash of the package's source."""
    return hashlib.sha256(b"\0".join(source.read_bytes() for source in _sources())).hexdigest()


def is_as_loaded() -> bool:
    """Whether the source on disk is surely the code that runs."""
    try:
        return max(source.stat().st_mtime for source in _sources()) < _LOADED_AT
    except OSError, ValueError:  # A file is gone, or there is only bytecode.
        return False
