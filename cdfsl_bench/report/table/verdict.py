"""The verdict: a ladder that says what the feature, the search and the labels each add."""

from collections.abc import Iterator
from typing import NamedTuple

from cdfsl_bench.records.describing import options_of
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.result import Entry
from cdfsl_bench.report.table.table import Cell, Table
from cdfsl_bench.stats.intervals import Estimate

BASELINES = ("pretrained", "source-baseline", "untuned")


class Step(NamedTuple):
    question: str
    # The rows that answer it.
    rivals: tuple[str, ...]


STEPS = {
    "multi-block": Step("Features", ("pretrained",)),
    "unlabelled-metric": Step("Unlabelled images", ("multi-block", "pretrained")),
    "tuned": Step(
        "Tuning",
        ("untuned", "multi-block", "source-baseline", "pretrained", "unlabelled-metric", "learned-metric"),
    ),
    "learned-metric": Step("Labels", ("multi-block",)),
    "tuned+metric": Step("Tuning on top of the labels", ("learned-metric",)),
}


def step_of(entry: Entry, method: Method, base: Method) -> str | None:
    """A user's own method may bear a built-in row's name, so the method has to fit too."""
    if method.metric and not method.metric.labelled:
        return entry.name if entry.name == "unlabelled-metric" else None
    if entry.selection and method.metric:
        return entry.name if entry.name in ("learned-metric", "tuned+metric") else "tuned"
    if entry.selection:
        return "tuned"
    if entry.name == "multi-block":
        recipes = [{"features": each, "head": "lda"} for each in ("multi-block", "multi-block+mean")]
        return entry.name if options_of(method, base) in recipes else None
    return entry.name if entry.name in BASELINES else None


def verdicts(table: Table) -> dict[str, list[str]]:
    """For each target and protocol, a sentence for each step."""
    ladders = {}
    for column in table.columns:
        cells = [cell for cell in table.cells if cell.column is column and cell.comparisons]
        cells.sort(key=lambda cell: list(STEPS).index(cell.step or ""))
        if sentences := [*map(_sentence_of, cells), *_losses(cells)]:
            ladders[column.title] = sentences
    return ladders


def verdict_paragraphs(table: Table) -> list[str]:
    return [f"{place}. {' '.join(sentences)}" for place, sentences in verdicts(table).items()]


def headlines(table: Table) -> list[str]:
    """One sentence for each target and protocol: the search's hardest test, or else the best row's gain."""
    lines = []
    for column in table.columns:
        cells = [cell for cell in table.cells if cell.column is column and column.role == "target"]
        place = f"{column.label} {column.protocol.shots}-shot"
        if tuned := next((cell for cell in cells if cell.step == "tuned" and cell.comparisons), None):
            rival, gap = min(tuned.comparisons.items(), key=lambda each: (each[1].sign, each[1].mean))
            lines.append(f"{place}: {tuned.row.label} {_outcome(rival, gap)}.")
        elif compared := [cell for cell in cells if cell.compared]:
            best = min(compared, key=lambda cell: (cell.row.precedence, -cell.accuracy.mean))
            assert best.baseline and best.delta
            lines.append(f"{place}: at best, {best.row.label} {_outcome(best.baseline.label, best.delta)}.")
    return lines


def _sentence_of(cell: Cell) -> str:
    question = STEPS[cell.step or ""].question
    if cell.row.access == "leaked":
        return f"{question}: {cell.row.label} was scored on the images that it was tuned on, so no win is declared."
    outcomes = "; ".join(_outcome(rival, gap) for rival, gap in cell.comparisons.items())
    return f"{question}: {cell.row.label} {outcomes}."


def _outcome(rival: str, gap: Estimate) -> str:
    if gap.ci_data is None or gap.biased:
        return f"has no paired interval against {rival}, so no win is declared ({gap.mean:+.2f})"
    verb = {1: "beats", 0: "does not beat", -1: "is worse than"}[gap.sign]
    return f"{verb} {rival} ({gap.mean:+.2f} ±{gap.ci_data:.2f})"


def _losses(cells: list[Cell]) -> Iterator[str]:
    searched = [cell for cell in cells if cell.step in ("tuned", "tuned+metric")]
    gaps = [(cell, rival, gap) for cell in searched for rival, gap in cell.comparisons.items()]
    if winners := dict.fromkeys(rival for _, rival, gap in gaps if gap.sign < 0):
        redeemed = any(cell.step == "tuned+metric" and gap.sign > 0 for cell, _, gap in gaps)
        subject = "Tuning alone" if redeemed else "Tuning"
        yield f"{subject} lost to {' and '.join(winners)}."
