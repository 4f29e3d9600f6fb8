"""Published accuracies, quoted beside results of the same backbone, size, ways and shots, with what else differs."""

from collections.abc import Sequence
from dataclasses import dataclass

from cdfsl_bench.data.standards import CHESTX, CROPDISEASES, EUROSAT, ISIC, Standard, recognise
from cdfsl_bench.records.protocol import ALL
from cdfsl_bench.report.table.table import Cell, Column, Table

IMAGE_SIZE = 224
_TARGETS = (CHESTX, ISIC, EUROSAT, CROPDISEASES)
_STYLEADV = "StyleAdv (CVPR 2023), table 1"
_REAP = "second-hand, from notes on REAP (2025)"
_CLIP_2026 = "second-hand, from cross-domain papers of 2026"
_CLIP = "vit_base_patch16_clip_224.openai"


@dataclass(frozen=True)
class _Quoted:
    name: str
    source: str
    # By shots, an accuracy for each of its set-up's targets, or only their mean.
    accuracies: dict[int, tuple[float, ...] | float]


@dataclass(frozen=True)
class _SetUp:
    model: str
    ways: int | str
    queries: int | str
    targets: tuple[Standard, ...]
    trains: bool
    how_scored: str
    rows: tuple[_Quoted, ...]


_ROWS = (
    _Quoted("PMF, fine-tuned", _STYLEADV, {1: (21.73, 30.36, 70.74, 80.79), 5: (27.27, 50.12, 85.98, 92.96)}),
    _Quoted("StyleAdv", _STYLEADV, {1: (22.92, 33.05, 72.15, 81.22), 5: (26.97, 47.73, 88.57, 94.85)}),
    _Quoted(
        "StyleAdv, fine-tuned", _STYLEADV, {1: (22.92, 33.99, 74.93, 84.11), 5: (26.97, 51.23, 90.12, 95.99)}
    ),
    _Quoted(
        "AttnTemp, probably fine-tuned",
        _REAP,
        {1: (23.63, 38.05, 75.09, 84.78), 5: (28.03, 54.91, 90.82, 96.66)},
    ),
    _Quoted("REAP's baseline, probably not fine-tuned", _REAP, {5: (26.21, 46.16, 89.29, 94.61)}),
    _Quoted("REAP, probably not fine-tuned", _REAP, {5: (27.98, 52.80, 90.53, 95.68)}),
    _Quoted("REAP, fine-tuned", _REAP, {1: (24.17, 38.67, 75.97, 85.33), 5: (28.34, 55.28, 91.79, 96.71)}),
)
_SET_UPS = (
    _SetUp(
        "vit_small_patch16_224.dino",
        ways=5,
        queries=15,
        targets=_TARGETS,
        trains=True,
        how_scored="The code of AttnTemp and of REAP keeps the epoch that does best on the test data. "
        "AttnTemp's scores raw CLS features, and REAP's scores as the head `reap` does.",
        rows=_ROWS,
    ),
    _SetUp(
        _CLIP,
        ways=5,
        queries=15,
        targets=_TARGETS,
        trains=False,
        how_scored='CLIP-LoRA trains rank 16 at alpha 8 for 250 steps at 2e-4, against names in "a photo of a {}.".',
        rows=(
            _Quoted("CLIP-LoRA", _CLIP_2026, {1: 55.89, 5: 65.98}),
            _Quoted("the best on CLIP", _CLIP_2026, {1: 58.83, 5: 68.57}),
        ),
    ),
    _SetUp(
        _CLIP,
        ways=ALL,
        queries=ALL,
        targets=(EUROSAT,),
        trains=False,
        how_scored="GDA takes 10 augmented views of each support, chooses the names' weight on validation images, "
        "and scores CoOp's test split.",
        rows=(_Quoted("GDA", "the logs of Wang et al. (ICLR 2024)", {16: (89.19,)}),),
    ),
)


