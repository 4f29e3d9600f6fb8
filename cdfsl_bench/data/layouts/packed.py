"""Parquet files, NumPy archives or WebDataset shards, as one set."""

import re
from collections import defaultdict

from cdfsl_bench.data.archives import TAR_SUFFIXES
from cdfsl_bench.data.files import check_file_count
from cdfsl_bench.data.layouts.labelled import read_labelled
from cdfsl_bench.data.layouts.listing import Listing
from cdfsl_bench.data.layouts.place import Claim, Place
from cdfsl_bench.data.layouts.table import LabelTable
from cdfsl_bench.records.errors import InputError


def claim_packs(place: Place) -> Claim | None:
    return Claim(min(place.packs), lambda: _read(place)) if place.packs else None


def _read(place: Place) -> Listing:
    tables = list(place.packs.values())
    _refuse_several_sets(tables)
    # A shard that is damaged at its start looks like any other tar, and must not go missing unseen.
    if tables[0].layout == "WebDataset" and (others := place.loose_files(TAR_SUFFIXES)):
        raise InputError(
            f"{others[0]} lies among WebDataset shards, but is damaged or has no labels. Replace or move it."
        )
    listing = read_labelled(tables, place.finder)
    assert listing is not None
    check_file_count(len(listing.entries), place.tree.path)
    return listing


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
