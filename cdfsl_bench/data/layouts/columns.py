"""Which columns of a table hold the files and the classes: as the user says, as they are called, or as they look."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from cdfsl_bench.data.layouts.groupcolumns import kind_of
from cdfsl_bench.data.layouts.listing import UnclearError
from cdfsl_bench.data.layouts.paths import Finder
from cdfsl_bench.data.layouts.table import DRAWN_COLUMN, FILE_COLUMNS, LABEL_COLUMNS, LabelTable
from cdfsl_bench.records.errors import InputError

# As `fine_label` and `ClassId` do, and `labeler` and `label_confidence` do not.
SAYS_LABEL = re.compile("(label|class)(s|es|id|name)?$")
_ROWS_TRIED = 20


@dataclass(frozen=True)
class Columns:
    """Each is the column that the user named, or empty."""

    finder: Finder
    file: str
    label: str
    group: str

    def with_file(self, table: LabelTable) -> LabelTable:
        """Where no column has a usual name, or that one names no images, the only one that does."""
        if self.file:
            return replace(table, file=table.column(self.file) or "")
        usual, rows = table.column(*FILE_COLUMNS) or "", []
        with suppress(InputError):  # It is reported when the table is read.
            rows = list(islice(table.rows(), _ROWS_TRIED))

        def names_images(column: str) -> bool:
            found = {row.get(column) for row in rows if self.finder.has(row.get(column), table.name)}
            # Where the title is an image's name too, the table has no header.
            return 2 * len(found) > len(rows) and not self.finder.has(table.title_of(column), table.name)

        if usual and names_images(usual):
            return replace(table, file=usual)
        found = list(filter(names_images, table.columns))
        return replace(table, file=found[0] if len(found) == 1 else usual)

    def with_label(self, table: LabelTable) -> LabelTable:
        if self.label:
            return replace(table, label=table.column(self.label) or "")
        present = [name for name in LABEL_COLUMNS if table.column(name)]
        if len(present) > 1 and present[0] != "label":
            raise UnclearError(
                f'{table.name} has the columns "{present[0]}" and "{present[1]}", and either may hold the classes.',
                [{"label_column": table.title_of(column)} for column in present],
            )
        return replace(table, label=present[0]) if present else table

    def guess_label(self, table: LabelTable, *, by_name_only: bool = False) -> str:
        """In a table that is there to hold labels: the one column whose name says so, or the only other one."""
        others = self._others(table)
        found = list(filter(SAYS_LABEL.search, others)) or ([] if by_name_only else others)
        is_clear = len(found) == 1 and not self.label and found[0] in self.repeating(table)
        return found[0] if is_clear else ""

    def which_label(self, table: LabelTable) -> UnclearError:
        return UnclearError(
            f"cannot tell which column of {table.title} holds the classes; it has {', '.join(table.titles[:20])}. "
            'Name it with --label-column, or add a column "label".',
            [{"label_column": table.title_of(column)} for column in self.repeating(table)],
        )

    def repeating(self, table: LabelTable) -> Iterator[str]:
        """The columns with no other job that divide the rows, and so may hold classes or groups."""
        others = self._others(table)
        rows = list(table.rows()) if others else []
        return (column for column in others if 1 < len({row.get(column) for row in rows}) < len(rows))

    def _others(self, table: LabelTable) -> list[str]:
        used = ("", "split", DRAWN_COLUMN, table.file, table.label, self.group)
        return [
            each for each in table.columns if not (each in used or each.startswith("ignore") or kind_of(each))
        ]
