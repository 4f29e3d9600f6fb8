"""`search.trainings`: how many checkpoints each study may ask for, and how its other trials share them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.spec import SearchSpec
from cdfsl_bench.records.text import some
from cdfsl_bench.sweep.planning.dimensions import Dimensions, Point

# Without `search.trainings`: the settings that a study may draw from ranges, beside those that it starts from.
USUAL_SETTINGS = 6


class Prospect(IntEnum):
    """Whether a setting's checkpoints will be there for a trial."""

    SURE = 0
    # The scheduler may yet stop their training.
    OPEN = 1
    RULED_OUT = 2


@dataclass(frozen=True)
class Budget:
    """A setting is a point's values in the dimensions that need a training. It is trained once for each seed.

    A study never takes up a setting that another found, since that one's sampler saw other labels.
    """

    dimensions: Dimensions
    # The settings that are open to all studies.
    shared: tuple[Point, ...]
    # By study: how many others it may have.
    own: dict[str, int]

    @property
    def settings(self) -> int:
        return int(min(len(self.shared) + sum(self.own.values()), self.dimensions.size))

    def settings_for(self, study: str) -> int:
        return len(self.shared) + self.own[study]

    def fit(
        self, study: str, point: Point, earlier: Sequence[Point], prospect: Callable[[Point], Prospect]
    ) -> Point:
        """The point itself while the budget allows, and otherwise with the nearest of the safest known settings."""
        setting, known = self.dimensions.part_of(point), list(self.shared)
        for each in map(self.dimensions.part_of, earlier):
            if each not in known:
                known.append(each)
        if setting in known:
            if prospect(point) is not Prospect.RULED_OUT:
                return point
        elif len(known) - len(self.shared) < self.own[study]:
            return point
        return point | min(
            known, key=lambda each: (prospect(point | each), self.dimensions.distance(each, setting))
        )


def plan_budget(search: SearchSpec, dimensions: Dimensions, studies: Sequence[str], seeds: int) -> Budget:
    trained = dimensions.of_training()
    if search.trainings is not None and search.trainings < seeds:
        raise InputError(f"search.trainings must be at least {seeds}, one for each of source.seeds.")
    starts = [trained.part_of(point) for point in dimensions.starting_points()]
    shared = [setting for index, setting in enumerate(starts) if setting not in starts[:index]]
    if search.trainings is not None:
        allowed = search.trainings // seeds
    elif math.isinf(trained.size):
        allowed = len(shared) + USUAL_SETTINGS * len(studies)
    else:
        allowed = int(trained.size)
    most_drawn = max(search.trials - len(shared), 0)
    if allowed >= trained.size:
        return Budget(trained, tuple(shared), dict.fromkeys(studies, most_drawn))
    if search.sampler == "grid":
        raise InputError(
            f"this grid needs {int(trained.size) * seeds:,} trainings, and search.trainings is {search.trainings}. "
            "Raise it, or list fewer values."
        )
    each, more = divmod(max(allowed - len(shared), 0), len(studies))
    own = {study: min(each + (index < more), most_drawn) for index, study in enumerate(studies)}
    return Budget(trained, tuple(shared[:allowed]), own)


def shortfalls(search: SearchSpec, dimensions: Dimensions, budget: Budget | None) -> Iterator[str]:
    """The dimensions that a search can never move, since its starting points use up its trials or trainings."""
    trials = search.trials
    if search.sampler == "gradient":
        dimensions, trials = dimensions.besides_tau(), trials - 1
    starts = dimensions.starting_points()[:trials]
    if trials == len(starts) and (unmoved := _at_rest(dimensions, starts)):
        yield f"search.trials is only {search.trials}, so {unmoved} may stay untried. Raise it, or search fewer."
    elif budget and not min(budget.own.values()) and (unmoved := _at_rest(budget.dimensions, budget.shared)):
        yield (
            f"the starting points take all of a study's share of search.trainings, so {unmoved} cannot be "
            "tried. Raise it, or search fewer."
        )


def _at_rest(dimensions: Dimensions, points: Sequence[Point]) -> str:
    return some(each.name for each in dimensions.items if all(at[each.name] == each.rest for at in points))
