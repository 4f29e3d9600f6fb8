"""The verdict on a search, and the ladder behind it: what the feature, the search and the labels each add."""

from collections.abc import Iterator
from typing import NamedTuple

from cdfsl_bench.records.describing import options_of
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.result import Entry
from cdfsl_bench.report.table.ranking import compare
from cdfsl_bench.report.table.table import Cell, Comparison, Table
from cdfsl_bench.stats.intervals import Estimate

BASELINES = ("pretrained", "source-baseline", "target-baseline", "untuned")
# Rivals only of a winner that was told the classes' names too.
WITH_NAMES = ("zero-shot", "names+lda")
# What a winner must beat. Where a sweep lacks the first row of a pair, the second stands in.
HURDLES = (
    *(("source-baseline", "pretrained"), ("target-baseline",), ("untuned", "multi-block")),
    *((each,) for each in WITH_NAMES),
)

# By the sign of a difference.
VERBS = {1: "beats", 0: "does not beat", -1: "is worse than"}


class Step(NamedTuple):
    question: str
    # The rows that answer it.
    rivals: tuple[str, ...]


STEPS = {
    "multi-block": Step("Features", ("pretrained",)),
    "unlabelled-metric": Step("Unlabelled images", ("multi-block", "pretrained")),
    "tuned": Step(
        "Tuning",
        (
            *("untuned", "multi-block", "source-baseline", "target-baseline", "pretrained"),
            *("unlabelled-metric", "learned-metric", *WITH_NAMES),
        ),
    ),
    "learned-metric": Step("Labels", ("multi-block",)),
    "tuned+metric": Step("Tuning on top of the labels", ("learned-metric",)),
}


def step_of(entry: Entry, method: Method, base: Method) -> str | None:
    """A user's own method may bear a built-in row's name, so the method has to fit too."""
    if method.metric and not method.metric.labelled:
        return entry.name if entry.name == "unlabelled-metric" else None
    if entry.selection and method.metric:
        if entry.name in ("learned-metric", "tuned+metric"):
            return entry.name
        return "tuned" if entry.searched else None
    if entry.selection:
        return "tuned"
    if entry.name == "multi-block":
        recipes = [{"features": each, "head": "lda"} for each in ("multi-block", "multi-block+mean")]
        return entry.name if options_of(method, base) in recipes else None
    return entry.name if entry.name in BASELINES or (entry.name in WITH_NAMES and method.uses_names) else None


def verdicts(table: Table) -> dict[str, str]:
    """For each target and protocol: the winner against its baselines, and any better row; or the best row's gain."""
    found = {}
    for column in table.columns:
        cells = [cell for cell in table.cells if cell.column is column and column.role == "target"]
        winners = [cell for cell in cells if cell.step == "tuned" and _hurdles(cell)]
        compared = [cell for cell in cells if cell.compared]
        if winners:
            tuned = min(winners, key=lambda cell: (cell.row.access == "leaked", -cell.accuracy.mean))
            found[column.title] = " ".join([_against_hurdles(tuned), *_better_row(tuned, cells)])
        elif compared:
            best = min(compared, key=lambda cell: (cell.row.precedence, -cell.accuracy.mean))
            assert best.baseline and best.delta
            sentence = f"{best.row.label} {_outcome(best.baseline.label, best.delta)}."
            better = next(_better_row(best, cells), None)
            found[column.title] = f"{sentence} {better}" if better else f"At best, {sentence}"
    return found


def ladders(table: Table) -> dict[str, list[str]]:
    """For each target and protocol, a sentence for each step. The whole store has none."""
    if table.scope == "store":
        return {}
    found = {}
    for column in table.columns:
        cells = [cell for cell in table.cells if cell.column is column and cell.comparisons]
        cells.sort(key=lambda cell: list(STEPS).index(cell.step or ""))
        if sentences := [*map(_sentence_of, cells), *_losses(cells)]:
            found[column.title] = sentences
    return found


def verdict_paragraphs(table: Table) -> list[str]:
    steps = [f"{place}. {' '.join(sentences)}" for place, sentences in ladders(table).items()]
    return steps + [f"Verdict on {place}: {verdict}" for place, verdict in verdicts(table).items()]


def _hurdles(tuned: Cell) -> list[Comparison]:
    by_step = {each.step: each for each in tuned.comparisons}
    present = ([by_step[step] for step in steps if step in by_step] for steps in HURDLES)
    return [each[0] for each in present if each]


def _against_hurdles(tuned: Cell) -> str:
    if tuned.row.access == "leaked":
        return f"{tuned.row.label} was scored on the images that it was tuned on, so no win is declared."
    rivals: dict[str, list[str]] = {}
    for each in _hurdles(tuned):
        rivals.setdefault(_verb(each.gap), []).append(f"{each.rival} ({_figures(each.gap)})")
    outcomes = (
        f"{verb} {_listed(names, 'or' if verb == VERBS[0] else 'and')}" for verb, names in rivals.items()
    )
    return f"{tuned.row.label} {'; '.join(outcomes)}."


def _better_row(cell: Cell, column: list[Cell]) -> Iterator[str]:
    """Rows under all headings count, so the sentence says what more that row had."""
    fair = [each for each in column if each.row.access != "leaked"]
    best = max(fair, key=lambda each: each.accuracy.mean, default=cell)
    if best is not cell and best.accuracy.mean > cell.accuracy.mean and cell.row.access != "leaked":
        gap = compare(best.row, best.runs, cell.row, cell.runs)
        had_no_more = best.row.ranked_among in ("inductive", cell.row.ranked_among)
        about = "" if had_no_more else f" ({best.row.ranked_among.removeprefix('inductive, ')})"
        yield f"The best row is {best.row.label}{about}, at {_figures(gap)} over {cell.row.label}."


def _listed(names: list[str], word: str) -> str:
    *others, last = names
    return f"{', '.join(others)} {word} {last}" if others else last


def _sentence_of(cell: Cell) -> str:
    question = STEPS[cell.step or ""].question
    if cell.row.access == "leaked":
        return f"{question}: {cell.row.label} was scored on the images that it was tuned on, so no win is declared."
    outcomes = "; ".join(_outcome(each.rival, each.gap) for each in cell.comparisons)
    return f"{question}: {cell.row.label} {outcomes}."


def _outcome(rival: str, gap: Estimate) -> str:
    return f"{_verb(gap)} {rival} ({_figures(gap)})"


def _verb(gap: Estimate) -> str:
    if gap.ci_data is None or gap.biased:
        return "has no paired interval, and so no win, against"
    return VERBS[gap.sign]


def _figures(gap: Estimate) -> str:
    return f"{gap.mean:+.2f}" + ("" if gap.ci_data is None or gap.biased else f" ±{gap.ci_data:.2f}")


def _losses(cells: list[Cell]) -> Iterator[str]:
    searched = [cell for cell in cells if cell.step in ("tuned", "tuned+metric")]
    gaps = [(cell, each.rival, each.gap) for cell in searched for each in cell.comparisons]
    if winners := dict.fromkeys(rival for _, rival, gap in gaps if gap.sign < 0):
        redeemed = any(cell.step == "tuned+metric" and gap.sign > 0 for cell, _, gap in gaps)
        subject = "Tuning alone" if redeemed else "Tuning"
        yield f"{subject} lost to {' and '.join(winners)}."
