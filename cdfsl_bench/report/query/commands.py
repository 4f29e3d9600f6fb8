"""The `evaluate` commands that score a stored method again."""

import json

from cdfsl_bench.records.protocol import Protocol, Sampling
from cdfsl_bench.report.query.entries import StoredEntry


def protocol_flags(protocol: Protocol, pool: str) -> dict[str, str]:
    """Defaults too: a command that states them all keeps its meaning."""
    flags = {f"--{name.replace('_', '-')}": str(getattr(protocol, name)) for name in Sampling.model_fields}
    return flags | {"--pool": pool}


def evaluate_command(method: StoredEntry, episodes: StoredEntry) -> list[str]:
    """The words that score one result's method on another's episodes."""
    entry, data = episodes.entry, episodes.entry.data
    options = {
        "--from": f"{method.origin}:{method.method_key}",
        **protocol_flags(episodes.protocol, entry.pool),
        "--name": None if entry.dataset == data.data else entry.dataset,
        "--pattern": data.pattern,
        "--file-column": data.file_column,
        "--label-column": data.label_column,
        "--group-column": data.group_column,
        "--split": data.split,
        "--reroot": data.reroot,
    }
    given = [word for flag, value in options.items() if value is not None for word in (flag, value)]
    if data.names:
        given += [
            "--names",
            data.names if isinstance(data.names, str) else json.dumps(data.names, ensure_ascii=False),
        ]
    given += [word for template in data.template for word in ("--template", template)]
    if data.skip_damaged:
        given.append("--skip-damaged")
    return ["cdfsl-bench", "evaluate", data.data, *given]


def reproduce_command(stored: StoredEntry) -> list[str]:
    return [*evaluate_command(stored, stored), "--recompute"]
