"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "cdfsl_methods",
        sa.Column("key", sa.String(length=32), nullable=False),
        sa.Column("definition", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_cdfsl_methods")),
    )
    op.create_table(
        "cdfsl_protocols",
        sa.Column("key", sa.String(length=32), nullable=False),
        sa.Column("pool", sa.String(length=32), nullable=False),
        sa.Column("definition", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_cdfsl_protocols")),
    )
    op.create_index(op.f("ix_cdfsl_protocols_pool"), "cdfsl_protocols", ["pool"], unique=False)
    op.create_table(
        "cdfsl_sweeps",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("run", sa.Integer(), nullable=False),
        sa.Column("key", sa.String(length=32), nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("status", sa.String(length=255), nullable=False),
        sa.Column("trials", sa.Integer(), nullable=False),
        sa.Column("precision", sa.String(length=255), nullable=True),
        sa.Column("ray_dashboard", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("created", sa.DateTime(), nullable=False),
        sa.Column("updated", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_cdfsl_sweeps")),
        sa.UniqueConstraint("name", "key", name=op.f("uq_cdfsl_sweeps_name_key")),
        sa.UniqueConstraint("name", "run", name=op.f("uq_cdfsl_sweeps_name_run")),
    )
    op.create_table(
        "cdfsl_artifacts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("sweep_id", sa.Integer(), nullable=True),
        sa.Column("kind", sa.String(length=255), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("content", sa.JSON(), nullable=False),
        sa.Column("png", sa.LargeBinary(), nullable=True),
        sa.Column("created", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["sweep_id"], ["cdfsl_sweeps.id"], name=op.f("fk_cdfsl_artifacts_sweep_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_cdfsl_artifacts")),
    )
    op.create_index(op.f("ix_cdfsl_artifacts_sweep_id"), "cdfsl_artifacts", ["sweep_id"], unique=False)
    op.create_table(
        "cdfsl_results",
        sa.Column("key", sa.String(length=32), nullable=False),
        sa.Column("method_key", sa.String(length=32), nullable=False),
        sa.Column("protocol_key", sa.String(length=32), nullable=False),
        sa.Column("accuracy", sa.Double(), nullable=False),
        sa.Column("ci_episodes", sa.Double(), nullable=False),
        sa.Column("ci_data", sa.Double(), nullable=True),
        sa.Column("no_halves_reason", sa.Text(), nullable=True),
        sa.Column("episodes", sa.Integer(), nullable=False),
        sa.Column("episodes_hash", sa.String(length=32), nullable=False),
        sa.Column("per_class", sa.JSON(), nullable=False),
        sa.Column("environment", sa.JSON(), nullable=False),
        sa.Column("scores", sa.LargeBinary(), nullable=False),
        sa.Column("created", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(
            ["method_key"], ["cdfsl_methods.key"], name=op.f("fk_cdfsl_results_method_key")
        ),
        sa.ForeignKeyConstraint(
            ["protocol_key"], ["cdfsl_protocols.key"], name=op.f("fk_cdfsl_results_protocol_key")
        ),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_cdfsl_results")),
    )
    op.create_index(op.f("ix_cdfsl_results_protocol_key"), "cdfsl_results", ["protocol_key"], unique=False)
    op.create_table(
        "cdfsl_trials",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("sweep_id", sa.Integer(), nullable=False),
        sa.Column("study", sa.String(length=255), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("params", sa.JSON(), nullable=False),
        sa.Column("state", sa.String(length=255), nullable=False),
        sa.Column("score", sa.Double(), nullable=True),
        sa.Column("early_score", sa.Double(), nullable=True),
        sa.Column("final_score", sa.Double(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("node", sa.Text(), nullable=True),
        sa.Column("seconds", sa.Double(), nullable=True),
        sa.Column("created", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["sweep_id"], ["cdfsl_sweeps.id"], name=op.f("fk_cdfsl_trials_sweep_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_cdfsl_trials")),
        sa.UniqueConstraint(
            "sweep_id", "study", "number", name=op.f("uq_cdfsl_trials_sweep_id_study_number")
        ),
    )
    op.create_table(
        "cdfsl_entries",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("sweep_id", sa.Integer(), nullable=False),
        sa.Column("result_key", sa.String(length=32), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("dataset", sa.Text(), nullable=False),
        sa.Column("role", sa.String(length=255), nullable=False),
        sa.Column("pool", sa.String(length=255), nullable=False),
        sa.Column("data", sa.JSON(), nullable=False),
        sa.Column("selection", sa.String(length=255), nullable=True),
        sa.Column("trial_id", sa.Integer(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("data_notes", sa.JSON(), nullable=False),
        sa.Column("standard", sa.String(length=255), nullable=True),
        sa.Column("standard_source", sa.String(length=255), nullable=True),
        sa.Column("current", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["result_key"], ["cdfsl_results.key"], name=op.f("fk_cdfsl_entries_result_key")
        ),
        sa.ForeignKeyConstraint(["sweep_id"], ["cdfsl_sweeps.id"], name=op.f("fk_cdfsl_entries_sweep_id")),
        sa.ForeignKeyConstraint(["trial_id"], ["cdfsl_trials.id"], name=op.f("fk_cdfsl_entries_trial_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_cdfsl_entries")),
    )
    op.create_index(op.f("ix_cdfsl_entries_result_key"), "cdfsl_entries", ["result_key"], unique=False)
    op.create_index(op.f("ix_cdfsl_entries_sweep_id"), "cdfsl_entries", ["sweep_id"], unique=False)
