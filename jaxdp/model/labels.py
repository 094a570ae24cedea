"""Labels for the actions and for the axes of the state space."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Int, Shaped

from jaxdp.backend import Record, static
from jaxdp.backend.arrays import take, unit_roundoff
from jaxdp.backend.convert import as_array, brief, is_traced, snapshot
from jaxdp.backend.limits import MAX_INDEX
from jaxdp.backend.shapes import AnyArray, Number, Numbers, Values
from jaxdp.model.precision import without_underflow

#: A count, a range, or a sequence of numbers, of rows of numbers or of strings.
type LabelsLike = Numbers | Sequence[str] | Labels
#: A count, a shape, or a dict from axis name to labels.
type SpaceLike = int | Sequence[int] | Mapping[str, LabelsLike] | Space


class Labels(Record):
    """Numbers `[n]` or `[n, k]`, which are leaves, or a range or text, which is structure."""

    #: A NumPy or JAX array; None if the labels are `fixed`.
    numbers: Any
    fixed: range | tuple[str, ...] | None = static()
    #: What a label's first number counts. Pictures of a policy then show that number, under this.
    caption: str = static(default="")

    @staticmethod
    def of(labels: LabelsLike, name: str, distinct: bool = True) -> Labels:
        """Checked labels. `name` is the argument's, for messages."""
        if isinstance(labels, Labels):
            return labels
        if isinstance(labels, int | np.integer):
            labels = range(labels)
        if isinstance(labels, range):
            result = Labels(None, labels)
        elif not (isinstance(labels, jax.Array) or is_traced(labels)) and _is_text(labels):
            result = Labels(None, tuple(map(str, np.asarray(labels, object))))
        else:
            numbers = snapshot(as_array(labels, name))
            result = Labels(numbers.astype(np.int32) if numbers.dtype == bool else numbers, None)
            if result.numbers.ndim not in (1, 2):
                raise ValueError(f"{name} must be a count, or labels of shape [n] or [n, k]")
        if len(result) == 0:
            raise ValueError(f"{name} must not be empty")
        if result._largest_integer() > MAX_INDEX:
            raise ValueError(f"{name} is too large for 32-bit integers; use fewer, or floats")
        if distinct and not isinstance(labels, range) and not is_traced(result):
            found, counts = np.unique(np.asarray(result.array), axis=0, return_counts=True)
            if counts.max() > 1:
                raise ValueError(f"{name} has the label {brief(found[counts.argmax()])} twice")
        return result

    def __len__(self) -> int:
        return self.numbers.shape[0] if self.fixed is None else len(self.fixed)

    @property
    def size(self) -> int:
        return len(self)

    def _largest_integer(self) -> float:
        """The largest magnitude of labels that are known integers; otherwise 0."""
        if isinstance(self.fixed, range):
            return max(abs(self.fixed[0]), abs(self.fixed[-1]))
        if self.text or is_traced(self.numbers) or self.numbers.dtype.kind == "f":
            return 0
        return np.abs(np.asarray(self.numbers, float)).max()

    @property
    def text(self) -> tuple[str, ...] | None:
        return self.fixed if isinstance(self.fixed, tuple) else None

    @property
    def array(self) -> AnyArray:
        return snapshot(self.numbers) if self.fixed is None else np.array(self.fixed)

    def at(self, index: Int[Array, "..."]) -> Shaped[Array, "..."]:
        """The numeric labels at indices that are in range."""
        if isinstance(self.fixed, range):
            return self.fixed.start + self.fixed.step * index
        return take(self.numbers, index)

    def find(self, labels: Numbers) -> Int[Array, "..."]:
        """The index of each label, and -1 for an unknown one. Floats match within rounding."""
        if isinstance(self.fixed, tuple):
            places = {label: place for place, label in enumerate(self.fixed)}
            return np.vectorize(lambda label: places.get(label, -1), otypes=[np.int32])(labels)
        labels = jnp.asarray(labels)
        if isinstance(self.fixed, range):
            offset = labels - self.fixed.start
            guess = offset if self.fixed.step == 1 else offset / self.fixed.step
            index = jnp.clip(jnp.round(guess), 0, len(self) - 1).astype(jnp.int32)
            extent: Number = self._largest_integer()
            spacing: Number = abs(self.fixed.step)
        elif self.numbers.ndim == 2:
            if labels.shape[-1:] != self.numbers.shape[1:]:
                raise ValueError(f"each label has several numbers, as in {self.describe(0)}")
            matches = _same(labels[..., None, :], self.numbers, 0, 0).all(-1)
            return jnp.where(matches.any(-1), matches.argmax(-1), -1).astype(jnp.int32)
        else:
            order = jnp.argsort(self.numbers).astype(jnp.int32)
            ordered = take(self.numbers, order)
            midpoints = ordered[:-1] + (ordered[1:] - ordered[:-1]) / 2
            index = take(order, jnp.searchsorted(midpoints, labels, method="scan_unrolled"))
            extent = jnp.abs(ordered).max()
            spacing = jnp.diff(ordered).min() if len(self) > 1 else extent
        return jnp.where(_same(labels, self.at(index), extent, spacing), index, -1)

    def describe(self, index: int) -> str:
        if self.fixed is not None:
            return repr(self.fixed[index])
        if is_traced(self.numbers):
            return f"number {index}"
        label = np.asarray(self.numbers)[index]
        return str(label) if label.ndim == 0 else f"({', '.join(map(str, label))})"


