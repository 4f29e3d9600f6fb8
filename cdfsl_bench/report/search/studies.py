"""Stored trials as an Optuna study."""

from datetime import UTC, timedelta
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from cdfsl_bench.records.base import key_of, suggest
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.space import Numbers, Values
from cdfsl_bench.records.text import trial_name
from cdfsl_bench.report.search.params import by_head, one_value_each, searched_values
from cdfsl_bench.report.search.trials import StoredSearch
from cdfsl_bench.store.browse import reference_of
from cdfsl_bench.store.tables import TrialRow

# The user attribute that tells one run's study from any other of its name.
ORIGIN = "cdfsl_origin"
STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def choose_study(search: StoredSearch, name: str | None) -> str:
    """A run's only study needs no name."""
    reference, names = reference_of(search.sweep), list(search.trials)
    if not names:
        raise InputError(f"{reference} has no trials yet. Run the sweep, or wait for its first trial.")
    if name is None and len(names) > 1:
        raise InputError(f"{reference} has a study for each of {', '.join(names)}. Name one with `study`.")
    if name is not None and name not in names:
        raise InputError(f'{reference} has no study "{name}". {suggest(name, names)}')
    return name or names[0]


def build_study(search: StoredSearch, name: str) -> optuna.Study:
    """In memory, under a name such as `tau@1/eurosat`."""
    sweep, trials = search.sweep, search.trials[name]
    dimensions = list(dict.fromkeys(each for trial in trials for each in trial.params))
    distributions = {
        dimension: _distribution(values)
        for dimension, values in searched_values(sweep.spec, dimensions).items()
        if values
    }
    study = optuna.create_study(direction="maximize", study_name=f"{reference_of(sweep)}/{name}")
    study.set_user_attr(ORIGIN, key_of(sweep.key, sweep.created.isoformat(), name))
    study.set_user_attr("sweep", sweep.spec)
    for trial in trials:
        try:
            study.add_trial(_frozen(search, trial, distributions))
        except ValueError as error:
            raise InputError(
                f"{trial_name(name, trial.number)} does not fit the search space of {reference_of(sweep)}: "
                f"{error} `trials --format json` still reads it."
            ) from None
    return study


def _distribution(values: Values) -> BaseDistribution:
    if not isinstance(values, Numbers):
        return CategoricalDistribution(values)
    if values.low is None or values.high is None:
        return CategoricalDistribution(values.values)
    # The last step may end short of `high`.
    high = values.choices()[-1] if values.step else values.high
    if values.whole:
        return IntDistribution(int(values.low), int(high), log=values.log, step=int(values.step or 1))
    return FloatDistribution(values.low, high, log=values.log, step=values.step)


def _frozen(search: StoredSearch, row: TrialRow, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    training = search.training_of(row)
    figures = training.figures if training else []
    facts: dict[str, Any] = search.facts(row) | by_head(row.params)
    trial = optuna.trial.create_trial(
        state=STATES[row.state],
        value=row.score if row.state == "complete" else None,
        params=one_value_each(row.params),
        distributions={name: each for name, each in distributions.items() if name in row.params},
        user_attrs={name: value for name, value in facts.items() if value is not None},
        intermediate_values={
            each["epoch"]: each["accuracy"][row.study] for each in figures if row.study in each["accuracy"]
        },
    )
    # Optuna's times are local, without a zone.
    trial.datetime_start = start = row.created.replace(tzinfo=UTC).astimezone().replace(tzinfo=None)
    if trial.state.is_finished():
        trial.datetime_complete = start + timedelta(seconds=row.seconds or 0)
    return trial
