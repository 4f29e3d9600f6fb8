"""Tie groups within a protocol, and averages across targets."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from cdfsl_bench.records.result import Scores
from cdfsl_bench.report.board import Average, Cell, Column, Row
from cdfsl_bench.stats.intervals import Estimate, average, difference, estimate
from cdfsl_bench.stats.ties import tie_groups


def paired(scores: Scores, baseline: Scores) -> Estimate:
    return estimate(difference(scores, baseline))


def all_pairs(runs: Sequence[Scores]) -> Callable[[int, int], Estimate]:
    """`paired` for any two runs of one protocol, by position, from their covariances.

    Tie groups can ask for every pair, and a pass over the episodes for each would take most of a page's time.
    """
    if len(runs) < 3 or any(run.halves is None for run in runs):
        return lambda a, b: paired(runs[a], runs[b])
    episodes = np.array([run.episodes for run in runs], np.float64)
    halves = np.array([run.halves for run in runs], np.float64)
    _, count, length = halves.shape
    sampler = _variances_of_differences(episodes) / episodes.shape[1]
    noise = _variances_of_differences(halves) / length
    pool = np.maximum(_variances_of_differences(halves.mean(axis=2)) - noise, 0)
    means, ci_episodes = episodes.mean(axis=1), 1.96 * np.sqrt(sampler)
    ci_data = special.stdtrit(count - 1, 0.975) * np.sqrt(pool + sampler)
    return lambda a, b: Estimate(means[a] - means[b], ci_episodes[a, b], ci_data[a, b])


def _variances_of_differences(values: np.ndarray) -> np.ndarray:
    """(runs, ..., n) to (runs, runs): the variance along n, averaged over the axes between."""
    centred = (values - values.mean(axis=-1, keepdims=True)).reshape(len(values), -1)
    covariance = centred @ centred.T / (centred.shape[1] * (1 - 1 / values.shape[-1]))
    return np.maximum(covariance.diagonal()[:, None] + covariance.diagonal() - 2 * covariance, 0)


def rank(cells: Sequence[Cell]) -> None:
    """Set `group` and `best`, with each kind of row ranked apart."""
    leagues: dict[tuple[Column, str], list[Cell]] = defaultdict(list)
    for cell in cells:
        leagues[cell.column, cell.row.kind].append(cell)
    for league in leagues.values():
        _rank_league(league)


def _rank_league(cells: Sequence[Cell]) -> None:
    groups = tie_groups([cell.accuracy.mean for cell in cells], all_pairs([cell.scores for cell in cells]))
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
