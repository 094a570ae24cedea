"""A sweep's results in a Zarr store that survives being killed. `docs/sweeps.md` has the format.

A chunk is a file in each array. Each is renamed into place whole and is on the disk before
`status` is written. A chunk's *receipt* holds the checksums of its contents, and the programs for
which those contents are known to be right. Because it speaks of contents, not of the store, it
stays true whatever other processes write.
"""

import contextlib
import os
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
import zarr
from jax import Device
from zarr.storage import StorePath

from jaxdp.batch import files
from jaxdp.batch.engine import Engine
from jaxdp.batch.headers import DECODING_ERRORS, Headers, read_provenance
from jaxdp.batch.job import RESERVED, Recipe
from jaxdp.batch.plan import Arrays, Chunk
from jaxdp.batch.provenance import program_identity, provenance_of
from jaxdp.batch.verification import Contradiction, Verifier
from jaxdp.model import Status

#: The results that tell a reader that the others are there, in the order of writing.
_MARKERS = ("converged", "status")


class StoredChunk(NamedTuple):
    """A chunk that could be read."""

    arrays: Arrays
    checksums: dict[str, int]
    #: The programs that made or confirmed exactly these contents.
    programs: list[str]
    #: If not, contents in format 1 may be damaged although they could be read.
    has_receipt: bool


