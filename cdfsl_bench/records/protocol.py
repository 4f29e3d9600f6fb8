"""A protocol: everything about how a method is tested."""

from typing import Annotated, Literal

from pydantic import Field

from cdfsl_bench.records.base import Record, key_of
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.values import Seed

Ways = Annotated[int, Field(ge=2, le=1000)]
Shots = Annotated[int, Field(ge=1, le=1000)]
Queries = Annotated[int, Field(ge=1, le=1000)]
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

    @property
    def images_needed(self) -> int:
        """The most images that one episode can take from one class."""
        return self.shots + self.queries * (self.ways if self.query_shares == "dirichlet" else 1)


class Protocol(Sampling):
    """Episodes on one pool of one data set. Results are ranked only on the same episodes."""

    UNHASHED = frozenset({"images"})

    fingerprint: str
    pool: str
    images: int
    preprocessing: Preprocessing

    @property
    def episodes_key(self) -> str:
        """Equal where the episodes are, at any image size: such results can be paired."""
        return key_of({name: value for name, value in self.identity().items() if name != "preprocessing"})
