"""All of a store but its results: Zarr's metadata, the coordinates and the provenance.

These files follow from the sweep and its provenance, so damaged ones can be made again.
"""

import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec, ZstdCodec
from zarr.core.buffer import Buffer
from zarr.core.common import JSON
from zarr.storage import LocalStore, MemoryStore

from jaxdp.batch.files import read_checksummed, read_json, with_checksum, write_file
from jaxdp.batch.layout import Layout
from jaxdp.batch.provenance import FORMAT

#: What Zarr and its codecs raise for a file whose contents are damaged.
DECODING_ERRORS = (ValueError, RuntimeError, TypeError, KeyError)

_ATTRIBUTE = "jaxdp"
#: A second copy of the provenance. Zarr ignores extra files only inside an array's folder.
_COPY = "status/provenance.json"


def read_provenance(path: Path) -> dict[str, Any]:
    """What the store at `path` records of its sweep, from whichever copy is intact."""
    root = read_json(path / "zarr.json")
    found = read_checksummed(path / _COPY) or _provenance_in(root)
    if not found and not (path / "status").is_dir():
        raise ValueError(f"{path} exists and is not the store of a sweep")
    if found.get("format", FORMAT) not in range(1, FORMAT + 1):
        raise ValueError(f"{path} has format {found['format']}; upgrade jaxdp to resume it")
    with contextlib.suppress(KeyError):
        if "block" not in found:  # Format 1 leaves it to Zarr's metadata.
            status = read_json(path / "status/zarr.json") or _summary_in(root)["status"]
            found["block"] = status["chunk_grid"]["configuration"]["chunk_shape"]
        if {"format", "parameters_digest", "results"} <= found.keys():
            return found
    raise ValueError(
        f"{path / 'zarr.json'} is damaged, or this is not the store of a sweep; "
        "restore that file from a backup, or choose another path"
    )


def _provenance_in(root: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(json.loads(root["attributes"][_ATTRIBUTE]))
    except (KeyError, TypeError, ValueError):
        return {}


def _summary_in(root: dict[str, Any]) -> dict[str, Any]:
    """The root's copy of each array's metadata, which is what xarray reads."""
    return (root.get("consolidated_metadata") or {}).get("metadata", {})


class Headers:
    """The files of a store that holds no results yet, made in memory."""

    def __init__(self, layout: Layout, provenance: dict[str, Any]) -> None:
        self._layout, self._provenance = layout, provenance
        contents: dict[str, Buffer] = {}
        self._memory = MemoryStore(contents)
        skeleton = layout.skeleton()
        skeleton.attrs[_ATTRIBUTE] = json.dumps(provenance)
        self._coordinates = [str(name) for name in skeleton.coords]
        codecs = {name: {"compressors": (ZstdCodec(), Crc32cCodec())} for name in skeleton.coords}
        skeleton.to_zarr(self._memory, zarr_format=3, consolidated=False, encoding=codecs)  # type: ignore[call-overload]
        extra = " ".join(name for name in self._coordinates if name not in skeleton.dims)
        for name in layout.variables:
            self._add_result(name, {"coordinates": extra} if extra else {})
        self.files = {key: content.to_bytes() for key, content in contents.items()}
        self._arrays = [*self._coordinates, *layout.variables]
        summary = {name: self.metadata(name) for name in self._arrays}
        self.files["zarr.json"] = _with_summary(json.loads(self.files["zarr.json"]), summary)
        self.files[_COPY] = with_checksum(provenance)

    def _add_result(self, name: str, attributes: dict[str, JSON]) -> None:
        plan, variable = self._layout.plan, self._layout.variables[name]
        if name == "action" and variable.dtype.kind == "i":
            attributes["_FillValue"] = int(variable.fill)
        # Floats barely compress, so they are stored as they are.
        compressor = [] if variable.dtype.kind == "f" else [BloscCodec(cname="lz4")]
        checksum = [] if self._provenance["format"] == 1 else [Crc32cCodec()]
        zarr.create_array(
            self._memory,
            name=name,
            shape=plan.shape + variable.shape,
            chunks=(*self._provenance["block"], *(max(size, 1) for size in variable.shape)),
            dtype=str if variable.dtype == object else variable.dtype,
            fill_value=variable.fill,
            compressors=[*compressor, *checksum],
            dimension_names=plan.dims + variable.dims,
            attributes=attributes,
        )

    def metadata(self, name: str) -> dict[str, JSON]:
        """The `zarr.json` of one array."""
        return json.loads(self.files[f"{name}/zarr.json"])

    def repair(self, path: Path) -> None:
        """Write again those that are missing or damaged at `path`, or that lack a new measure."""
        variables = self._layout.variables

        def is_current(provenance: dict[str, Any]) -> bool:
            return variables.keys() <= set(provenance.get("results", ()))

        names = [name for name in self._coordinates if not self._has_coordinate(path, name)]
        names += [name for name in variables if not _describes(self.metadata(name), path / name)]
        keys = [key for key in self.files if key.split("/")[0] in names]
        if not is_current(_provenance_in(read_json(path / "zarr.json"))):
            keys.append("zarr.json")
        for key in keys:
            write_file(path, key, self.files[key])
        root = read_json(path / "zarr.json")
        summary = _summary_in(root)
        if not all(_describes(summary.get(name, {}), path / name) for name in self._arrays):
            summary |= {name: read_json(path / name / "zarr.json") for name in self._arrays}
            write_file(path, "zarr.json", _with_summary(root, summary))
        if not is_current(read_checksummed(path / _COPY)):
            with contextlib.suppress(OSError):  # A finished store may be read-only.
                write_file(path, _COPY, self.files[_COPY])

    def _has_coordinate(self, path: Path, name: str) -> bool:
        wanted = np.asarray(zarr.open_array(self._memory, path=name, mode="r")[...])
        try:
            array = zarr.open_array(LocalStore(path, read_only=True), path=name, mode="r")
            return np.array_equal(np.asarray(array[...]), wanted, wanted.dtype.kind == "f")
        except (FileNotFoundError, *DECODING_ERRORS):
            return False


def _describes(metadata: dict[str, JSON], folder: Path) -> bool:
    """Whether the array in this folder has that metadata, in all that decides how it is read."""

    def essentials(metadata: dict[str, Any]) -> list[JSON]:
        fields = "shape", "data_type", "chunk_grid", "fill_value", "dimension_names"
        codecs = [codec.get("name") for codec in metadata.get("codecs", ())]
        return [*map(metadata.get, fields), codecs]

    return essentials(read_json(folder / "zarr.json")) == essentials(metadata)


def _with_summary(root: dict[str, JSON], summary: dict[str, dict[str, JSON]]) -> bytes:
    """The root with Zarr's consolidated metadata, without which `xarray.open_zarr` warns.

    `zarr.consolidate_metadata` always warns too, and no filter for that is safe among threads.
    """
    inline = {"kind": "inline", "must_understand": False, "metadata": dict(sorted(summary.items()))}
    return json.dumps(root | {"consolidated_metadata": inline}, indent=2).encode()
