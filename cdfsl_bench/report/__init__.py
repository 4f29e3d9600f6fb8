"""One query gives one `Table`, and a thin writer sets it in each format."""

from cdfsl_bench.report.query.load import load_table
from cdfsl_bench.report.query.view import ALL, View
from cdfsl_bench.report.table.notes import notes
from cdfsl_bench.report.table.published import Published, published_rows
from cdfsl_bench.report.table.table import Average, Cell, Column, Row, Table
from cdfsl_bench.report.table.verdict import ladders, verdicts
from cdfsl_bench.report.writers.formats import FORMATS, render
from cdfsl_bench.report.writers.records import records
from cdfsl_bench.report.writers.terminal import print_table

__all__ = [
    "ALL",
    "FORMATS",
    "Average",
    "Cell",
    "Column",
    "Published",
    "Row",
    "Table",
    "View",
    "ladders",
    "load_table",
    "notes",
    "print_table",
    "published_rows",
    "records",
    "render",
    "verdicts",
]
