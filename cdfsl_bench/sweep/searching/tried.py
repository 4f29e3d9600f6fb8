"""The points that a study has tried, and those that are left to it."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from cdfsl_bench.sweep.planning.dimensions import Dimensions, Point


class Tried:
    """Two points are the same if they differ only in dimensions that are switched off.

    `fit` moves a point whose checkpoint the study cannot have onto one that it can.
    """

    def __init__(
        self, dimensions: Dimensions, points: Iterable[Point], fit: Callable[[Point], Point] = dict
    ) -> None:
        self.dimensions, self.fit = dimensions, fit
        # By dimension, its resting value and each one that has had an effect on a trial.
        self.values: dict[str, dict[Any, None]] = {each.name: {each.rest: None} for each in dimensions.items}
        # The distinct values of the dimensions that need a training.
        self.settings: list[Point] = []
        self._keys: set[tuple[Any, ...]] = set()
        for point in points:
            self.add(point)

    def add(self, point: Point) -> None:
        effective = self.dimensions.effective(point)
        self._keys.add(tuple(effective.values()))
        for name, value in effective.items():
            self.values[name][value] = None
        if (setting := self.dimensions.of_training().part_of(point)) not in self.settings:
            self.settings.append(setting)

    def __contains__(self, point: Point) -> bool:
        return tuple(self.dimensions.effective(point).values()) in self._keys

    def is_open(self, point: Point) -> bool:
        """Whether it is new, and can be tried as it is."""
        return point not in self and self.fit(point) == point

    def single_changes(self) -> list[tuple[str, Any]]:
        """Each dimension with each of its values."""
        return [
            (each.name, value)
            for each in self.dimensions.items
            for value in dict.fromkeys([*each.values(), *self.values[each.name]])
        ]

    def open_near(self, point: Point) -> Point | None:
        """The nearest open point that differs in one dimension, or else any open point."""
        neighbours = [point | {name: value} for name, value in self.single_changes()]
        neighbours.sort(key=lambda each: self.dimensions.distance(each, point))
        return next(chain(filter(self.is_open, neighbours), self.left()), None)

    def left(self) -> Iterator[Point]:
        """Every open point, with ranges taken at their evenly spaced values."""
        dimensions = self.dimensions
        for setting in chain(self.settings, dimensions.of_training().points()):
            start = dimensions.rest | setting
            if self.fit(start) == start:
                points = (start | each for each in dimensions.besides_training().points())
                yield from (point for point in points if point not in self)
            elif setting not in self.settings:
                return  # The budget has no room for a new setting, whichever it is.
