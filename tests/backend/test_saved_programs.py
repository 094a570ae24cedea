"""Programs that a later process finds on disk without tracing them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxdp
from jaxdp.backend import saved_programs, software
from tests.forms import THETA, build

SCRIPT = """
import json, sys, jax, numpy as np, jaxdp
traced = []
jax.monitoring.register_event_duration_secs_listener(lambda event, _, **__: traced.append(event))
jaxdp.enable_cache(sys.argv[1])
mdp = jaxdp.MDP(np.full((3, 2, 3), 1 / 3), np.ones((3, 2)), float(sys.argv[2]))
value = np.asarray(jaxdp.solve(mdp, jaxdp.ValueIteration()).values)[0]
print(json.dumps([round(float(value), 3), bool(traced)]))
"""


def test_a_later_run_traces_nothing_until_the_code_changes(tmp_path):
    package = shutil.copytree(Path(jaxdp.__file__).parent, tmp_path / "jaxdp")

    def run(discount, age=60):
        for source in package.rglob("*.py"):
            if (written := source.stat().st_mtime) > tmp_path.stat().st_mtime - 30:
                os.utime(source, (written - age, written - age))
        command = [sys.executable, "-c", SCRIPT, str(tmp_path / "cache"), str(discount)]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    assert [run(0.5), run(0.75)] == [[2, True], [4, False]]
    operator = package / "bellman" / "operator.py"
    edited = operator.read_text().replace("1 if mdp.discount is None else", "0.9 if 1 else")
    operator.write_text(edited)
    assert run(0.5) == [10, True]


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setattr(software, "_LOADED_AT", np.inf)
    return lambda *arguments: saved_programs.key_of("solve", arguments, ())


def test_whatever_a_trace_depends_on_changes_the_key(key, monkeypatch):
    def mdp(**options):
        return jaxdp.MDP(np.full((2, 1, 2), 0.5), np.ones(2), 0.5, **options)

    keys = [key(mdp()), key(mdp(actions=["a"])), key(mdp(actions=["b"])), key(mdp(), 1.0)]
    keys += [key(mdp(), x) for x in (np.float64(1), np.ones(2), jaxdp.ModifiedPolicyIteration(3))]
    keys.append(key(mdp(), jaxdp.ModifiedPolicyIteration(4)))
    model = mdp()
    with jax.default_matmul_precision("bfloat16"):
        keys.append(key(model))
    with monkeypatch.context() as patch:
        patch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX")
        keys.append(key(model))
    assert len(set(keys) - {None}) == len(keys)
    assert key(mdp().replace(discount=0.25)) == keys[0]


def test_a_call_that_brings_its_own_code_is_not_saved(key, monkeypatch):
    class Mine(jaxdp.ValueIteration):
        pass

    assert key(build("dense", THETA, 0.9)) is not None
    assert key(build("custom", THETA, 0.9)) is None
    assert key(build("recomputed", THETA, 0.9)) is None
    assert key(Mine()) is None
    assert key(jax.tree_util.Partial(np.testing.assert_, 1.0), jax.tree_util.Partial(build)) is None
    # Nor is any, once the source on disk may be newer than the code that runs.
    monkeypatch.setattr(software, "_LOADED_AT", 0)
    assert key(1.0) is None
