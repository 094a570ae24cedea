"""Time jaxdp beside its peers, and print the tables of docs/performance.md.

Each case runs in a new process, so that its cold time and peak memory are its own. A peer that
is not installed is left out, and every answer that is timed is checked against jaxdp's.
"""

import argparse
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from scripts.benchmarks import interfaces, research, stored, sweeps  # noqa: E402, F401
from scripts.benchmarks.timing import CASES, Row, installed  # noqa: E402


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return (
        f"{seconds * scale:.3g} {unit}"
        if seconds * scale < 999
        else f"{seconds * scale:.0f} {unit}"
    )


def line(row: Row) -> str:
    ratio = verdict = ""
    if row.against is not None:
        gain = row.against / row.warm
        ratio = f"{1 / gain:.2f} of it" if row.at_most else f"{gain:.3g}x"
        if row.at_most or row.at_least:
            met = 1 / gain <= row.at_most if row.at_most else gain >= (row.at_least or 0)
            verdict = f"at most {row.at_most:g}" if row.at_most else f"{row.at_least:g}x"
            verdict += "" if met else ", **missed**"
    if row.memory_limit and row.memory:
        verdict += f"{'; ' if verdict else ''}under {row.memory_limit / 1e9:g} GB"
        verdict += "" if row.memory < row.memory_limit else ", **missed**"
    peer = row.peer if row.against is None else f"{row.peer}: {duration(row.against)}"
    memory = f"{row.memory / 1e9:.2f} GB" if row.memory else ""
    times = map(duration, (row.build, row.cold, row.warm))
    return f"| {' | '.join([row.work, *times, memory, peer, ratio, verdict])} |"


def machine() -> str:
    names = ["jax", "numpy", "scipy", "quantecon", "mdpsolver", "stormpy"]
    versions = [f"{name} {importlib.metadata.version(name)}" for name in names if installed(name)]
    probe = [sys.executable, "-c", "import jax; print(jax.devices()[0].device_kind)"]
    device = subprocess.run(probe, capture_output=True, text=True, check=True).stdout.strip()
    return (
        f"{os.cpu_count()} {platform.machine()} cores, device {device}; "
        f"Python {platform.python_version()}, {', '.join(versions)}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"names, or their starts: {', '.join(CASES)}")
    parser.add_argument("--no-peers", action="store_true", help="time jaxdp alone")
    parser.add_argument("--mdpax", metavar="PYTHON", help="a Python that has mdpax")
    parser.add_argument("--tests", action="store_true", help="run the tests first, in this Python")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        import jax

        jax.config.update("jax_enable_x64", True)
        for row in CASES[options.inside]():
            print("ROW", json.dumps(row._asdict()), flush=True)
        return 0

    chosen = [name for name in CASES if name.startswith(tuple(options.cases or [""]))]
    if not chosen:
        parser.error(f"no such case; choose from {', '.join(CASES)}")
    failed = options.tests and subprocess.call([sys.executable, "-m", "pytest", "-q"], cwd=ROOT)
    # These two would hold the peers' BLAS to an old, slower kernel.
    slowing = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    environment: dict[str, Any] = {k: v for k, v in os.environ.items() if k not in slowing}
    environment |= {"BENCHMARK_PEERS": "" if options.no_peers else "1"}
    environment |= {"BENCHMARK_MDPAX": options.mdpax or ""}
    print(f"{machine()}\n\n| Work | Build | Cold | Warm | Peak | Against | Ratio | Target |")
    print("|---" * 8 + "|", flush=True)
    for name in chosen:
        command = [sys.executable, __file__, "--inside", name]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as case:
            for text in case.stdout or ():
                if text.startswith("ROW "):
                    print(line(Row(**json.loads(text[4:]))), flush=True)
        if case.returncode:
            failed = True
            print(f"| {name} failed |", flush=True)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