@dataclass(frozen=True)
class Published:
    """Other people's number: it has no episodes, so it is never paired or ranked."""

    name: str
    source: str
    accuracy: float
    how_scored: str


def published_rows(table: Table, column: Column) -> list[Published]:
    return [each for set_up in _SET_UPS for each in _rows(set_up, table, column)]


def published_means(table: Table, columns: Sequence[Column]) -> list[Published]:
    """For an average over just the targets of a set-up."""
    return [
        Published(row.name, row.source, mean, set_up.how_scored)
        for set_up in _SET_UPS
        if len(columns) == len(set_up.targets)
        and {_target_of(set_up, table, column) for column in columns} == set(set_up.targets)
        for row in set_up.rows
        if isinstance(mean := row.accuracies.get(columns[0].protocol.shots), float)
    ]


def differences(table: Table, column: Column) -> list[str]:
    """Between this column's set-up and that of the rows that are quoted beside it, or beside its average."""
    averaged = [
        [cell.column for cell in each.cells] for each in table.averages if each.setting == column.setting
    ]
    quoted = published_rows(table, column) + (published_means(table, averaged[0]) if averaged else [])
    set_ups = [each for each in _SET_UPS if each.how_scored in {row.how_scored for row in quoted}]
    return list(dict.fromkeys(found for set_up in set_ups for found in _differences(set_up, table, column)))


def _rows(set_up: _SetUp, table: Table, column: Column) -> list[Published]:
    target = _target_of(set_up, table, column)
    return [
        Published(row.name, row.source, accuracies[set_up.targets.index(target)], set_up.how_scored)
        for row in set_up.rows
        if target and isinstance(accuracies := row.accuracies.get(column.protocol.shots), tuple)
    ]


def _differences(set_up: _SetUp, table: Table, column: Column) -> list[str]:
    target, protocol, found = _target_of(set_up, table, column), column.protocol, []
    if target is None:
        return []
    cells = _on_their_backbone(set_up, table, column)
    if not column.standard or column.pool != "all" or any(cell.entry.left_out for cell in cells):
        found.append(
            f"{protocol.images:,} images of {len(_classes(cells))} classes, "
            f"where they use {target.images:,} of {target.classes}"
        )
    if protocol.queries != set_up.queries:
        found.append(f"{protocol.queries} queries a class, where they use {set_up.queries}")
    elif protocol.queries == ALL and protocol.test_split is None:
        found.append("no fixed test split")
    if protocol.query_shares != "balanced":
        found.append("uneven queries, where theirs are balanced")
    if protocol.groups == "apart":
        found.append("groups kept apart, which they ignore")
    trained = [cell for cell in cells if cell.method.training]
    if not set_up.trains:
        found += ["source training, which they do without"] if trained else []
    elif not trained:
        found.append("no source training, where they train on miniImageNet")
    elif any(cell.entry.standard_source != "miniimagenet" for cell in trained):
        found.append("a source that is not the whole miniImageNet")
    return found


def _target_of(set_up: _SetUp, table: Table, column: Column) -> Standard | None:
    """A part of a target has all of its classes, or some of them and its name."""
    cells = _on_their_backbone(set_up, table, column) if column.protocol.ways == set_up.ways else []
    if not cells:
        return None
    classes = _classes(cells)
    for target in set_up.targets:
        named = column.dataset.lower() == target.name and target.may_have(classes)
        if column.standard == target.name or named or recognise(classes) is target:
            return target
    return None


def _on_their_backbone(set_up: _SetUp, table: Table, column: Column) -> list[Cell]:
    cells = filter(None, (table.cell(row, column) for row in table.rows))
    return [
        cell
        for cell in cells
        if cell.method.backbone.model.removeprefix("timm/") == set_up.model
        and cell.method.backbone.image_size == IMAGE_SIZE
        and not (cell.method.backbone.checkpoint or cell.method.backbone.read_as)
    ]


def _classes(cells: list[Cell]) -> set[str]:
    return {name for cell in cells for name in cell.per_class}
