"""Trainings with their figures by epoch, and the one that each trial ran on."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "cdfsl_trainings",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("sweep_id", sa.Integer(), nullable=False),
        sa.Column("weights_key", sa.String(length=32), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("seed", sa.BigInteger(), nullable=False),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.Column("state", sa.String(length=255), nullable=False),
        sa.Column("epochs", sa.Integer(), nullable=False),
        sa.Column("figures", sa.JSON(), nullable=False),
        sa.Column("studies", sa.JSON(), nullable=False),
        sa.Column("stopped_for", sa.JSON(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("node", sa.Text(), nullable=True),
        sa.Column("created", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["sweep_id"], ["cdfsl_sweeps.id"], name=op.f("fk_cdfsl_trainings_sweep_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_cdfsl_trainings")),
        sa.UniqueConstraint("sweep_id", "weights_key", name=op.f("uq_cdfsl_trainings_sweep_id_weights_key")),
    )
    op.add_column("cdfsl_trials", sa.Column("training", sa.String(length=32), nullable=True))
