"""A Parquet file that lists images which lie beside it, such as Hugging Face's `metadata.parquet`."""

from collections.abc import Iterator

from cdfsl_bench.data.files import Tree, check_file_count
from cdfsl_bench.data.layouts.jsontable import record_row
from cdfsl_bench.data.layouts.packs.parquet import class_names, named_label, records
from cdfsl_bench.data.layouts.table import LabelRow, LabelTable, read_bytes
from cdfsl_bench.records.errors import InputError


def parquet_table(tree: Tree, name: str) -> LabelTable:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(read_bytes(tree, name)))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is damaged or cut short ({error}). Download or copy it again.") from None
    check_file_count(file.metadata.num_rows, tree.path / name)
    titles, names = file.schema_arrow.names, class_names(file.schema_arrow)

    def rows() -> Iterator[LabelRow]:
        for number, record in enumerate(records(file, titles)):
            place = f"{name}, row {number}"
            for title, value in record.items():
                if isinstance(value, dict) and value.get("bytes"):
                    raise InputError(
                        f"{name} holds images, which are not read inside an archive. Unpack {tree.path}."
                    )
                is_path = isinstance(value, dict) and "path" in value
                record[title] = value["path"] if is_path else named_label(value, names.get(title), place)
            yield record_row(place, record)

    return LabelTable(name, "Parquet table", titles, rows)
