"""A curve on one data set: a line for one varied option, and a heat map for several."""

from cdfsl_bench.charts import HeatMap, Mark, Marks, Patch, Plot, Scale, tone_of
from cdfsl_bench.report.table.curves import Curve, Point, Varied, reference_point
from cdfsl_bench.report.table.table import Column


def curve_chart(curve: Curve, column: Column) -> Plot | HeatMap:
    name = f"{column.label} (source)" if column.role == "source" else column.label
    title, points = f"{name}, {column.protocol.shots}-shot", curve.points[column]
    if len({each.protocol.ways for each in curve.points}) > 1:
        title = column.title
    if curve.down:
        return _heat_map(points, curve.across, curve.down, title)
    return _line(points, curve.across, title)


def _line(points: list[Point], varied: Varied, title: str) -> Plot:
    marks = [
        Mark(
            varied.places[point.across],
            point.accuracy,
            y_reach=point.reach,
            tone=tone_of(point.gap) if point.gap else "reference",
            note=_note(point),
            link=_link(point),
        )
        for point in points
    ]
    if varied.continuous:
        across = Scale(varied.title, labels=varied.ticks(), includes=tuple(varied.places.values()))
    else:
        across = Scale.of_names(varied.title, list(varied.places))
    series = [Marks(marks, joined=varied.continuous)]
    return Plot(across, Scale("accuracy (%)", ticks=4), series, title, reference_point(points).accuracy)


def _heat_map(points: list[Point], across: Varied, down: Varied, title: str) -> HeatMap:
    widest = max([1, *(abs(point.gap.mean) for point in points if point.gap)])
    patches = {}
    for point in points:
        star = "*" if point.gap and point.gap.sign else ""
        shade = point.gap.mean / widest if point.gap else 0
        patches[point.down, point.across] = Patch(
            f"{point.accuracy:.1f}{star}", shade, point.gap is None, _note(point), _link(point)
        )
    return HeatMap(across.title, down.title, list(across.places), list(down.places), patches, title)


def _note(point: Point) -> str:
    note = f"{point.cell.row.label}: {point.accuracy:.2f}"
    if point.gap:
        spread = "n/a" if point.gap.ci_data is None else f"{point.gap.ci_data:.2f}"
        note += f", Δ {point.gap.mean:+z.2f} ±{spread}".replace("-", "−")
    return note


def _link(point: Point) -> str:
    return f"/results/{point.cell.entry_ids[0]}"
