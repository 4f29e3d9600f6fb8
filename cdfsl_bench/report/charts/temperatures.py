"""A method's τ for each block, or for each block and head."""

from collections.abc import Mapping
from typing import Any

from cdfsl_bench.charts import HeatMap, Mark, Marks, Patch, Plot, Scale
from cdfsl_bench.charts.kinds import Band
from cdfsl_bench.report.table.labels import tau_grid

MOST_LABELS = 16


def temperature_chart(
    tau: Mapping[int, Any], title: str = "", mask_cls_from: int | None = None
) -> Plot | HeatMap:
    blocks = list(tau)
    if grid := tau_grid(tau):
        return _by_head(blocks, grid, title)
    digits = 2 if len(blocks) < 9 else 1
    marks = []
    for place, (block, value) in enumerate(tau.items()):
        if value == 1:
            marks.append(Mark(place, 1, tone="tie", note=f"block {block}: τ = 1"))
        else:
            label = f"{round(value, digits):g}"
            marks.append(Mark(place, value, label=label, note=f"block {block}: τ = {value:g}"))
    every = 1 + len(blocks) // MOST_LABELS
    labels = {float(place): str(blocks[place]) for place in range(0, len(blocks), every)}
    band = None
    if mask_cls_from is not None:
        band = Band(sum(block < mask_cls_from for block in blocks) - 0.5, "CLS key masked")
    return Plot(
        Scale("block", labels=labels, includes=(-0.2, len(blocks) - 0.8)),
        # With room for the labels on top.
        Scale("τ (1 is untouched)", includes=(0, 1.08 * max(1, *tau.values()))),
        [Marks(marks, stems=True)],
        title,
        level=1,
        band=band,
    )


def _by_head(blocks: list[int], grid: list[list[float]], title: str) -> HeatMap:
    highest = max(2, *map(max, grid))
    patches = {}
    for head, row in enumerate(grid):
        for block, value in zip(blocks, row, strict=True):
            shade = (value - 1) / (highest - 1) if value > 1 else value - 1
            note = f"block {block}, head {head}: τ = {round(value, 3):g}"
            patches[str(head), str(block)] = Patch(f"{value:.1f}", shade, note=note)
    return HeatMap("block", "head", list(map(str, blocks)), list(map(str, range(len(grid)))), patches, title)
