"""What passes between the driver and a worker. Tune's own config and results hold only what loggers should show."""

import pickle
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from cdfsl_bench.cache import Workdir
from cdfsl_bench.sweep.running.placement import Share

# The key of a config that names its order's file, and that of a result that holds its reply.
ORDER, REPLY = "order", "reply"
SECONDS_BETWEEN_SIGNS = 0.5


@dataclass(frozen=True)
class Order:
    """Run the method `task` of `Tasks` with the arguments."""

    name: str
    task: str
    arguments: tuple[Any, ...]
    sweep: str
    workdir: Workdir
    share: Share
    memory_gb: float | None

    def save(self, file: Path) -> None:
        file.write_bytes(pickle.dumps(self))

    @classmethod
    def load(cls, file: Path) -> Self:
        return pickle.loads(file.read_bytes())


@dataclass(frozen=True)
class Reply:
    value: Any = None
    error: str | None = None
    # The error is that the weights or features became NaN, which the job's settings are to blame for.
    diverged: bool = False
    # An error that ends the whole sweep.
    fatal: OSError | None = None
    node: str | None = None
    seconds: float | None = None


class Progress:
    """A file beside an order, which changes for as long as the job gets on. It holds the steps trained."""

    def __init__(self, order: Path) -> None:
        self.file = order.with_suffix(".progress")
        self._written, self._steps = 0.0, 0

    def show(self, steps: int | None = None) -> None:
        self._steps = self._steps if steps is None else steps
        if time.monotonic() - self._written > SECONDS_BETWEEN_SIGNS:
            self._written = time.monotonic()
            self.file.write_text(f"{self._steps} {time.time()}")

    def read(self) -> str:
        try:
            return self.file.read_text()
        except FileNotFoundError:
            return ""
