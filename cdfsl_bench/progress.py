"""Progress on stderr: bars with the time left on a terminal, plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LINES = 15


class Bars:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._tasks: dict[str, TaskID] = {}
        # For each bar in a log: when its last line was printed, and the count on it.
        self._printed: dict[str, tuple[float, int]] = {}

    def say(self, message: str) -> None:
        self._progress.console.print(message, soft_wrap=True)

    def counter(self, name: str) -> Callable[[int, int], None]:
        """A function that is told how much is done, and of how much."""
        return partial(self.show, name)

    def show(self, name: str, done: int, total: int, detail: str = "") -> None:
        if name not in self._tasks:
            self._tasks[name] = self._progress.add_task(name, completed=done, total=total, detail=detail)
        self._progress.update(self._tasks[name], completed=done, total=total, detail=detail)
        when, printed = self._printed.setdefault(name, (time.monotonic(), 0))
        due = done == total or time.monotonic() - when > SECONDS_BETWEEN_LINES
        if due and done != printed and not self._progress.console.is_terminal:
            self._printed[name] = time.monotonic(), done
            left = self._progress.tasks[self._tasks[name]].time_remaining
            self.say(
                ", ".join(
                    filter(None, [f"{name}: {done}/{total}", detail, f"{left:.0f} s left" if left else ""])
                )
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


def advancing(progress: Callable[[int, int], object], total: int) -> Callable[[int], object]:
    """A function that is told how much more is done, and tells `progress` the sum."""
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(done, total)

    return advance
