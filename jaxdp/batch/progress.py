"""A progress bar for a terminal or a notebook."""

import contextlib
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console
from rich.text import Text


class _Rate(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        speed = task.finished_speed or task.speed
        return Text("" if speed is None else f"{speed:,.{0 if speed >= 100 else 2}f} variants/s")


@contextlib.contextmanager
def progress_bar(total: int, show: bool | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that counts finished variants. By default a pipe sees nothing."""
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter if show is None else show):
        yield lambda count: None
        return
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), _Rate()
    left = progress.TimeRemainingColumn(elapsed_when_finished=True)
    with progress.Progress(*columns, left, console=console) as bar:
        task = bar.add_task("", total=total)
        yield lambda count: bar.advance(task, count)
