"""`jaxdp problems`: the built-in problems, from their docstrings."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any

from jaxdp import MDP, problems
from jaxdp.cli.catalogue import BUILT_IN
from jaxdp.model.names import defaults_of, find_name, unknown_name

_WIDTH = 100


def list_problems() -> str:
    entries = [
        f"{name}\n  {' '.join(_sections(problem.build)[0][0].split())}\n  "
        + " ".join(_setting(*item) for item in defaults_of(problem.build).items())
        for name, problem in BUILT_IN.items()
    ]
    return "\n\n".join([*entries, "jaxdp problems NAME says what each parameter means."])


def describe_problem(typed: str) -> str:
    builders = {name: problem.build for name, problem in BUILT_IN.items()}
    builders["gridworld"] = problems.gridworld
    if (name := find_name(typed, builders)) is None:
        raise unknown_name("problem", typed, builders)
    paragraphs, sections = _sections(builders[name])
    defaults = defaults_of(builders[name])
    lines = [textwrap.fill(" ".join(text.split()), _WIDTH) + "\n" for text in paragraphs]
    for title, entries in sections.items():
        lines.append("Parameters, with their defaults" if title == "Args" else title)
        for key, meaning in entries.items():
            lines.append(f"  {_setting(key, defaults[key]) if title == 'Args' else key}")
            lines.append(textwrap.indent(textwrap.fill(meaning, _WIDTH - 6), " " * 6))
        lines.append("")
    return "\n".join(lines).rstrip()


def metric_meanings(build: Callable[..., MDP]) -> dict[str, str]:
    return _sections(build)[1].get("Metrics", {})


def _setting(name: str, default: Any) -> str:
    return f"{name}={default}".replace(" ", "")


def _sections(build: Callable[..., MDP]) -> tuple[list[str], dict[str, dict[str, str]]]:
    """A docstring's paragraphs, and the entries of its sections such as `Args:`."""
    paragraphs, sections = [], {}
    for block in (inspect.getdoc(build) or "").split("\n\n"):
        if match := re.fullmatch(r"(\w+):\n(.*)", block, re.DOTALL):
            entries = re.findall(
                r"^(\w+): (.*(?:\n +.*)*)", textwrap.dedent(match[2]), re.MULTILINE
            )
            sections[match[1]] = {key: " ".join(text.split()) for key, text in entries}
        else:
            paragraphs.append(block)
    return paragraphs, sections
