"""Labels in any script: installed fonts supply the characters that Matplotlib's own lacks."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np
from matplotlib import font_manager, ft2font, rcParams
from matplotlib.axes import Axes
from matplotlib.text import Text

P = ParamSpec("P")
Drawn = TypeVar("Drawn", Axes, np.ndarray)
_NORMAL = font_manager.weight_dict["normal"]


class MissingFontWarning(UserWarning):
    """No installed font has some of a picture's characters, so it shows boxes for them.

    A function of `jaxdp.plot` warns once. Install a font for the script, such as a Noto font.
    """


def with_fonts(draw: Callable[P, Drawn]) -> Callable[P, Drawn]:
    """Give the axes that `draw` returns the fonts that their text needs, or warn once."""

    @functools.wraps(draw)
    def drawing(*arguments: P.args, **keywords: P.kwargs) -> Drawn:
        drawn = draw(*arguments, **keywords)
        axes = [drawn] if isinstance(drawn, Axes) else list(drawn)
        axes += [shown.colorbar.ax for ax in axes for shown in ax.collections if shown.colorbar]
        if missing := _choose_fonts(axes):
            warnings.warn(
                f"no installed font has {''.join(sorted(missing)[:8])!r}, so the picture shows "
                "boxes; install a font for this script, such as one of the Noto family",
                MissingFontWarning,
                stacklevel=2,
            )
        return drawn

    return drawing


def _choose_fonts(axes: list[Axes]) -> set[str]:
    """Give the text fallback fonts. Characters that no font has become boxes, and are returned."""
    legends = [legend for ax in axes for legend in ax.figure.legends]
    texts = [text for artist in (*axes, *legends) for text in artist.findobj(Text)]
    missing = {character for text in texts for character in text.get_text()} - {"\n"}
    for family in rcParams["font.family"]:
        missing -= _found_in(family, missing)
    if not missing:
        return missing

    needed, fallbacks = set(missing), []
    for font in _installed_fonts():
        if found := _found_in(font.name, missing, font.weight):
            fallbacks.append(font.name)
            if font.weight != _NORMAL:
                # Matplotlib complains of a family with no normal weight; this face stands in.
                font_manager.fontManager.ttflist.append(dataclasses.replace(font, weight=_NORMAL))
            if not (missing := missing - found):
                break
    # Matplotlib would warn of each missing character, whenever the figure is drawn.
    boxes = dict.fromkeys(map(ord, missing), "\N{WHITE SQUARE}")
    for axis in (axis for ax in axes for axis in (ax.xaxis, ax.yaxis)):
        labels = axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs()))
        if missing.intersection("".join(labels)):
            axis.set_ticks(axis.get_majorticklocs(), [label.translate(boxes) for label in labels])
    for text in texts:
        if needed.intersection(text.get_text()):
            text.set(fontfamily=[*text.get_fontfamily(), *fallbacks])
            text.set_text(text.get_text().translate(boxes))
    return missing


def _found_in(family: str, characters: set[str], weight: int | str | None = None) -> set[str]:
    wanted = font_manager.FontProperties(family=[family], weight=weight)
    font = ft2font.FT2Font(font_manager.findfont(wanted))
    return {character for character in characters if font.get_char_index(ord(character))}


def _installed_fonts() -> list[font_manager.FontEntry]:
    """The plainest upright face of each family; normal weights without serifs come first."""
    manager = font_manager.fontManager
    # Matplotlib's list is cached on disk, and lacks any font that was installed since.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with contextlib.suppress(OSError, RuntimeError):  # It cannot draw with every kind of font.
            manager.addfont(path)

    def preference(font: font_manager.FontEntry) -> tuple[int, bool, int, str]:
        weight = font_manager.weight_dict.get(str(font.weight), font.weight)
        return abs(int(weight) - _NORMAL), "Sans" not in font.name, len(font.name), font.name

    families: dict[str, font_manager.FontEntry] = {}
    for font in sorted(manager.ttflist, key=preference):
        # A "last resort" font has a placeholder for every character.
        if font.style == "normal" and "lastresort" not in font.name.lower().replace(" ", ""):
            families.setdefault(font.name, font)
    return list(families.values())
