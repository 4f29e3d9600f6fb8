"""A leaderboard's figures, as PDF."""

import io
import textwrap
import warnings

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cdfsl_bench.analysis.pictures import STYLE
from cdfsl_bench.report.charts.curves import curve_figure
from cdfsl_bench.report.table.curves import curve_files
from cdfsl_bench.report.table.labels import tau_grid
from cdfsl_bench.report.table.table import Cell, Column, Row, Table

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^vP"
GREY = "#777777"
PANELS_ACROSS = 3


def figure_files(table: Table) -> dict[str, bytes]:
    """File names and their PDF. A figure for which the table has no data is left out."""
    files = {}
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figures = {
            "differences.pdf": forest_plot(table),
            "source-target.pdf": trade_off(table),
            "tau.pdf": tau_by_block(table),
            **{name: curve_figure(curve) for name, curve in curve_files(table).items()},
        }
        for name, figure in figures.items():
            if figure:
                content = io.BytesIO()
                figure.savefig(content, format="pdf", metadata={"CreationDate": None})
                files[name] = content.getvalue()
    return files


def forest_plot(table: Table) -> Figure | None:
    cells = [cell for cell in table.cells if cell.compared]
    if not cells:
        return None
    columns = [column for column in table.columns if any(cell.column is column for cell in cells)]
    rows = [row for row in table.rows if any(cell.row == row for cell in cells)]
    labels = [_label(row) for row in rows]
    height = 0.8 + len(rows) * 0.13 * (1 + max(len(label.splitlines()) for label in labels))
    figure, panels = _panels(len(columns), height, margin=1.2, sharey=True)
    for axes, column in zip(panels, columns, strict=True):
        axes.axvline(0, color="black", linewidth=0.6)
        for place, row in enumerate(rows):
            if place and row.ranked_among != rows[place - 1].ranked_among:
                axes.axhline(place - 0.5, color=GREY, linewidth=0.4, linestyle=":")
            cell = table.cell(row, column)
            if cell and cell.delta and cell.compared:
                gap = cell.delta
                colour = {1: COLOURS[0], -1: COLOURS[1], 0: GREY}[gap.sign]
                for half, thickness in ((gap.ci_data, 0.9), (gap.ci_episodes, 3)):
                    if half is not None:
                        axes.hlines(place, gap.mean - half, gap.mean + half, colour, linewidth=thickness)
                axes.plot(gap.mean, place, "|", color="black", markersize=6)
        axes.set(title=_wrap(column.title, 34), ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), labels)
    lines = [Line2D([], [], color=GREY, linewidth=thickness) for thickness in (0.9, 3)]
    lines += [Line2D([], [], color=colour, linewidth=3) for colour in COLOURS[:2]]
    figure.legend(lines, ["95% ±data", "95% ±episodes", "gain", "loss"], loc="outside upper center", ncols=4)
    figure.supxlabel(f"Paired difference to {table.baseline} (points)", fontsize=8)
    return figure


def trade_off(table: Table) -> Figure | None:
    """Each method on the source's held-out classes against the same method on a target."""
    points: dict[Column, list[tuple[Cell, Cell]]] = {}
    on_source = {
        (cell.method.key, cell.column.protocol.shots): cell
        for cell in table.cells
        if cell.column.role == "source"
    }
    for cell in table.cells:
        twin = on_source.get((cell.method.key, cell.column.protocol.shots))
        if twin and cell.column.role == "target":
            points.setdefault(cell.column, []).append((twin, cell))
    if not points:
        return None
    figure, panels = _panels(len(points), 2.3, margin=2)
    handles = {}
    for axes, (column, pairs) in zip(panels, points.items(), strict=True):
        for source, target in pairs:
            place = table.rows.index(target.row)
            handles[_label(target.row)] = axes.errorbar(
                source.accuracy.mean,
                target.accuracy.mean,
                xerr=source.accuracy.ci_data,
                yerr=target.accuracy.ci_data,
                color=COLOURS[place % len(COLOURS)],
                marker=MARKERS[place % len(MARKERS)],
                linestyle="",
                markersize=4,
                elinewidth=0.7,
            ).lines[0]
        axes.set(title=_wrap(column.title, 34), xlabel="Source accuracy (%)", ylabel="Target accuracy (%)")
    figure.legend(handles.values(), handles, loc="outside right upper", title="Bars: 95% ±data")
    return figure


def tau_by_block(table: Table) -> Figure | None:
    winners = {
        (cell.row.label, cell.column.dataset): cell.method
        for cell in table.cells
        if (cell.step == "tuned" and cell.column.role == "target")
        or (not cell.entry.selection and tau_grid(cell.method.adjustment.tau))
    }
    if not winners:
        return None
    figure, panels = _panels(len(winners), 2, margin=0.4)
    for axes, ((label, dataset), method) in zip(panels, winners.items(), strict=True):
        blocks, masked = range(method.backbone.depth), method.adjustment.mask_cls_from
        tau = dict.fromkeys(blocks, 1.0) | method.adjustment.tau
        axes.set(title=_wrap(f"{label} for {dataset}", 34), xlabel="Block")
        axes.set_xticks(blocks[:: 1 + len(blocks) // 16])
        if grid := tau_grid(tau):
            scale = TwoSlopeNorm(1, 0, max(2, *map(max, grid)))
            figure.colorbar(axes.imshow(grid, "RdBu_r", scale, aspect="auto"), label="τ (1 is untouched)")
            axes.set(ylabel="Head", yticks=range(0, len(grid), 1 + len(grid) // 10))
            continue
        taus = [each for each in tau.values() if isinstance(each, float)]
        if masked is not None:
            axes.axvspan(masked - 0.5, len(blocks) - 0.5, color="#EEEEEE", label="CLS key masked")
            axes.legend()
        axes.axhline(1, color=GREY, linewidth=0.6)
        axes.vlines(blocks, 1, taus, COLOURS[0])
        axes.plot(blocks, taus, "o", color=COLOURS[0], markersize=4)
        axes.update_datalim([(0, 0)])
        axes.set_ylabel("τ (1 is untouched)")
    return figure


def _panels(count: int, height: float, margin: float, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    """Sizes are in inches; `margin` is the room for labels or a legend."""
    down = -(-count // PANELS_ACROSS)
    across = -(-count // down)
    figure = Figure((max(2.4 * across + margin, 4.6), height * down + 0.3), layout="constrained")
    grid = list(figure.subplots(down, across, squeeze=False, sharey=sharey).flat)
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def _label(row: Row) -> str:
    """Never cut: namesakes differ only at the end."""
    return textwrap.fill(row.label, 26) + row.mark


def _wrap(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="…")
