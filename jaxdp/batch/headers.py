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

from jaxdp.batch.files import read_json, write_file, write_json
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
    try:
        found = read_json(path / _COPY) or json.loads(root["attributes"][_ATTRIBUTE])
        if found["format"] == 1 and "block" not in found:  # It is left to Zarr's metadata.
            status = read_json(path / "status/zarr.json") or _summary_in(root)["status"]
            found["block"] = status["chunk_grid"]["configuration"]["chunk_shape"]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} exists and is not the store of a sweep, or its zarr.json is damaged; "
            "choose another path, or restore that file from a backup"
        ) from error
    if found["format"] not in range(1, FORMAT + 1):
        raise ValueError(f"{path} has format {found['format']}; upgrade jaxdp to resume it")
    return found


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
        self._checksum = [] if provenance["format"] == 1 else [Crc32cCodec()]
        codecs = {name: {"compressors": [ZstdCodec(), *self._checksum]} for name in skeleton.coords}
        skeleton.to_zarr(self._memory, zarr_format=3, consolidated=False, encoding=codecs)  # type: ignore[call-overload]
        extra = " ".join(name for name in self._coordinates if name not in skeleton.dims)
        for name in layout.variables:
            self._add_result(name, {"coordinates": extra} if extra else {})
        self.files = {key: content.to_bytes() for key, content in contents.items()}
        self._arrays = [*self._coordinates, *layout.variables]
        summary = {name: self.metadata(name) for name in self._arrays}
        self.files["zarr.json"] = self._root_with(summary, {})

    def _add_result(self, name: str, attributes: dict[str, JSON]) -> None:
        plan, variable = self._layout.plan, self._layout.variables[name]
        if name == "action" and variable.dtype.kind == "i":
            attributes["_FillValue"] = int(variable.fill)
        # Floats barely compress, so they are stored as they are.
        compressor = [] if variable.dtype.kind == "f" else [BloscCodec(cname="lz4")]
        zarr.create_array(
            self._memory,
            name=name,
            shape=plan.shape + variable.shape,
            chunks=(*self._provenance["block"], *(max(size, 1) for size in variable.shape)),
            dtype=str if variable.dtype == object else variable.dtype,
            fill_value=variable.fill,
            compressors=[*compressor, *self._checksum],
            dimension_names=plan.dims + variable.dims,
            attributes=attributes,
        )

    def metadata(self, name: str) -> dict[str, JSON]:
        """The `zarr.json` of one array."""
        return json.loads(self.files[f"{name}/zarr.json"])

    def repair(self, path: Path) -> None:
        """Write again those that are missing or damaged at `path`, or that lack a new measure."""
        names = [name for name in self._coordinates if not self._has_coordinate(path, name)]
        names += [x for x in self._layout.variables if not _describes(self.metadata(x), path / x)]
        for key, content in self.files.items():
            if key.split("/")[0] in names:
                write_file(path, key, content)
        root = read_json(path / "zarr.json")
        summary = _summary_in(root)
        if not all(_describes(summary.get(name, {}), path / name) for name in self._arrays):
            summary |= {name: read_json(path / name / "zarr.json") for name in self._arrays}
            write_file(path, "zarr.json", self._root_with(summary, root.get("attributes", {})))
        if read_json(path / _COPY) != self._provenance:
            with contextlib.suppress(OSError):  # A finished store may be read-only.
                write_json(path, _COPY, self._provenance)

    def _root_with(self, summary: dict[str, dict[str, JSON]], attributes: dict[str, JSON]) -> bytes:
        """The root with Zarr's consolidated metadata, without which `xarray.open_zarr` warns.
        It keeps any `attributes` that a user added.

        `zarr.consolidate_metadata` always warns too, and no filter for that is safe among threads.
        """
        inline = {"kind": "inline", "must_understand": False, "metadata": summary}
        root = json.loads(self.files["zarr.json"]) | {"consolidated_metadata": inline}
        root["attributes"] = attributes | root["attributes"]
        return json.dumps(root, indent=2, sort_keys=True).encode()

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