def _is_text(labels: Numbers) -> bool:
    return np.ndim(labels) == 1 and any(isinstance(label, str) for label in np.asarray(labels)[:1])


def _same(found: AnyArray, known: AnyArray, extent: Number, spacing: Number) -> Bool[Array, "..."]:
    """Equal, up to the rounding of labels as large as `extent`, or 1% of their `spacing`."""
    kind = jnp.result_type(found, known)
    if not jnp.issubdtype(kind, jnp.floating):
        return found == known
    rounding = 8 * unit_roundoff(kind)
    within = jnp.maximum(rounding * jnp.abs(known), jnp.minimum(rounding * extent, spacing / 100))
    return jnp.abs(found - known) <= within


class Space(Record):
    """The state space: named axes, flattened in C order."""

    axes: tuple[Labels, ...]
    names: tuple[str, ...] = static()

    @staticmethod
    def of(states: SpaceLike) -> Space:
        if isinstance(states, Space):
            return states
        if not isinstance(states, Mapping):
            try:
                shape = [operator.index(size) for size in np.atleast_1d(states)]
            except TypeError as error:
                message = "states must be a shape, or a dict from axis name to labels"
                raise ValueError(message) from error
            names = ["state"] if len(shape) == 1 else [f"state_{i}" for i in range(len(shape))]
            states = dict(zip(names, shape, strict=True))
        axes = tuple(Labels.of(labels, f"the axis {name!r}") for name, labels in states.items())
        if not axes or any(axis.fixed is None and axis.numbers.ndim > 1 for axis in axes):
            raise ValueError("states needs at least one axis, with one label for each position")
        return Space(axes, tuple(map(str, states)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def flatten(self, given: Numbers, name: str, dtype: DTypeLike) -> Values:
        """A number for each state, from a scalar or from an array of the space's shape."""
        values = as_array(given, name)
        if values.shape not in ((), self.shape):
            raise ValueError(
                f"{name} must be a scalar or have the state space's shape {self.shape}, "
                f"not {values.shape}"
            )
        return jnp.broadcast_to(without_underflow(values, dtype), self.shape).reshape(-1)

    def describe(self, state: int) -> str:
        """A flat state index as a message names it."""
        places = np.unravel_index(state, self.shape)
        labels = [axis.describe(int(at)) for axis, at in zip(self.axes, places, strict=True)]
        return f"state {labels[0]}" if len(labels) == 1 else f"state ({', '.join(labels)})"
