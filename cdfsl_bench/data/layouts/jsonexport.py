"""One JSON file of labels: CoOp's splits, a file list, Label Studio's export or plain records."""

from cdfsl_bench.data.layouts.classfolders import JSON_LABELS, has_class_folders, why_no_classes
from cdfsl_bench.data.layouts.coop import read_coop
from cdfsl_bench.data.layouts.filelist import read_filelists
from cdfsl_bench.data.layouts.jsontable import parse_json
from cdfsl_bench.data.layouts.labelfiles import open_records
from cdfsl_bench.data.layouts.labeltables import read_tables
from cdfsl_bench.data.layouts.listing import Listing
from cdfsl_bench.data.layouts.place import Claim, Place
from cdfsl_bench.data.layouts.table import read_text
from cdfsl_bench.records.errors import InputError


def claim_json(place: Place) -> Claim | None:
    """Downloads hold all sorts of JSON, so unasked, only a lone file that is named for labels counts."""
    names = place.loose_files((".json",))
    if place.chosen:
        return Claim(names[0], lambda: _read(place, names[0])) if names else None
    names = list(filter(JSON_LABELS.fullmatch, names))
    if len(names) != 1 or not place.tree.images or has_class_folders(place):
        return None

    def read() -> Listing:
        try:
            return _read(place, names[0])
        except InputError as error:
            raise InputError(f"{why_no_classes(place)}\n{error}") from None

    return Claim(names[0], read, is_sure=False)


def _read(place: Place, name: str) -> Listing:
    content = parse_json(read_text(place.tree, name), name)
    if content and isinstance(content, list):
        return read_tables([open_records(name, content)], place.finder)
    return read_coop(name, content, place.finder) or read_filelists(place.tree, [name], place.finder)
