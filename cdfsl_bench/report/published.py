"""Published accuracies, offered only beside results of the same set-up."""

from dataclasses import dataclass

from cdfsl_bench.report.board import Column, Kind, Leaderboard

MODEL = "vit_small_patch16_224.dino"
_STYLEADV = "StyleAdv (CVPR 2023), table 1"
_TARGETS = ("chestx", "isic", "eurosat", "cropdiseases")
_SHOTS = (1, 5)
# Name, kind, source, then 1-shot and 5-shot accuracy on each of `_TARGETS`.
_ROWS: tuple[tuple[str, Kind, str, tuple[tuple[float, float], ...]], ...] = (
    (
        "PMF, fine-tuned",
        "fine-tuned",
        _STYLEADV,
        ((21.73, 27.27), (30.36, 50.12), (70.74, 85.98), (80.79, 92.96)),
    ),
    ("StyleAdv", "inductive", _STYLEADV, ((22.92, 26.97), (33.05, 47.73), (72.15, 88.57), (81.22, 94.85))),
    (
        "StyleAdv, fine-tuned",
        "fine-tuned",
        _STYLEADV,
        ((22.92, 26.97), (33.99, 51.23), (74.93, 90.12), (84.11, 95.99)),
    ),
    (
        "AttnTemp, probably fine-tuned",
        "fine-tuned",
        "second-hand, from notes on REAP (2025)",
        ((23.63, 28.03), (38.05, 54.91), (75.09, 90.82), (84.78, 96.66)),
    ),
)


@dataclass(frozen=True)
class Published:
    """Other people's number: it has no episodes, so it is never paired or ranked."""

    name: str
    kind: Kind
    source: str
    accuracy: float


def published_rows(board: Leaderboard, column: Column) -> list[Published]:
    """Nothing unless backbone, image size, ways, shots, source and whole standard target all match."""
    protocol = column.protocol
    same_test = (
        column.standard in _TARGETS
        and column.pool == "all"
        and (protocol.ways, protocol.query_shares, protocol.groups) == (5, "balanced", "ignored")
        and protocol.shots in _SHOTS
    )
    cells = (board.cell(row, column) for row in board.rows)
    if not same_test or not any(
        cell.entry.standard_source == "miniimagenet"
        and cell.method.backbone.model.removeprefix("timm/") == MODEL
        and (cell.method.backbone.checkpoint, cell.method.backbone.image_size) == (None, 224)
        and not cell.method.backbone.read_as
        for cell in cells
        if cell
    ):
        return []
    target, shots = _TARGETS.index(column.standard), _SHOTS.index(protocol.shots)
    return [Published(name, kind, source, values[target][shots]) for name, kind, source, values in _ROWS]
