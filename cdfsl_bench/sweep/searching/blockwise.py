"""An Optuna sampler that changes one dimension at a time, the last block first.

Each trial is the best point so far with one value changed, so its score shows that value's effect, and
the blocks below it need not be computed again. The effects come from one additive fit to all finished
trials: gains found by trials that ran side by side are merged, and no worker waits for another.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial

from cdfsl_bench.sweep.planning.dimensions import Dimension, Dimensions, Point

Effects = dict[str, dict[Any, float]]


class BlockwiseSampler(optuna.samplers.BaseSampler):
    def __init__(self, dimensions: Dimensions, distributions: dict[str, BaseDistribution], seed: int) -> None:
        self.dimensions = dimensions
        self.distributions = distributions
        self.random = np.random.default_rng(seed)
        # The dimension that the latest proposal changed.
        self.probed: str | None = None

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
        items = self.dimensions.items
        earlier = [each for each in study.get_trials(deepcopy=False) if each.number != trial.number]
        tried = {each.name: {each.rest, *(other.params[each.name] for other in earlier)} for each in items}
        effects = self._effects([each for each in earlier if each.value is not None])
        best = {name: max(values, key=values.__getitem__) for name, values in effects.items()}

        probes = [
            (each, value) for each in items for value in each.first_values() if value not in tried[each.name]
        ]
        if not probes:
            hopes = [(*_most_promising(each, effects[each.name], tried[each.name]), each) for each in items]
            gain, value, dimension = max(hopes, key=lambda hope: hope[0])
            if gain <= 0:
                dimension = items[self.random.integers(len(items))]
                others = [
                    each for each in dimension.values() if each not in tried[dimension.name]
                ] or dimension.values()
                value = others[self.random.integers(len(others))]
            probes = [(dimension, value)]
        dimension, value = probes[0]
        self.probed = dimension.name
        point = best | {dimension.name: value}
        switch, off = self.dimensions.switches.get(dimension.name, (None, None))
        if switch and point[switch] == off:
            point[switch] = next(each for each in self.dimensions[switch].first_values() if each != off)
        return point

    def _effects(self, finished: Sequence[FrozenTrial]) -> Effects:
        """How much each value that has been scored adds, against the dimension's resting value."""
        items, switches = self.dimensions.items, self.dimensions.switches
        columns: dict[tuple[str, Any], int] = {}
        cells = []
        for row, trial in enumerate(finished):
            for each in items:
                switch, off = switches.get(each.name, (None, None))
                if trial.params[each.name] != each.rest and (switch is None or trial.params[switch] != off):
                    cells.append(
                        (row, columns.setdefault((each.name, trial.params[each.name]), len(columns) + 1))
                    )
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
