"""Replacing a file whole, so that no reader ever sees a part of it."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def draft_of(path: Path, suffix: str = "", *, durable: bool = True) -> Iterator[Path]:
    """A new name beside `path`. What the body writes there then takes the place of `path`.

    If `durable`, its contents reach the disk first.
    """
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}{suffix}")
    try:
        yield draft
        if durable:
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
