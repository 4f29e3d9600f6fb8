"""What an episode of each result took."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("cdfsl_results", sa.Column("seconds", sa.Double(), nullable=True))
