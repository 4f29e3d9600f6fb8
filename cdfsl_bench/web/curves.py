"""A sweep's curves, in the geometry of its page."""

from dataclasses import dataclass

from sqlalchemy.orm import Session

from cdfsl_bench.report import View, load_table
from cdfsl_bench.report.table.curves import Curve, Point, Scale, curves, reference_point
from cdfsl_bench.store import browse
from cdfsl_bench.store.tables import SweepRow
from cdfsl_bench.web.charts import Axis, axis_over


@dataclass(frozen=True)
class Frame:
    """The axes of one data set's curve."""

    x: Axis
    y: Axis
    labels: dict[float, str]
    level: float


def load_curves(session: Session, sweep: SweepRow) -> list[Curve]:
    ids = browse.varied_entries(session, sweep.id)
    return curves(load_table(session, View([browse.reference_of(sweep)], entry_ids=ids))) if ids else []


def frame_of(points: list[Point], scale: Scale) -> Frame:
    labels, wide = scale.ticks(), axis_over(scale.places.values())
    room = 0 if scale.continuous else 0.4
    y = axis_over((each.accuracy + side * each.reach for each in points for side in (-1, 1)), ticks=4)
    x = Axis(wide.low - room, wide.high + room, tuple(labels))
    return Frame(x, y, labels, reference_point(points).accuracy)
