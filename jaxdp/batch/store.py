"""A sweep's results in a Zarr store that survives being killed. `docs/sweeps.md` has the format.

Each chunk of each array is renamed into place whole and has one writer, and `status` is written
last: a chunk is finished exactly when its statuses are not -1.
"""

import datetime
import functools
import importlib.metadata
import json
import os
import re
import shutil
import uuid
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec

from jaxdp.batch.job import Job, Recipe
from jaxdp.batch.layout import Layout, plain_labels
from jaxdp.batch.plan import Chunk
from jaxdp.models.program import digest_of
from jaxdp.models.status import Status

FORMAT = 1
_ATTRIBUTE = "jaxdp"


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
        self._wanted = _provenance(layout, recipe, jobs)
        if not self.path.exists() or (self.path.is_dir() and not any(self.path.iterdir())):
            self._create(block)
        self._found = self._read_provenance()
        if self._found["parameters_digest"] != self._wanted["parameters_digest"]:
            raise self.refusal("its parameters differ")
        if self._found["results"] != self._wanted["results"]:
            raise self.refusal("it holds other results, shapes or another precision")
        if self.same_software and self._found["program_digest"] != self._wanted["program_digest"]:
            raise self.refusal("its model, solver or measure differs")
        group = zarr.open_group(self.path, mode="r+", use_consolidated=False)
        self._arrays: dict[str, Any] = {name: group[name] for name in layout.variables}
        self.block: tuple[int, ...] = self._arrays["status"].chunks

    @property
    def same_software(self) -> bool:
        """If not, the programs' digests say nothing, and results must be compared instead."""
        return self._found["software"] == self._wanted["software"]

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{self.path} is the store of a different sweep ({reason}); "
            "choose another path, or delete it"
        )

    def _read_provenance(self) -> dict[str, Any]:
        try:
            found = json.loads(str(zarr.open_group(self.path, mode="r").attrs[_ATTRIBUTE]))
            version = found["format"]
        except (OSError, ValueError, KeyError) as error:
            raise ValueError(f"{self.path} exists and is not the store of a sweep") from error
        if version != FORMAT:
            raise ValueError(f"{self.path} has format {version}; upgrade jaxdp to resume it")
        return found

    def _create(self, block: tuple[int, ...]) -> None:
        """Build it aside and rename it, so that of several processes exactly one succeeds."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f".{self.path.name}.{uuid.uuid4().hex}.draft")
        plan, skeleton = self._layout.plan, self._layout.skeleton()
        skeleton.attrs[_ATTRIBUTE] = json.dumps(self._wanted)
        extra = " ".join(str(name) for name in skeleton.coords if name not in skeleton.dims)
        try:
            skeleton.to_zarr(draft, zarr_format=3, consolidated=False)
            group = zarr.open_group(draft, mode="r+")
            for name, v in self._layout.variables.items():
                attributes: dict[str, Any] = {"coordinates": extra} if extra else {}
                if name == "action" and v.dtype.kind == "i":
                    attributes["_FillValue"] = int(v.fill)
                group.create_array(
                    name,
                    shape=plan.shape + v.shape,
                    chunks=block + tuple(max(size, 1) for size in v.shape),
                    dtype=str if v.dtype == object else v.dtype,
                    fill_value=v.fill,
                    # Values have no pattern that is worth a compressor's time.
                    compressors=None if v.dtype.kind == "f" else BloscCodec(cname="lz4"),
                    dimension_names=plan.dims + v.dims,
                    attributes=attributes,
                )
            with warnings.catch_warnings():
                # Without this summary `xarray.open_zarr` warns; with it, Zarr warns that the
                # summary is an extension of its format.
                warnings.filterwarnings("ignore", "Consolidated metadata")
                zarr.consolidate_metadata(draft)
            draft.rename(self.path)
        except OSError:
            if not (self.path / "zarr.json").exists():
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def statuses(self) -> np.ndarray:
        return self._arrays["status"][...].ravel()

    def read(self, row: int) -> dict[str, np.ndarray]:
        place = tuple(map(int, np.unravel_index(row, self._layout.plan.shape)))
        return {name: np.asarray(array[place]) for name, array in self._arrays.items()}

    def write(self, chunk: Chunk, arrays: dict[str, np.ndarray]) -> None:
        shape = tuple(part.stop - part.start for part in chunk.block)
        for name in sorted(arrays, key="status".__eq__):
            array = self._arrays[name].with_config({"write_empty_chunks": True})
            array[chunk.block] = arrays[name].reshape(shape + arrays[name].shape[1:])

    def open(self, statuses: np.ndarray) -> xr.Dataset:
        """The results, read lazily. Once all are there, what killed writers left is removed."""
        if (statuses != Status.NOT_RUN).all():
            for folder, _, files in os.walk(self.path):
                for name in (name for name in files if name.endswith(".partial")):
                    Path(folder, name).unlink(missing_ok=True)
            for draft in self.path.parent.glob(".*.draft"):
                if draft.name.rsplit(".", 2)[0] == f".{self.path.name}":
                    shutil.rmtree(draft, ignore_errors=True)
        return xr.open_zarr(self.path, chunks=None)


@functools.cache
def _software() -> dict[str, str]:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return {
        "jaxdp": importlib.metadata.version("jaxdp"),
        "jaxdp_source": digest_of(*(source.read_text("utf-8") for source in sources)),
        "jax": jax.__version__,
        "backend": jax.default_backend(),
    }


def _provenance(layout: Layout, recipe: Recipe, jobs: list[Job]) -> dict[str, Any]:
    def named(function: Any) -> str | None:
        function = getattr(function, "func", function)
        return function and getattr(function, "__qualname__", type(function).__name__)

    def contents(values: np.ndarray) -> Any:
        return values.astype(float) if values.dtype.kind in "iuf" else repr(values.tolist())

    coords = sorted(layout.skeleton().coords.items(), key=lambda item: str(item[0]))
    table = [part for name, x in coords for part in (f"{name}{x.dims}", contents(x.to_numpy()))]
    for key, value in sorted(layout.plan.fixed.items()):
        table.append(key)
        for leaf in jax.tree.leaves(value):
            numeric = np.asarray(leaf).dtype.kind in "iuf"
            table.append(
                contents(np.asarray(leaf) if numeric else plain_labels(np.array([leaf], object)))
            )
    return {
        "format": FORMAT,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "software": _software(),
        "build": named(recipe.build),
        "solve": named(recipe.solve),
        "measure": named(recipe.measure),
        "fixed": {key: str(value)[:200] for key, value in layout.plan.fixed.items()},
        "results": {
            name: [str(v.dtype), *layout.plan.dims, *v.dims, *v.shape]
            for name, v in layout.variables.items()
        },
        "parameters_digest": digest_of(*table),
        "program_digest": digest_of(*(job.program.digest() for job in jobs)),
    }
