"""One study's next point, from an Optuna study in memory that is rebuilt from our rows on resume."""

import itertools
from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from cdfsl_bench.records.base import seed_of
from cdfsl_bench.sweep.planning.dimensions import Dimension, Dimensions, Point
from cdfsl_bench.sweep.searching.blockwise import BlockwiseSampler
from cdfsl_bench.sweep.searching.trial import Proposal


class Proposer:
    """`earlier` holds the points of trials 0, 1, ... that were proposed before a restart."""

    def __init__(self, dimensions: Dimensions, sampler: str, seed: int, earlier: Sequence[Point]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._dimensions = dimensions
        # TPE and GP learn from the order of numbers, so they get a list of them as places in it.
        self._ordered = {
            each.name: sorted(each.choices)
            for each in dimensions.items
            if each.choices and each.numeric and sampler in ("tpe", "gp")
        }
        self._distributions = {each.name: self._distribution(each) for each in dimensions.items}
        # A sampler with its old seed would repeat its first points.
        self._sampler = self._create_sampler(sampler, seed_of("sampler", seed, len(earlier)) % 2**32)
        self._study = optuna.create_study(direction="maximize", sampler=self._sampler)
        self._points: list[Point] = []
        for point in earlier:
            self._ask(point)
        names = list(self._distributions)
        grid = itertools.product(*(each.choices for each in dimensions.items)) if sampler == "grid" else ()
        fixed = itertools.chain(
            dimensions.starting_points(), (dict(zip(names, each, strict=True)) for each in grid)
        )
        self._fixed = (point for point in fixed if point not in self._points)

    def propose(self) -> Proposal:
        fixed = next(self._fixed, None)
        point = self._ask(fixed)
        probed = None
        if isinstance(self._sampler, BlockwiseSampler):
            moved = [each.name for each in self._dimensions.items if point[each.name] != each.rest]
            probed = (
                self._sampler.probed if fixed is None else (moved or [self._dimensions.items[0].name])[-1]
            )
        return Proposal(point, self._dimensions.blocks_to_keep(probed))

    def tell(self, number: int, score: float | None) -> None:
        self._study.tell(number, score, state=TrialState.FAIL if score is None else TrialState.COMPLETE)

    def _ask(self, fixed: Point | None) -> Point:
        ordered = self._ordered
        if fixed is not None:
            self._study.enqueue_trial(
                fixed | {name: values.index(fixed[name]) for name, values in ordered.items()}
            )
        asked = self._study.ask(self._distributions).params
        self._points.append(asked | {name: values[asked[name]] for name, values in ordered.items()})
        return self._points[-1]

    def _distribution(self, dimension: Dimension) -> BaseDistribution:
        if dimension.name in self._ordered:
            return IntDistribution(0, len(dimension.choices) - 1)
        if dimension.choices:
            return CategoricalDistribution(dimension.choices)
        return FloatDistribution(dimension.low, dimension.high)

    def _create_sampler(self, name: str, seed: int) -> optuna.samplers.BaseSampler:
        if name == "blockwise":
            return BlockwiseSampler(self._dimensions, self._distributions, seed)
        if name == "tpe":
            return optuna.samplers.TPESampler(seed=seed)
        if name == "gp":
            return optuna.samplers.GPSampler(seed=seed)
        return optuna.samplers.RandomSampler(seed=seed)
