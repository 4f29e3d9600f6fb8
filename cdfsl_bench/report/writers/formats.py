"""A leaderboard as JSON, CSV, Markdown or LaTeX."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cdfsl_bench.records.base import suggest
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.report.table.notes import notes
from cdfsl_bench.report.table.panels import panels, stored_rows
from cdfsl_bench.report.table.table import Table
from cdfsl_bench.report.table.verdict import verdict_paragraphs
from cdfsl_bench.report.writers.grid import LEGEND, Value, caption, stanzas
from cdfsl_bench.report.writers.latex import compact_to_latex, to_latex
from cdfsl_bench.report.writers.paper import CompactTable, compact_table


def render(board: Table, format: str) -> str:
    """`format` is one of `FORMATS`."""
    if format not in _WRITERS:
        raise InputError(f'"{format}" is no export format. {suggest(format, FORMATS)}')
    return _WRITERS[format](board)


def render_compact(board: Table, format: str, interval: str) -> str:
    """The layout that papers print. `format` is one of `COMPACT_FORMATS`, and `interval` of `INTERVALS`."""
    if not board.cells:
        raise InputError(f"{board.title} has no accuracies for a paper's table. Leave out --layout.")
    return _COMPACT_WRITERS[format](compact_table(board, interval))


def records(board: Table) -> list[dict[str, Any]]:
    """A faithfulness sweep has no accuracies, so the rows of its tables stand in."""
    return board.records() or [
        {"table": each.name} | dict(zip(each.content["table"]["columns"], row, strict=True))
        for each in board.faithfulness
        for row in each.content["table"]["rows"]
    ]


def _to_json(board: Table) -> str:
    return json.dumps(records(board), indent=2) + "\n"


def _to_csv(board: Table) -> str:
    rows, text = records(board), io.StringIO()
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


def _to_markdown(board: Table) -> str:
    blocks = []
    for panel in panels(board):
        rows = []
        for title, section in stanzas(panel).items():
            rows += [[f"*{title}*"] + [""] * len(panel.headings)] * bool(title)
            rows += [
                ["&emsp;" * bool(index) + _escape(label), *map(_markdown_value, values)]
                for stanza in section
                for index, (label, values) in enumerate(stanza)
            ]
        headings = ["method", *map(str, panel.headings)]
        blocks += [f"### {_escape(caption(board, panel))}", _markdown_table(headings, rows)]
    for artifact in board.faithfulness:
        table = artifact.content["table"]
        rows = [list(map(_escape, row)) for row in stored_rows(table)]
        blocks += [
            f"### {_escape(f'{board.title}: {artifact.name}')}",
            _markdown_table(table["columns"], rows),
        ]
        blocks.append(_escape(artifact.content.get("caption", "")))
    sentences = [LEGEND] * bool(board.cells) + notes(board) + verdict_paragraphs(board)
    blocks.append("\n".join(f"- {_escape(sentence)}" for sentence in sentences))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _compact_to_markdown(table: CompactTable) -> str:
    headings = [*table.stub, *(f"{name} {each}" for name, shots in table.groups for each in shots)]
    rows = []
    for title, lines in table.sections.items():
        rows += [[f"*{title}*"] + [""] * (len(headings) - 1)] * bool(title)
        rows += [[*map(_escape, stub), *map(_markdown_value, values)] for stub, values in lines]
    return f"{_markdown_table(headings, rows, len(table.stub))}\n\n{_escape(table.caption)}\n"


def _markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]], texts: int = 1) -> str:
    lines = [list(map(_escape, headings)), [":--"] * texts + ["--:"] * (len(headings) - texts), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _markdown_value(value: Value) -> str:
    return f"{f'**{value.number}**' if value.bold else value.number} {value.spread}".strip()


def _escape(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))
    # At the start of a note, these would open a list of their own.
    return re.sub(r"^(\d+(?=[.)] )|(?=[-+] ))", r"\1\\", text)


_WRITERS: dict[str, Callable[[Table], str]] = {
    "json": _to_json,
    "csv": _to_csv,
    "markdown": _to_markdown,
    "latex": to_latex,
}
FORMATS = tuple(_WRITERS)
_COMPACT_WRITERS = {"markdown": _compact_to_markdown, "latex": compact_to_latex}
COMPACT_FORMATS = tuple(_COMPACT_WRITERS)
