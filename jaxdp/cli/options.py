"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxdp.cli.catalogue import BUILT_IN
from jaxdp.cli.settings import METHODS

_PROBLEMS = f"{', '.join(BUILT_IN)}, gridworld, FILE.py:FUNCTION, or a table of transitions."
ProblemName = Annotated[str, Argument(metavar="PROBLEM", help=_PROBLEMS, show_default=False)]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Fix a parameter; repeatable.")
]
Discount = Annotated[float | None, Option(help="The same as --set discount=...")]
Start = Annotated[
    str | None, Option(metavar="STATE", help="The first state's labels, as in 10,10.")
]
Baseline = Annotated[
    Path | None, Option(help="A policy to compare with: saved by solve --out, or a matrix.")
]

Method = Annotated[str, Option(help=f"{', '.join(METHODS)}.")]
Tol = Annotated[float | None, Option(help="The error bound to reach; by default 1e-6.")]
Temperature = Annotated[float | None, Option(help="Regularise by entropy: logit choice.")]
Horizon = Annotated[int | None, Option(min=1, help="Solve for this many steps.")]
Average = Annotated[bool, Option("--average", help="Maximise the long-run reward a step.")]
Float32 = Annotated[bool, Option("--float32", help="Compute in single precision.")]

Cells = Annotated[Path | None, Option(help="The map of the problem gridworld.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The worksheet to read.")]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of text files that are not Unicode, such as cp1252.")
]
Terminal = Annotated[
    list[str] | None, Option(metavar="STATE", help="A table's state that ends it; repeatable.")
]
Rewards = Annotated[Path | None, Option(help="A table's rewards, if they have their own file.")]
Normalize = Annotated[
    bool, Option("--normalize", help="Scale a table's probabilities so that each row sums to 1.")
]

Table = Annotated[Path | None, Option("--out", help=".csv, .tsv or .xlsx; by default, print.")]
Picture = Annotated[Path | None, Option("--plot", help="Draw to a .png, .svg, .pdf or .jpg file.")]
