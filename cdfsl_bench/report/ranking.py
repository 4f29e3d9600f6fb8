"""Tie groups within a protocol, and averages across targets."""

from collections import defaultdict
from collections.abc import Sequence

from cdfsl_bench.records.result import Scores
from cdfsl_bench.report.board import Average, Cell, Column, Row
from cdfsl_bench.stats.intervals import Estimate, average, difference, estimate
from cdfsl_bench.stats.ties import tie_groups


def paired(scores: Scores, baseline: Scores) -> Estimate:
    return estimate(difference(scores, baseline))


def rank(cells: Sequence[Cell]) -> None:
    """Set `group` and `best`, with each kind of row ranked apart."""
    leagues: dict[tuple[Column, str], list[Cell]] = defaultdict(list)
    for cell in cells:
        leagues[cell.column, cell.row.kind].append(cell)
    for league in leagues.values():
        _rank_league(league)


def _rank_league(cells: Sequence[Cell]) -> None:
    groups = tie_groups(
        [cell.accuracy.mean for cell in cells], lambda a, b: paired(cells[a].scores, cells[b].scores)
    )
    for cell, group in zip(cells, groups, strict=True):
        cell.group = group
        cell.best = group == 1 and len(cells) > 1 and cell.accuracy.ci_data is not None


def average_targets(cells: Sequence[Cell]) -> list[Average]:
    """Only where there are several targets, and only for rows that were scored on all of them."""
    targets: dict[int, set[Column]] = defaultdict(set)
    lines: dict[tuple[Row, int], list[Cell]] = defaultdict(list)
    for cell in cells:
        if cell.column.role == "target":
            targets[cell.column.protocol.shots].add(cell.column)
            lines[cell.row, cell.column.protocol.shots].append(cell)
    averages = []
    for (row, shots), line in lines.items():
        if len(line) == len(targets[shots]) > 1:
            deltas = [cell.delta for cell in line if cell.delta]
            delta = average(deltas) if len(deltas) == len(line) else None
            averages.append(
                Average(row, shots, tuple(line), average([cell.accuracy for cell in line]), delta)
            )
    return averages
