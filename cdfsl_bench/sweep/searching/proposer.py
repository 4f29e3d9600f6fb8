"""One study's next point, from an Optuna study in memory that is rebuilt from our rows on resume."""

import math
from collections.abc import Callable, Iterator, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from cdfsl_bench.records.base import seed_of
from cdfsl_bench.sweep.planning.dimensions import Dimension, Dimensions, Point
from cdfsl_bench.sweep.planning.trial import Proposal
from cdfsl_bench.sweep.searching.blockwise import BlockwiseSampler
from cdfsl_bench.sweep.searching.tried import Tried


class Proposer:
    """`earlier` holds the points of trials 0, 1, ... that were proposed before a restart.

    `fit` may move a point onto a checkpoint that exists. The sampler learns of the point that was really tried.
    `trials` and `settings` are how many trials, and settings of the training, the study may have in all.
    """

    def __init__(
        self,
        dimensions: Dimensions,
        sampler: str,
        seed: int,
        earlier: Sequence[Point],
        fit: Callable[[Point], Point] = dict,
        trials: float = math.inf,
        settings: float = math.inf,
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._dimensions, self._tried = dimensions, Tried(dimensions, (), fit)
        self._trials, self._settings = trials, settings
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
        # Optuna's number for each of our trials.
        self._numbers: list[int] = []
        for point in earlier:
            self._accept(*self._ask(point))
        self._fixed = (point for point in map(fit, self._fixed_points(sampler)) if point not in self._tried)

    def propose(self) -> Proposal | None:
        """Never a point that has been tried, and None once no other is left."""
        fixed = next(self._fixed, None)
        number, asked = self._ask(fixed)
        fitted = self._tried.fit(asked)
        point = self._tried.open_near(fitted) if fitted in self._tried else fitted
        if point != asked:
            self._study.tell(number, state=TrialState.FAIL)
            if point is None:
                return None
            number, point = self._ask(point)
        assert point is not None
        self._accept(number, point)
        probed = None
        if isinstance(self._sampler, BlockwiseSampler):
            start = self._sampler.start if fixed is None else self._dimensions.rest
            probed = self._lowest_change(start, point)
        return Proposal(point, self._dimensions.blocks_to_keep(probed))

    def tell(self, number: int, score: float | None) -> None:
        self._study.tell(
            self._numbers[number], score, state=TrialState.FAIL if score is None else TrialState.COMPLETE
        )

    def _fixed_points(self, sampler: str) -> Iterator[Point]:
        dimensions = self._dimensions
        yield from dimensions.starting_points()
        if sampler == "grid":
            if self._trials < dimensions.size:
                # A grid that is cut short would never come to move its first dimensions.
                yield {each.name: each.first_change() for each in dimensions.items}
            yield from dimensions.points()

    def _lowest_change(self, start: Point, point: Point) -> str:
        """The last dimension in which the point has left the start, or else the first."""
        names = [each.name for each in self._dimensions.items]
        return next((name for name in reversed(names) if point[name] != start[name]), names[0])

    def _accept(self, number: int, point: Point) -> None:
        self._numbers.append(number)
        self._tried.add(point)

    def _ask(self, fixed: Point | None) -> tuple[int, Point]:
        ordered = self._ordered
        if fixed is not None:
            self._study.enqueue_trial(
                fixed | {name: values.index(fixed[name]) for name, values in ordered.items()}
            )
        trial = self._study.ask(self._distributions)
        asked = trial.params
        return trial.number, asked | {name: values[asked[name]] for name, values in ordered.items()}

    def _distribution(self, dimension: Dimension) -> BaseDistribution:
        if dimension.name in self._ordered:
            return IntDistribution(0, len(dimension.choices) - 1)
        if dimension.choices:
            return CategoricalDistribution(dimension.choices)
        if dimension.whole:
            return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
        return FloatDistribution(dimension.low, dimension.high, log=dimension.log)

    def _create_sampler(self, name: str, seed: int) -> optuna.samplers.BaseSampler:
        if name == "blockwise":
            return BlockwiseSampler(self._tried, self._distributions, seed, self._room)
        if name == "tpe":
            return optuna.samplers.TPESampler(seed=seed)
        if name == "gp":
            return optuna.samplers.GPSampler(seed=seed)
        return optuna.samplers.RandomSampler(seed=seed)

    def _room(self) -> tuple[float, float]:
        return self._trials - len(self._numbers), self._settings - len(self._tried.settings)
