"""What a row was varied over and how many labels it used, and a trial's loss curve."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("cdfsl_entries", sa.Column("labels", sa.Integer(), nullable=True))
    op.add_column("cdfsl_entries", sa.Column("varied", sa.JSON(), nullable=True))
    op.add_column("cdfsl_trials", sa.Column("curve", sa.JSON(), nullable=True))
