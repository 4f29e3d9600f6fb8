"""What every file of many images offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

from cdfsl_bench.data.files import UnreadableError
from cdfsl_bench.data.layouts.table import LabelTable
from cdfsl_bench.records.errors import InputError

# Between a pack's name and the number of one of its images, as in `train.parquet#17`.
SEPARATOR = "#"


class Pack(ABC):
    """`name` is the file's within its tree. Opening one reads only its index."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name

    @abstractmethod
    def table(self) -> LabelTable | None:
        """A row for each image, or None if the file holds no images."""

    @abstractmethod
    def contents(self, numbers: Sequence[int]) -> Iterator[bytes | UnreadableError]:
        """These images as files, in ascending order, with only a few in memory at once."""

    def file_of(self, number: int) -> str:
        """As a table beside the pack would write it."""
        return f"{self.path.name}{SEPARATOR}{number}"

    def damaged(self, error: Exception) -> InputError:
        reason = (
            str(error).strip().splitlines()[0].rstrip(".:") if str(error).strip() else type(error).__name__
        )
        return InputError(f"{self.path} is damaged or cut short ({reason}). Download or copy it again.")
