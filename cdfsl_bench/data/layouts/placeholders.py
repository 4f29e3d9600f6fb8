"""What competitions write where the labels of their test images are withheld."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from cdfsl_bench.data.layouts.table import LabelTable

_SUBMISSION = re.compile(r"submission|(sample|example).?sub(mit)?$|^submit", re.IGNORECASE)
_NO_CLASS = re.compile(
    r"|-1|\?|none|all|data|dummy|test.*|unknown.*|unlabell?ed.*|unclassified|no.?(label|class)", re.IGNORECASE
)
_FEWEST_ROWS = 3


def is_submission(name: str) -> bool:
    return _SUBMISSION.search(PurePosixPath(name).stem) is not None


def repeated_label(table: LabelTable) -> str | None:
    """The label in every row of a table that may be a test list, unless the images' folders bear it out."""
    if table.benchmark or table.split in ("train", "val") or table.describes_its_folder:
        return None
    labels: list[str] = []
    for row in table.rows():
        labels.append(row.get(table.label))
        if labels[-1] != labels[0] or labels[0] in PurePosixPath(row.get(table.file)).parent.parts:
            return None
    return labels[0] if len(labels) >= _FEWEST_ROWS or set(labels) == {""} else None


def is_placeholder(label: str, classes: Collection[str]) -> bool:
    """Whether a label that all test images share is a stand-in, given the classes that are known elsewhere."""
    return len(classes) > 1 and (
        label in classes or label in ("0", "0.5") or bool(_NO_CLASS.fullmatch(label))
    )
