"""A small reader for each way that data sets are laid out, and the choice between them."""

from cdfsl_bench.data.files import Tree
from cdfsl_bench.data.layouts.folders import read_folders
from cdfsl_bench.data.layouts.listing import Listing


def read_layout(tree: Tree, chosen: str | None, reroot: str | None) -> Listing:
    return read_folders(tree)
