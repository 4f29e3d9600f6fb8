"""The formats that a table can be exported in."""

from cdfsl_bench.records.base import suggest
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.report.table.notes import notes
from cdfsl_bench.report.table.table import Table
from cdfsl_bench.report.table.verdict import verdict_paragraphs
from cdfsl_bench.report.writers.grid import full_grids
from cdfsl_bench.report.writers.latex import to_latex
from cdfsl_bench.report.writers.markdown import to_markdown
from cdfsl_bench.report.writers.paper import paper_grid
from cdfsl_bench.report.writers.records import to_csv, to_json

_OF_RECORDS = {"json": to_json, "csv": to_csv}
_OF_GRIDS = {"markdown": to_markdown, "latex": to_latex}
FORMATS, PAPER_FORMATS = (*_OF_RECORDS, *_OF_GRIDS), tuple(_OF_GRIDS)


def render(table: Table, format: str) -> str:
    if format in _OF_RECORDS:
        return _OF_RECORDS[format](table)
    if format not in _OF_GRIDS:
        raise InputError(f'"{format}" is no export format. {suggest(format, FORMATS)}')
    return _OF_GRIDS[format](full_grids(table), notes(table) + verdict_paragraphs(table))


def render_for_paper(table: Table, format: str, interval: str) -> str:
    """`format` is one of `PAPER_FORMATS`, and `interval` of `INTERVALS`."""
    if not table.cells:
        raise InputError(f"{table.title} has no accuracies for a paper's table. Leave out --layout.")
    return _OF_GRIDS[format]([paper_grid(table, interval)], [])
