"""How amounts and actions become colours, or places along an axis."""

from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axis import Axis
from matplotlib.collections import Collection

from jaxdp.plot.axes import colour_bar, is_whole, place, result_range, words


class AmountScale:
    """A continuous scale for results, which never magnifies noise."""

    def __init__(self, title: str, amounts: np.ndarray) -> None:
        self.title, self.amounts = title, amounts

    def colours(self) -> dict[str, Any]:
        """Keywords for `pcolormesh` or `scatter`."""
        return dict(zip(("vmin", "vmax"), result_range(self.amounts), strict=True))

    def explain(self, shown: Collection) -> None:
        colour_bar(shown, words(self.title))

    def along(self, axis: Axis) -> tuple[float, float]:
        """Label an axis, and return its limits."""
        axis.set_label_text(words(self.title))
        axis.set_major_formatter(ticker.ScalarFormatter(useOffset=False))
        return result_range(self.amounts, margin=0.05)


class ActionScale:
    """A colour for each action. Those that go both ways, as moves of cars do, are centred on 0."""

    def __init__(self, title: str, labels: np.ndarray) -> None:
        self.title, self.names = title, None
        if labels.ndim > 1 or labels.dtype.kind not in "iuf":
            self.names = np.array([str(label) for label in labels])
        #: `[A]`: where each action stands on the scale.
        self.numbers = labels if self.names is None else np.arange(len(labels))

    def colours(self, used: np.ndarray | None = None) -> dict[str, Any]:
        """Keywords for `pcolormesh` or `scatter`. Amounts above all those `used` get no colour."""
        low, high = self.numbers.min(), self.numbers.max()
        if used is not None and self.names is None and low >= 0:
            high = self.numbers[used[used >= 0]].max(initial=low)
        palette = colormaps["RdBu_r" if low < 0 < high else "viridis"]
        if low < 0 < high:
            low, high = -max(-low, high), max(-low, high)
        if is_whole(self.numbers):
            palette = palette.resampled(min(int(high - low) + 1, 255))
            low, high = low - 0.5, high + 0.5
        return {"cmap": palette, "vmin": low, "vmax": high}

    def explain(self, shown: Collection, beside: np.ndarray | None = None) -> None:
        bar = colour_bar(shown, words(self.title), beside)
        if self.names is not None:
            place(bar.ax.yaxis, self.title, self.names)
        elif is_whole(self.numbers):
            bar.locator = ticker.MaxNLocator(11, integer=True, min_n_ticks=1)

    def along(self, axis: Axis) -> tuple[float, float]:
        """Label an axis, and return its limits."""
        place(axis, self.title, np.unique(self.numbers) if self.names is None else self.names)
        low, high = result_range(self.numbers, margin=0.05)
        if is_whole(self.numbers):
            low, high = min(low, self.numbers.min() - 0.5), max(high, self.numbers.max() + 0.5)
        return low, high
