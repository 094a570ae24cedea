"""Time jaxdp beside its peers, and print the tables of docs/performance.md.

A peer that is not installed is left out, and every answer that is timed is checked against jaxdp's.
"""

import argparse
import importlib.metadata
import itertools
import json
import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from scripts.benchmarks import (  # noqa: E402, F401
    accelerator,
    decisions,
    first,
    interfaces,
    research,
    stored,
    structure,
    sweeps,
)
from scripts.benchmarks.timing import CASES, Row, installed, rows_of  # noqa: E402


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return (
        f"{seconds * scale:.3g} {unit}"
        if seconds * scale < 999
        else f"{seconds * scale:.0f} {unit}"
    )


def gigabytes(size: float | None) -> str:
    return f"{size / 1e9:.2f} GB" if size else ""


def cells(*texts: str) -> str:
    return f"| {' | '.join(texts)} |"


def header(*names: str) -> str:
    return f"\n{cells(*names)}\n{'|---' * len(names)}|"


def line(row: Row, with_target: bool) -> str:
    ratio, targets = "", {}
    if row.against is not None:
        gain = row.against / row.warm
        ratio = f"{1 / gain:.2f} of it" if row.at_most else f"{gain:.3g}x"
        if row.at_most:
            targets[f"at most {row.at_most:g}"] = 1 / gain <= row.at_most
        if row.at_least:
            targets[f"{row.at_least:g}x"] = gain >= row.at_least
    if row.memory_limit and row.memory:
        targets[f"under {row.memory_limit / 1e9:g} GB"] = row.memory < row.memory_limit
    if row.time_limit:
        targets[f"under {row.time_limit:g} s"] = row.warm < row.time_limit
    verdict = "; ".join(text if met else f"{text}, **missed**" for text, met in targets.items())
    peer = row.peer if row.against is None else f"{row.peer}: {duration(row.against)}"
    times = map(duration, (row.build, row.cold, row.warm))
    return cells(
        row.work, *times, gigabytes(row.memory), peer, ratio, *([verdict] if with_target else [])
    )


def print_interfaces(rows: list[Row]) -> None:
    ways = dict.fromkeys(row.interface for row in rows)
    print(header("Warm time a solve (cold time a call)", *ways, "Peak"))
    for work, group in itertools.groupby(rows, lambda row: row.work):
        found = list(group)
        times = (f"{duration(row.warm)} ({duration(row.cold)})" for row in found)
        print(cells(work, *times, gigabytes(found[-1].memory)))


def machine(device: str) -> str:
    names = ["jax", "numpy", "scipy", "quantecon", "mdpsolver", "stormpy"]
    versions = [f"{name} {importlib.metadata.version(name)}" for name in names if installed(name)]
    return (
        f"{os.cpu_count()} {platform.machine()} cores, device {device}; "
        f"Python {platform.python_version()}, {', '.join(versions)}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"names, or their starts: {', '.join(CASES)}")
    parser.add_argument("--no-peers", action="store_true", help="time jaxdp alone")
    parser.add_argument("--mdpax", metavar="PYTHON", help="a Python that has mdpax")
    parser.add_argument("--qvbs", metavar="FOLDER", help="UMB files, and their index.json")
    parser.add_argument("--tests", action="store_true", help="run the tests first, in this Python")
    parser.add_argument("--targets", action="store_true", help="judge each row by its target")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        import jax

        jax.config.update("jax_enable_x64", True)
        for row in CASES[options.inside]():
            print("ROW", json.dumps(row._asdict()), flush=True)
        return 0

    probe = [sys.executable, "-c", "import jax; print(jax.devices()[0].device_kind)"]
    device = subprocess.check_output(probe, text=True).strip()
    chosen = [name for name in CASES if name.startswith(tuple(options.cases or [""]))]
    if device == "cpu" and not options.cases:
        chosen = [name for name in chosen if not name.startswith("accelerator")]
    if not chosen:
        parser.error(f"no such case; choose from {', '.join(CASES)}")
    failed = options.tests and subprocess.call([sys.executable, "-m", "pytest", "-q"], cwd=ROOT)
    # These two would hold the peers' BLAS to an old, slower kernel.
    slowing = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    environment: dict[str, Any] = {k: v for k, v in os.environ.items() if k not in slowing}
    environment |= {"BENCHMARK_PEERS": "" if options.no_peers else "1"}
    environment |= {"BENCHMARK_MDPAX": options.mdpax or "", "BENCHMARK_QVBS": options.qvbs or ""}
    print(machine(device))
    columns = ["Work", "Build", "Cold", "Warm", "Peak", "Against", "Ratio"]
    print(header(*columns, *(["Target"] if options.targets else [])))
    by_interface = []
    for name in chosen:
        try:
            for row in rows_of(name, environment):
                if row.interface:
                    by_interface.append(row)
                else:
                    print(line(row, options.targets), flush=True)
        except subprocess.CalledProcessError:
            failed = True
            print(cells(f"{name} failed"), flush=True)
    if by_interface:
        print_interfaces(by_interface)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
