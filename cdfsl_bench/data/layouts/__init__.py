"""A small reader for each way that data sets are laid out. Each says whether a tree is its own, and one must."""

from collections.abc import Callable

from cdfsl_bench.data.files import Tree
from cdfsl_bench.data.layouts.classfolders import claim_folders, why_no_classes
from cdfsl_bench.data.layouts.filelist import claim_filelists
from cdfsl_bench.data.layouts.jsonexport import claim_json
from cdfsl_bench.data.layouts.labeltables import claim_tables, claim_workbooks
from cdfsl_bench.data.layouts.listing import Listing
from cdfsl_bench.data.layouts.packed import claim_packs
from cdfsl_bench.data.layouts.place import Claim, Place
from cdfsl_bench.data.layouts.sidetables import with_side_groups
from cdfsl_bench.data.layouts.textlist import claim_text_lists
from cdfsl_bench.data.layouts.tinyimagenet import claim_tiny_imagenet
from cdfsl_bench.records.errors import InputError

# Those of label files, which win over the folders that their images lie in.
LABEL_READERS: tuple[Callable[[Place], Claim | None], ...] = (
    claim_tables,
    claim_workbooks,
    claim_filelists,
    claim_tiny_imagenet,
    claim_json,
    claim_text_lists,
)


def read_layout(tree: Tree, chosen: str | None, reroot: str | None, every_split: bool) -> Listing:
    """Read the file that the user chose, or else whatever layout the tree has."""
    place = Place(tree, chosen, reroot, every_split)
    labelling = [claim for reader in LABEL_READERS if (claim := reader(place))]
    labelling = [claim for claim in labelling if claim.is_sure] or labelling
    others = [claim_packs(place)] if labelling else [claim_folders(place), claim_packs(place)]
    claims = [*labelling, *filter(None, others)]
    if not claims:
        raise _no_set_in(place)
    listing = _read_the_one(claims, place)
    if not listing.entries:
        raise InputError(f"the {listing.layout} in {tree.path / (chosen or '')} lists no images to use.")
    # A benchmark set's reader knows which of its files matter.
    if chosen or listing.benchmark:
        return listing
    return with_side_groups(_note_unlisted(listing, tree) if labelling else listing, place)


def _read_the_one(claims: list[Claim], place: Place) -> Listing:
    """Two claims are an error, unless they say the same of every image."""
    if len(claims) == 1:
        return claims[0].read()
    try:
        listings = [claim.read() for claim in claims]
    except InputError:
        listings = []
    if len({frozenset(listing.entries) for listing in listings}) != 1:
        raise InputError(
            f"{place.tree.path} can be read by {' or by '.join(claim.evidence for claim in claims)}, which differ. "
            "Point at the one to use, or move the other away."
        )
    return listings[0]


def _no_set_in(place: Place) -> InputError:
    if place.chosen:
        return InputError(
            f'{place.chosen} holds no images with labels. It needs arrays such as "images" and "labels", or '
            '"train_images" and "train_labels".'
        )
    return why_no_classes(place)


def _note_unlisted(listing: Listing, tree: Tree) -> Listing:
    unlisted = set(tree.images) - {entry.path for entry in (*listing.entries, *listing.unlabelled)}
    if not unlisted or listing.layout == "class folders":
        return listing
    source = "the CSV" if "CSV" in listing.layout else "the label file"
    return listing.noting(
        f"left out {len(unlisted):,} image(s) that {source} does not list, such as {min(unlisted)}"
    )
