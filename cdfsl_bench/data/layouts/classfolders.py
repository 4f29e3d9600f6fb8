"""Class folders, where no label file claims the images in them."""

import re
from contextlib import suppress

from cdfsl_bench.data.files import SPREADSHEETS, UNREAD_SUFFIXES
from cdfsl_bench.data.layouts.labelfiles import is_named_for_labels
from cdfsl_bench.data.layouts.listing import Listing, NoClassesError, UnclearError, are_numbered
from cdfsl_bench.data.layouts.place import Place
from cdfsl_bench.data.layouts.proposals import possible_patterns
from cdfsl_bench.records.errors import InputError

# As CoOp, Label Studio and people name a JSON file of labels.
JSON_LABELS = re.compile(
    r"(.*/)?(split_zhou_.*|project-\d+-at-.*|export|labels|metadata)\.json", re.IGNORECASE
)


def read_class_folders(place: Place) -> Listing | None:
    if place.chosen or not isinstance(listing := place.folders, Listing) or _are_batches(place):
        return None
    for name in filter(is_named_for_labels, place.loose_files(SPREADSHEETS)):
        problem = f"{_save_as_csv(name)} Or the folders are the classes."
        raise UnclearError(problem, possible_patterns(place.photos))
    passed_over = [*(each.name for each in place.tables.all), *place.tables.reasons, *_json_files(place)]
    return listing.noting(*(f"labels come from the folders, not from {name}" for name in passed_over[:1]))


def has_class_folders(place: Place) -> bool:
    return isinstance(place.folders, Listing) and not _are_batches(place)


def why_no_classes(place: Place) -> InputError:
    if place.chosen:
        return InputError(
            f'{place.chosen} holds no images with labels. It needs arrays such as "images" and "labels", or '
            '"train_images" and "train_labels".'
        )
    error = place.folders
    if isinstance(error, Listing):
        classes = sorted({entry.label for entry in error.entries})
        error = InputError(f"{', '.join(classes[:3])} in {place.tree.path} look like batches, not classes.")
    questions = _questions(place)
    reasons = [error, *questions, *place.tables.reasons.values(), *map(_save_as_csv, _unread(place)[:1])]
    choices = [*(choice for each in questions for choice in each.choices), *possible_patterns(place.photos)]
    kind = NoClassesError if isinstance(error, NoClassesError) and len(reasons) == 1 else UnclearError
    return kind("\n".join(map(str, reasons)), choices)


def _are_batches(place: Place) -> bool:
    """Whether the folders may only cut the images into numbered parts, beside a file that may hold their labels."""
    labels = {entry.label for entry in place.folders.entries} if isinstance(place.folders, Listing) else set()
    if not are_numbered(labels) or re.search("class|label", min(labels).lower()):
        return False
    unopened = [name for name in place.tables.reasons if "metadata" in name.lower()]
    return bool(
        unopened or _unread(place) or _json_files(place) or any(each.choices for each in _questions(place))
    )


def _questions(place: Place) -> list[UnclearError]:
    questions = []
    for table in place.tables.all:
        with suppress(InputError):
            questions.append(place.columns.which_label(table))
    return questions


def _json_files(place: Place) -> list[str]:
    return list(filter(JSON_LABELS.fullmatch, place.loose_files((".json",))))


def _unread(place: Place) -> list[str]:
    others = place.loose_files((*UNREAD_SUFFIXES, ".txt", ".json", ".npz"))
    return [
        name
        for name in others
        if name.lower().endswith(SPREADSHEETS) or is_named_for_labels(name) or "annot" in name.lower()
    ]


def _save_as_csv(name: str) -> str:
    return f'{name} may hold labels in a form that we do not read. Save it as a CSV of "file" and "label".'
