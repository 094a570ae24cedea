"""Hold jaxdp to its promise on awkward models with exact answers, in every setting."""

import argparse
import collections
import itertools
import multiprocessing
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts.awkward.models import FORMS
from scripts.awkward.structure import ORDERED
from scripts.awkward.trial import CRITERIA, METHODS, Setting, run


def _run(task: tuple[Setting, range]) -> tuple[collections.Counter[str], list[str]]:
    return run(*task)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="words that a setting must have, such as total")
    parser.add_argument("--models", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="the first model's")
    options = parser.parse_args()
    settings = [
        Setting(*words)
        for words in itertools.product(
            CRITERIA, FORMS, [*METHODS, "narrow", "short", *ORDERED], ("float64", "float32")
        )
        if set(options.only) <= set(words) and Setting(*words).exists
    ]
    if not settings:
        parser.error("no setting has all of those words")
    last = options.seed + options.models
    tasks = [(x, range(options.seed + i, last, len(settings))) for i, x in enumerate(settings)]
    statuses, broken = collections.Counter[str](), 0
    with multiprocessing.get_context("spawn").Pool() as pool:
        for counts, faults in pool.imap_unordered(_run, tasks):
            statuses, broken = statuses + counts, broken + len(faults)
            for fault in faults:
                print(fault, flush=True)
    print(f"{statuses.total():,} models in {len(settings)} settings; {broken} faults")
    print(dict(statuses))
    return int(broken > 0)


if __name__ == "__main__":
    sys.exit(main())
