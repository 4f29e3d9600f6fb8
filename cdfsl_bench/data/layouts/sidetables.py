"""Groups from a table that lies beside the labels, such as a list of each image's patient."""

from collections import defaultdict
from dataclasses import replace
from functools import reduce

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
    return replace(
        listing, entries=[reduce(_joined, rows.get(each.path, ()), each) for each in listing.entries]
    )


def _joined(entry: Listed, said: Listed) -> Listed:
    groups = tuple(dict.fromkeys(entry.groups + said.groups))
    return entry._replace(groups=groups, cells=entry.cells + said.cells)
