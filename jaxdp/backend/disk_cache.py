"""Compiled programs kept on disk between runs.

JAX's own cache writes in place and never replaces a damaged entry. Its size limit takes a file
lock for every read, and so fails in a read-only folder. This one stands in for it.
"""

import contextlib
import contextvars
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import jax
from jax._src import compilation_cache, config
lazy import platformdirs

from jaxdp.backend.drafts import draft_of

DEFAULT_SIZE_LIMIT = 500_000_000

#: The names of entries and of their drafts. JAX's keys end in a SHA-256.
_OWN_FILES = re.compile(r".+-[0-9a-f]{64}\.jaxdp(\.[0-9a-f]{32})?")
_CHECKSUM_BYTES = 4
_is_bypassed = contextvars.ContextVar("is_bypassed", default=False)


def enable_cache(folder: str | os.PathLike[str] | None = None) -> None:
    """Keep every program that this process compiles on disk, for later runs to load.

    A later run need not even trace jaxdp's own builds and solves. An entry serves only the same
    jaxdp, JAX, processor and settings, so it is never stale. A damaged one is compiled and written
    again. Beyond 500 MB, or `jax_compilation_cache_max_size` if that is set, the entries longest
    unused are deleted.

    Processes may share a folder. Whoever can write to it can make them run any code.

    Args:
        folder: By default `jax_compilation_cache_dir` if that is set, and otherwise the user's
            cache folder. If it cannot be made, nothing is kept.
    """
    place = folder or jax.config.values["jax_compilation_cache_dir"] or _user_folder()
    if place is None:
        return
    compilation_cache.reset_cache()
    if "://" not in str(place):  # Remote storage is left to JAX.
        place = Path(os.path.expanduser(place)).absolute()
        limit = jax.config.values["jax_compilation_cache_max_size"]
        # JAX has no public way to take a cache.
        compilation_cache._cache = DiskCache(place, DEFAULT_SIZE_LIMIT if limit < 0 else limit)  # type: ignore[assignment]
    jax.config.update("jax_compilation_cache_dir", str(place))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def for_programs() -> DiskCache | None:
    """The cache in which `saved_programs.py` may keep programs now."""
    cache: object = compilation_cache._cache
    if not isinstance(cache, DiskCache) or config.disable_jit.value:
        return None
    return cache if config.enable_compilation_cache.value else None


def _user_folder() -> Path | None:
    """None for a user who has no home."""
    try:
        folder = platformdirs.user_cache_path("jaxdp")
    except RuntimeError:
        return None
    return folder if folder.is_absolute() else None


class DiskCache:
    """JAX's `CacheInterface`, without locks between processes: an entry is renamed into place
    whole, and starts with a checksum. Any trouble with the disk is a miss."""

    def __init__(self, folder: Path, size_limit: int) -> None:
        self._path = folder  # JAX reads this name.
        self._size_limit = size_limit
        self._bytes_until_trim = 0

    @contextlib.contextmanager
    def bypassed(self) -> Iterator[None]:
        """For now, this thread finds nothing here and stores nothing."""
        token = _is_bypassed.set(True)
        try:
            yield
        finally:
            _is_bypassed.reset(token)

    def get(self, key: str) -> bytes | None:
        if _is_bypassed.get():
            return None
        entry = self._entry(key)
        try:
            content = entry.read_bytes()
        except OSError:
            return None
        value = content[_CHECKSUM_BYTES:]
        if content[:_CHECKSUM_BYTES] != _checksum(key, value):
            return None
        with contextlib.suppress(OSError):
            os.utime(entry)
        return value

    def put(self, key: str, value: bytes) -> None:
        content, entry = _checksum(key, value) + value, self._entry(key)
        if len(content) > self._size_limit or _is_bypassed.get():
            return
        with contextlib.suppress(OSError):
            self._path.mkdir(parents=True, exist_ok=True)
            with draft_of(entry, durable=False) as draft:
                draft.write_bytes(content)
            self._bytes_until_trim -= len(content)
            if self._bytes_until_trim < 0:
                self._trim()

    def _entry(self, key: str) -> Path:
        return self._path / f"{key}.jaxdp"

    def _trim(self) -> None:
        """Free a twentieth of the limit to spare, so that the folder is seldom listed."""
        self._bytes_until_trim = spare = self._size_limit // 20
        files = []
        for name in filter(_OWN_FILES.fullmatch, os.listdir(self._path)):
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                status = (self._path / name).stat()
                files.append((status.st_mtime_ns, status.st_size, name))
        total = sum(size for _, size, _ in files)
        for _, size, name in sorted(files):
            if total <= self._size_limit - spare:
                break
            with contextlib.suppress(OSError):
                (self._path / name).unlink(missing_ok=True)
                total -= size


def _checksum(key: str, value: bytes) -> bytes:
    """It covers the key, so neither another entry's contents nor a few zeros pass."""
    return zlib.crc32(value, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES, "big")
