"""Parquet files, NumPy archives or WebDataset shards, as one set."""

import re
from collections import defaultdict
from dataclasses import replace

from cdfsl_bench.data.files import TAR_SUFFIXES, check_file_count
from cdfsl_bench.data.layouts.labelled import read_labelled, with_label
from cdfsl_bench.data.layouts.listing import Listing
from cdfsl_bench.data.layouts.packs.webdataset import NAME_COLUMN
from cdfsl_bench.data.layouts.place import Place
from cdfsl_bench.data.layouts.table import LabelTable
from cdfsl_bench.records.errors import InputError


def read_packs(place: Place) -> Listing | None:
    if not (tables := list(place.packs.values())):
        return None
    _refuse_several_sets(tables)
    # A shard that is damaged at its start looks like any other tar, and must not go missing unseen.
    if tables[0].layout == "WebDataset" and (others := place.loose_files(TAR_SUFFIXES)):
        raise InputError(
            f"{others[0]} lies among WebDataset shards, but is damaged or has no labels. Replace or move it."
        )
    if place.columns.label:
        tables = list(map(place.columns.with_label, tables))
    elif tables[0].layout == "WebDataset":
        tables = _named_where_possible([table.in_memory() for table in tables])
    label = with_label(min(tables, key=lambda each: each.split == "test"), place.columns).label
    listing = read_labelled([replace(table, label=table.label or label) for table in tables], place)
    check_file_count(len(listing.entries), place.tree.path)
    return listing


def _named_where_possible(shards: list[LabelTable]) -> list[LabelTable]:
    """A label in a sample's JSON is used in place of its `.cls` only if it is another name for the same class."""
    pairs = {(row.get("label"), row.get(NAME_COLUMN)) for shard in shards for row in shard.rows()}
    labels, names = ({pair[at] for pair in pairs} for at in range(2))
    are_names = len(pairs) == len(labels) == len(names) and all(
        bool(label) == bool(name) for label, name in pairs
    )
    return [replace(shard, label=NAME_COLUMN) for shard in shards] if are_names else shards


def _refuse_several_sets(tables: list[LabelTable]) -> None:
    """The shards of one split are of one kind and lie in one folder. A repository may hold several versions."""
    by_split = defaultdict(list)
    for table in tables:
        by_split[table.split].append(table)
    for table in tables:
        first = by_split[table.split][0]
        apart = table.name.rpartition("/")[0] != first.name.rpartition("/")[0]
        whole = (
            table is not first and table.layout == "NumPy arrays" and _stem(table.name) != _stem(first.name)
        )
        if apart or whole or table.layout != tables[0].layout:
            other = first if table is not first else tables[0]
            raise InputError(
                f"{other.name} and {table.name} look like two data sets. Point at the file or folder to use."
            )


def _stem(name: str) -> str:
    """Without a shard's number, which `pathmnist_224.npz` does not have."""
    return re.sub(r"(?<=[-_])(0\d*|\d)(?=[-_.])", "", name)
