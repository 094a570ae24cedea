"""Numbers and lists as people type them."""

import ast
import contextlib
import datetime
import math
import re
from collections.abc import Iterable
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

#: What a file holds. Text files have only strings, and an empty cell is "".
type Cell = str | float | datetime.date | datetime.time | datetime.timedelta
#: What a cell can set a parameter to.
type Value = str | float | tuple[Value, ...] | None

_TIDY = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u00a0": " ", "\u202f": " ", "\u2019": "'"}
    | dict.fromkeys("$€£¥", "")
    | {chr(0xFEE0 + ord(sign)): sign for sign in "0123456789.,%+-"}  # Their full-width forms.
)
_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([., '])\d{3}(?:\2\d{3})*)((?!\2)[.,]\d+)?", re.ASCII)
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
#: Accounting formats show 0 as a dash beside the currency's sign.
_ACCOUNTING_ZERO = re.compile(r"[$€£¥]\s*[-\u2013\u2014]|[-\u2013\u2014]\s*[$€£¥]")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_CONSTANTS = {"true": True, "false": False, "none": None}
_LITERAL_ERRORS = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError, OverflowError)
#: How far a spreadsheet may have rounded a label, as a share of the largest label.
_LABEL_ROUNDING = 1e-5
#: Up to here, a float holds every whole number.
_EXACT_INTEGERS = 2**53


def decimal_mark(cells: Iterable[Cell], delimiter: str | None) -> str | None:
    """The decimal mark in these cells: "." or ",", "" if none shows one, or None if in doubt."""
    marks = set()
    for cell in cells:
        if isinstance(cell, str) and ("." in cell or "," in cell):
            text = cell.translate(_TIDY).strip(" %*")
            grouped = _GROUPED.fullmatch(text)
            if grouped and grouped[3]:
                marks.add(grouped[3][0])
            elif _PLAIN.fullmatch(text) and not _AMBIGUOUS.fullmatch(text):
                marks.add("." if "." in text else ",")
    if not marks and delimiter != ";":
        # Nothing shows it; "1.234" is then read as written, and "1,234" is still refused.
        return ""
    if marks == {","} and delimiter not in (";", "\t"):
        return None  # Not a file of a comma locale, so its points may be decimal marks as well.
    return marks.pop() if len(marks) == 1 else None


def number(cell: object, mark: str | None = ".") -> float:
    """A finite number from `1.5`, `1,5`, `1 234,5`, `$10`, `90%` or `1/3`.

    `mark` is what `decimal_mark` found; it decides what `1,234` and `1.234` mean.
    """
    found = math.nan
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        found = float(cell)
    elif isinstance(cell, str):
        if cell.startswith("="):
            raise ValueError(
                f"{cell!r} is a formula with no saved value; open the file in a spreadsheet, "
                "recalculate and save it"
            )
        is_zero = _ACCOUNTING_ZERO.fullmatch(cell.strip())
        found = 0.0 if is_zero else _parse(cell.translate(_TIDY).strip(), mark)
    if not math.isfinite(found):
        raise ValueError("the cell is empty" if cell == "" else f"{str(cell)!r} is not a number")
    return found


def _parse(text: str, mark: str | None) -> float:
    if ambiguous := _AMBIGUOUS.fullmatch(text):
        if mark is None or (mark == "" and ambiguous[1] == ","):
            small, large = text.replace(",", "."), text.replace(ambiguous[1], "")
            raise ValueError(
                f"{text!r} could be {small} or {large}; "
                "write it without a thousands separator, or with another number of decimals"
            )
        return float(text.replace(ambiguous[1], "." if ambiguous[1] == (mark or ".") else ""))
    if _PLAIN.fullmatch(text):
        return float(text.replace(",", "."))
    if grouped := _GROUPED.fullmatch(text):
        return float(grouped[1].replace(grouped[2], "") + (grouped[3] or "").replace(",", "."))
    if text.endswith("%") and text.count("%") == 1:
        # Exact division makes 0.7% the very float that 0.007 is.
        percent = _parse(text[:-1].strip(), mark)
        return float(Fraction(repr(percent)) / 100) if math.isfinite(percent) else percent
    if loss := re.fullmatch(r"\(([0-9][0-9., ]*)\)", text):  # As accountants write it.
        return -_parse(loss[1], mark)
    if fraction := re.fullmatch(r"([+-]?\d{1,15}) */ *([1-9]\d{0,14})", text, re.ASCII):
        return int(fraction[1]) / int(fraction[2])
    return math.nan


def is_number(cell: object) -> bool:
    try:
        number(cell)
    except ValueError:
        return False
    return True


def label(cell: object) -> str:
    """A cell as a name; a spreadsheet's `3.0` is `"3"`."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def int_if_whole(amount: float) -> float:
    return int(amount) if amount.is_integer() and abs(amount) < _EXACT_INTEGERS else amount


def find_label(labels: ArrayLike, cell: Cell, mark: str | None = ".") -> int:
    """Where a typed label stands in a vector of labels. A spreadsheet may have rounded it."""
    labels, typed = np.asarray(labels), label(cell)
    if labels.dtype.kind == "f":
        distances = np.abs(labels - number(cell, mark))
        if distances.min() <= _LABEL_ROUNDING * np.abs(labels).max():
            return int(distances.argmin())
        nearest = labels[distances.argmin()]
        raise ValueError(f"{typed!r} is not one of the labels; the nearest is {nearest:.7g}")
    if labels.dtype.kind != "U":
        matches = labels == number(cell, mark)
    elif not (matches := labels == typed).any():
        matches = np.char.lower(labels) == typed.lower()
    if not matches.any():
        known = " ".join(np.array2string(labels, threshold=20, separator=", ").split())
        raise ValueError(f"{typed!r} is not one of {known}")
    return int(matches.argmax())


def value(cell: Cell, default: object, mark: str | None = ".") -> Value:
    """A parameter's value, of the kind that its default is: text, true or false, or numbers.

    Several numbers are written in brackets, as in `(3, 4)`. If the default is of none of these
    kinds, anything that does not start like a number is text.
    """
    text = label(cell)
    if not text:
        raise ValueError("the cell is empty")
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        if text.lower() not in _TRUTH:
            raise ValueError(f"{text!r} is not true or false")
        return _TRUTH[text.lower()]
    if text[0] in "([":
        return _listed(text)
    if isinstance(default, tuple | list) and isinstance(cell, str) and re.search("[,; ]", cell):
        raise ValueError(f"{cell!r} could be one number or several; write a list as (3, 4)")
    if isinstance(default, int | float | tuple | list) or re.match(r"[-+.=$€£¥\d]", text):
        return int_if_whole(number(cell, mark))
    return _CONSTANTS.get(text.lower(), text)


def _listed(text: str) -> Value:
    def checked(item: object) -> Value:
        if isinstance(item, tuple | list):
            return tuple(map(checked, item))
        if item is None or (type(item) is int and abs(item) < _EXACT_INTEGERS):
            return item
        return number(item)

    # With semicolons between the entries, a comma is a decimal mark.
    source = text.replace(",", ".").replace(";", ",") if ";" in text else text
    if re.fullmatch(r"([-+\d\s.,()\[\]eE]|None)*", source):
        with contextlib.suppress(*_LITERAL_ERRORS):
            if isinstance(found := checked(ast.literal_eval(source)), tuple):
                return found
    raise ValueError(f"{text!r} is not a list of numbers such as (3, 4)")
