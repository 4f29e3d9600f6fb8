"""Published accuracies, quoted beside results of the same backbone, size, ways and shots, with what else differs."""

from dataclasses import dataclass

from cdfsl_bench.data.standards import CHESTX, CROPDISEASES, EUROSAT, ISIC, Standard, recognise
from cdfsl_bench.report.table.table import Cell, Column, Table

MODEL, IMAGE_SIZE, WAYS, QUERIES = "vit_small_patch16_224.dino", 224, 5, 15
_TARGETS = (CHESTX, ISIC, EUROSAT, CROPDISEASES)
_STYLEADV = "StyleAdv (CVPR 2023), table 1"
_REAP = "second-hand, from notes on REAP (2025)"


@dataclass(frozen=True)
class _Quoted:
    name: str
    source: str
    # By shots, an accuracy for each of `_TARGETS`.
    accuracies: dict[int, tuple[float, float, float, float]]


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
HOW_SCORED = (
    "The code of AttnTemp and of REAP keeps the epoch that does best on the test data. "
    "AttnTemp's scores raw CLS features, and REAP's scores as the head `reap` does."
)


@dataclass(frozen=True)
class Published:
    """Other people's number: it has no episodes, so it is never paired or ranked."""

    name: str
    source: str
    accuracy: float


def published_rows(table: Table, column: Column) -> list[Published]:
    target, shots = _target_of(table, column), column.protocol.shots
    if target is None:
        return []
    return [
        Published(row.name, row.source, row.accuracies[shots][_TARGETS.index(target)])
        for row in _ROWS
        if shots in row.accuracies
    ]


def differences(table: Table, column: Column) -> list[str]:
    """Between this column's set-up and that of the rows that are quoted beside it."""
    target, protocol, found = _target_of(table, column), column.protocol, []
    if target is None or not published_rows(table, column):
        return []
    cells = _on_their_backbone(table, column)
    if not column.standard or column.pool != "all" or any(cell.entry.left_out for cell in cells):
        found.append(
            f"{protocol.images:,} images of {len(_classes(cells))} classes, "
            f"where they use {target.images:,} of {target.classes}"
        )
    if protocol.queries != QUERIES:
        found.append(f"{protocol.queries} queries a class, where they use {QUERIES}")
    if protocol.query_shares != "balanced":
        found.append("uneven queries, where theirs are balanced")
    if protocol.groups == "apart":
        found.append("groups kept apart, which they ignore")
    trained = [cell for cell in cells if cell.method.training]
    if not trained:
        found.append("no source training, where they train on miniImageNet")
    elif any(cell.entry.standard_source != "miniimagenet" for cell in trained):
        found.append("a source that is not the whole miniImageNet")
    return found


def _target_of(table: Table, column: Column) -> Standard | None:
    """A part of a target has all of its classes, or some of them and its name."""
    cells = _on_their_backbone(table, column)
    if not cells or column.protocol.ways != WAYS:
        return None
    classes = _classes(cells)
    for target in _TARGETS:
        named = column.dataset.lower() == target.name and target.may_have(classes)
        if column.standard == target.name or named or recognise(classes) is target:
            return target
    return None


def _on_their_backbone(table: Table, column: Column) -> list[Cell]:
    cells = filter(None, (table.cell(row, column) for row in table.rows))
    return [
        cell
        for cell in cells
        if cell.method.backbone.model.removeprefix("timm/") == MODEL
        and cell.method.backbone.image_size == IMAGE_SIZE
        and not (cell.method.backbone.checkpoint or cell.method.backbone.read_as)
    ]


def _classes(cells: list[Cell]) -> set[str]:
    return {name for cell in cells for name in cell.per_class}
