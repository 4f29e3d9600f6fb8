"""The tables. Their names start with `cdfsl_`, so that a database can be shared with Optuna's own."""

from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    Double,
    ForeignKey,
    LargeBinary,
    MetaData,
    String,
    Text,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

Key = String(32)
Name = String(255)


def now() -> datetime:
    """Times are stored in UTC, without a zone."""
    return datetime.now(UTC).replace(tzinfo=None)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        dict[str, Any]: JSON,
        list[str]: JSON,
        list[float]: JSON,
        list[dict[str, Any]]: JSON,
        float: Double,
        str: Text,
        bytes: LargeBinary,
    }


class SweepRow(Base):
    """One run of a sweep file. The `evaluate` command keeps its results in a run of that name."""

    __tablename__ = "cdfsl_sweeps"
    __table_args__ = (UniqueConstraint("name", "run"), UniqueConstraint("name", "key"))

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(Name)
    run: Mapped[int]
    key: Mapped[str] = mapped_column(Key)
    # A `SweepSpec` with absolute paths and only the keys that were written; empty for `evaluate`.
    spec: Mapped[dict[str, Any]]
    # running, finished, interrupted or failed. A killed driver leaves `running` and stops moving `updated`.
    status: Mapped[str] = mapped_column(Name)
    # Trials asked for, over all studies.
    trials: Mapped[int] = mapped_column(default=0)
    precision: Mapped[str | None] = mapped_column(Name)
    # The progress of the latest start, in order: {"source training": [done, total], ...}.
    phases: Mapped[dict[str, Any] | None]
    # The name of the file that it came in, if it ran elsewhere.
    imported: Mapped[str | None]
    ray_dashboard: Mapped[str | None]
    error: Mapped[str | None]
    created: Mapped[datetime] = mapped_column(default=now)
    updated: Mapped[datetime] = mapped_column(default=now)


