"""Groups from a table that lies beside the labels, such as a list of each image's patient."""

from collections import defaultdict
from dataclasses import replace

from cdfsl_bench.data.layouts.groupcolumns import group_columns
from cdfsl_bench.data.layouts.labelled import with_groups
from cdfsl_bench.data.layouts.listing import Listed, Listing
from cdfsl_bench.data.layouts.place import Place
from cdfsl_bench.records.errors import InputError


def with_side_tables(listing: Listing, place: Place) -> Listing:
    """The listing, with what the tree's other tables say of its images' groups."""
    if place.pattern and "group" in place.pattern.fields:
        return listing
    rows, any_copy = defaultdict[str, list[Listed]](list), bool(listing.benchmark)
    for table in (each for each in place.tables.all if each.name not in listing.files):
        states_groups = bool(group_columns(table, place.columns.group))
        try:
            for row, said in with_groups(table, place.columns) if states_groups or not any_copy else ():
                if row.get(table.file) and (said.groups or said.cells):
                    rows[place.finder.find(row.get(table.file), table.name, (table.split,), any_copy)].append(
                        said
                    )
        except InputError:
            if states_groups:
                raise
    entries = list(listing.entries)
    for at, entry in enumerate(entries):
        for said in rows.get(entry.path, ()):
            entry = entry._replace(
                groups=tuple(dict.fromkeys(entry.groups + said.groups)), cells=entry.cells + said.cells
            )
        entries[at] = entry
    return replace(listing, entries=entries)
