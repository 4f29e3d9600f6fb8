"""The columns whose names say that they hold groups. They need no test: one patient's images may differ to the eye."""

import re
from functools import cache

from cdfsl_bench.data.layouts.listing import class_name
from cdfsl_bench.data.layouts.table import LabelTable, without_point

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
# As `anon_patient_id`, `Patienten-ID` and `id_du_patient` do.
_SAYS_PATIENT = re.compile(rf".*patient.{{0,2}}{_ID}|{_ID}.{{0,3}}patient")
# A column such as `age_group` sorts people into bands.
_NO_GROUP = re.compile(r"(age|blood|risk|size|weight|ethnic|treatment|control|class|label)group|ignore.*")


@cache
def kind_of(column: str) -> str:
    """The kind of group that a column holds by its name, or ""."""
    if _SAYS_PATIENT.fullmatch(column) and not column.startswith("ignore"):
        return "patient"
    found = _GROUP_COLUMN.fullmatch(column)
    if not found or _NO_GROUP.fullmatch(column):
        return ""
    return _KINDS[found["word"]] if found["word"] else column


def is_identifier(column: str) -> bool:
    """Whether a group column cannot be the name of a class, as `person` can."""
    return bool(kind_of(column)) and (column in ("group", "patient") or column not in _KINDS)


def group_columns(table: LabelTable, said: str) -> dict[str, str]:
    """Each with its kind. Patient 1 and case 1 are not the same, so only one column gets a kind's name."""
    if said:
        return {said: kind_of(said) or "patient"} if table.column(said) else {}
    kinds: dict[str, str] = {}
    named = [each for each in table.columns if kind_of(each) and table.column(each) != table.label]
    for column in sorted(named, key=lambda each: (not each.startswith(kind_of(each)), each)):
        kinds[column] = column if kind_of(column) in kinds.values() else kind_of(column)
    return kinds


def group_name(kind: str, value: str) -> str:
    """`P3` and `p3` are one patient, and so are `007` and the `7` that a spreadsheet makes of it."""
    text = without_point(class_name(value).casefold())
    return f"{kind}:{(text.lstrip('0') or '0') if text.isdecimal() else text}"