class TrialRow(Base):
    __tablename__ = "cdfsl_trials"
    __table_args__ = (UniqueConstraint("sweep_id", "study", "number"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    sweep_id: Mapped[int] = mapped_column(ForeignKey(SweepRow.id))
    # The target that the study's winner is for, or "all" under source-validation.
    study: Mapped[str] = mapped_column(Name)
    number: Mapped[int]
    # "tau.11", "tau.0+1" for tied blocks, "abandonment", "hook.share" and so on, to values.
    params: Mapped[dict[str, Any]]
    # running, complete, pruned or failed.
    state: Mapped[str] = mapped_column(Name)
    # On the search pool; on the part of it that pruning looks at; on the finalists' fresh images.
    score: Mapped[float | None]
    early_score: Mapped[float | None]
    final_score: Mapped[float | None]
    # The loss at each step, where the trial fitted its temperatures by gradient.
    curve: Mapped[list[float] | None]
    # The `weights_key` of the training that it ran on, with the first seed.
    training: Mapped[str | None] = mapped_column(Key)
    error: Mapped[str | None]
    node: Mapped[str | None]
    seconds: Mapped[float | None]
    created: Mapped[datetime] = mapped_column(default=now)

    @property
    def fits_by_gradient(self) -> bool:
        """Such a trial is stored with an empty curve when it is proposed."""
        return self.curve is not None


class TrainingRow(Base):
    """One checkpoint that a run needs, for its trials or its rows."""

    __tablename__ = "cdfsl_trainings"
    __table_args__ = (UniqueConstraint("sweep_id", "weights_key"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    sweep_id: Mapped[int] = mapped_column(ForeignKey(SweepRow.id))
    weights_key: Mapped[str] = mapped_column(Key)
    # As the Ray dashboard, TensorBoard and messages call it.
    name: Mapped[str]
    seed: Mapped[int] = mapped_column(BigInteger)
    # Its training, backbone and hook options, as a sweep file writes them.
    settings: Mapped[dict[str, Any]]
    # waiting, running, complete, stopped (by the scheduler), diverged or failed.
    state: Mapped[str] = mapped_column(Name)
    # How many it is to have.
    epochs: Mapped[int]
    # A `records.result.Epoch` for each that it has had.
    figures: Mapped[list[dict[str, Any]]]
    # The studies that have asked for it, and those of them whose scheduler has given it up.
    studies: Mapped[list[str]]
    stopped_for: Mapped[list[str]]
    error: Mapped[str | None]
    node: Mapped[str | None]
    created: Mapped[datetime] = mapped_column(default=now)


class MethodRow(Base):
    __tablename__ = "cdfsl_methods"

    key: Mapped[str] = mapped_column(Key, primary_key=True)
    definition: Mapped[dict[str, Any]]


class ProtocolRow(Base):
    __tablename__ = "cdfsl_protocols"

    key: Mapped[str] = mapped_column(Key, primary_key=True)
    pool: Mapped[str] = mapped_column(Key, index=True)
    definition: Mapped[dict[str, Any]]


class ResultRow(Base):
    __tablename__ = "cdfsl_results"

    key: Mapped[str] = mapped_column(Key, primary_key=True)
    method_key: Mapped[str] = mapped_column(ForeignKey(MethodRow.key))
    protocol_key: Mapped[str] = mapped_column(ForeignKey(ProtocolRow.key), index=True)
    accuracy: Mapped[float]
    ci_episodes: Mapped[float]
    ci_data: Mapped[float | None]
    no_halves_reason: Mapped[str | None]
    episodes: Mapped[int]
    episodes_hash: Mapped[str] = mapped_column(Key)
    per_class: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    confusion: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    environment: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    # Of one episode with nothing cached, where that was measured.
    seconds: Mapped[float | None]
    # The name of the file that it came in, if it was scored elsewhere.
    imported: Mapped[str | None]
    # `Scores` as a compressed .npz.
    scores: Mapped[bytes] = mapped_column(deferred=True)
    created: Mapped[datetime] = mapped_column(default=now)

    method: Mapped[MethodRow] = relationship()
    protocol: Mapped[ProtocolRow] = relationship()


class EntryRow(Base):
    """A sweep's name for a result. With several training seeds, a table's cell is several entries."""

    __tablename__ = "cdfsl_entries"

    id: Mapped[int] = mapped_column(primary_key=True)
    sweep_id: Mapped[int] = mapped_column(ForeignKey(SweepRow.id), index=True)
    result_key: Mapped[str] = mapped_column(ForeignKey(ResultRow.key), index=True)
    # Its place in the sweep's table, whichever job ended first.
    position: Mapped[int] = mapped_column(default=0)
    # The rest is a `records.result.Entry`.
    name: Mapped[str]
    dataset: Mapped[str]
    role: Mapped[str] = mapped_column(Name)
    pool: Mapped[str] = mapped_column(Name)
    data: Mapped[dict[str, Any]]
    seen: Mapped[list[dict[str, Any]]] = mapped_column(server_default="[]")
    left_out: Mapped[list[dict[str, Any]]] = mapped_column(server_default="[]")
    selection: Mapped[str | None] = mapped_column(Name)
    trial_id: Mapped[int | None] = mapped_column(ForeignKey(TrialRow.id))
    tuned_on: Mapped[str | None]
    labels: Mapped[int | None]
    varied: Mapped[dict[str, Any] | None]
    note: Mapped[str | None]
    data_notes: Mapped[list[str]]
    standard: Mapped[str | None] = mapped_column(Name)
    standard_source: Mapped[str | None] = mapped_column(Name)
    # False once a longer search has named another winner. Such an entry still counts as a look at the pool.
    current: Mapped[bool] = mapped_column(default=True)

    sweep: Mapped[SweepRow] = relationship()
    result: Mapped[ResultRow] = relationship()


class MembersRow(Base):
    """The images that entries' uses name, as a packed `records.seen.Members`."""

    __tablename__ = "cdfsl_members"

    key: Mapped[str] = mapped_column(Key, primary_key=True)
    content: Mapped[bytes]


class ArtifactRow(Base):
    """What a sweep or an analysis keeps besides accuracies: values, a picture, or both."""

    __tablename__ = "cdfsl_artifacts"

    id: Mapped[int] = mapped_column(primary_key=True)
    sweep_id: Mapped[int | None] = mapped_column(ForeignKey(SweepRow.id), index=True)
    # The rest is a `records.result.Artifact`.
    kind: Mapped[str] = mapped_column(Name)
    name: Mapped[str]
    content: Mapped[dict[str, Any]]
    png: Mapped[bytes | None] = mapped_column(deferred=True)
    created: Mapped[datetime] = mapped_column(default=now)
