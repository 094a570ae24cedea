"""Every example in the manual runs as a reader would run it, and prints what the page shows.

A `python` block shares its page's names; an `sh` block holds jaxdp commands; and a block whose
fence has a file name is that file. `bash` blocks need a cluster or make an environment. The lines
of an `output` block, and a comment after `print(...)`, must be among those just printed.
"""

import contextlib
import io
import re
import shlex
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest
from typer.testing import CliRunner

from jaxdp.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
#: Each of these compiles for ten seconds or more.
LONG = {"command-line", "decisions", "files", "goals", "gradients", "sweeps"}
SWITCH_ON_FLOAT64 = 'jax.config.update("jax_enable_x64", True)'


def run_command(line):
    result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def assert_shown(lines, printed):
    assert not {line.strip() for line in lines} - {x.strip() for x in printed.splitlines()}, printed


def run_examples(text):
    """They start in JAX's default precision. What they switch on lasts until their end."""
    names, printed = {"__name__": "example"}, ""
    with contextlib.ExitStack() as settings, pytest.MonkeyPatch.context() as patch:
        settings.enter_context(jax.enable_x64(False))
        update = jax.config.update

        def update_for_now(name, value):
            if name == "jax_enable_x64":
                settings.enter_context(jax.enable_x64(value))
            else:
                settings.callback(update, name, jax.config.values[name])
                update(name, value)

        patch.setattr(jax.config, "update", update_for_now)
        for language, file, body in re.findall(r"^```(\w+) ?(\S*)\n(.*?)^```", text, re.M | re.S):
            if file:
                Path(file).write_text(body, "utf-8")
            elif language == "python":
                with contextlib.redirect_stdout(io.StringIO()) as output:
                    exec(compile(body, "example", "exec"), names)
                printed = output.getvalue()
                assert_shown(re.findall(r"^ *print\(.*\)  # (.*)", body, re.M), printed)
            elif language == "sh":
                printed = "".join(map(run_command, body.splitlines()))
            elif language == "output":
                assert_shown(body.splitlines(), printed)


@pytest.mark.parametrize(
    "page",
    [pytest.param(x, marks=[pytest.mark.thorough] * (x.stem in LONG), id=x.name) for x in PAGES],
)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    run_examples(page.read_text("utf-8"))
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_an_example_that_forgets_float64_fails():
    example = "```python\nimport jax\n{}\nprint(jax.numpy.ones(1).dtype)  # float64\n```"
    run_examples(example.format(SWITCH_ON_FLOAT64))
    with pytest.raises(AssertionError, match="float32"):
        run_examples(example.format(""))
