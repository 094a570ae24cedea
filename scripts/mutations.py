"""Show that the tests can fail: break one thing at a time in a copy, and see it caught."""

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
        "action elimination",
        "bellman/elimination.py",
        "drift = bellman.greatest_discount * span",
        "drift = bellman.greatest_discount * span / 3",
        "tests/solver/test_elimination.py",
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
        command = [sys.executable, "-m", "pytest", "-q", "-x", tests]
        return subprocess.run(command, cwd=folder, capture_output=True).returncode == 1


def main() -> int:
    caught = []
    for name, *mutation in MUTATIONS:
        caught.append(is_caught(*mutation))
        print(f"{name}: {'caught' if caught[-1] else 'MISSED'}", flush=True)
    return int(not all(caught))


if __name__ == "__main__":
    sys.exit(main())
