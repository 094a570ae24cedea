"""The variables, dimensions and coordinates of a sweep's result."""

import functools
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jaxdp.batch.job import Job
from jaxdp.batch.plan import Plan
from jaxdp.model.status import Status

NO_ACTION = np.iinfo(np.int32).min


class Variable(NamedTuple):
    """One result, without the sweep's own dimensions."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    #: What stands where a variant has not run or has no such state.
    fill: Any


class Layout:
    """Where swept sizes make models differ, each state axis is the union of their labels."""

    def __init__(self, plan: Plan, jobs: list[Job]) -> None:
        self.plan = plan
        if any(job.dims != jobs[0].dims for job in jobs):
            raise ValueError("the variants differ in their state axes or results; sweep them apart")
        self.labels = {
            dim: functools.reduce(_union, (_labels(job, dim) for job in jobs))
            for dims in jobs[0].dims.values()
            for dim in dims
        }
        self.variables = {
            name: Variable(
                dims, tuple(len(self.labels[dim]) for dim in dims), *_kind(name, jobs[0])
            )
            for name, dims in jobs[0].dims.items()
        }
        self._places = {job: self._places_of(job) for job in jobs}
        names = [*{column.key: 0 for column in plan.columns}, *self.labels, *self.variables]
        for name in names:
            if names.count(name) > 1 or name == "variant":
                raise ValueError(
                    f"the name {name!r} stands for two things in the result; "
                    "rename the parameter, the state axis or the measure"
                )

    def _places_of(self, job: Job) -> dict[str, np.ndarray] | None:
        places = {dim: labels.get_indexer(_labels(job, dim)) for dim, labels in self.labels.items()}
        whole = all(
            np.array_equal(at, np.arange(len(self.labels[dim]))) for dim, at in places.items()
        )
        return None if whole else places

    @property
    def row_bytes(self) -> int:
        return sum(int(np.prod(v.shape)) * v.dtype.itemsize for v in self.variables.values())

    def blank(self, count: int, filled: bool = True) -> dict[str, np.ndarray]:
        """Arrays for `count` variants. Unless `filled`, every variant must be `place`d."""
        ragged = any(places is not None for places in self._places.values())
        return {
            name: np.full((count, *v.shape), v.fill, v.dtype)
            if filled or ragged
            else np.empty((count, *v.shape), v.dtype)
            for name, v in self.variables.items()
        }

    def place(self, arrays: dict[str, np.ndarray], rows: Any, job: Job, results: Any) -> None:
        """Put one job's results in these rows of the arrays."""
        for name in self.variables:
            result = results[name]
            if name == "action" and job.action_names:
                result = np.array([*job.action_names, ""], object)[result]
            elif name == "action" and result.dtype.kind == "i" and result.dtype != np.int32:
                result = np.maximum(result, NO_ACTION)
            arrays[name][self.index(name, rows, job)] = result

    def index(self, name: str, rows: np.ndarray, job: Job) -> Any:
        """Where one job's result stands in these rows of its array."""
        places, dims = self._places[job], self.variables[name].dims
        return rows if places is None else np.ix_(rows, *(places[dim] for dim in dims))

    def skeleton(self) -> xr.Dataset:
        """The coordinates alone."""
        plan = self.plan
        coords: dict[str, Any] = {dim: labels.to_numpy() for dim, labels in self.labels.items()}
        if plan.dims[0] == "variant":
            coords["variant"] = _index_labels(plan)
        for column in plan.columns:
            dim, values = plan.dims[column.axis], column.values
            if column.codes is not None or (dim == column.key and values.ndim > 1):
                values = plain_labels(values)
            entries = [f"{column.key}_entry{i or ''}" for i in range(values.ndim - 1)]
            coords[column.key] = ((dim, *entries), values)
        codes = {
            "flag_values": [int(s) for s in Status],
            "flag_meanings": " ".join(s.name for s in Status),
        }
        return xr.Dataset(coords=coords, attrs={f"status_{key}": x for key, x in codes.items()})

    def dataset(self, arrays: dict[str, np.ndarray]) -> xr.Dataset:
        """The result from flat arrays. Actions become floats if some are missing."""
        action = arrays.get("action")
        if action is not None and action.dtype == np.int32 and action.min() == NO_ACTION:
            arrays = arrays | {"action": np.where(action == NO_ACTION, np.nan, action)}
        skeleton, index = self.skeleton(), self.plan.index
        if isinstance(index, pd.MultiIndex) and not set(index.names) & {*skeleton.coords, *arrays}:
            skeleton = skeleton.assign_coords(
                xr.Coordinates.from_pandas_multiindex(index, "variant")
            )
        elif index is not None:
            skeleton = skeleton.assign_coords(
                variant=("variant", index.to_flat_index().rename(None))
            )
        return skeleton.assign(
            {
                name: ((*self.plan.dims, *v.dims), arrays[name].reshape(self.plan.shape + v.shape))
                for name, v in self.variables.items()
            }
        )


def _labels(job: Job, dim: str) -> pd.Index:
    if dim in job.labels:
        return pd.Index(job.labels[dim])
    name = next(name for name, dims in job.dims.items() if dim in dims)
    return pd.RangeIndex(job.results[name].shape[job.dims[name].index(dim)])


def _union(first: pd.Index, second: pd.Index) -> pd.Index:
    return first if first.equals(second) else first.union(second)


def _kind(name: str, job: Job) -> tuple[np.dtype, Any]:
    dtype = np.dtype(job.results[name].dtype)
    if name == "action" and job.action_names:
        return np.dtype(object), ""
    if name == "action" and dtype.kind == "i":
        return np.dtype(np.int32), NO_ACTION
    return dtype, {"f": np.nan, "b": False}.get(dtype.kind, -1)


def plain_labels(values: np.ndarray) -> np.ndarray:
    """One label for each value: numbers or booleans if they all are, and otherwise text."""
    items = values.tolist()
    if all(isinstance(item, int | float) for item in items):
        return np.array(items)
    items = [tuple(item) if isinstance(item, list) else item for item in items]
    names = [getattr(item, "__name__", None) or str(item) for item in items]
    # An object's address would differ in the next process, and keep a store from resuming.
    return np.array([re.sub(" at 0x[0-9a-f]+", "", name) for name in names], object)


def _index_labels(plan: Plan) -> Any:
    if plan.index is None:
        return np.arange(plan.shape[0])
    labels = plan.index.to_flat_index().to_numpy()
    return plain_labels(labels) if labels.dtype == object else labels
