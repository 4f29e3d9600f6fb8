"""An Optuna sampler that changes one dimension at a time, the last block first.

Each trial is the best trial so far with one value changed, so its score shows that value's effect, and the
blocks below it need not be computed again. The effects come from one additive fit to all finished trials. They
only say what to change next: a gain that a trial found beside the best one is tried on top of it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from cdfsl_bench.sweep.planning.dimensions import Dimension, Point
from cdfsl_bench.sweep.searching.tried import Tried

Effects = dict[str, dict[Any, float]]
# A smaller effect may be the fit's own rounding.
LEAST_GAIN = 1e-4


class BlockwiseSampler(optuna.samplers.BaseSampler):
    """`room` gives how many more trials, and settings of the training, the study may have."""

    def __init__(
        self,
        tried: Tried,
        distributions: dict[str, BaseDistribution],
        seed: int,
        room: Callable[[], tuple[float, float]],
    ) -> None:
        self.tried, self.dimensions, self.distributions = tried, tried.dimensions, distributions
        self.random, self.room = np.random.default_rng(seed), room
        # The point that the latest proposal changed.
        self.start = self.dimensions.rest

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self.dimensions[param_name].rest

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> Point:
        """The best point itself, if no change of it is left to try."""
        finished = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        best = max(finished, key=lambda each: each.value or 0, default=None)
        self.start = self.tried.fit(best.params if best else self.dimensions.rest)
        return next(filter(self.tried.is_open, self._candidates(self._effects(finished))), self.start)

    def _candidates(self, effects: Effects) -> Iterator[Point]:
        """The most urgent first."""
        items, tried = self.dimensions.items, self.tried.values
        yield self._probe({each.name: each.first_change() for each in self._overdue()}, effects)
        gains = self._gains_elsewhere(effects)
        yield self.start | gains
        yield from (self.start | {name: value} for name, value in gains.items())
        for name, value in ((each.name, value) for each in items for value in each.first_values()):
            if value not in tried[name]:
                yield self._probe({name: value}, effects)
        hopes = [(*_most_promising(each, effects[each.name], set(tried[each.name])), each) for each in items]
        for gain, value, dimension in sorted(hopes, key=lambda hope: -hope[0]):
            if gain > 0:
                yield self._probe({dimension.name: value}, effects)
        changes = self.tried.single_changes()
        shuffled = [changes[index] for index in self.random.permutation(len(changes))]
        for name, value in sorted(shuffled, key=lambda change: change[1] in tried[change[0]]):
            yield self._probe({name: value}, effects)

    def _overdue(self) -> list[Dimension]:
        """The dimensions that this trial must move, if each is to move once before trials or trainings run out."""
        trials, settings = self.room()
        untouched = [each for each in self.dimensions.items if len(self.tried.values[each.name]) == 1]
        affordable = [each for each in untouched if settings > 0 or not each.trains]
        trained = [each for each in affordable if each.trains]
        return _share(trained, settings) + _share(affordable, trials)

    def _gains_elsewhere(self, effects: Effects) -> Point:
        """The values that did better than the best point's, in trials that started from another point."""
        gains = {}
        for name, values in effects.items():
            value = max(values, key=values.__getitem__)
            if values[value] > values.get(self.start[name], 0) + LEAST_GAIN:
                gains[name] = value
        return gains

    def _probe(self, changes: Point, effects: Effects) -> Point:
        """The best point with these changes, and with any switch on that they need."""
        point = self.start | changes
        for name in changes.keys() & self.dimensions.switches.keys():
            switch, off = self.dimensions.switches[name]
            if point[switch] == off:
                scored = {value: effect for value, effect in effects[switch].items() if value != off}
                first = next(each for each in self.dimensions[switch].first_values() if each != off)
                point[switch] = max(scored, key=scored.__getitem__, default=first)
        return point

    def _effects(self, finished: Sequence[FrozenTrial]) -> Effects:
        """How much each value that has been scored adds, against the dimension's resting value."""
        items, rest = self.dimensions.items, self.dimensions.rest
        columns: dict[tuple[str, Any], int] = {}
        cells = []
        for row, trial in enumerate(finished):
            for name, value in self.dimensions.effective(trial.params).items():
                if value != rest[name]:
                    cells.append((row, columns.setdefault((name, value), len(columns) + 1)))
        effects: Effects = {each.name: {each.rest: 0.0} for each in items}
        if cells:
            design = np.zeros((len(finished), len(columns) + 1))
            design[:, 0] = 1
            design[tuple(np.transpose(cells))] = 1
            scores = np.array([trial.value for trial in finished])
            # A touch of ridge on the effects alone, for values that have only been seen together.
            ridge = np.diag([0.0] + [1e-6] * len(columns))
            solution = np.linalg.solve(design.T @ design + ridge, design.T @ scores)
            for (name, value), column in columns.items():
                effects[name][value] = float(solution[column])
        return effects


def _share(dimensions: list[Dimension], chances: float) -> list[Dimension]:
    """The first of as many even parts as there are chances; nothing while there are chances to spare."""
    return dimensions[: math.ceil(len(dimensions) / chances)] if 0 < chances <= len(dimensions) else []


def _most_promising(dimension: Dimension, effects: dict[Any, float], tried: set[Any]) -> tuple[float, Any]:
    """The gain that a parabola through the best value and its neighbours promises, and where."""
    if not dimension.numeric or len(effects) < 3:
        return 0.0, None
    scored = sorted(effects)
    index = max(range(len(scored)), key=lambda each: effects[scored[each]])
    low = scored[index - 1] if index else -np.inf
    high = scored[index + 1] if index + 1 < len(scored) else np.inf
    values = [value for value in dimension.values() if low < value < high]
    # A trial that is still running there will say more than a second one beside it.
    if any(low < value < high and value not in effects for value in tried):
        return 0.0, None
    near = scored[min(max(index - 1, 0), len(scored) - 3) :][:3]
    curve = np.polynomial.Polynomial.fit(
        [dimension.position(value) for value in near], [effects[value] for value in near], 2
    )
    gains = [
        (float(curve(dimension.position(value))) - effects[scored[index]], value)
        for value in values
        if value not in tried
    ]
    return max(gains, default=(0.0, None))
