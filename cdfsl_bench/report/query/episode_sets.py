"""The store's sets of episodes. Results on one testbed can be paired, and no others."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy.orm import Session

from cdfsl_bench.records.describing import options_of
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.report.query import entries as queries
from cdfsl_bench.report.query.commands import evaluate_command, protocol_flags
from cdfsl_bench.report.query.grouping import named_slots
from cdfsl_bench.report.table.labels import column_labels, settings


@dataclass(frozen=True)
class EpisodeSet:
    """`dataset` is the first name that the data was given as a target."""

    key: str
    dataset: str
    role: str
    pool: str
    protocol: Protocol
    # One for each image size.
    protocol_keys: frozenset[str]
    results: int
    newest: int

    def neighbours(self, testbeds: Sequence["EpisodeSet"]) -> list["EpisodeSet"]:
        """Those with the same images, ways and shots, whose results a reader would expect here."""
        return [each for each in testbeds if each is not self and each._task == self._task]

    def flags_to_join(self, testbeds: Sequence["EpisodeSet"]) -> tuple[str, ...]:
        """The flags of `evaluate` in which the neighbours differ from this testbed."""
        theirs = [protocol_flags(each.protocol, each.pool) for each in self.neighbours(testbeds)]
        ours = protocol_flags(self.protocol, self.pool).items()
        return tuple(f"{flag} {value}" for flag, value in ours if any(each[flag] != value for each in theirs))

    @property
    def _task(self) -> tuple[str, int, int]:
        return self.protocol.fingerprint, self.protocol.ways, self.protocol.shots


def list_testbeds(session: Session) -> list[EpisodeSet]:
    """The oldest first."""
    groups = defaultdict(list)
    for use in queries.protocol_uses(session):
        groups[Protocol.model_validate(use.definition).episodes_key].append(use)
    testbeds = []
    for key, uses in groups.items():
        first = min(uses, key=lambda use: use.role == "source")
        testbeds.append(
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
    return testbeds


def busiest(testbeds: Sequence[EpisodeSet]) -> EpisodeSet:
    """On the target that was last scored, the testbed with the most results; 5-shot where there is a choice."""
    latest = max(testbeds, key=lambda each: (each.role == "target", each.newest)).protocol.fingerprint
    return max(
        (each for each in testbeds if each.protocol.fingerprint == latest),
        key=lambda each: (each.results, each.protocol.shots == 5, each.newest),
    )


def titles(testbeds: Sequence[EpisodeSet]) -> dict[str, str]:
    """By key, in alphabetical order of their data sets."""
    labels = column_labels({(each.dataset, each.key): (each.protocol, each.pool) for each in testbeds})
    return {
        each.key: f"{labels[each.dataset, each.key]}, {each.protocol.ways}-way {each.protocol.shots}-shot"
        for each in sorted(testbeds, key=lambda each: (each.dataset, each.protocol.ways, each.protocol.shots))
    }


def strays(
    session: Session, testbed: EpisodeSet, testbeds: Sequence[EpisodeSet], most: int
) -> dict[str, list[str]]:
    """The newest methods that only a neighbour has, by name, each with the command that scores it here.

    A row that used target labels is left out where this pool may hold the images that it was tuned on.
    """
    elsewhere = [key for each in testbed.neighbours(testbeds) for key in each.protocol_keys]
    if not elsewhere:
        return {}
    here = queries.of_protocols(session, testbed.protocol_keys)
    known = {each.method_key for each in here}
    commands: dict[str, list[str]] = {}
    for slot in reversed(named_slots(queries.of_protocols(session, elsewhere))):
        first = slot.first
        fair = slot.row.access == "none" or first.protocol.pool == testbed.protocol.pool
        returning = slot.row.access == "leaked" and testbed.pool != "all"
        if first.current and first.method_key not in known and (fair or returning) and len(commands) < most:
            known.add(first.method_key)
            options = settings(options_of(first.method, here[0].method))
            commands[slot.row.name + f" ({options})" * bool(options)] = evaluate_command(first, here[0])
    return commands
