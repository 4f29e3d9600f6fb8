"""JSON files of labels: the lists of earlier few-shot codebases, CoOp's splits, Label Studio's export or records."""

import posixpath
from dataclasses import replace
from pathlib import PurePosixPath

from pydantic import BaseModel, ConfigDict, ValidationError

from cdfsl_bench.data.files import Tree
from cdfsl_bench.data.layouts.classfolders import JSON_LABELS, has_class_folders, why_no_classes
from cdfsl_bench.data.layouts.classnames import listing_of
from cdfsl_bench.data.layouts.coop import read_coop
from cdfsl_bench.data.layouts.jsontable import parse_json, records_table
from cdfsl_bench.data.layouts.labelfiles import best_reading, no_file_column
from cdfsl_bench.data.layouts.labelled import read_labelled, with_label
from cdfsl_bench.data.layouts.labelstudio import flattened
from cdfsl_bench.data.layouts.listing import Listed, Listing, UnclearError, class_name, split_within
from cdfsl_bench.data.layouts.place import Place
from cdfsl_bench.data.layouts.table import read_text
from cdfsl_bench.records.errors import InputError

LIST_NAMES = ("base.json", "val.json", "novel.json")


class _FileList(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)

    label_names: list[str] = []
    image_names: list[str]
    image_labels: list[int]


def read_filelists(place: Place) -> Listing | None:
    names = [name for name in place.loose_files((".json",)) if name.rpartition("/")[2].lower() in LIST_NAMES]
    # Alone among images, a val.json is more often some other tool's annotations.
    only_val = all(name.lower().endswith("val.json") for name in names)
    if place.chosen or not names or (only_val and place.tree.images and not place.data.reroot):
        return None
    if len({posixpath.dirname(name) for name in names}) > 1:
        raise place.choice_of_files(f"several folders hold file lists: {', '.join(names)}", names)
    return _read_lists(names, place)


def read_json(place: Place) -> Listing | None:
    """Downloads hold all sorts of JSON, so unasked, only a lone file that is named for labels counts."""
    names = [name for name in place.loose_files((".json",)) if place.chosen or JSON_LABELS.fullmatch(name)]
    if len(names) != 1 or not (place.chosen or (place.tree.images and not has_class_folders(place))):
        return None
    try:
        return replace(_read_one(names[0], place), files=(names[0],))
    except InputError as error:
        if place.chosen or isinstance(error, UnclearError):
            raise
        raise InputError(f"{why_no_classes(place)}\n{error}") from None


def _read_one(name: str, place: Place) -> Listing:
    content = parse_json(read_text(place.tree, name), name)
    if not (content and isinstance(content, list)):
        return read_coop(name, content, place.finder) or _read_lists([name], place)
    table = best_reading([records_table(name, flattened(content))], place.columns, expected=True)
    if table is None:
        raise InputError(no_file_column(name))
    return read_labelled([with_label(table, place.columns)], place)


def _read_lists(names: list[str], place: Place) -> Listing:
    placed = []
    for name in names:
        content = _parse(place.tree, name)
        split = split_within(PurePosixPath(name).stem)
        paths = [place.finder.find(path, name) for path in content.image_names]
        # Each list may count its labels from 0, so bare numbers are kept apart by their split.
        classes = _name_classes(content, paths, prefix=f"{split}-" if len(names) > 1 else "")
        placed += [
            (f"{name}, image {number}", Listed(path, class_name(classes[label]), split))
            for number, (path, label) in enumerate(zip(paths, content.image_labels, strict=True), 1)
        ]
    return replace(listing_of("JSON file list", placed), files=tuple(names))


def _parse(tree: Tree, name: str) -> _FileList:
    try:
        content = _FileList.model_validate(parse_json(read_text(tree, name), name))
    except ValidationError as error:
        detail = error.errors()[0]
        where = ".".join(map(str, detail["loc"]))
        problem = f"{where}: {detail['msg'].lower()}" if where else "it holds no keys"
        raise InputError(
            f'{name} is not a file list ({problem}). It needs "image_names", a list of paths, and '
            '"image_labels", a list of whole numbers.'
        ) from None
    if len(content.image_names) != len(content.image_labels):
        raise InputError(
            f"{name} has {len(content.image_names):,} image_names and {len(content.image_labels):,} "
            "image_labels. Give each image one label."
        )
    return content


def _name_classes(content: _FileList, paths: list[str], prefix: str) -> dict[int, str]:
    """A distinct name for each label: from the images' folders, `label_names` or the number itself.

    Labels are not always positions in `label_names`, so folders come first where it lists them.
    """
    labels, listed = set(content.image_labels), content.label_names
    pairs = {
        (label, posixpath.basename(posixpath.dirname(path)))
        for label, path in zip(content.image_labels, paths, strict=True)
    }
    by_folder = dict(pairs) if len(pairs) == len(labels) else {}
    by_position = {label: listed[label] for label in labels if 0 <= label < len(listed)}
    folders_listed = set(by_folder.values()) <= set(listed)
    for naming in (by_folder, by_position) if folders_listed else (by_position, by_folder):
        if len(set(map(class_name, naming.values())) - {""}) == len(labels):
            return naming
    return {label: f"{prefix}{label}" for label in labels}
