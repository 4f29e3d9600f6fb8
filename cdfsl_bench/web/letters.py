"""Where the letters of a plot's marks go, so that none covers another or a mark."""

import math
from itertools import product

from cdfsl_bench.charts import Marks, Plot
from cdfsl_bench.charts.series import Point

# In pixels: a letter's disc with some air, and a plot on a phone. A wider plot only draws the letters further apart.
LETTER, NARROWEST_PLOT = 20, 250
# How far from its mark a letter may lie, in letters.
REACH = 8


def place_letters(plot: Plot, height: int) -> dict[int | None, list[Point]]:
    """By hue, the nearest free place to each of its marks, in percent from the top left."""
    unit = 100 * LETTER / NARROWEST_PLOT, 100 * LETTER / height
    lettered = [each for each in plot.series if isinstance(each, Marks) and each.hue is not None]
    marks = {each.hue: [(plot.x.at(x), plot.y.down(y)) for x, y in each.centres] for each in lettered}
    dots, taken = [mark for own in marks.values() for mark in own], list[Point]()
    steps = sorted(
        product(range(-REACH, REACH + 1), repeat=2), key=lambda step: (math.hypot(*step), step[0] ** 2)
    )

    def gap(first: Point, second: Point) -> float:
        return math.hypot((first[0] - second[0]) / unit[0], (first[1] - second[1]) / unit[1])

    def is_free(place: Point) -> bool:
        if min(place) < 0 or max(place) > 100:
            return False
        return all(gap(place, each) > 0.99 for each in taken) and all(gap(place, each) > 0.7 for each in dots)

    def beside(mark: Point) -> Point:
        near = ((round(mark[0] + x * unit[0], 2), round(mark[1] + y * unit[1], 2)) for x, y in steps)
        taken.append(next(filter(is_free, near), mark))
        return taken[-1]

    return {hue: list(map(beside, own)) for hue, own in marks.items()}
