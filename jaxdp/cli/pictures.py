"""Saving what `--plot` draws."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numpy as np

from jaxdp.io.sheets import replacing

PICTURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg")


def save_picture(path: Path, draw: Callable[[ModuleType], np.ndarray | list]) -> None:
    """`draw(jaxdp.plot)` returns an array of axes. No window is opened."""
    import matplotlib.pyplot as plt

    from jaxdp import plot

    plt.switch_backend("agg")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", plot.MissingFontWarning)
        figure = draw(plot)[0].figure
    for warning in caught:
        print(f"Warning: {warning.message}", file=sys.stderr)
    try:
        with replacing(path) as draft:
            figure.savefig(draft, dpi=130)
    finally:
        plt.close(figure)
