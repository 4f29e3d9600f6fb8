"""TensorBoard events for each training and trial, written from their rows."""

import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cdfsl_bench.records.text import file_stems, flow
from cdfsl_bench.store.tables import TrainingRow, TrialRow


class Events:
    """`folder` gets a TensorBoard run for each: `trainings/NAME` and `STUDY/trial-N`."""

    def __init__(self, folder: Path, studies: Sequence[str]) -> None:
        self._folder = folder
        self._studies = dict(zip(studies, file_stems(["trainings", *studies])[1:], strict=True))
        # For each training: how many of its epochs this process has written.
        self._written: dict[str, int] = {}

    def catch_up(self, trainings: Sequence[TrainingRow], trials: Sequence[TrialRow]) -> None:
        """For the rows that were stored just before a driver was killed, or by a release without events."""
        for training in trainings:
            if not self._training_folder(training).exists():
                self.add_training(training)
        for trial in trials:
            if not self._trial_folder(trial).exists():
                self.add_trial(trial)

    def add_training(self, row: TrainingRow) -> None:
        folder, first = self._training_folder(row), self._written.get(row.weights_key, 0)
        if len(row.figures) <= first:
            return
        if not first:
            shutil.rmtree(folder, ignore_errors=True)
        points = [
            (tag, value, each["epoch"])
            for each in row.figures[first:]
            for tag, value in [
                ("loss", each["loss"]),
                *((f"accuracy/{name}", value) for name, value in each["accuracy"].items()),
            ]
        ]
        _write(folder, f"{first:05}", {} if first else row.settings | {"seed": row.seed}, points)
        self._written[row.weights_key] = len(row.figures)

    def add_trial(self, row: TrialRow) -> None:
        if row.state == "running":
            return
        scores = {"score": row.score, "early_score": row.early_score, "final_score": row.final_score}
        points = [(tag, value, row.number) for tag, value in scores.items() if value is not None]
        points += [("fit_loss", value, step) for step, value in enumerate(row.curve or (), 1)]
        shutil.rmtree(self._trial_folder(row), ignore_errors=True)
        _write(self._trial_folder(row), "", row.params | {"state": row.state}, points)

    def _training_folder(self, row: TrainingRow) -> Path:
        return self._folder / "trainings" / file_stems([row.name])[0]

    def _trial_folder(self, row: TrialRow) -> Path:
        return self._folder / self._studies[row.study] / f"trial-{row.number}"


def _write(
    folder: Path, suffix: str, settings: Mapping[str, Any], points: Sequence[tuple[str, float, int]]
) -> None:
    """One more file of a run, with any settings for the hyperparameter table, and (tag, value, step) points."""
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.summary import hparams, scalar

    summaries = [(scalar(tag, value), step) for tag, value, step in points]
    if settings:
        plain = {
            name: each if isinstance(each, int | float | str) else flow(each)
            for name, each in settings.items()
        }
        # Without a list of columns, of which it would take one run's, TensorBoard shows those of all runs.
        _columns, *session = hparams(plain, {})
        summaries += [(each, 0) for each in session]
    folder.mkdir(parents=True, exist_ok=True)
    writer = EventsWriter(str(folder / "events"), f".{suffix}")
    for summary, step in summaries:
        writer.write_event(Event(wall_time=time.time(), step=step, summary=summary))
    writer.close()
