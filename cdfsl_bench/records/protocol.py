"""A protocol: everything about how a method is tested."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Final, Literal, NamedTuple, Self

from pydantic import Field, ValidationError, WrapValidator, model_validator

from cdfsl_bench.records.base import Record, key_of
from cdfsl_bench.records.data import Preprocessing, Prompts
from cdfsl_bench.records.values import Seed

ALL: Final = "all"
MOST_WAYS = 1000


def _or_all(low: int, high: int) -> WrapValidator:
    """A plain union would report each mistake twice."""

    def check(value: Any, as_union: Callable[[Any], Any]) -> Any:
        with suppress(ValidationError):
            if (read := as_union(value)) == ALL or low <= read <= high:
                return read
        raise ValueError(f"needs a whole number from {low} to {high}, or all, not {value!r:.80}.")

    return WrapValidator(check)


Ways = Annotated[int | Literal["all"], _or_all(2, MOST_WAYS)]
Shots = Annotated[int, Field(ge=1, le=1000)]
Queries = Annotated[int | Literal["all"], _or_all(1, 1000)]
EpisodeCount = Annotated[int, Field(ge=2, le=1_000_000)]
QueryShares = Literal["balanced", "dirichlet"]
Selection = Literal["held-out-images", "held-out-classes", "leave-one-domain-out", "source-validation"]
Pool = Literal["all", "report", "report-classes"]
# The rules whose search sees a target's labels, and the pool that each keeps from it.
REPORT_POOLS: dict[str, Pool] = {"held-out-images": "report", "held-out-classes": "report-classes"}
# `apart` keeps a patient's or lesion's images, and copies of one photo, out of the queries once one is a support.
Groups = Literal["ignored", "apart"]


class Sampling(Record):
    """The shape and number of episodes. With `dirichlet` shares, `queries` is the mean for a class."""

    ways: Ways = 5
    shots: Shots = 5
    queries: Queries = 15
    episodes: EpisodeCount = 2000
    seed: Seed = 0
    query_shares: QueryShares = "balanced"
    groups: Groups = "ignored"

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.queries == ALL and self.query_shares != "balanced":
            raise ValueError(
                "with all queries, each class has the share that it has. Leave query_shares out."
            )
        return self

    def count_ways(self, classes: int) -> int:
        return classes if self.ways == ALL else self.ways

    def images_needed(self, classes: int) -> int:
        """The most images that one episode must take from one class of so many."""
        if self.queries == ALL:
            return self.shots + 1
        return self.shots + self.queries * (
            self.count_ways(classes) if self.query_shares == "dirichlet" else 1
        )

    def count_queries(self, classes: int, images: int) -> int:
        """In an episode on a pool of this size. With `all`, it is only an estimate."""
        return self.count_ways(classes) * (images // classes if self.queries == ALL else self.queries)

    @property
    def shape(self) -> "Shape":
        return Shape(math.inf if self.ways == ALL else self.ways, self.shots)


class Shape(NamedTuple):
    """Ways and shots, in an order. Infinitely many ways stand for all."""

    ways: float
    shots: int

    @property
    def ways_title(self) -> str:
        return f"{ALL if self.ways == math.inf else self.ways}-way"

    def __str__(self) -> str:
        return f"{self.ways_title} {self.shots}-shot"


class Protocol(Sampling):
    """Episodes on one pool of one data set. Results are ranked only on the same episodes."""

    UNHASHED = frozenset({"images"})

    fingerprint: str
    pool: str
    images: int
    preprocessing: Preprocessing
    # Stands for which images are supports and which are queries, where splits decide that.
    test_split: str | None = None
    # Only for a method that uses the classes' names.
    prompts: Prompts | None = None

    @property
    def episodes_key(self) -> str:
        """Equal where the episodes are, at any image size and under any names: such results can be paired."""
        shown = ("preprocessing", "prompts")
        return key_of({name: value for name, value in self.identity().items() if name not in shown})
