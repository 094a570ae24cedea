"""What is printed about a goal: each start's figure, to the digits that its bounds support."""

import decimal
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

#: Of more initial states than this, only those with the least and the greatest figure are shown.
_STARTS_LISTED = 10
_MOST_DIGITS = 12
#: The bounds have this many digits more than the figure between them.
_FURTHER_DIGITS = 2


class Answer(NamedTuple):
    """A chance or a total for each state, with its bounds."""

    values: Float[np.ndarray, " S"]
    lower: Float[np.ndarray, " S"]
    upper: Float[np.ndarray, " S"]


def answer_text(
    answer: Answer, starts: Int[np.ndarray, " starts"], goal: str, has_choices: bool
) -> str:
    """A line for each start."""
    lines = []
    if len(starts) > _STARTS_LISTED:
        lines.append(f"The least and the greatest of {len(starts):,} initial states:")
        starts = starts[[answer.values[starts].argmin(), answer.values[starts].argmax()]]
    missed = f"no policy surely reaches {goal}" if has_choices else f"{goal} may never be reached"
    for state in starts.tolist():
        value, lower, upper = (float(figures[state]) for figures in answer)
        text = (
            f"inf (infinite, since {missed})" if value == np.inf else bounded(value, lower, upper)
        )
        lines.append(f"From state {state}: {text}")
    return "\n".join(lines)


def bounded(value: float, lower: float, upper: float) -> str:
    """As in `0.7 (between 0.6999998 and 0.7000002)`. The bounds are rounded outwards."""
    if lower == upper and decimal.Decimal(text := f"{value + 0.0:.{_MOST_DIGITS}g}") == value:
        return f"{text} (exact)"
    digits = _MOST_DIGITS
    if value and lower < upper:
        # The last digit's unit is at least the distance between the bounds.
        supported = math.floor(math.log10(abs(value))) - math.ceil(math.log10(upper - lower)) + 1
        digits = min(max(supported, 1), _MOST_DIGITS)
    low = _rounded(lower, digits + _FURTHER_DIGITS, decimal.ROUND_FLOOR)
    high = _rounded(upper, digits + _FURTHER_DIGITS, decimal.ROUND_CEILING)
    return f"{value + 0.0:.{digits}g} (between {low} and {high})"


def _rounded(number: float, digits: int, rounding: str) -> str:
    with decimal.localcontext(prec=digits, rounding=rounding):
        return f"{float(+decimal.Decimal(number)) + 0.0:.{digits}g}"
