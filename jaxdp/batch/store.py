"""A sweep's results in a Zarr store that survives being killed. `docs/sweeps.md` has the format.

A chunk is a file in each array. Each is renamed into place whole and is on the disk before
`status` is written. A chunk's *receipt* holds the checksums of its contents, and the programs for
which those contents are known to be right. Because it speaks of contents, not of the store, it
stays true whatever other processes write.
"""

import contextlib
import re
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
import zarr
from zarr.storage import StorePath

from jaxdp.batch import files
from jaxdp.batch.headers import DECODING_ERRORS, Headers, read_provenance
from jaxdp.batch.job import RESERVED, Job, Recipe
from jaxdp.batch.layout import Layout
from jaxdp.batch.plan import Chunk
from jaxdp.batch.provenance import program_identity, provenance_of
from jaxdp.model.status import Status

#: The results that tell a reader that the others are there, in the order of writing.
_MARKERS = ("converged", "status")
_CRC32C_BYTES = 4


class StoredChunk(NamedTuple):
    #: Each result, with one leading axis over the chunk's variants.
    arrays: dict[str, np.ndarray]
    receipt: dict[str, Any]
    #: Whether today's program made or has confirmed exactly these contents.
    from_this_program: bool
    #: If not, as in format 1, the contents may be damaged although they could be read.
    checksummed: bool


