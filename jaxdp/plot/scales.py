"""How amounts and actions become colours, or places along an axis."""

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axis import Axis
from matplotlib.collections import Collection
from matplotlib.colorizer import Colorizer
from matplotlib.colors import Normalize

from jaxdp.plot.axes import colour_bar, is_whole, place, words

#: A scale spans at least this share of its numbers' size, so that noise does not look like a trend.
_LEAST_SPAN = 0.05
#: The share of its span that an axis leaves free at each end.
_MARGIN = 0.05


def _limits(amounts: np.ndarray, margin: float = 0) -> tuple[float, float]:
    """The ends of a scale for these amounts, with `margin` of its span to spare on each side."""
    finite = amounts[np.isfinite(amounts)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    span = max(high - low, _LEAST_SPAN * max(-low, high)) or 1
    middle, reach = (low + high) / 2, span * (0.5 + margin)
    return middle - reach, middle + reach


class AmountScale:
    """A continuous scale for results, which never magnifies noise."""

    def __init__(self, title: str, amounts: np.ndarray) -> None:
        self.title, self.amounts = title, amounts

    def colours(self) -> Colorizer:
        return Colorizer(norm=Normalize(*_limits(self.amounts)))

    def add_colour_bar(self, shown: Collection) -> None:
        colour_bar(shown, self.title)

    def label_axis(self, axis: Axis) -> tuple[float, float]:
        """Label an axis, and return its limits."""
        axis.set_label_text(words(self.title))
        axis.set_major_formatter(ticker.ScalarFormatter(useOffset=False))
        return _limits(self.amounts, _MARGIN)


class ActionScale:
    """A colour for each action. Those that go both ways, as moves of cars do, are centred on 0."""

    def __init__(self, title: str, labels: np.ndarray) -> None:
        self.title, self.names = title, None
        if labels.ndim > 1 or labels.dtype.kind not in "iuf":
            self.names = np.array([str(label) for label in labels])
        #: Where each action stands on the scale.
        self.numbers = labels if self.names is None else np.arange(len(labels))

    def colours(self, used: np.ndarray | None = None) -> Colorizer:
        """If no action is negative, the scale ends at the largest whose index is in `used`."""
        low, high = float(self.numbers.min()), float(self.numbers.max())
        if used is not None and self.names is None and low >= 0:
            high = self.numbers[used[used >= 0]].max(initial=low)
        palette = colormaps["RdBu_r" if low < 0 < high else "viridis"]
        if low < 0 < high:
            low, high = min(low, -high), max(-low, high)
        if is_whole(self.numbers):
            palette = palette.resampled(min(int(high - low) + 1, 255))
            low, high = low - 0.5, high + 0.5
        return Colorizer(palette, Normalize(low, high))

    def add_colour_bar(self, shown: Collection, beside: np.ndarray | None = None) -> None:
        bar = colour_bar(shown, self.title, beside)
        if self.names is not None:
            place(bar.ax.yaxis, self.title, self.names)
        elif is_whole(self.numbers):
            bar.locator = ticker.MaxNLocator(11, integer=True, min_n_ticks=1)

    def label_axis(self, axis: Axis) -> tuple[float, float]:
        """Label an axis, and return its limits."""
        place(axis, self.title, np.unique(self.numbers) if self.names is None else self.names)
        low, high = _limits(self.numbers, _MARGIN)
        if is_whole(self.numbers):
            low, high = min(low, self.numbers.min() - 0.5), max(high, self.numbers.max() + 0.5)
        return low, high
