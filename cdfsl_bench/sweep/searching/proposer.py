"""One study's next point, from an Optuna study in memory that is rebuilt from our rows on resume."""

import itertools
from collections.abc import Callable, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from cdfsl_bench.records.base import seed_of
from cdfsl_bench.sweep.planning.dimensions import Dimension, Dimensions, Point
from cdfsl_bench.sweep.planning.trial import Proposal
from cdfsl_bench.sweep.searching.blockwise import BlockwiseSampler

# How often the sampler is asked again, where its point would repeat a trial once it is moved.
TRIES = 20


class Proposer:
    """`earlier` holds the points of trials 0, 1, ... that were proposed before a restart.

    `fit` may move a point onto a checkpoint that exists. The sampler learns of the point that was really tried.
    """

    def __init__(
        self,
        dimensions: Dimensions,
        sampler: str,
        seed: int,
        earlier: Sequence[Point],
        fit: Callable[[Point], Point] = dict,
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._dimensions, self._fit = dimensions, fit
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
        # Optuna's number for each of our trials.
        self._numbers: list[int] = []
        for point in earlier:
            self._accept(*self._ask(point))
        names = list(self._distributions)
        grid = itertools.product(*(each.choices for each in dimensions.items)) if sampler == "grid" else ()
        fixed = itertools.chain(
            dimensions.starting_points(), (dict(zip(names, each, strict=True)) for each in grid)
        )
        self._fixed = (point for point in fixed if point not in self._points)

    def propose(self) -> Proposal:
        for tries_left in reversed(range(TRIES)):
            fixed = next(self._fixed, None)
            number, point = self._ask(fixed)
            fitted = self._fit(point)
            if fitted == point:
                break
            self._study.tell(number, state=TrialState.FAIL)
            if fitted not in self._points or not tries_left:
                number, point = self._ask(fitted)
                break
        self._accept(number, point)
        probed = None
        if isinstance(self._sampler, BlockwiseSampler):
            moved = [each.name for each in self._dimensions.items if point[each.name] != each.rest]
            probed = (
                self._sampler.probed if fixed is None else (moved or [self._dimensions.items[0].name])[-1]
            )
        return Proposal(point, self._dimensions.blocks_to_keep(probed))

    def tell(self, number: int, score: float | None) -> None:
        self._study.tell(
            self._numbers[number], score, state=TrialState.FAIL if score is None else TrialState.COMPLETE
        )

    def _accept(self, number: int, point: Point) -> None:
        self._numbers.append(number)
        self._points.append(point)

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
            return BlockwiseSampler(self._dimensions, self._distributions, seed)
        if name == "tpe":
            return optuna.samplers.TPESampler(seed=seed)
        if name == "gp":
            return optuna.samplers.GPSampler(seed=seed)
        return optuna.samplers.RandomSampler(seed=seed)
