"""Leaderboard rows and their exports."""

from cdfsl_bench.report.board import Average, Cell, Column, Leaderboard, Row
from cdfsl_bench.report.exports import FORMATS, render
from cdfsl_bench.report.load import load_leaderboard
from cdfsl_bench.report.notes import notes, verdicts
from cdfsl_bench.report.published import Published, published_rows
from cdfsl_bench.report.terminal import print_table

__all__ = [
    "FORMATS",
    "Average",
    "Cell",
    "Column",
    "Leaderboard",
    "Published",
    "Row",
    "load_leaderboard",
    "notes",
    "print_table",
    "published_rows",
    "render",
    "verdicts",
]
