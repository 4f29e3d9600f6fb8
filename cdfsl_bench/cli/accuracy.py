"""A classifier's accuracy in the terminal, for `fit` and `score`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cdfsl_bench.classifier.reports import AccuracyReport

_MATRIX_CLASSES = 40
_WEAKEST_CLASSES = 10

Fact = tuple[str, str]


def accuracy_facts(report: "AccuracyReport", how: str) -> list[Fact]:
    if report.accuracy is None:
        return [("accuracy", "unknown, since no class has a second image to test on")]
    low, high = report.interval
    classes = sum(map(any, report.confusion))
    return [
        ("images", f"{report.images:,} in {classes:,} classes and {report.groups:,} groups"),
        ("accuracy", f"{report.accuracy:.1f}% (95% interval {low:.1f} to {high:.1f}), {how}"),
        ("balanced", f"{report.balanced_accuracy:.1f}%, with every class counting the same"),
    ]


def print_report(report: "AccuracyReport", facts: list[Fact]) -> None:
    """Plain lines: a table that is fitted to the terminal would cut its numbers short."""
    for heading, text in [*facts, *(("note", note) for note in report.notes)]:
        print(f"{heading:<10} {text}")
    if report.images:
        print(
            "", *(_matrix(report) if len(report.classes) <= _MATRIX_CLASSES else _weakest(report)), sep="\n"
        )


def _matrix(report: "AccuracyReport") -> list[str]:
    from rich.cells import cell_len, set_cell_size

    numbers = range(1, len(report.classes) + 1)
    names = [f"{number:>2} {name}" for number, name in zip(numbers, report.classes, strict=True)]
    width, cell = max(map(cell_len, names)), len(str(max(len(names), *map(max, report.confusion)))) + 2

    def line(name: str, right: str, values: Iterable[int]) -> str:
        return f"{set_cell_size(name, width)} {right:>6}" + "".join(f"{each:>{cell}}" for each in values)

    return [
        "Rows are true classes, and columns predicted ones.",
        line("", "right", numbers),
        *(
            line(name, f"{row[label] / sum(row):.0%}" if any(row) else "-", row)
            for label, (name, row) in enumerate(zip(names, report.confusion, strict=True))
        ),
    ]


def _weakest(report: "AccuracyReport") -> list[str]:
    rows = report.confusion
    right = {label: row[label] / sum(row) for label, row in enumerate(rows) if row[label] < sum(row)}
    lines = [
        "The weakest classes; --json has the whole confusion matrix." if right else "No image was mistaken."
    ]
    for label in sorted(right, key=right.__getitem__)[:_WEAKEST_CLASSES]:
        mistaken = max((other for other in range(len(rows)) if other != label), key=rows[label].__getitem__)
        lines.append(
            f"{right[label]:>4.0%} right: {report.classes[label]}, most often taken for {report.classes[mistaken]}"
        )
    return lines
