"""Run jaxdp, its tests or its benchmark from a clone, in an environment of its own (.venv).

python3 scripts/run.py solve car-rental     any jaxdp command
python3 scripts/run.py test                 pytest, with any further arguments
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
EXTRAS = {"test": "[test]", "lint": "[lint,test]", "benchmark": "[peers]"}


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
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("jaxdp needs Python 3.11 or later.")
    install(EXTRAS.get(task, ""))
    if task == "test":
        return subprocess.call(
            [PYTHON, "-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal", *rest], cwd=ROOT
        )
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
