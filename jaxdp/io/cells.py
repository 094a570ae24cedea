"""Numbers and lists as people type them."""

import ast
import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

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


def decimal_mark(cells: Iterable[Any], delimiter: str | None) -> str | None:
    """The mark that a file's numbers show that it uses, or None if that cannot be told."""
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


def number(cell: Any, mark: str | None = ".") -> float:
    """A finite number from `1.5`, `1,5`, `1 234,5`, `$10`, `90%` or `1/3`.

    `mark` is what `decimal_mark` found; it decides what `1,234` and `1.234` mean.
    """
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        value = float(cell)
    elif isinstance(cell, str):
        if cell.startswith("="):
            raise ValueError(
                f"{cell!r} is a formula with no saved value; open the file in a spreadsheet, "
                "recalculate and save it"
            )
        is_zero = _ACCOUNTING_ZERO.fullmatch(cell.strip())
        value = 0.0 if is_zero else _parse(cell.translate(_TIDY).strip(), mark)
    else:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError("the cell is empty" if cell == "" else f"{str(cell)!r} is not a number")
    return value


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
        # Shifting the exponent gives exactly the float that the decimal fraction would.
        percent = _parse(text[:-1].strip(), mark)
        return (
            percent / 100
            if "e" in repr(percent) or not math.isfinite(percent)
            else float(f"{percent}e-2")
        )
    if loss := re.fullmatch(r"\(([0-9][0-9., ]*)\)", text):  # As accountants write it.
        return -_parse(loss[1], mark)
    if fraction := re.fullmatch(r"([+-]?\d{1,15}) */ *([1-9]\d{0,14})", text, re.ASCII):
        return int(fraction[1]) / int(fraction[2])
    return math.nan


def is_number(cell: Any) -> bool:
    try:
        number(cell)
    except ValueError:
        return False
    return True


def label(cell: Any) -> str:
    """A cell as a name; a spreadsheet's `3.0` is `"3"`."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def find_label(labels: Any, cell: Any, mark: str | None = ".") -> int:
    """Where a typed label stands among `labels[n]`. A spreadsheet may have rounded it."""
    labels = np.asarray(labels)
    if labels.dtype.kind == "U":
        exact = labels == label(cell)
        matches = exact if exact.any() else np.char.lower(labels) == label(cell).lower()
    else:
        distances = np.abs(labels - number(cell, mark))
        matches = (distances == distances.min()) & (
            distances <= 1e-5 * np.abs(labels).max() * (labels.dtype.kind == "f")
        )
        if not matches.any() and labels.dtype.kind == "f":
            nearest = labels[distances.argmin()]
            raise ValueError(
                f"{label(cell)!r} is not one of the labels; the nearest is {nearest:.7g}"
            )
    if not matches.any():
        known = " ".join(np.array2string(labels, threshold=20, separator=", ").split())
        raise ValueError(f"{label(cell)!r} is not one of {known}")
    return int(matches.argmax())


def value(cell: Any, default: Any, mark: str | None = ".") -> Any:
    """A parameter's value, of the kind that its default is: text, true or false, or numbers.

    Several numbers are written in brackets, as in `(3, 4)`. With no telling default, anything
    that is not a number is text.
    """
    if cell == "":
        raise ValueError("the cell is empty")
    if isinstance(default, str):
        return label(cell)
    if isinstance(default, bool):
        if label(cell).lower() not in _TRUTH:
            raise ValueError(f"{label(cell)!r} is not true or false")
        return _TRUTH[label(cell).lower()]
    if isinstance(cell, str) and cell[0] in "([":
        return _listed(cell)
    if isinstance(default, tuple | list) and isinstance(cell, str) and re.search("[,; ]", cell):
        raise ValueError(f"{cell!r} could be one number or several; write a list as (3, 4)")
    if not isinstance(default, int | float | tuple | list) and not re.match(
        r"[-+.=$€£¥\d]", label(cell)
    ):
        return {"true": True, "false": False, "none": None}.get(label(cell).lower(), label(cell))
    found = number(cell, mark)
    return int(found) if found.is_integer() and abs(found) < 2**53 else found


def _listed(text: str) -> Any:
    def checked(item: Any) -> Any:
        if isinstance(item, tuple | list):
            return tuple(map(checked, item))
        return item if item is None or (type(item) is int and abs(item) < 2**53) else number(item)

    # With semicolons between the entries, a comma is a decimal mark.
    source = text.replace(",", ".").replace(";", ",") if ";" in text else text
    try:
        if re.search(r"[^-+\d\s.,()\[\]eE]", source.replace("None", "")):
            raise ValueError
        found = checked(ast.literal_eval(source))
        if not isinstance(found, tuple) and text[0] == "(":
            raise ValueError
    except (
        ValueError,
        SyntaxError,
        TypeError,
        MemoryError,
        RecursionError,
        OverflowError,
    ) as error:
        raise ValueError(f"{text!r} is not a list of numbers such as (3, 4)") from error
    return found
