"""The table of a sweep's parameters, and its division into chunks."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Int, Shaped

from jaxdp.backend import brief, check_count
from jaxdp.batch.keywords import Keywords, check_keys, declared_static, derived_sizes, keywords_for
from jaxdp.model import MDP
from jaxdp.model.names import split_key

#: Variants' numbers, in increasing order. They count through the sweep's dimensions in C order.
type Rows = Int[np.ndarray, " variants"]
type Statuses = Int[np.ndarray, " variants"]
#: Parameters or results by name.
type Arrays = dict[str, Shaped[np.ndarray, "variants ..."]]


class Column(NamedTuple):
    """One swept parameter, or one entry of it, as in `requests[0]`."""

    key: str
    #: Its dimension in the result.
    axis: int
    #: Numbers if it is traced; otherwise objects.
    values: Shaped[np.ndarray, "n ..."]
    #: For a parameter that is not traced: numbers that are equal where the values are equal.
    codes: Int[np.ndarray, " n"] | None


class Chunk(NamedTuple):
    """A run of variants in C order that is also a block of the result's arrays."""

    start: int
    stop: int
    block: tuple[slice, ...]

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def rows(self) -> Rows:
        return np.arange(self.start, self.stop)


class Plan:
    """The product of the `variants` table and each `grid` parameter, never written out.

    The arguments are `sweep`'s. A *group* is the variants with the same static parameters.
    """

    def __init__(
        self,
        build: Callable[..., MDP],
        grid: Mapping[str, object] | None,
        variants: pd.DataFrame | Mapping[str, object] | Sequence[Mapping[str, object]] | None,
        fixed: Mapping[str, object] | None,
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
        tables = [] if variants is None else [("variant", dict(variants))]  # type: ignore[arg-type]
        if grid is not None:
            tables += [(key, {key: values}) for key, values in dict(grid).items()]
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
        self._alike = [self._first_alike(axis) for axis in range(len(tables))]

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

    def _first_alike(self, axis: int) -> Int[np.ndarray, " n"]:
        """For each place along an axis, the first place with the same static values."""
        codes = [c.codes for c in self.columns if c.axis == axis and c.codes is not None]
        if not codes:
            return np.broadcast_to(0, self.shape[axis])
        _, first, which = np.unique(codes, axis=1, return_index=True, return_inverse=True)
        return first[which.ravel()]

    def group_of(self, rows: Rows) -> Int[np.ndarray, " variants"]:
        """The first row of each row's group."""
        places = zip(self._alike, np.unravel_index(rows, self.shape), strict=True)
        return np.ravel_multi_index([first[place] for first, place in places], self.shape)

    def first_rows(self) -> Rows:
        """The first row of each group."""
        return np.ravel_multi_index(np.ix_(*map(np.unique, self._alike)), self.shape).ravel()

    def traced_values(self, rows: Rows) -> Arrays:
        """The traced parameters of these variants."""
        places: Sequence[np.ndarray | slice] = np.unravel_index(rows, self.shape)
        if len(self.shape) == 1 and rows[-1] - rows[0] + 1 == len(rows):
            places = [slice(rows[0], rows[-1] + 1)]  # A view: a parameter may be a whole tensor.
        return {column.key: column.values[places[column.axis]] for column in self.traced}

    def values_at(self, row: int) -> dict[str, object]:
        """All swept parameters of one variant."""
        places = np.unravel_index(row, self.shape)
        return {column.key: column.values[places[column.axis]] for column in self.columns}

    def keywords(self, values: Mapping[str, object]) -> Keywords:
        """The arguments of `build`, with entries such as `requests[0]` put in their places, and
        with default sizes that suffice for every value of the traced parameters."""
        keywords = keywords_for(self.build, {**self.fixed, **values})
        swept = {column.key: column.values for column in self.traced if column.key in keywords}
        return keywords | derived_sizes(self.build, keywords, swept)

    def describe(self, row: int) -> str:
        """A variant, as a message names it."""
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

    def chunks(self, block: Sequence[int]) -> list[Chunk]:
        """The variants in order, cut into blocks of a shape that `block_shape` gave."""
        cuts = [
            [slice(first, min(first + step, length)) for first in range(0, length, step)]
            for length, step in zip(self.shape, block, strict=True)
        ]
        chunks, stop = [], 0
        for slices in itertools.product(*cuts):
            start, stop = stop, stop + math.prod(part.stop - part.start for part in slices)
            chunks.append(Chunk(start, stop, slices))
        return chunks


def _column(key: str, axis: int, values: object, static: bool) -> Column:
    if isinstance(values, jax.Array) or hasattr(values, "to_numpy"):
        values = np.asarray(values)
    single = isinstance(values, str | Mapping) or getattr(values, "ndim", 1) == 0
    if single or not isinstance(values, Collection):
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


def _identity(item: object) -> str:
    """Text that is equal for equal static values. Other objects equal only themselves."""
    if isinstance(item, list | tuple):
        return f"({','.join(map(_identity, item))})"
    plain = item is None or isinstance(item, str | int | float)
    return repr(item) if plain else f"object {id(item)}"


def _numbers(values: Collection[object]) -> np.ndarray | None:
    """The values as one array, if they are all numbers of one shape."""
    if not isinstance(values, np.ndarray) or values.dtype == object:
        try:
            values = np.array([np.nan if item is pd.NA else item for item in values])
        except ValueError:
            return None
    return values if values.dtype.kind in "iuf" else None
