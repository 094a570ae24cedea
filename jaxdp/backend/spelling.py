"""How a message names an option: as a Python caller would give it, or as the command line does."""

import contextlib
from collections.abc import Iterator

#: Advice for Python, and the same for the command line.
_REMEDIES = {
    "average": ("call solve_average", "give --average"),
    "start": ("pass start to solve_average", "give --start"),
    "must_end": ("must_end", "--must-end"),
    "more_digits": ("use float64 (jax_enable_x64)", "leave out --float32"),
    "larger_tol": ("pass a larger tol", "give a larger --tol"),
    "more_steps": ("raise max_steps or tol", "give a larger --tol"),
    "static": ("static", "--static"),
}
#: Not a context variable, because a sweep's threads must see it too.
_on_command_line = False


@contextlib.contextmanager
def command_line_spelling() -> Iterator[None]:
    """Within this block, new messages name the command line's options."""
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


def spelled(template: str) -> str:
    """Fill in a message's remedies, such as `{average}`. The template must hold no user's text."""
    return template.format_map({key: both[_on_command_line] for key, both in _REMEDIES.items()})


def option(name: str, value: str = "") -> str:
    """A file reader's keyword, which the command line has under the same name."""
    return f"--{name}" if _on_command_line else f"--{name}, or {name}={value} in Python"
