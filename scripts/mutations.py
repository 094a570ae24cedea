"""Show that the tests can fail: break one thing at a time in a copy, and see it caught.

Arguments name the mutations to run; by default all.
"""

import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

#: What is broken, where, how, and the tests that must notice.
MUTATIONS = [
    (
        "the span's bound",
        "criteria/discounted.py",
        "(2 * (1 - discount))",
        "(2.2 * (1 - discount))",
        "tests/test_promise.py",
    ),
    (
        "the rounding's bound",
        "bellman/operator.py",
        "return error + jnp",
        "return error / 30 + jnp",
        "tests/test_promise.py",
    ),
    (
        "the bound at discount 1",
        "criteria/total.py",
        "width * (1 +",
        "width / 30 * (1 +",
        "tests/test_promise.py",
    ),
    (
        "the long run's bound",
        "analysis/shares.py",
        "2.01 * careful_sum(imbalance * times)",
        "2.01 * careful_sum(imbalance)",
        "tests/test_promise.py",
    ),
    (
        "the errors of a state on no cycle",
        "graph/ledger.py",
        "(4 * problem.terms + 16)",
        "(4 * problem.terms + 16) / 100",
        "tests/test_promise.py -k ordered",
    ),
    (
        "the errors of a component",
        "graph/block_solver.py",
        "= error = lesser(found,",
        "= error = lesser(found / 10,",
        "tests/test_promise.py -k passes",
    ),
    (
        "the drift of elimination",
        "graph/block_solver.py",
        "return 2.1 * (self",
        "return 1e-5 * (self",
        "tests/solver/test_slow_mixing.py -k fair_ruin",
    ),
    (
        "the errors taken over from exits",
        "graph/cycles.py",
        "error + survey.inherited(",
        "error + 0 * survey.inherited(",
        "tests/solver/test_slow_mixing.py -k inherits",
    ),
    (
        "end components",
        "graph/interior.py",
        "self.staying[pair] &= ~crosses",
        "search.stable = True",
        "tests/test_promise.py -k 'ordered or multichain'",
    ),
    (
        "the relative bound",
        "criteria/relative.py",
        "side * (rounding * size + underflow)",
        "side * (underflow - rounding * size)",
        "tests/test_promise.py -k 'relative and default'",
    ),
    (
        "dead ends",
        "bellman/reachability.py",
        "Doom(~hopeful,",
        "Doom(hopeful & False,",
        "tests/solver/test_hard_cases.py -k 'total and sparse'",
    ),
    (
        "the bound on unequal gains",
        "criteria/multichain.py",
        "(best.bound + within.error)",
        "(best.bound + within.error / 1000)",
        "tests/test_promise.py -k multichain",
    ),
    (
        "action elimination",
        "bellman/elimination.py",
        "drift = bellman.greatest_discount * span",
        "drift = bellman.greatest_discount * span / 3",
        "tests/solver/test_elimination.py",
    ),
    (
        "the rounding of a user's form",
        "criteria/relative.py",
        "values.clip(-level, level)",
        "values",
        "tests/solver/test_goals.py -k fft",
    ),
    (
        "ties on a grid",
        "batch/neighbours.py",
        "backup.runner_up > doubt",
        "backup.runner_up > -doubt",
        "tests/batch/test_neighbours.py",
    ),
    (
        "successors beyond a padded model",
        "model/padding.py",
        "np.where(outside, -1, inside)",
        "inside",
        "tests/model/test_padding.py",
    ),
    (
        "the horizon of discounts above 1",
        "criteria/discounted.py",
        "(margin - rounding) / sums.max(), 0)",
        "4 * (margin - rounding) / sums.max(), 0)",
        "tests/test_promise.py -k uneven",
    ),
    (
        "the levels of the entropic risk",
        "bellman/entropic.py",
        "(level - values), 2 * depth)",
        "(level - values), 0)",
        "tests/test_promise.py -k entropic",
    ),
    (
        "the gap of a solve within limits",
        "limits/constrained.py",
        "jnp.maximum(end.upper - figures[0],",
        "jnp.maximum(0,",
        "tests/test_promise.py -k limits",
    ),
    (
        "the tie rule",
        "bellman/operator.py",
        "keep = best - held <=",
        "keep = best - held + 1e-9 <=",
        "tests/solver/test_solve.py",
    ),
    (
        "the Poisson tail",
        "problems/distributions.py",
        "self.at_least[:, None], inside",
        "self.exactly[:, None], inside",
        "tests/problems/test_car_rental.py",
    ),
]


def is_caught(file: str, old: str, new: str, tests: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        for part in ("jaxdp", "scripts", "tests"):
            shutil.copytree(ROOT / part, Path(folder, part))
        shutil.copy(ROOT / "pyproject.toml", folder)
        path = Path(folder, "jaxdp", file)
        source = path.read_text("utf-8")
        if source.count(old) != 1:
            raise SystemExit(f"{file} no longer has {old!r} once; update this script")
        path.write_text(source.replace(old, new), "utf-8")
        command = [sys.executable, "-m", "pytest", "-q", "-x", "-m", "", *shlex.split(tests)]
        return subprocess.run(command, cwd=folder, capture_output=True).returncode == 1


def main() -> int:
    caught = []
    for name, *mutation in MUTATIONS:
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        caught.append(is_caught(*mutation))
        print(f"{name}: {'caught' if caught[-1] else 'MISSED'}", flush=True)
    return int(not all(caught))


if __name__ == "__main__":
    sys.exit(main())
