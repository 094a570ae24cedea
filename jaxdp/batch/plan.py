"""The table of a sweep's parameters, and its division into chunks."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxdp.backend.convert import brief
from jaxdp.backend.limits import check_count
from jaxdp.batch.keywords import check_keys, declared_static, derived_sizes, keywords_for
from jaxdp.model.names import split_key


@dataclasses.dataclass(frozen=True)
class Column:
    """One swept parameter, or one entry of it, as in `requests[0]`."""

    key: str
    #: Its dimension in the result.
    axis: int
    #: `[n, ...]` numbers if it is traced; otherwise `[n]` objects.
    values: np.ndarray
    #: For a parameter that is not traced: `[n]`, equal where the values are equal.
    codes: np.ndarray | None


class Chunk(NamedTuple):
    """A run of variants in C order that is also a block of the result's arrays."""

    start: int
    stop: int
    block: tuple[slice, ...]


class Plan:
    """The product of the `variants` table and each `grid` parameter, never written out."""

    def __init__(
        self,
        build: Callable[..., Any],
        grid: Mapping[str, Any] | None,
        variants: Any,
        fixed: Mapping[str, Any] | None,
        static: Iterable[str],
    ) -> None:
        self.fixed = dict(fixed or {})
        self.build = build
        static = [static] if isinstance(static, str) else list(static)
        self.index: pd.Index | None = None
        if isinstance(variants, list | tuple) and all(isinstance(row, Mapping) for row in variants):
            variants = pd.DataFrame(variants)
        elif isinstance(variants, Mapping):
            indexes = [x.index for x in variants.values() if isinstance(x, pd.Series)]
            if not all(index.equals(indexes[0]) for index in indexes):
                raise ValueError("the variants' Series have different indexes; pass a DataFrame")
        if isinstance(variants, pd.DataFrame):
            self.index, self._file_rows = variants.index, variants.attrs.get("rows")
            self._check_once(list(variants.columns))
            variants = {key: variants[key].to_numpy() for key in variants.columns}
        tables = [] if variants is None else [("variant", dict(variants))]
        tables += [
            (key, {key: values}) for key, values in dict({} if grid is None else grid).items()
        ]
        if not tables:
            raise ValueError("give a grid or variants to sweep over")
        keys = [key for _, table in tables for key in table]
        self._check_once([*keys, *self.fixed])
        check_keys(build, [*keys, *self.fixed], static)

        untraced = {*static, *(declared_static(build) or ())}
        self.dims = tuple(name for name, _ in tables)
        self.columns = [
            _column(key, axis, values, key in untraced or split_key(key)[0] in untraced)
            for axis, (_, table) in enumerate(tables)
            for key, values in table.items()
        ]
        self.shape = tuple(map(self._length, range(len(tables))))
        self.size = math.prod(self.shape)
        check_count(self.size, "variants", "use a coarser grid")
        self.traced = [column for column in self.columns if column.codes is None]
        self.static = [column for column in self.columns if column.codes is not None]

    @staticmethod
    def _check_once(keys: list[str]) -> None:
        for key in keys:
            if keys.count(key) > 1:
                raise ValueError(f"the parameter {key!r} is given twice")

    def _length(self, axis: int) -> int:
        lengths = {c.key: len(c.values) for c in self.columns if c.axis == axis}
        if axis == 0 and self.index is not None and not lengths:
            lengths = {"the index": len(self.index)}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the variants' columns must be equally long, not {lengths}")
        if not any(lengths.values()):
            raise ValueError(f"{self.dims[axis]!r} has no values to sweep over")
        return max(lengths.values())

    def traced_values(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """For rows in increasing order."""
        places: Any = np.unravel_index(rows, self.shape)
        if len(self.shape) == 1 and rows[-1] - rows[0] + 1 == len(rows):
            places = [slice(rows[0], rows[-1] + 1)]  # A view: a parameter may be a whole tensor.
        return {column.key: column.values[places[column.axis]] for column in self.traced}

    def values_at(self, row: int) -> dict[str, Any]:
        places = np.unravel_index(row, self.shape)
        return {column.key: column.values[places[column.axis]] for column in self.columns}

    def group_of(self, rows: np.ndarray) -> np.ndarray:
        """A number for each row, equal where all the static parameters are."""
        places, group = np.unravel_index(rows, self.shape), np.zeros(len(rows), np.int64)
        for axis, (_, codes) in enumerate(self._static_by_axis):
            group = group * self.shape[axis] + codes[places[axis]]
        return group

    @functools.cached_property
    def _static_by_axis(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each axis: where each combination of static values first stands, and which it is."""
        found = []
        for axis, length in enumerate(self.shape):
            codes: Any = [column.codes for column in self.static if column.axis == axis]
            if not codes:
                found.append((np.zeros(1, int), np.broadcast_to(0, length)))
                continue
            _, first, which = np.unique(codes, axis=1, return_index=True, return_inverse=True)
            found.append((first, which.ravel()))
        return found

    def first_rows(self) -> np.ndarray:
        """The first row of each group."""
        places = np.meshgrid(*(first for first, _ in self._static_by_axis), indexing="ij")
        return np.sort(np.ravel_multi_index(tuple(places), self.shape).ravel())

    def keywords(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of `build`, with entries such as `requests[0]` put in their places, and
        with default sizes that suffice for every value of the traced parameters."""
        keywords = keywords_for(self.build, {**self.fixed, **values})
        swept = {column.key: column.values for column in self.traced if column.key in keywords}
        return keywords | derived_sizes(self.build, keywords, swept)

    def describe(self, row: int) -> str:
        values = ", ".join(f"{key}={brief(value)}" for key, value in self.values_at(row).items())
        if self.index is None:
            return f"row {row} ({values})"
        place = np.unravel_index(row, self.shape)[0]
        label = self.index[place]
        if self.index.name == "name" and len(self._file_rows or ()) == len(self.index):
            label = f"{self._file_rows[place]}, {label!r}"
        return f"row {label} ({values})"

    def block_shape(self, rows: int) -> tuple[int, ...]:
        """The largest block of at most `rows` variants that is contiguous in C order."""
        shape = []
        for length in reversed(self.shape):
            shape.append(min(max(rows, 1), length))
            rows //= length
        return tuple(reversed(shape))

    def chunk_count(self, block: tuple[int, ...]) -> int:
        return math.prod(self._blocks_along(block))

    def _blocks_along(self, block: tuple[int, ...]) -> list[int]:
        return [-(-length // step) for length, step in zip(self.shape, block, strict=True)]

    def chunk(self, number: int, block: tuple[int, ...]) -> Chunk:
        corner = np.multiply(np.unravel_index(number, self._blocks_along(block)), block)
        far = np.minimum(corner + block, self.shape)
        start = int(np.ravel_multi_index(tuple(corner), self.shape))
        slices = tuple(map(slice, corner.tolist(), far.tolist()))
        return Chunk(start, start + int(np.prod(far - corner)), slices)


def _column(key: str, axis: int, values: Any, static: bool) -> Column:
    if isinstance(values, jax.Array | pd.Series | pd.Index) or hasattr(values, "to_numpy"):
        values = np.asarray(values)
    if (
        isinstance(values, str | Mapping)
        or not hasattr(values, "__len__")
        or getattr(values, "ndim", 1) == 0
    ):
        raise ValueError(
            f"{key} needs a sequence of values, not {values!r:.60}; or put it in fixed"
        )
    numbers = None if static else _numbers(values)
    if numbers is not None:
        return Column(key, axis, numbers, None)
    items = np.empty(len(values), object)
    for row, item in enumerate(values):
        items[row] = item.tolist() if isinstance(item, np.ndarray | np.generic) else item
    names = np.array([_identity(item) for item in items], object)
    return Column(key, axis, items, pd.factorize(names)[0])


def _identity(item: Any) -> str:
    if isinstance(item, list | tuple):
        return f"({','.join(map(_identity, item))})"
    plain = item is None or isinstance(item, str | int | float)
    return repr(item) if plain else f"object {id(item)}"


def _numbers(values: Any) -> np.ndarray | None:
    """The values as one array, if they are all numbers of one shape."""
    if not isinstance(values, np.ndarray) or values.dtype == object:
        try:
            values = np.array([np.nan if item is pd.NA else item for item in values])
        except ValueError:
            return None
    return values if values.dtype.kind in "iuf" else None
