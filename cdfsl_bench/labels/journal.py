"""What a label table cannot hold, in a file beside it: rounds, guesses, skips, and every change that was made.

It is JSON lines, and only ever added to. The table alone says what the labels are.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from cdfsl_bench.labels.table import Label
from cdfsl_bench.records.base import Record
from cdfsl_bench.records.errors import InputError

FORMAT_VERSION = 1
ENDING = ".journal"


class Guess(Record):
    """`example` had that label at the time, and leads to the class if it gets another name."""

    label: str
    example: str


class Round(Record):
    """By file. A drawn image's guess is never shown."""

    kind: Literal["round"] = "round"
    picked: dict[str, Guess | None]
    drawn: dict[str, Guess | None]


class Change(Record):
    """Each by file, or for `classes` as a whole, before and after."""

    kind: Literal["change"] = "change"
    labels: dict[str, tuple[Label | None, Label | None]] = Field(default_factory=dict)
    skips: dict[str, tuple[bool, bool]] = Field(default_factory=dict)
    classes: tuple[tuple[str, ...], tuple[str, ...]] | None = None


Event = Round | Change
_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])


class Journal:
    def __init__(self, table: Path) -> None:
        self.path = table.with_name(table.name + ENDING)
        self.events = list(self._read()) if self.path.exists() else []

    def add(self, event: Event) -> int:
        """Its number. It is on disk when this returns."""
        with self.path.open("ab") as file:
            # A new line first, since a kill may have cut the last one short.
            file.write(b"\n" + json.dumps({"format": FORMAT_VERSION, "event": event.model_dump()}).encode())
            file.flush()
            os.fsync(file.fileno())
        self.events.append(event)
        return len(self.events) - 1

    @property
    def rounds(self) -> list[Round]:
        return [each for each in self.events if isinstance(each, Round)]

    @property
    def changes(self) -> list[Change]:
        return [each for each in self.events if isinstance(each, Change)]

    def given(self) -> dict[str, Label]:
        """The labels that were given here, and not taken away here."""
        last = {file: after for change in self.changes for file, (_, after) in change.labels.items()}
        return {file: label for file, label in last.items() if label}

    def replaced(self) -> set[tuple[str, str]]:
        """Each file with each class that it had before some change."""
        return {
            (file, before.name)
            for change in self.changes
            for file, (before, _) in change.labels.items()
            if before
        }

    def skipped(self) -> set[str]:
        last = {file: after for change in self.changes for file, (_, after) in change.skips.items()}
        return {file for file, skipped in last.items() if skipped}

    def classes(self) -> tuple[str, ...]:
        return next((change.classes[1] for change in reversed(self.changes) if change.classes), ())

    def _read(self) -> Iterator[Event]:
        for line in self.path.read_bytes().splitlines():
            try:
                record = json.loads(line)
            except ValueError:
                continue
            try:
                if record["format"] > FORMAT_VERSION:
                    raise InputError(
                        f"{self.path} was written by a newer cdfsl-bench. Upgrade to go on with it."
                    )
                yield _EVENT.validate_python(record["event"])
            except (ValidationError, KeyError, TypeError):
                raise InputError(
                    f"{self.path} is damaged. Remove it: the labels stay, and skips and the accuracy start anew."
                ) from None
