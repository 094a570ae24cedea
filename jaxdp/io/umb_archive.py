"""The members of a UMB file, read in one pass that never unpacks more than the index explains.

umbi's own reader unpacks every member, whatever its size, before it looks at the index.
"""

import bz2
import contextlib
import gzip
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from io import BufferedIOBase
from pathlib import Path

import numpy as np

INDEX = "index.json"
#: The format names the first two, and umbi also writes the third.
_COMPRESSIONS: dict[bytes, Callable[..., BufferedIOBase]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh": bz2.open,
}
#: Bytes for the index, the headers and small members, in a file of any size.
_ALLOWANCE = 2**24
#: What comes before the index may unpack to so many times the size of the file.
_RATIO_BEFORE_INDEX = 500
#: No header is this long. `tarfile` reads a longer one in pieces of this size.
_HEADER = 2**20
_CHUNK = 2**16


class _Limited:
    """A stream that refuses to go past `limit`, or to be asked for too much of a header."""

    def __init__(self, stream: BufferedIOBase, limit: int) -> None:
        self.stream, self.limit, self.tell = stream, limit, stream.tell

    def check(self, end: int) -> None:
        if end > self.limit:
            raise ValueError(
                f"it is too large: it unpacks to {end:,} bytes or more, which its index does not "
                "account for"
            )

    def read(self, size: int) -> bytes:
        if not 0 <= size < _HEADER:
            raise ValueError(f"it is too large: a header of the archive has {size:,} bytes or more")
        self.check(self.tell() + size)
        return self.stream.read(size)

    def seek(self, place: int) -> int:
        self.check(place)
        return self.stream.seek(place)


class Archive:
    """Call `index`, then `expect`, then `take` for each member in any order."""

    def __init__(self, stream: BufferedIOBase, packed_size: int) -> None:
        self._source = _Limited(stream, _ALLOWANCE + _RATIO_BEFORE_INDEX * packed_size)
        try:
            self._tar = tarfile.TarFile(fileobj=self._source)  # type: ignore[arg-type]
        except tarfile.ReadError:
            raise ValueError(
                "it is not a UMB file: that is a tar archive, perhaps compressed"
            ) from None
        self._members = self._files()
        self._sizes: Mapping[str, range] = {}
        self._found: dict[str, memoryview] = {}
        self._taken: set[str] = set()

    def _files(self) -> Iterator[tuple[str, tarfile.TarInfo]]:
        for member in self._tar:
            name = member.name.removeprefix("./").lstrip("/")
            if member.size < 0:
                raise ValueError(f"{name} has a negative size")
            if member.isfile() and not member.issparse():
                yield name, member

    def _contents(self, name: str, member: tarfile.TarInfo) -> memoryview:
        self._source.seek(member.offset_data)
        contents = np.empty(member.size, np.uint8).data  # NumPy asks for huge pages.
        if self._source.stream.readinto(contents) < member.size:
            raise ValueError(f"it is cut short, in {name}")
        return contents

    def index(self) -> bytes:
        """The text of the index."""
        for passed, (name, member) in enumerate(self._members):
            if name == INDEX:
                if member.size > _ALLOWANCE:
                    raise ValueError(f"{INDEX} is too large: it has {member.size:,} bytes")
                text = bytes(self._contents(name, member))
                if passed:  # It should come first, but need not.
                    self._members = self._files()
                return text
        raise ValueError(f"it is not a UMB file: it has no {INDEX}")

    def expect(self, sizes: Mapping[str, range], others: int) -> None:
        """Name the members that are wanted, with their sizes, and allow bytes for the others."""
        self._sizes = sizes
        self._source.limit = _ALLOWANCE + others + sum(size.stop for size in sizes.values())

    def _advance(self) -> bool:
        """Pass one more member, and keep it if it is wanted. False at the end."""
        for name, member in self._members:
            if (size := self._sizes.get(name)) is not None:
                if member.size not in size:
                    raise ValueError(
                        f"{name} has {member.size:,} bytes, but the index implies {size[-1]:,}"
                    )
                if name in self._found or name in self._taken:
                    raise ValueError(f"it holds {name} twice")
                self._found[name] = self._contents(name, member)
            return True
        return False

    def has(self, name: str) -> bool:
        """Whether there is such a member."""
        while name not in self._found and self._advance():
            pass
        return name in self._found

    def take(self, name: str) -> memoryview:
        """A member's contents, which the archive then forgets."""
        if not self._sizes[name][-1]:
            return memoryview(b"")
        if not self.has(name):
            raise ValueError(f"{name} is missing")
        self._taken.add(name)
        return self._found.pop(name)

    def finish(self) -> None:
        """Read on to the end, where a compressed file has its checksum."""
        while self._advance():
            pass
        while self._source.read(_CHUNK):
            pass


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Damage that the body comes upon is raised as a `ValueError`."""
    with path.open("rb") as file:
        start = file.peek(8)
        if not start:
            raise ValueError("it is empty")
        opens = [opener for magic, opener in _COMPRESSIONS.items() if start.startswith(magic)]
        try:
            with opens[0](file) if opens else file as stream:
                yield Archive(stream, path.stat().st_size)
        except (
            EOFError,
            OSError,
            RecursionError,
            lzma.LZMAError,
            tarfile.TarError,
            zlib.error,
        ) as error:
            raise ValueError(f"it is damaged or cut short ({error})") from None
