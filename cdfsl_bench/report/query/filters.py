"""Which of the stored rows a view shows."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from statistics import fmean

from cdfsl_bench.records.base import suggest
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.report.query.grouping import EntryGroup
from cdfsl_bench.report.query.view import USUAL, View
from cdfsl_bench.report.table.table import Offer


def filter_groups(groups: list[EntryGroup], view: View, owner: str) -> tuple[list[EntryGroup], Offer]:
    """Those that are shown, and what else could be. `owner` is for messages."""
    shapes = {_shape_of(group): group.first.protocol for group in groups}
    shapes = dict(sorted(shapes.items(), key=lambda each: each[1].shape))
    datasets = list(dict.fromkeys(group.entry.dataset for group in groups))
    shape = view.shape
    if shape == USUAL:
        shape = "5x5" if "5x5" in shapes else next(iter(shapes), None)
    addresses = frozenset(address for group in groups for address in group.addresses)
    names = dict.fromkeys(each for group in groups for each in (group.row.name, group.row.label))
    _check([*view.methods, view.against], addresses, names, f"{owner} has no row")
    _check(view.datasets, datasets, datasets, f"{owner} has no data set")
    _check([shape], shapes, shapes, f"{owner} has no results of shape")

    shown = groups
    if view.methods:
        shown = list(
            dict.fromkeys(group for name in view.methods for group in groups if name in group.addresses)
        )
    chosen = frozenset(group.row.key for group in shown) if view.methods else frozenset()
    if view.datasets:
        shown = [group for group in shown if group.entry.dataset in view.datasets]
    if shape:
        shown = [group for group in shown if _shape_of(group) == shape]
    if view.entry_ids is not None:
        ids = set(view.entry_ids)
        shown = [group for group in shown if any(each.id in ids for each in group.members)]
    best = _best(shown, view.best) if view.best else shown
    newest = _newest(best, view.newest) if view.newest else best
    return newest, Offer(
        rows=list({group.row.key: group.row for group in groups}.values()),
        chosen=chosen,
        addresses=addresses,
        datasets=datasets,
        shapes={key: str(each.shape) for key, each in shapes.items()},
        shape=shape,
        rows_below=len(shown) - len(best),
        older_results=_count_results(best) - _count_results(newest),
    )


def _check(wanted: Iterable[str | None], known: Collection[str], listed: Collection[str], lacks: str) -> None:
    for name in wanted:
        if name is not None and name not in known:
            raise InputError(
                f'{lacks} "{name}". {suggest(name, listed) if listed else "It has no results yet."}'
            )


def _shape_of(group: EntryGroup) -> str:
    return f"{group.first.protocol.ways}x{group.first.protocol.shots}"


def _best(groups: list[EntryGroup], count: int) -> list[EntryGroup]:
    rankings = defaultdict(list)
    for group in sorted(groups, key=lambda group: -fmean([each.accuracy for each in group.members])):
        rankings[group.first.episodes_key, group.row.ranked_among].append(group)
    kept = {group for ranking in rankings.values() for group in ranking[:count]}
    return [group for group in groups if group in kept]


def _newest(groups: list[EntryGroup], count: int) -> list[EntryGroup]:
    ids = sorted(each.id for group in groups for each in group.members)[-count:]
    return [group for group in groups if any(each.id >= ids[0] for each in group.members)]


def _count_results(groups: list[EntryGroup]) -> int:
    return sum(len(group.members) for group in groups)
