"""A run's trials as flat records, and as a table, CSV or JSON."""

import csv
import io
import json
from dataclasses import dataclass
from datetime import UTC
from typing import Any

from rich.console import Console
from sqlalchemy.orm import Session

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.text import trial_name
from cdfsl_bench.report.search.params import by_head, describe_params, one_value_each
from cdfsl_bench.report.writers.records import csv_value
from cdfsl_bench.report.writers.terminal import print_grid
from cdfsl_bench.store.browse import list_winners, reference_of
from cdfsl_bench.store.sweeps import find_sweep, list_trainings, list_trials
from cdfsl_bench.store.tables import SweepRow, TrainingRow, TrialRow


@dataclass(frozen=True)
class StoredSearch:
    sweep: SweepRow
    # By study, in the order of their numbers.
    trials: dict[str, list[TrialRow]]
    # By `weights_key`.
    trainings: dict[str, TrainingRow]
    winner_ids: set[int]

    def training_of(self, trial: TrialRow) -> TrainingRow | None:
        return self.trainings.get(trial.training or "")

    def facts(self, trial: TrialRow) -> dict[str, Any]:
        """What is known of a trial besides its state, score, parameters and times."""
        training = self.training_of(trial)
        return {
            "name": trial_name(trial.study, trial.number),
            "winner": trial.id in self.winner_ids,
            "early_score": trial.early_score,
            "final_score": trial.final_score,
            "training": training and training.name,
            "error": trial.error,
            "node": trial.node,
        }


def load_search(session: Session, reference: str | None) -> StoredSearch:
    sweep = find_sweep(session, reference)
    trials: dict[str, list[TrialRow]] = {}
    for trial in list_trials(session, sweep.id):
        trials.setdefault(trial.study, []).append(trial)
    if not trials and not sweep.spec.get("search"):
        raise InputError(
            f"{reference_of(sweep)} has no search, so it has no trials. "
            "Name a sweep whose file has a `search`, or read this one with `results`."
        )
    return StoredSearch(
        sweep,
        trials,
        {each.weights_key: each for each in list_trainings(session, sweep.id)},
        {trial.id for trial, _ in list_winners(session, sweep.id)},
    )


def trial_records(search: StoredSearch) -> list[dict[str, Any]]:
    """All have the same keys. A parameter's starts with `params_`, as in Optuna's data frames."""
    records = []
    for trials in search.trials.values():
        for trial in trials:
            params = one_value_each(trial.params) | by_head(trial.params)
            records.append(
                {
                    "sweep": reference_of(search.sweep),
                    "study": trial.study,
                    "number": trial.number,
                    "state": trial.state,
                    "score": trial.score,
                    **search.facts(trial),
                    "created": trial.created.replace(tzinfo=UTC).isoformat(timespec="milliseconds"),
                    "seconds": trial.seconds,
                    **{f"params_{name}": value for name, value in params.items()},
                }
            )
    blank = dict.fromkeys(key for record in records for key in record)
    return [blank | record for record in records]


def render_trials(search: StoredSearch, format: str) -> str:
    """`format` is csv or json."""
    records, text = trial_records(search), io.StringIO()
    if format == "json":
        return json.dumps(records, indent=2) + "\n"
    if records:
        rows = [list(records[0]), *(list(record.values()) for record in records)]
        csv.writer(text).writerows(map(csv_value, row) for row in rows)
    return text.getvalue()


def print_trials(search: StoredSearch, console: Console) -> None:
    """A table for each study."""
    if not search.trials:
        console.print("No trials yet.")
    digits = 3 if (search.sweep.spec.get("search") or {}).get("objective") == "faithfulness" else 2
    for study, trials in search.trials.items():
        rows = []
        for trial in trials:
            won = trial.id in search.winner_ids
            score = "" if trial.score is None else f"{trial.score:.{digits}f}"
            details = describe_params(trial.params)
            if trial.error:
                details += f" ({trial.error})"
            rows.append(
                ([str(trial.number), "winner" if won else trial.state, score, details], "bold" if won else "")
            )
        title = f"{reference_of(search.sweep)}: trials of {study}"
        print_grid(console, title, ["trial", "state", "search score", "settings"], rows, {1, 3})
