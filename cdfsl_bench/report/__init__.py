"""Leaderboard rows and their exports."""

from cdfsl_bench.report.board import Average, Cell, Column, Leaderboard, Row
from cdfsl_bench.report.exports import FORMATS, render
from cdfsl_bench.report.load import ALL, load_leaderboard, load_named, load_several
from cdfsl_bench.report.notes import notes
from cdfsl_bench.report.published import Published, published_rows
from cdfsl_bench.report.terminal import print_table
from cdfsl_bench.report.verdict import verdicts

__all__ = [
    "ALL",
    "FORMATS",
    "Average",
    "Cell",
    "Column",
    "Leaderboard",
    "Published",
    "Row",
    "load_leaderboard",
    "load_named",
    "load_several",
    "notes",
    "print_table",
    "published_rows",
    "render",
    "verdicts",
]
