"""What the user says that a path means, as in `**/{label}/SOB/*/{group}/*/*.png`."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from cdfsl_bench.data.layouts.classnames import listing_of
from cdfsl_bench.data.layouts.groupcolumns import group_name
from cdfsl_bench.data.layouts.listing import Listed, Listing, class_name, split_within
from cdfsl_bench.records.errors import InputError

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*"}
_FIELD = re.compile(r"\{(label|group|split)(\*\*)?\}")
_SPECIAL = re.compile(r"(\*\*/|\*\*|\*|\{[^{}/]*\})")
_MOST_SPECIAL = 16


class Pattern:
    def __init__(self, text: str) -> None:
        self.text, self.fields = text, list[str]()
        parts = _SPECIAL.split(
            unicodedata.normalize("NFC", text.strip()).replace("\\", "/").removeprefix("./")
        )
        if len(parts) // 2 > _MOST_SPECIAL:
            raise InputError(f"the pattern has more than the limit of {_MOST_SPECIAL} stars and fields.")
        self._regex = re.compile("".join(map(self._translate, parts)), re.IGNORECASE | re.DOTALL)

    def _translate(self, part: str) -> str:
        if field := _FIELD.fullmatch(part):
            self.fields.append(field[1])
            return "(.+)" if field[2] else "([^/]+)"
        if part.startswith("{") and part.endswith("}"):
            raise InputError(f"the pattern has no field {part}. Use {{label}}, {{group}} or {{split}}.")
        return _WILDCARDS.get(part) or re.escape(part)

    def read(self, entry: Listed) -> Listed | None:
        """The entry with what its path says, or None if that does not match."""
        found = self._regex.fullmatch(unicodedata.normalize("NFC", entry.named or entry.path))
        if not found:
            return None
        values = defaultdict(list)
        for field, value in zip(self.fields, found.groups(), strict=True):
            values[field].append(value)
        label, group, split = ("/".join(values[field]) for field in ("label", "group", "split"))
        if split and not split_within(split):
            return None
        if group:
            entry = entry._replace(groups=(group_name("patient", group),), cells=())
        return entry._replace(
            label=class_name(label) or entry.label, split=split_within(split) or entry.split
        )

    def apply(self, listing: Listing, place: Path) -> Listing:
        read = [self.read(entry) for entry in listing.entries]
        entries = list(filter(None, read))
        others = {entry.path for entry, found in zip(listing.entries, read, strict=True) if not found}
        if others and not entries:
            splits = " A {split} is train, val or test." * ("split" in self.fields)
            raise InputError(
                f'no image in {place} matches the pattern "{self.text}". It must match a whole path from there, '
                f'such as "{min(others)}". Start it with **/ to allow any folders first.{splits}'
            )
        if "label" in self.fields:
            labelled = listing_of(listing.layout, ((entry.path, entry) for entry in entries))
            listing, entries = listing.noting(*labelled.notes), labelled.entries
        return replace(listing, entries=entries).leaving_out(others, "image(s) that do not match the pattern")
