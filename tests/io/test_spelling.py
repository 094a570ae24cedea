"""Messages name the options of whoever called, and quote a user's text as it is."""

import pytest
from typer.testing import CliRunner

import jaxdp
from jaxdp import io
from jaxdp.backend.spelling import command_line_spelling
from jaxdp.cli import app
from tests.io.samples import MACHINE, saved


def test_advice_follows_the_caller():
    with command_line_spelling():
        assert jaxdp.Status.UNBOUNDED.advice.endswith("or give --average")
        assert jaxdp.Status.PRECISION.advice.endswith("give a larger --tol")
        assert not any("{" in status.advice for status in jaxdp.Status)
    assert jaxdp.Status.UNBOUNDED.advice.endswith("or call solve_average")


@pytest.mark.parametrize("name", ["sheet=", "call solve_average", "stuck in static", "{average}"])
def test_a_state_keeps_its_name(tmp_path, name):
    path = saved(tmp_path, MACHINE.replace("run,scrap", f"run,{name}"))
    result = CliRunner().invoke(app, ["solve", str(path), "--discount", "0.5"])
    assert f"{name!r} has no row" in result.stderr
    with pytest.raises(ValueError, match="--terminal, or terminal= in Python"):
        io.read_transitions(path, 0.5)
