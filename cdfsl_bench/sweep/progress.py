"""Progress on stderr: bars with the time left on a terminal, plain lines in a log."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

LINES_PER_BAR = 10


class Bars:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._tasks: dict[str, TaskID] = {}
        self._printed: dict[str, int] = {}

    def say(self, message: str) -> None:
        self._progress.console.print(message, soft_wrap=True)

    def show(self, name: str, done: int, total: int, detail: str = "") -> None:
        if name not in self._tasks:
            self._tasks[name] = self._progress.add_task(name, completed=done, total=total, detail=detail)
        self._progress.update(self._tasks[name], completed=done, total=total, detail=detail)
        step = done * LINES_PER_BAR // max(total, 1)
        if not self._progress.console.is_terminal and step > self._printed.get(name, 0):
            self._printed[name] = step
            left = self._progress.tasks[self._tasks[name]].time_remaining
            self.say(
                ", ".join(filter(None, [f"{name}: {done}/{total}", detail, left and f"{left:.0f} s left"]))
            )


@contextmanager
def progress_bars(*, quiet: bool = False) -> Iterator[Bars]:
    console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
    )
    with Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        speed_estimate_period=600,
        refresh_per_second=2,
    ) as progress:
        yield Bars(progress)