class Store:
    """Opens the store at `path`. If there is none, creates it with chunks of shape `block`."""

    def __init__(
        self, path: str | os.PathLike[str], engine: Engine, recipe: Recipe, block: tuple[int, ...]
    ) -> None:
        self.path, self._engine, layout = Path(path).expanduser().resolve(), engine, engine.layout
        for name in [*layout.variables, *layout.labels]:
            if re.search(r"[/\\]|^\.|^__|^zarr\.json$|^$", name):
                raise ValueError(
                    f"a store cannot hold the name {name!r}, which is not a file's name"
                )
        wanted, headers = provenance_of(layout, recipe, block, engine.platform), None
        if files.is_vacant(self.path):
            headers = Headers(layout, wanted)
            files.create_folder(self.path, headers.files)
        found = read_provenance(self.path)
        if found["parameters_digest"] != wanted["parameters_digest"]:
            raise self._refusal("its parameters differ")
        #: Measures that the store does not have yet. It gains them by solving every chunk again.
        self._new_measures = wanted["results"].keys() - found["results"].keys() - set(RESERVED)
        shared = {k: x for k, x in wanted["results"].items() if k not in self._new_measures}
        if found["results"] != shared:
            raise self._refusal("it holds other results, shapes or another precision")
        found["results"] = wanted["results"]

        self._chunks = layout.plan.chunks(found["block"])
        #: Of every variant in the chunks that were accepted or written; otherwise `NOT_RUN`.
        self.statuses = np.full(layout.plan.size, Status.NOT_RUN, np.int32)
        self._headers = headers if headers and found == wanted else Headers(layout, found)
        self._program = program_identity(list(engine.jobs.values()), wanted)
        # From the metadata as it should be, since that on the disk may be damaged.
        folder = StorePath(files.DurableStore(self.path))
        self._arrays = {
            name: zarr.Array.from_dict(folder / name, self._headers.metadata(name)).with_config(
                {"write_empty_chunks": True}
            )
            for name in layout.variables
        }

    def complete(self, share: slice, progress: bool | None) -> xr.Dataset:
        """Solve the chunks in this share that are missing, damaged or out of date.

        Returns all results, read lazily. A chunk that is still pending reads as not run, whatever
        its files hold.
        """
        self._accept_stored(progress)
        self._headers.repair(self.path)
        if self._new_measures:
            self.statuses[:], self._new_measures = Status.NOT_RUN, set()

        def solve(chunk: Chunk, device: Device) -> None:
            self.write(chunk, self._engine.solve(chunk.rows, device))

        self._engine.for_each(self._pending(share), solve, progress)
        self._accept_stored(progress)  # Other shards have been writing too.
        if hidden := [self._key(name, chunk) for chunk in self._pending() for name in self._arrays]:
            return xr.open_zarr(files.MaskedStore(self.path, hidden), chunks=None)
        files.remove_leftovers(self.path)
        return xr.open_zarr(self.path, chunks=None)

    def _accept_stored(self, progress: bool | None) -> None:
        """Accept each stored chunk that is intact and right for today's program. If any is
        wrong, refuse the store before anything is written."""
        unproved: list[Chunk] = []
        confirmed: list[tuple[Chunk, dict[str, int], list[str]]] = []

        def inspect(chunk: Chunk, device: Device) -> None:
            if (found := self._read(chunk)) and self._program in found.programs:
                self.statuses[chunk.start : chunk.stop] = found.arrays["status"]
            elif found:
                unproved.append(chunk)

        def verify(chunk: Chunk, device: Device) -> None:
            found = self._read(chunk)
            if found and verifier.confirms(chunk, found.arrays, found.has_receipt, device):
                self.statuses[chunk.start : chunk.stop] = found.arrays["status"]
                confirmed.append((chunk, found.checksums, found.programs))

        self._engine.for_each(self._pending(), inspect, progress=False)
        if not unproved:
            return
        verifier = Verifier(self._engine)  # It is made here, because it traces.
        try:
            self._engine.for_each(sorted(unproved), verify, progress)
        except Contradiction as error:
            raise self._refusal(str(error)) from None
        for receipt in confirmed:
            with contextlib.suppress(OSError):  # A read-only store is verified again next time.
                self._write_receipt(*receipt)

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{self.path} is the store of a different sweep ({reason}); "
            "choose another path, or delete it"
        )

    def _pending(self, share: slice = slice(None)) -> list[Chunk]:
        """The chunks that were neither accepted nor written."""
        return [c for c in self._chunks[share] if self.statuses[c.start] == Status.NOT_RUN]

    def _key(self, name: str, chunk: Chunk) -> str:
        """The path of a result's file, from the store's folder."""
        array = self._arrays[name]
        place = [part.start // step for part, step in zip(chunk.block, array.chunks, strict=False)]
        return "/".join(map(str, [name, "c", *place, *[0] * (array.ndim - len(place))]))

    def _read(self, chunk: Chunk) -> StoredChunk | None:
        """None if any part of it is missing or damaged."""
        if not (self.path / self._key("status", chunk)).exists():
            return None
        names = [name for name in self._arrays if name not in self._new_measures]
        try:
            arrays = {name: self._read_array(name, chunk) for name in names}
        except (FileNotFoundError, *DECODING_ERRORS):
            return None
        checksums = _checksums(arrays)
        receipt = files.read_json(self.path / _receipt_key(chunk))
        if receipt and receipt.get("checksums") != checksums:
            return None
        return StoredChunk(arrays, checksums, receipt.get("programs", []), bool(receipt))

    def _read_array(self, name: str, chunk: Chunk) -> np.ndarray:
        variable, path = self._engine.layout.variables[name], self.path / self._key(name, chunk)
        # Zarr would read a missing file as fill values; `stat` raises.
        size = path.stat().st_size
        if variable.dtype.kind != "f" and not _is_whole_blosc(path, size):
            raise ValueError(f"{path} is truncated")
        array = np.asarray(self._arrays[name][chunk.block], variable.dtype)
        return array.reshape(chunk.size, *variable.shape)

    def write(self, chunk: Chunk, arrays: Arrays) -> None:
        """Write the receipt, then the results, and last those that mark the chunk as finished."""
        # It must not look finished while it is part old and part new.
        for marker in (self.path / self._key(name, chunk) for name in reversed(_MARKERS)):
            with contextlib.suppress(FileNotFoundError):
                marker.unlink()
                files.sync_folder(marker.parent)
        self._write_receipt(chunk, _checksums(arrays), [])
        shape = tuple(part.stop - part.start for part in chunk.block)
        for name in [*(name for name in arrays if name not in _MARKERS), *_MARKERS]:
            self._arrays[name][chunk.block] = arrays[name].reshape(shape + arrays[name].shape[1:])
        self.statuses[chunk.start : chunk.stop] = arrays["status"]

    def _write_receipt(self, chunk: Chunk, checksums: dict[str, int], programs: list[str]) -> None:
        """Record that contents with these checksums are right for `programs`, and for today's."""
        programs = programs if self._program is None else [*programs, self._program]
        receipt = {"checksums": checksums, "programs": programs}
        files.write_json(self.path, _receipt_key(chunk), receipt)


def _receipt_key(chunk: Chunk) -> str:
    return f"status/receipts/{chunk.start}.json"


def _checksums(arrays: Arrays) -> dict[str, int]:
    def contents(array: np.ndarray) -> bytes | memoryview:
        return "\0".join(array.flat).encode() if array.dtype == object else array.ravel().data

    return {name: zlib.crc32(contents(arrays[name])) for name in sorted(arrays)}


def _is_whole_blosc(path: Path, size: int) -> bool:
    """Blosc trusts the length in its header, and would read past the end of a truncated file."""
    with path.open("rb") as file:
        return 0 < int.from_bytes(file.read(16)[12:], "little") <= size
