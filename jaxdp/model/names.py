"""Names of parameters, and the error for a name that is not known."""

import difflib
import re
from collections.abc import Callable, Iterable
from typing import Any

from jaxdp.backend.signatures import signature_of

_LISTED = 30
_KEY = re.compile(r"(\w+)((?:\[\d{1,9}\])*)")


def split_key(key: str) -> tuple[str, tuple[int, ...]]:
    """`"requests[0]"` is `("requests", (0,))`."""
    match = _KEY.fullmatch(key) if isinstance(key, str) else None
    if match is None:
        raise ValueError(f"{key!r} is not a parameter's name, or an entry such as 'requests[0]'")
    return match[1], tuple(int(index) for index in re.findall(r"\d+", match[2]))


def plain_name(text: str) -> str:
    """`"Move Cost"`, `"move-cost"` and `"MoveCost"` are all `"movecost"`."""
    return re.sub(r"[\s_-]+", "", text).casefold()


def find_name(text: str, known: Iterable[str]) -> str | None:
    """The known name that `text` spells, in any case and spacing; an entry's `[0]` is kept."""
    known = list(known)
    name, bracket, entry = text.strip().partition("[")
    if text in known:
        return text
    matches = [name] if name in known else [k for k in known if plain_name(k) == plain_name(name)]
    entry = bracket + "".join(entry.split())
    return matches[0] + entry if len(matches) == 1 and _KEY.fullmatch(f"x{entry}") else None


def unknown_name(kind: str, name: str, known: Iterable[str]) -> ValueError:
    known = list(known)
    close = difflib.get_close_matches(name.lower(), known, 1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    shown = ", ".join(known[:_LISTED]) + (", ..." if len(known) > _LISTED else "")
    return ValueError(f"unknown {kind} {name!r}{hint}; choose from {shown or 'none'}")


def defaults_of(build: Callable[..., object]) -> dict[str, Any]:
    """Each keyword's default, or None."""
    return {
        name: None if parameter.default is parameter.empty else parameter.default
        for name, parameter in signature_of(build).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
