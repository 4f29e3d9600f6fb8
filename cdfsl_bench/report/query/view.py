"""What a reader asks of the store. The command line, the page, its downloads and the API all say it this way."""

from collections.abc import Sequence
from dataclasses import dataclass

# Stands for the whole store wherever a sweep is named. No sweep's name has an @.
ALL = "@all"
# As a shape: 5-way 5-shot, or else the smallest. As a sort: the average, or else the first column.
USUAL = "usual"


@dataclass(frozen=True)
class View:
    """A filter that is empty lets everything through. Baselines are looked up among all rows, shown or not."""

    # Each is `name` or `name@run`. None means the sweep that last changed, and `ALL` every stored result once.
    sweeps: Sequence[str] = ()
    # Of the whole store: one set of episodes, by its key.
    episodes: str | None = None
    # Ways and shots, such as 5x1.
    shape: str | None = None
    # Rows by name, label or key.
    methods: Sequence[str] = ()
    datasets: Sequence[str] = ()
    entry_ids: Sequence[int] | None = None
    against: str | None = None
    # `method`, `average` or `data:NAME`. Without one, rows keep the order of `methods` or of their sweep.
    sort: str | None = None
    ascending: bool = False
    # Limits: the best rows under each heading, whose tie groups do not depend on the rest, and the newest results.
    best: int | None = None
    newest: int | None = None

    @property
    def whole_store(self) -> bool:
        return ALL in self.sweeps or self.episodes is not None
