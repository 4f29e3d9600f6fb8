"""What a text tower calls a set's classes: as the user says, as the benchmark's field does, or as they read."""

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path

from cdfsl_bench.data.files import Folder
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.layouts.listing import are_numbered, class_name
from cdfsl_bench.data.layouts.table import LABEL_COLUMNS, column_name, read_text, without_point
from cdfsl_bench.data.standard_names import standard_prompts
from cdfsl_bench.data.standards import Standard
from cdfsl_bench.records.base import suggest
from cdfsl_bench.records.data import Data, Prompts
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.text import parse_yaml, some

TEMPLATE = "a photo of a {}."
MOST_BYTES = 4 * 2**20


def name_classes(data: Data, classes: Collection[str], standard: Standard | None) -> Prompts:
    """A class that nothing names, and whose own name says nothing, is left out."""
    usual = standard_prompts(standard, classes) if standard else Prompts(names={}, templates=(TEMPLATE,))
    own = {} if are_numbered(classes) else {label: readable(label) for label in classes}
    names = {label: name for label, name in own.items() if _has_a_word(name)} | usual.names
    names |= _given_names(data, classes) if data.names else {}
    return Prompts(names=dict(sorted(names.items())), templates=data.template or usual.templates)


def unnamed_classes(images: ImageSet) -> list[str]:
    return [label for label in images.classes if label not in images.prompts.names]


def prompts_of(images: ImageSet) -> Prompts:
    """For these images' own classes."""
    if unnamed := unnamed_classes(images):
        raise InputError(
            f"{len(unnamed):,} class(es) of {images.own_name} have no name that a text tower could read: "
            f"{some(unnamed)}. Add --names FILE, with a class and its name on each line, as in "
            f'"{unnamed[0]},house finch". In a sweep file, write `names` beside `data`.'
        )
    return images.prompts.replace(names={label: images.prompts.names[label] for label in images.classes})


def readable(label: str) -> str:
    """`AnnualCrop` and `001.Annual_crop` are both "annual crop"."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", re.sub(r"^\d+[._]+(?=\D)", "", label))
    return " ".join(words.lower().split())


def _has_a_word(name: str) -> bool:
    """`n01532829` has none. In some scripts one sign is a word."""
    return any(len(letters) > 1 or not letters.isascii() for letters in re.findall(r"[^\W\d_]+", name))


def _given_names(data: Data, classes: Collection[str]) -> dict[str, str]:
    assert data.names
    where = "names" if isinstance(data.names, dict) else data.names
    pairs = (
        list(data.names.items()) if isinstance(data.names, dict) else _read_pairs(Path(data.names), classes)
    )
    names: dict[str, str] = {}
    for label, name in ((class_name(label), class_name(name)) for label, name in pairs):
        if not name:
            raise InputError(
                f'{where} gives the class "{label}" an empty name. Fill it in, or leave the class out.'
            )
        if names.setdefault(label, name) != name:
            raise InputError(f'{where} names the class "{label}" twice. Keep one.')
    # A list for a larger set is welcome, but beside a class that goes without, an unknown one is a misspelling.
    unknown, without = [label for label in names if label not in classes], set(classes) - names.keys()
    if unknown and without:
        raise InputError(
            f'{where} names the class "{unknown[0]}", which {data.data} does not have. '
            + suggest(unknown[0], sorted(without)[:50])
        )
    return {label: name for label, name in names.items() if label in classes}


def _read_pairs(file: Path, classes: Collection[str]) -> list[tuple[str, str]]:
    """From YAML or JSON, or from two columns."""
    if not file.is_file():
        raise InputError(f"the file of names {file} does not exist.")
    if file.stat().st_size > MOST_BYTES:
        raise InputError(f"{file} is over {MOST_BYTES >> 20} MiB, the limit for a file of names.")
    text = read_text(Folder(file.parent), file.name)
    if file.suffix.lower() in (".yaml", ".yml", ".json"):
        values = parse_yaml(text, str(file))
        names = Data.checked(
            {"data": "names", "names": values if isinstance(values, dict) else []}, f"{file}: "
        ).names
        assert isinstance(names, dict)
        return list(names.items())
    # As in ImageNet's lists, a space may follow the class.
    readings = [
        *(_rows(text, each) for each in ",;\t"),
        [line.split(maxsplit=1) for line in text.splitlines()],
    ]
    readings = [
        [[without_point(class_name(row[0])), *row[1:]] for row in rows if any(map(str.strip, row))]
        for rows in readings
    ]
    rows = max(readings, key=lambda rows: sum(len(row) > 1 and row[0] in classes for row in rows))
    if not rows or any(len(row) < 2 or any(map(str.strip, row[2:])) for row in rows):
        raise InputError(
            f'{file} needs two columns and no more, a class and its name, as in "SeaLake,sea or lake". '
            "Put a name that holds a comma in double quotes."
        )
    has_header = rows[0][0] not in classes and column_name(rows[0][0]) in LABEL_COLUMNS
    return [(row[0], " ".join(row[1].split())) for row in rows[has_header:]]


def _rows(text: str, delimiter: str) -> list[list[str]]:
    try:
        return list(
            csv.reader(
                io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True
            )
        )
    except csv.Error:
        return []