class Store:
    """Opens the store at `path`, after creating it if there is none."""

    def __init__(
        self, path: Any, layout: Layout, recipe: Recipe, jobs: list[Job], block: tuple[int, ...]
    ) -> None:
        self.path, self._layout = Path(path).expanduser().resolve(), layout
        for name in [*layout.variables, *layout.labels]:
            if re.search(r"[/\\]|^\.|^__|^zarr\.json$|^$", name):
                raise ValueError(
                    f"a store cannot hold the name {name!r}, which is not a file's name"
                )
        wanted, headers = provenance_of(layout, recipe, block), None
        if files.is_vacant(self.path):
            headers = Headers(layout, wanted)
            files.create_folder(self.path, headers.files)
        found = read_provenance(self.path)
        if found["parameters_digest"] != wanted["parameters_digest"]:
            raise self.refusal("its parameters differ")
        #: Measures that the store does not have yet. It gains them by solving every chunk again.
        self.new_measures = wanted["results"].keys() - found["results"].keys() - set(RESERVED)
        shared = {k: x for k, x in wanted["results"].items() if k not in self.new_measures}
        if found["results"] != shared:
            raise self.refusal("it holds other results, shapes or another precision")
        found["results"] = wanted["results"]

        self.block: tuple[int, ...] = tuple(found["block"])
        #: Of every variant in the chunks that were accepted or written; otherwise `NOT_RUN`.
        self.statuses = np.full(layout.plan.size, Status.NOT_RUN, np.int32)
        #: The first rows of the chunks that had a status when they were read.
        self._looked_finished: set[int] = set()
        self._headers = headers if headers and found == wanted else Headers(layout, found)
        self._has_checksums = found["format"] > 1
        self._program = program_identity(jobs, wanted["parameters_digest"])
        # From the metadata as it should be, since that on the disk may be damaged.
        folder = StorePath(files.DurableStore(self.path))
        self._arrays = {
            name: zarr.Array.from_dict(folder / name, self._headers.metadata(name)).with_config(
                {"write_empty_chunks": True}
            )
            for name in layout.variables
        }

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{self.path} is the store of a different sweep ({reason}); "
            "choose another path, or delete it"
        )

    def repair_headers(self) -> None:
        if self.new_measures:
            self._headers.add(self.path, self.new_measures)
            self.statuses[:], self.new_measures = Status.NOT_RUN, set()
        self._headers.repair(self.path)
        with contextlib.suppress(OSError):  # A finished store may be read-only.
            self._headers.repair_copy(self.path)

    def pending(self) -> list[int]:
        """The numbers of the chunks that were neither accepted nor written."""
        plan = self._layout.plan
        return [
            number
            for number in range(plan.chunk_count(self.block))
            if self.statuses[plan.chunk(number, self.block).start] == Status.NOT_RUN
        ]

    def accept(self, chunk: Chunk, statuses: np.ndarray) -> None:
        self.statuses[chunk.start : chunk.stop] = statuses

    def _key(self, name: str, chunk: Chunk) -> str:
        """The path of a result's file, from the store's folder."""
        place = [part.start // step for part, step in zip(chunk.block, self.block, strict=True)]
        place += [0] * len(self._layout.variables[name].shape)
        return "/".join([name, "c", *map(str, place)])

    def read(self, chunk: Chunk) -> StoredChunk | None:
        """None if any part of it is missing or damaged."""
        if not (self.path / self._key("status", chunk)).exists():
            return None
        self._looked_finished.add(chunk.start)
        arrays = {}
        for name in (name for name in self._arrays if name not in self.new_measures):
            if (array := self._read_array(name, chunk)) is None:
                return None
            arrays[name] = array
        checksums = _checksums(arrays)
        receipt = files.read_checksummed(self.path / _receipt_key(chunk))
        if receipt and receipt["checksums"] != checksums:
            return None
        programs = receipt.get("programs", [])
        return StoredChunk(
            arrays,
            receipt={"checksums": checksums, "programs": programs},
            from_this_program=self._program in programs,
            checksummed=self._has_checksums or bool(receipt),
        )

    def _read_array(self, name: str, chunk: Chunk) -> np.ndarray | None:
        variable, path = self._layout.variables[name], self.path / self._key(name, chunk)
        try:
            # Zarr would read a missing file as fill values; `stat` raises.
            size = path.stat().st_size - (_CRC32C_BYTES if self._has_checksums else 0)
            if variable.dtype.kind != "f" and not _is_whole_blosc(path, size):
                return None
            array = np.asarray(self._arrays[name][chunk.block], variable.dtype)
        except (FileNotFoundError, *DECODING_ERRORS):
            return None
        return array.reshape(chunk.stop - chunk.start, *variable.shape)

    def write(self, chunk: Chunk, arrays: dict[str, np.ndarray]) -> None:
        if chunk.start in self._looked_finished:
            # It must not look so while it is part old and part new.
            for marker in (self.path / self._key(name, chunk) for name in reversed(_MARKERS)):
                with contextlib.suppress(FileNotFoundError):
                    marker.unlink()
                    files.sync_folder(marker.parent)
        self._write_receipt(chunk, {"checksums": _checksums(arrays), "programs": []})
        shape = tuple(part.stop - part.start for part in chunk.block)
        for name in [*(name for name in arrays if name not in _MARKERS), *_MARKERS]:
            self._arrays[name][chunk.block] = arrays[name].reshape(shape + arrays[name].shape[1:])
        self.accept(chunk, arrays["status"])

    def endorse(self, chunk: Chunk, receipt: dict[str, Any]) -> None:
        """Record that the contents with this receipt are right for today's program too."""
        with contextlib.suppress(OSError):  # A read-only store is verified again next time.
            self._write_receipt(chunk, receipt)

    def _write_receipt(self, chunk: Chunk, receipt: dict[str, Any]) -> None:
        if self._program is not None:
            receipt = receipt | {"programs": [*receipt["programs"], self._program]}
        files.write_file(self.path, _receipt_key(chunk), files.with_checksum(receipt))

    def open(self) -> xr.Dataset:
        """The results, read lazily. Pending chunks read as not run, whatever their files hold."""
        chunks = [self._layout.plan.chunk(number, self.block) for number in self.pending()]
        if not chunks:
            files.remove_leftovers(self.path)
            return xr.open_zarr(self.path, chunks=None)
        hidden = (self._key(name, chunk) for chunk in chunks for name in self._arrays)
        return xr.open_zarr(files.MaskedStore(self.path, hidden), chunks=None)


def _receipt_key(chunk: Chunk) -> str:
    return f"status/receipts/{chunk.start}.json"


def _checksums(arrays: dict[str, np.ndarray]) -> dict[str, int]:
    def contents(array: np.ndarray) -> Any:
        return "\0".join(array.flat).encode() if array.dtype == object else array.ravel()

    return {name: zlib.crc32(contents(arrays[name])) for name in sorted(arrays)}


def _is_whole_blosc(path: Path, size: int) -> bool:
    """Blosc trusts the length in its header, and would read past the end of a truncated file."""
    with path.open("rb") as file:
        return int.from_bytes(file.read(16)[12:], "little") == size > 0
