"""What each entry's method has seen, and the lists of those images."""

import sqlalchemy as sa
from alembic import op

from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.records.result import Entry
from cdfsl_bench.store.upgrading import BareEntry, with_records

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "cdfsl_members",
        sa.Column("key", sa.String(length=32), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_cdfsl_members")),
    )
    for name in ("seen", "left_out"):
        op.add_column("cdfsl_entries", sa.Column(name, sa.JSON(), nullable=False, server_default="[]"))

    connection, tables = op.get_bind(), sa.MetaData()
    entries, results, methods, protocols, sweeps = (
        sa.Table(f"cdfsl_{name}", tables, autoload_with=connection)
        for name in ("entries", "results", "methods", "protocols", "sweeps")
    )
    definitions = (methods.c.definition.label("method"), protocols.c.definition.label("protocol"))
    query = sa.select(entries, *definitions, results.c.per_class, sweeps.c.spec)
    query = query.select_from(entries.join(results).join(methods).join(protocols).join(sweeps))
    rows = connection.execute(query.order_by(entries.c.id)).mappings().all()
    bare = [
        BareEntry(
            Entry.model_validate({name: row[name] for name in Entry.model_fields if name in row}),
            Method.model_validate(row["method"]),
            Protocol.model_validate(row["protocol"]),
            tuple(row["per_class"]),
            row["sweep_id"],
            row["spec"],
        )
        for row in rows
    ]
    for row, entry in zip(rows, with_records(bare), strict=True):
        if entry.seen:
            values = entry.model_dump(mode="json", include={"seen", "selection", "tuned_on", "labels"})
            connection.execute(entries.update().where(entries.c.id == row["id"]).values(values))
