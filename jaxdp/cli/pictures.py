"""Saving what `--plot` draws."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxdp.io.sheets import replacing

PICTURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg")


def save_picture(path: Path, draw: Callable[[Any], Any]) -> None:
    """`draw(jaxdp.plot)` returns an array of axes. No window is opened."""
    import matplotlib.pyplot as plt

    from jaxdp import plot

    plt.switch_backend("agg")
    figure = draw(plot)[0].figure
    try:
        with replacing(path) as draft:
            figure.savefig(draft, dpi=130)
    finally:
        plt.close(figure)
