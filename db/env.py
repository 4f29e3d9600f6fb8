"""Alembic's entry point. `store.database` runs it, on a connection that holds the migration lock."""

from alembic import context

from cdfsl_bench.store.database import VERSION_TABLE
from cdfsl_bench.store.tables import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
