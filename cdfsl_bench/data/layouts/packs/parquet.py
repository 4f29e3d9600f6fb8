"""Parquet as Hugging Face writes it: each image's file in a column, and the class names in the metadata."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from cdfsl_bench.data.archives import check_totals
from cdfsl_bench.data.files import MAX_FILE_BYTES, UnreadableError, check_file_count
from cdfsl_bench.data.layouts.jsontable import record_row
from cdfsl_bench.data.layouts.packs.pack import Pack
from cdfsl_bench.data.layouts.table import FILE_COLUMNS, LABEL_COLUMNS, LabelRow, LabelTable, column_name
from cdfsl_bench.records.errors import InputError

_IMAGE_COLUMNS = ("image", "img", "jpg", "jpeg", "png", "webp", "bytes", "imagebytes", "content", "photo")
_IMAGES_AT_ONCE, _BUFFER_BYTES = 16, 2**20


class Parquet(Pack):
    def table(self) -> LabelTable | None:
        with self._opened() as file:
            image = self._image_column(file)
            if image is None:
                return None
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_totals(self.path, file.metadata.num_rows, sum(each.total_byte_size for each in groups))
            names = class_names(file.schema_arrow)
            holder = image.removesuffix(".bytes")
            titles = [each.name for each in file.schema_arrow if each.name != holder and _is_plain(each)]
            has_paths = f"{holder}.path" in _leaves(file)
        columns = list(map(column_name, titles))
        file_title = next((titles[columns.index(each)] for each in FILE_COLUMNS[:7] if each in columns), "")

        def rows() -> Iterator[LabelRow]:
            with self._opened() as file:
                for number, record in enumerate(
                    records(file, [*titles, *([f"{holder}.path"] if has_paths else [])])
                ):
                    place, named = f"{self.name}, row {number}", (record.pop(holder, None) or {}).get("path")
                    values = {
                        title: named_label(each, names.get(title), place) for title, each in record.items()
                    }
                    cells = record_row(place, values).cells | {"file": self.file_of(number)}
                    yield LabelRow(place, cells, named or str(record.get(file_title) or ""))

        others = [title for title in titles if column_name(title) not in FILE_COLUMNS]
        label = _label_column(columns, list(map(column_name, names)))
        return LabelTable(
            self.name, "Parquet", ["file", *others], rows, "file", label, lists_unlabelled=True, is_pack=True
        )

    def contents(self, numbers: Sequence[int]) -> Iterator[bytes | UnreadableError]:
        with self._opened() as file:
            image, start, wanted = self._image_column(file), 0, np.asarray(numbers)
            for group in range(file.num_row_groups):
                end = start + file.metadata.row_group(group).num_rows
                left = wanted[(wanted >= start) & (wanted < end)] - start
                for batch in (
                    file.iter_batches(_IMAGES_AT_ONCE, [group], [image], use_threads=False)
                    if len(left)
                    else ()
                ):
                    here = np.searchsorted(left, len(batch))
                    for row in left[:here].tolist():
                        yield _content(batch.column(0)[row].as_py())
                    left = left[here:] - len(batch)
                    if not len(left):
                        break
                start = end

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow.parquet

        try:
            with pyarrow.parquet.ParquetFile(self.path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
                check_file_count(file.metadata.num_rows, self.path)
                yield file
        except (pyarrow.ArrowException, OSError) as error:
            raise self.damaged(error) from None

    def _image_column(self, file: Any) -> str | None:
        """A column of bytes, or a struct's. One that holds only paths makes the file a table of labels."""
        found = [
            path
            for at, path in enumerate(_leaves(file))
            if file.schema.column(at).physical_type == "BYTE_ARRAY"
            and file.schema.column(at).logical_type.type == "NONE"
            and (path.endswith(".bytes") or column_name(path) in _IMAGE_COLUMNS)
            and ".list." not in path
            and not _is_empty(file, at)
        ]
        usual = [path for path in found if column_name(path.removesuffix(".bytes")) in ("image", "img")]
        if len(found) > 1 and len(usual) != 1:
            raise InputError(
                f'{self.name} has images in {" and ".join(found)}. Keep one, or call it "image".'
            )
        return next(iter(usual or found), None)


def records(file: Any, columns: list[str]) -> Iterator[dict[str, Any]]:
    for batch in file.iter_batches(4096, columns=columns, use_threads=False):
        yield from batch.to_pylist()


def class_names(schema: Any) -> dict[str, list[str]]:
    """By column, for those that Hugging Face calls a `ClassLabel`."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        found = {
            title: (each.get("feature") or each).get("names")
            for title, each in features.items()
            if isinstance(each, dict)
        }
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}
    return {title: list(map(str, names)) for title, names in found.items() if isinstance(names, list)}


def named_label(value: Any, names: list[str] | None, place: str) -> Any:
    if isinstance(value, list):
        return [named_label(each, names, place) for each in value]
    if names is None or not isinstance(value, int):
        return value
    if not -1 <= value < len(names):
        raise InputError(
            f"{place}: the label is {value}, and the file names {len(names)} classes. Correct it."
        )
    return None if value == -1 else names[value]


def _label_column(columns: list[str], named: list[str]) -> str:
    found = [each for each in columns if each in (*LABEL_COLUMNS, "cls")] or [
        each for each in columns if each in named
    ]
    if len(found) == 1:
        return found[0]
    return "label" if "label" in found else ""


def _is_plain(field: Any) -> bool:
    """Text, a number, or what may be several labels. Embeddings and boxes say nothing of classes or groups."""
    from pyarrow import types

    nested = types.is_nested(field.type) or types.is_binary(field.type) or types.is_large_binary(field.type)
    return not nested or column_name(field.name) in LABEL_COLUMNS


def _leaves(file: Any) -> list[str]:
    return [file.schema.column(at).path for at in range(len(file.schema))]


def _is_empty(file: Any, at: int) -> bool:
    chunks = [file.metadata.row_group(group).column(at) for group in range(file.num_row_groups)]
    return all(
        each.statistics is not None and each.statistics.null_count == each.num_values for each in chunks
    )


def _content(value: Any) -> bytes | UnreadableError:
    content = value.get("bytes") if isinstance(value, dict) else value
    if content is None:
        return UnreadableError("its row holds no image")
    return (
        content
        if len(content) <= MAX_FILE_BYTES
        else UnreadableError(f"past the limit of {MAX_FILE_BYTES >> 20} MiB a file")
    )
