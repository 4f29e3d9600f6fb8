"""What a row was tuned on or varied over, a run's phases, a trial's loss curve, confusions and imports."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("cdfsl_entries", sa.Column("labels", sa.Integer(), nullable=True))
    op.add_column("cdfsl_entries", sa.Column("varied", sa.JSON(), nullable=True))
    op.add_column("cdfsl_entries", sa.Column("tuned_on", sa.Text(), nullable=True))
    op.add_column("cdfsl_sweeps", sa.Column("phases", sa.JSON(), nullable=True))
    op.add_column("cdfsl_sweeps", sa.Column("imported", sa.Text(), nullable=True))
    op.add_column("cdfsl_results", sa.Column("imported", sa.Text(), nullable=True))
    op.add_column("cdfsl_results", sa.Column("confusion", sa.JSON(), nullable=True))
    op.add_column("cdfsl_trials", sa.Column("curve", sa.JSON(), nullable=True))
