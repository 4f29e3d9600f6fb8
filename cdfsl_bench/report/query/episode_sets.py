"""The store's sets of episodes. Results on one set of episodes can be paired, and no others."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy.orm import Session

from cdfsl_bench.records.describing import options_of
from cdfsl_bench.records.protocol import Protocol, Shape
from cdfsl_bench.report.query import entries
from cdfsl_bench.report.query.commands import evaluate_command, protocol_flags
from cdfsl_bench.report.query.grouping import Merge, group_entries
from cdfsl_bench.report.table.labels import column_labels, settings


@dataclass(frozen=True)
class EpisodeSet:
    """`dataset` is the first name that the data was given as a target."""

    key: str
    dataset: str
    role: str
    pool: str
    protocol: Protocol
    # One for each image size, and each set of names.
    protocol_keys: frozenset[str]
    results: int
    newest: int

    def neighbours(self, episode_sets: Sequence["EpisodeSet"]) -> list["EpisodeSet"]:
        """Those with the same images, ways and shots, whose results a reader would expect here."""
        return [each for each in episode_sets if each is not self and each._task == self._task]

    def flags_to_join(self, episode_sets: Sequence["EpisodeSet"]) -> tuple[str, ...]:
        """The flags of `evaluate` in which the neighbours differ from this set of episodes."""
        theirs = [protocol_flags(each.protocol, each.pool) for each in self.neighbours(episode_sets)]
        ours = protocol_flags(self.protocol, self.pool).items()
        return tuple(f"{flag} {value}" for flag, value in ours if any(each[flag] != value for each in theirs))

    @property
    def _task(self) -> tuple[str, Shape]:
        return self.protocol.fingerprint, self.protocol.shape


def list_episode_sets(session: Session) -> list[EpisodeSet]:
    """The oldest first."""
    groups = defaultdict(list)
    for use in entries.protocol_uses(session):
        groups[Protocol.model_validate(use.definition).episodes_key].append(use)
    episode_sets = []
    for key, uses in groups.items():
        first = min(uses, key=lambda use: use.role == "source")
        episode_sets.append(
            EpisodeSet(
                key=key,
                dataset=first.dataset,
                role=first.role,
                pool=first.pool,
                protocol=Protocol.model_validate(first.definition),
                protocol_keys=frozenset(use.protocol_key for use in uses),
                results=sum(use.results for use in uses),
                newest=max(use.newest for use in uses),
            )
        )
    return episode_sets


def busiest(episode_sets: Sequence[EpisodeSet]) -> EpisodeSet:
    """On the target that was last scored, the set of episodes with the most results; 5-shot where there is a choice."""
    latest = max(episode_sets, key=lambda each: (each.role == "target", each.newest)).protocol.fingerprint
    return max(
        (each for each in episode_sets if each.protocol.fingerprint == latest),
        key=lambda each: (each.results, each.protocol.shots == 5, each.newest),
    )


def titles(episode_sets: Sequence[EpisodeSet]) -> dict[str, str]:
    """By key, in alphabetical order of their data sets."""
    labels = column_labels({(each.dataset, each.key): (each.protocol, each.pool) for each in episode_sets})
    return {
        each.key: f"{labels[each.dataset, each.key]}, {each.protocol.shape}"
        for each in sorted(episode_sets, key=lambda each: (each.dataset, each.protocol.shape))
    }


class Incomparable(NamedTuple):
    """A method that was scored on other episodes of the same images."""

    name: str
    ranked_among: str
    accuracy: float
    episodes_key: str
    # What scores it on these episodes. None for a row that saw the target, where this pool may hold those images.
    command: list[str] | None


def incomparable(
    session: Session, here: EpisodeSet, episode_sets: Sequence[EpisodeSet]
) -> list[Incomparable]:
    """The best first."""
    elsewhere = [key for each in here.neighbours(episode_sets) for key in each.protocol_keys]
    if not elsewhere:
        return []
    own = entries.of_protocols(session, here.protocol_keys)
    known, found = {each.method_key for each in own}, []
    groups = group_entries(entries.of_protocols(session, elsewhere), Merge.NOTHING)
    for group in sorted(groups, key=lambda group: -group.first.accuracy):
        first, row = group.first, group.row
        if not first.current or first.method_key in known:
            continue
        known.add(first.method_key)
        fair = row.access == "none" or first.protocol.pool == here.protocol.pool
        returning = row.access == "leaked" and here.pool != "all"
        options = settings(options_of(first.method, own[0].method))
        name = (f"{row.name} ({options})" if options else row.name) + row.mark
        command = evaluate_command(first, own[0]) if fair or returning else None
        found.append(Incomparable(name, row.ranked_among, first.accuracy, first.episodes_key, command))
    return found
