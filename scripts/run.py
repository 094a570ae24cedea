"""Run jaxdp, its tests or its benchmark from a clone, in an environment of its own (.venv).

python3 scripts/run.py solve car-rental     any jaxdp command
python3 scripts/run.py test                 pytest, with any further arguments
python3 scripts/run.py quick                the part of it that takes under a minute
python3 scripts/run.py lint                 ruff, mypy and the import layers
python3 scripts/run.py benchmark            scripts/benchmark.py, with its peers installed
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HOME = ROOT / ".venv"
PROGRAMS = HOME / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(PROGRAMS / "python")
EXTRAS = dict.fromkeys(["test", "quick", "lint"], "[lint,test]") | {"benchmark": "[peers]"}
PYTEST = ["-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal"]
#: Tests that compile little: the rules on structure, validation, the methods and the readers.
QUICK = [
    "tests/test_structure.py",
    "tests/model/test_validation.py",
    "tests/model/test_messages.py",
    "tests/model/test_guarantees.py",
    "tests/solver/test_solve.py",
    "tests/solver/test_own_method.py",
    "tests/io/test_scenarios.py",
    "tests/io/test_transitions.py",
    "tests/io/test_maps.py",
    "tests/test_reference.py::test_the_page_is_current",
]


def install(extras: str) -> None:
    """Once for each set of extras, and again when pyproject.toml changes."""
    wanted = extras.encode() + (ROOT / "pyproject.toml").read_bytes()
    stamp = HOME / f"installed-{hashlib.sha256(wanted).hexdigest()[:12]}"
    if stamp.exists():
        return
    print(f"Installing into {HOME} ...", file=sys.stderr)
    if not any(PROGRAMS.glob("pip*")):
        venv.create(HOME, with_pip=True)
    command = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".{extras}"]
    if subprocess.call(command, cwd=ROOT):
        sys.exit("The installation failed; pip's message is above.")
    stamp.touch()


def main(task: str = "--help", *rest: str) -> int:
    if sys.version_info < (3, 15):  # noqa: UP036
        sys.exit("jaxdp needs Python 3.15 or later.")
    install(EXTRAS.get(task, ""))
    if task == "test":
        return subprocess.call([PYTHON, *PYTEST, *rest], cwd=ROOT)
    if task == "quick":
        return subprocess.call([PYTHON, *PYTEST, *QUICK, *rest], cwd=ROOT)
    if task == "lint":
        checks = [
            ["ruff", "check"],
            ["ruff", "format", "--check"],
            ["mypy"],
            ["lint-imports", "--no-logo"],
        ]
        return max(subprocess.call([PROGRAMS / tool, *more], cwd=ROOT) for tool, *more in checks)
    if task == "benchmark":
        return subprocess.call([PYTHON, ROOT / "scripts" / "benchmark.py", *rest])
    return subprocess.call([PYTHON, "-m", "jaxdp", task, *rest])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
