"""A table and its journal as they are on disk now, and every change that a person can make to them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from cdfsl_bench.labels.journal import Change, Guess, Journal, Round
from cdfsl_bench.labels.table import Label, Table, checked_class
from cdfsl_bench.records.errors import InputError

MOST_CLASSES = 1000


@contextmanager
def open_sheet(path: Path) -> Iterator["Sheet"]:
    """Read anew each time, since another server or a spreadsheet may have written in between."""
    with FileLock(path.with_name(f".{path.name}.lock")):
        yield Sheet(path)


class Sheet:
    """A method that changes something returns the change's number, which `undo` takes."""

    def __init__(self, path: Path) -> None:
        self._table, self.journal = Table.read(path), Journal(path)
        self._take_stock()

    def _take_stock(self) -> None:
        self.labels = {file: label for file, label in self._table.labels().items() if label.name}
        counts = Counter(label.name for label in self.labels.values())
        # Each with its number of labels, in the order in which they were made.
        self.classes = dict.fromkeys(self.journal.classes(), 0) | counts
        self.skipped = self.journal.skipped()

    @property
    def lost(self) -> dict[str, Label]:
        """Labels that were given here, and are gone or back at an earlier one, as after an older copy was saved."""
        replaced, now = self.journal.replaced(), {file: label.name for file, label in self.labels.items()}
        return {
            file: label
            for file, label in self.journal.given().items()
            if file not in now or (now[file] != label.name and (file, now[file]) in replaced)
        }

    def class_of(self, guess: Guess | None) -> str | None:
        if guess is None or self.classes.get(guess.label):
            return guess.label if guess else None
        return self.labels.get(guess.example, Label("")).name or None

    def label(self, file: str, typed: str | None, shown: str | None) -> int:
        """None skips the image. `shown` is its label on the page that asks."""
        before, classes = self.labels.get(file), tuple(self.classes)
        name = None if typed is None else self._named(typed)
        if before and before.name not in (shown, name):
            raise InputError(
                f'{file} has since been labelled "{before.name}" elsewhere. Label it again to change that.'
            )
        drawn = before.at_random if before else any(file in each.drawn for each in self.journal.rounds)
        after = Label(name, drawn) if name else None
        return self._apply(
            Change(
                labels={file: (before, after)} if before or after else {},
                skips={file: (file in self.skipped, name is None)},
                classes=(classes, (*classes, name)) if name and name not in classes else None,
            )
        )

    def add_class(self, typed: str) -> int:
        classes = tuple(self.classes)
        return self._apply(Change(classes=(classes, tuple(dict.fromkeys([*classes, self._named(typed)])))))

    def rename(self, old: str, typed: str) -> int:
        """To the name of another class, that merges the two. A class without labels goes if it gets no name."""
        classes = tuple(self.classes)
        if old not in classes:
            raise InputError(f'there is no class "{old}" any more.')
        others = [name for name in classes if name != old]
        if not typed.strip() and not self.classes[old]:
            return self._apply(Change(classes=(classes, tuple(others))))
        new = typed if typed in others else checked_class(typed, others)
        renamed = others if new in others else [new if name == old else name for name in classes]
        labels = {
            file: (label, label._replace(name=new))
            for file, label in self.labels.items()
            if label.name == old
        }
        return self._apply(Change.checked({"labels": labels, "classes": (classes, renamed)}))

    def settle_lost(self, restore: bool) -> int:
        """Put them back, or accept that they are gone."""
        now = self.labels
        pairs = {
            file: (now.get(file), label) if restore else (label, now.get(file))
            for file, label in self.lost.items()
        }
        return self._apply(Change.checked({"labels": pairs}))

    def undo(self, number: int) -> int:
        """Whatever has changed again since then stays."""
        change = self.journal.events[number] if 0 <= number < len(self.journal.events) else None
        if not isinstance(change, Change):
            raise InputError("there is no such change to undo.")
        labels, skipped, classes = self.labels, self.skipped, tuple(self.classes)
        back = {
            file: (after, before)
            for file, (before, after) in change.labels.items()
            if labels.get(file) == after
        }
        skips = {
            file: (after, before)
            for file, (before, after) in change.skips.items()
            if (file in skipped) == after
        }
        earlier = None
        if change.classes:
            before, after = change.classes
            earlier = classes, (*before, *(name for name in classes if name not in (*before, *after)))
        return self._apply(Change(labels=back, skips=skips, classes=earlier))

    def start_round(self, picked: Mapping[str, Guess | None], drawn: Mapping[str, Guess | None]) -> None:
        self.journal.add(Round(picked=dict(picked), drawn=dict(drawn)))

    def judged(self) -> list[bool]:
        """For each labelled image that was drawn at random, whether it was guessed rightly before. The oldest first."""
        guesses: dict[str, Guess | None] = {}
        for each in self.journal.rounds:
            guesses = {file: guess for file, guess in guesses.items() if file not in each.drawn} | each.drawn
        labels = self.labels
        return [
            self.class_of(guess) == labels[file].name
            for file, guess in guesses.items()
            if guess and file in labels
        ]

    def _named(self, typed: str) -> str:
        classes = self.classes
        if typed in classes:
            return typed
        # As in tables, `A` and `a` are letters, and stay two.
        if len(typed) > 1 and (same := [name for name in classes if name.casefold() == typed.casefold()]):
            return same[0]
        if len(classes) >= MOST_CLASSES:
            raise InputError(f"{MOST_CLASSES:,} classes are the limit. Merge some.")
        return checked_class(typed, classes)

    def _apply(self, change: Change) -> int:
        """The table goes first: a change that it could not take must not count as given."""
        if change.labels:
            self._table.change({file: after for file, (_, after) in change.labels.items()})
        number = self.journal.add(change)
        self._take_stock()
        return number
