"""`jaxdp problems`: the built-in problems, from their docstrings."""

import inspect
import re
import textwrap

from jaxdp import problems
from jaxdp.cli.catalogue import BUILT_IN, Builder
from jaxdp.model.names import defaults_of, find_name, unknown_name

_WIDTH = 100


def list_problems() -> str:
    entries = [
        f"{name}\n  {_paragraphs(entry.build)[0]}\n  {' '.join(_defaults(entry.build).values())}"
        for name, entry in BUILT_IN.items()
    ]
    return "\n\n".join([*entries, "jaxdp problems NAME says what each parameter means."])


def describe_problem(typed: str) -> str:
    builders = {name: problem.build for name, problem in BUILT_IN.items()}
    builders["gridworld"] = problems.gridworld
    if (name := find_name(typed, builders)) is None:
        raise unknown_name("problem", typed, builders)
    build = builders[name]
    blocks = [textwrap.fill(text, _WIDTH) for text in _paragraphs(build)]
    parameters = {_defaults(build)[key]: text for key, text in section(build, "Args").items()}
    lists = {"Parameters, with their defaults": parameters, "Metrics": section(build, "Metrics")}
    wrapper = textwrap.TextWrapper(_WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6)
    for title, entries in lists.items():
        if lines := [f"  {key}\n{wrapper.fill(text)}" for key, text in entries.items()]:
            blocks.append("\n".join([title, *lines]))
    return "\n\n".join(blocks)


def _defaults(build: Builder) -> dict[str, str]:
    """Each parameter's default, as `--set` would give it."""
    return {name: f"{name}={x}".replace(" ", "") for name, x in defaults_of(build).items()}


def _paragraphs(build: Builder) -> list[str]:
    """The docstring up to its first section, with each paragraph on one line."""
    prose = re.split(r"\n\n\w+:\n", inspect.getdoc(build) or "")[0]
    return [" ".join(text.split()) for text in prose.split("\n\n")]


def section(build: Builder, title: str) -> dict[str, str]:
    """The entries of a docstring's section, such as `Args`, each on one line."""
    body = f"\n\n{inspect.getdoc(build)}".partition(f"\n\n{title}:\n")[2].split("\n\n")[0]
    entries = re.findall(r"^(\w+): (.*(?:\n +.*)*)", textwrap.dedent(body), re.MULTILINE)
    return {key: " ".join(text.split()) for key, text in entries}
