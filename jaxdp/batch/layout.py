"""The variables, dimensions and coordinates of a sweep's result."""

import functools
import math
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jaxdp.batch.job import Job
from jaxdp.batch.plan import Arrays, Plan, Rows
from jaxdp.model import Status

NO_ACTION = np.iinfo(np.int32).min


class Variable(NamedTuple):
    """One result, without the sweep's own dimensions."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    #: What stands where a variant has not run or has no such state.
    fill: float | str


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
        self.variables = {name: self._variable(name, jobs[0]) for name in jobs[0].dims}
        #: For each group whose labels are not the union: where they stand in it.
        self._places: dict[int, dict[str, np.ndarray]] = {}
        for job in jobs:
            own = {dim: _labels(job, dim) for dim in self.labels}
            if not all(own[dim].equals(labels) for dim, labels in self.labels.items()):
                self._places[job.row] = {dim: self.labels[dim].get_indexer(own[dim]) for dim in own}
        self.row_bytes = sum(math.prod(v.shape) * v.dtype.itemsize for v in self.variables.values())
        names = [*{column.key: 0 for column in plan.columns}, *self.labels, *self.variables]
        for name in names:
            if names.count(name) > 1 or name == "variant":
                raise ValueError(
                    f"the name {name!r} stands for two things in the result; "
                    "rename the parameter, the state axis or the measure"
                )

    def _variable(self, name: str, job: Job) -> Variable:
        dims, dtype = job.dims[name], np.dtype(job.results[name].dtype)
        shape = tuple(len(self.labels[dim]) for dim in dims)
        if name == "action" and job.action_names:
            return Variable(dims, shape, np.dtype(object), "")
        if name == "action" and dtype.kind == "i":
            return Variable(dims, shape, np.dtype(np.int32), NO_ACTION)
        return Variable(dims, shape, dtype, {"f": np.nan, "b": False}.get(dtype.kind, -1))

    def blank(self, count: int, filled: bool = True) -> Arrays:
        """Arrays for `count` variants. Unless `filled`, every variant must be `place`d."""
        return {
            name: np.full((count, *v.shape), v.fill, v.dtype)
            if filled or self._places
            else np.empty((count, *v.shape), v.dtype)
            for name, v in self.variables.items()
        }

    def place(self, arrays: Arrays, rows: Rows, job: Job, results: Arrays) -> None:
        """Put one job's results in these rows of the arrays."""
        for name, result in results.items():
            if name == "action" and job.action_names:
                result = np.array([*job.action_names, ""], object)[result]
            elif name == "action" and result.dtype.kind == "i" and result.dtype != np.int32:
                result = np.maximum(result, NO_ACTION)
            arrays[name][self._index(name, rows, job)] = result

    def extract(self, arrays: Arrays, name: str, rows: Rows, job: Job) -> np.ndarray:
        """The inverse of `place`, for one result."""
        result = arrays[name][self._index(name, rows, job)]
        if name == "action" and job.action_names:
            indices = {label: index for index, label in enumerate(job.action_names)}
            return np.vectorize(lambda label: indices.get(label, -1), otypes=[np.int32])(result)
        return result

    def _index(self, name: str, rows: Rows, job: Job) -> tuple[np.ndarray, ...]:
        """Where one job's result stands in these rows of its array."""
        places = self._places.get(job.row)
        return np.ix_(rows, *(places[dim] for dim in job.dims.get(name, ()))) if places else (rows,)

    def skeleton(self) -> xr.Dataset:
        """The coordinates alone."""
        plan = self.plan
        coords: dict[str, object] = {dim: labels.to_numpy() for dim, labels in self.labels.items()}
        if plan.dims[0] == "variant":
            coords["variant"] = _index_labels(plan)
        for column in plan.columns:
            dim, values = plan.dims[column.axis], column.values
            if column.codes is not None or (dim == column.key and values.ndim > 1):
                values = plain_labels(values)
            entries = [f"{column.key}_entry{i or ''}" for i in range(values.ndim - 1)]
            coords[column.key] = ((dim, *entries), values)
        attrs = {
            "status_flag_values": [int(status) for status in Status],
            "status_flag_meanings": " ".join(status.name for status in Status),
        }
        return xr.Dataset(coords=coords, attrs=attrs)

    def dataset(self, arrays: Arrays) -> xr.Dataset:
        """The result from flat arrays. Actions become floats if some are missing."""
        action = arrays.get("action")
        if action is not None and action.dtype == np.int32 and action.min() == NO_ACTION:
            arrays = arrays | {"action": np.where(action == NO_ACTION, np.nan, action)}
        skeleton, index = self.skeleton(), self.plan.index
        if isinstance(index, pd.MultiIndex) and not set(index.names) & {*skeleton.coords, *arrays}:
            skeleton.coords.update(xr.Coordinates.from_pandas_multiindex(index, "variant"))
        elif index is not None:
            skeleton.coords["variant"] = ("variant", index.to_flat_index().rename(None))
        results = {
            name: ((*self.plan.dims, *v.dims), arrays[name].reshape(self.plan.shape + v.shape))
            for name, v in self.variables.items()
        }
        return skeleton.assign(results)


def _labels(job: Job, dim: str) -> pd.Index:
    """Along a state axis, the labels; along any other dimension, the positions."""
    if dim in job.labels:
        return pd.Index(job.labels[dim])
    name = next(name for name, dims in job.dims.items() if dim in dims)
    return pd.RangeIndex(job.results[name].shape[job.dims[name].index(dim)])


def _union(first: pd.Index, second: pd.Index) -> pd.Index:
    """Labels that are equal keep their order and their type."""
    return first if first.equals(second) else first.union(second)


def plain_labels(values: np.ndarray) -> np.ndarray:
    """One label for each value: numbers or booleans if they all are, and otherwise text."""
    items = values.tolist()
    if all(isinstance(item, int | float) for item in items):
        return np.array(items)
    items = [tuple(item) if isinstance(item, list) else item for item in items]
    names = [getattr(item, "__name__", None) or str(item) for item in items]
    # An object's address would differ in the next process, and keep a store from resuming.
    return np.array([re.sub(" at 0x[0-9a-f]+", "", name) for name in names], object)


def _index_labels(plan: Plan) -> np.ndarray:
    if plan.index is None:
        return np.arange(plan.shape[0])
    labels = plan.index.to_flat_index().to_numpy()
    return plain_labels(labels) if labels.dtype == object else labels
