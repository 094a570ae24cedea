"""Files that survive a power cut, and Zarr's access to them. No hard link is ever made."""

import asyncio
import contextlib
import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from zarr.core.buffer import Buffer
from zarr.storage import LocalStore

from jaxdp.backend.drafts import draft_of


def sync_folder(folder: Path) -> None:
    """Make its list of files durable, on systems that can."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # Windows opens no folder.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF):
            raise
    finally:
        os.close(descriptor)


def write_file(root: Path, key: str, content: bytes | memoryview) -> None:
    """Replace a file whole. On return, it and the folders from `root` down are on the disk."""
    path = root / key
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        _replace(path, content)
    except FileNotFoundError:
        # A process that had finished the sweep took the partial file for a leftover.
        _replace(path, content)
    for folder in Path(key).parents:
        sync_folder(root / folder)


def _replace(path: Path, content: bytes | memoryview) -> None:
    with draft_of(path, ".partial") as draft:
        draft.write_bytes(content)


def create_folder(path: Path, files: dict[str, bytes]) -> None:
    """Build it under another name and rename it, so that just one of several processes succeeds."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.draft")
    try:
        for key, content in files.items():
            write_file(draft, key, content)
        draft.rename(path)
    except OSError:
        if is_vacant(path):
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    sync_folder(path.parent)


def is_vacant(path: Path) -> bool:
    """Whether there is nothing at `path`, or only an empty folder."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def remove_leftovers(path: Path) -> None:
    """Delete what killed writers left in and beside a folder, if that is allowed."""
    for partial in path.rglob("*.partial"):
        with contextlib.suppress(OSError):
            partial.unlink()
    for draft in path.parent.glob(".*.draft"):
        if draft.name.rsplit(".", 2)[0] == f".{path.name}":
            shutil.rmtree(draft, ignore_errors=True)


def read_json(path: Path) -> dict[str, Any]:
    """The object in a file; empty if the file is missing or is not one."""
    try:
        found = json.loads(path.read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def write_json(root: Path, key: str, record: dict[str, Any]) -> None:
    """As `write_file`, for what `read_json` reads."""
    write_file(root, key, json.dumps(record).encode())


class DurableStore(LocalStore):
    """A Zarr store whose chunks are written by `write_file`."""

    def set_sync(self, key: str, value: Buffer) -> None:
        write_file(self.root, key, value.as_numpy_array().data)

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(self.set_sync, key, value)


class MaskedStore(LocalStore):
    """A Zarr store to read, in which some files seem absent, so that their chunks read as fill."""

    def __init__(self, root: Path, hidden: Iterable[str]) -> None:
        super().__init__(root, read_only=True)
        self._hidden = frozenset(hidden)

    def get_sync(self, key: str, **options: Any) -> Buffer | None:
        return None if key in self._hidden else super().get_sync(key, **options)

    async def get(self, key: str, *arguments: Any, **options: Any) -> Buffer | None:
        return None if key in self._hidden else await super().get(key, *arguments, **options)
