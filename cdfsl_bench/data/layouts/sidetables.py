"""Groups from a table that lies beside the labels, such as a list of each image's patient."""

from collections import defaultdict
from dataclasses import replace

from cdfsl_bench.data.files import Tree
from cdfsl_bench.data.layouts.groupcolumns import groups_in, kind_of
from cdfsl_bench.data.layouts.jsontable import LINES_SUFFIXES, lines_table
from cdfsl_bench.data.layouts.labelfiles import TABLE_SUFFIXES, readings_of
from cdfsl_bench.data.layouts.listing import Listing
from cdfsl_bench.data.layouts.parquettable import parquet_table
from cdfsl_bench.data.layouts.place import Place
from cdfsl_bench.data.layouts.table import LabelTable
from cdfsl_bench.records.errors import InputError


def with_side_groups(listing: Listing, place: Place) -> Listing:
    """The listing, with the groups that the tree's other tables give its images."""
    tree, finder = place.tree, place.finder
    names = [name for name in place.loose_files(TABLE_SUFFIXES) if name not in listing.tables]
    stated: dict[str, list[str]] = defaultdict(list)
    for table in filter(None, (_group_table(tree, name) for name in names)):
        file = table.file_column
        for row in table.rows():
            if row.get(file):
                stated[finder.find(row.get(file), table.name, hints=(table.split,))] += groups_in(row)
    if not stated:
        return listing
    entries = [
        entry._replace(groups=tuple(dict.fromkeys([*entry.groups, *stated.get(entry.path, ())])))
        for entry in listing.entries
    ]
    return replace(listing, entries=entries)


def _group_table(tree: Tree, name: str) -> LabelTable | None:
    try:
        if name.lower().endswith(LINES_SUFFIXES):
            tables = [lines_table(tree, name)]
        elif name.lower().endswith(".parquet"):
            tables = [parquet_table(tree, name)]
        else:
            tables = [reading.table() for readings in readings_of(tree, name) for reading in readings]
    except InputError:
        return None  # It is no table about images.
    return next((table for table in tables if any(map(kind_of, table.columns))), None)
