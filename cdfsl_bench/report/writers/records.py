"""A table as records, in JSON or CSV."""

import csv
import io
import json
import re
from typing import Any

from cdfsl_bench.report.table.panels import panels
from cdfsl_bench.report.table.table import Table


def records(table: Table) -> list[dict[str, Any]]:
    """A faithfulness sweep has no accuracies, so the rows of its tables stand in."""
    if table.cells and table.sort:
        return [cell.record() for panel in panels(table) for line in panel.lines for cell in line.cells]
    return table.records() or [
        {"table": each.name} | dict(zip(each.content["table"]["columns"], row, strict=True))
        for each in table.faithfulness
        for row in each.content["table"]["rows"]
    ]


def to_json(table: Table) -> str:
    return json.dumps(records(table), indent=2) + "\n"


def to_csv(table: Table) -> str:
    return rows_to_csv(records(table))


def rows_to_csv(rows: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    names = list(dict.fromkeys(name for record in rows for name in record))
    if rows:
        writer = csv.writer(text)
        writer.writerow(map(csv_value, names))
        writer.writerows([csv_value(record.get(name)) for name in names] for record in rows)
    return text.getvalue()


def csv_value(value: Any) -> Any:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value
