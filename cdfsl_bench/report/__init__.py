"""Table rows and their exports."""

from cdfsl_bench.report.query.load import ALL, load_leaderboard, load_named, load_several
from cdfsl_bench.report.table.notes import notes
from cdfsl_bench.report.table.published import Published, published_rows
from cdfsl_bench.report.table.table import Average, Cell, Column, Row, Table
from cdfsl_bench.report.table.verdict import verdicts
from cdfsl_bench.report.writers.formats import FORMATS, render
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
    "load_leaderboard",
    "load_named",
    "load_several",
    "notes",
    "print_table",
    "published_rows",
    "render",
    "verdicts",
]
