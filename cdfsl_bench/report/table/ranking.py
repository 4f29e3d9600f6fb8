"""Tie groups within a protocol, and averages across targets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cdfsl_bench.report.table.table import Average, Cell, Column, Row, Setting
from cdfsl_bench.stats.intervals import Estimate, average
from cdfsl_bench.stats.seeds import Replicates, paired
from cdfsl_bench.stats.ties import tie_groups


def compare(row: Row, runs: Replicates, rival: Row, rival_runs: Replicates) -> Estimate:
    """The paired difference that every win, colour and tie rests on."""
    gap = paired(runs, rival_runs)
    return replace(gap, biased=True) if "leaked" in (row.access, rival.access) else gap


def rank(cells: Sequence[Cell]) -> None:
    """Set `group` and `best`, with each heading ranked apart."""
    rankings: dict[tuple[Column, str], list[Cell]] = defaultdict(list)
    for cell in cells:
        rankings[cell.column, cell.row.ranked_among].append(cell)
    for ranking in rankings.values():
        _rank_together(ranking)


def _rank_together(cells: Sequence[Cell]) -> None:
    groups = tie_groups(
        [cell.accuracy.mean for cell in cells],
        lambda a, b: compare(cells[a].row, cells[a].runs, cells[b].row, cells[b].runs),
    )
    contest = len(cells) > 1 and cells[0].row.access != "leaked"
    for cell, group in zip(cells, groups, strict=True):
        cell.group = group
        cell.best = contest and group == 1 and cell.accuracy.ci_data is not None


def average_targets(cells: Sequence[Cell]) -> list[Average]:
    """Only where one setting has several targets, each of them once, and only for rows that were scored on all."""
    targets: dict[Setting, set[Column]] = defaultdict(set)
    lines: dict[tuple[Row, Setting], list[Cell]] = defaultdict(list)
    for cell in cells:
        if cell.column.role == "target":
            targets[cell.column.setting].add(cell.column)
            lines[cell.row, cell.column.setting].append(cell)
    averages = []
    for (row, setting), line in lines.items():
        if len({cell.column.dataset for cell in line}) == len(targets[setting]) > 1:
            deltas = [cell.delta for cell in line if cell.delta]
            delta = average(deltas) if len(deltas) == len(line) else None
            averages.append(
                Average(row, setting, tuple(line), average([cell.accuracy for cell in line]), delta)
            )
    return averages
