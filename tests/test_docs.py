"""Every example in the manual runs.

A `python` block shares its page's names; an `sh` block holds jaxdp commands; and a block whose
fence has a file name is that file. `bash` blocks need a cluster or make an environment.
"""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from typer.testing import CliRunner

from jaxdp.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    text, names = page.read_text("utf-8"), {"__name__": "example"}
    for target in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / target).exists()
    monkeypatch.chdir(tmp_path)
    # The fixture already holds float64 on; an example must not leave it on for later tests.
    monkeypatch.setattr("jax.config.update", lambda name, value: None)
    plt.switch_backend("agg")
    for language, file, body in re.findall(r"^```(\w+) ?(\S*)\n(.*?)^```", text, re.M | re.S):
        if file:
            Path(file).write_text(body, "utf-8")
        elif language == "python":
            exec(compile(body, str(page), "exec"), names)
        elif language == "sh":
            for line in body.splitlines():
                result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
                assert result.exit_code == 0, result.output
    plt.close("all")
