"""The columns of a label table that say which images belong together."""

import re
from collections import Counter, defaultdict
from functools import cache

import numpy as np

from cdfsl_bench.data.layouts.listing import Listed, class_name
from cdfsl_bench.data.layouts.table import LabelRow, without_point
from cdfsl_bench.records.errors import InputError

# The kind of group that each word stands for. One person is called by many words, and gets one name.
_KINDS = {
    **dict.fromkeys(
        ("group", "patient", "subject", "participant", "case", "person", "individual"), "patient"
    ),
    **dict.fromkeys(("slide", "wsi"), "slide"),
    **dict.fromkeys(("clip", "video"), "clip"),
    **{word: word for word in ("lesion", "study", "series", "scan", "specimen", "sequence", "session")},
}
_ID = r"(?:instance)?(?:id|uid|uuid|no|nr|num|number|name|code|barcode)"
_GROUP_COLUMN = re.compile(rf"(?P<word>{'|'.join(_KINDS)}){_ID}?|.+group")
# A column such as `age_group` sorts people into bands.
_BANDS = re.compile(r"(age|blood|risk|size|weight|ethnic|treatment|control|class|label)group")
_ID_COLUMN = re.compile(r".*id")
_NO_ID = re.compile(
    r".*(valid|grid|solid|fluid|liquid|acid|hybrid|thyroid|paid)|(annotat|label|rater|reader).*"
)
_IGNORED = "ignore"

# A column follows the classes if this many of its values, and this share of them, keep to one class.
_LEAST_VALUES = 3
_LEAST_SHARE = 0.8


@cache
def kind_of(column: str) -> str:
    """The kind of group that a column holds by its name, or ""."""
    found = _GROUP_COLUMN.fullmatch(column)
    if not found or column.startswith(_IGNORED) or _BANDS.fullmatch(column):
        return ""
    return _KINDS[found["word"]] if found["word"] else column


def is_identifier(column: str) -> bool:
    """Whether a group column cannot be the name of a class, as `person` can."""
    return bool(kind_of(column)) and (column in ("group", "patient") or column not in _KINDS)


def groups_in(row: LabelRow) -> tuple[str, ...]:
    """A name from each group column that the row fills, such as "patient:p3"."""
    names = []
    for column, kind in _name_starts(tuple(row.cells)):
        if value := row.get(column):
            names.append(f"{kind}:{_one_spelling(value)}")
    return tuple(names)


def _one_spelling(value: str) -> str:
    """`P3` and `p3` are one patient, and so are `007` and the `7` that a spreadsheet makes of it."""
    text = without_point(class_name(value).casefold())
    return (text.lstrip("0") or "0") if text.isdecimal() else text


@cache
def _name_starts(columns: tuple[str, ...]) -> list[tuple[str, str]]:
    """Patient 1 and case 1 of one table are not the same, so only one column of a kind takes the kind's name."""
    starts: dict[str, str] = {}
    for column in sorted(
        filter(kind_of, columns), key=lambda each: (not each.startswith(kind_of(each)), each)
    ):
        starts[column] = column if kind_of(column) in starts.values() else kind_of(column)
    return list(starts.items())


def refuse_possible_groups(name: str, rows: list[tuple[LabelRow, Listed]], used: set[str | None]) -> None:
    """Stop at a column that may hold groups beyond the known ones. `used` are the columns with another job."""
    columns = dict.fromkeys(column for row, _ in rows for column in row.cells)
    for column in columns:
        if not column or column in used or kind_of(column) or column.startswith(_IGNORED):
            continue
        by_value = defaultdict(list)
        for row, entry in rows:
            if value := row.get(column):
                by_value[value].append(entry)
        if reason := _why_a_group(column, list(by_value.values())):
            raise InputError(
                f'the column "{column}" of {name} may say which images belong together: {reason}. If images with one '
                f'value share a patient, clip or the like, rename it to "{column}_group". If not, rename it to '
                f'"{_IGNORED}_{column}", or remove it.'
            )


def _why_a_group(column: str, by_value: list[list[Listed]]) -> str:
    # For each value, the class of each known group or lone image that has it.
    labels = [
        list({entry.groups[:1] or entry.path: entry.label for entry in each}.values()) for each in by_value
    ]
    repeated = [each for each in labels if len(each) > 1]
    sizes = Counter(label for each in labels for label in each)
    in_one_class = sum(len(set(each)) == 1 for each in repeated)
    restates_classes = len(labels) <= len(sizes) and in_one_class == len(repeated)
    if len(labels) < 2 or not repeated or restates_classes:
        return ""
    if _ID_COLUMN.fullmatch(column) and not _NO_ID.fullmatch(column):
        return "it is named like an identifier, and its values repeat"
    shares = np.array(list(sizes.values())) / sizes.total()
    by_chance = sum(np.sum(shares ** len(each)) for each in repeated)
    if in_one_class - by_chance >= max(_LEAST_VALUES, _LEAST_SHARE * (len(repeated) - by_chance)):
        return "its values repeat, and each keeps to one class"
    return ""
