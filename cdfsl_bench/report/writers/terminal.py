"""A leaderboard in the terminal: a small table for each protocol, so that 80 columns are enough."""

import re
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table as RichTable
from rich.text import Text

from cdfsl_bench.report.table.labels import pool_fact
from cdfsl_bench.report.table.notes import notes, short_notes
from cdfsl_bench.report.table.panels import Line, Panel, column_facts, panels, stored_rows
from cdfsl_bench.report.table.shots import shot_curves
from cdfsl_bench.report.table.table import Average, Cell, Column, Table
from cdfsl_bench.report.table.verdict import ladders, verdicts
from cdfsl_bench.stats.intervals import Estimate

# Text folds down to this width. Past that the table overflows the terminal, since a number is never cut.
NARROWEST_TEXT = 12
WIDEST_PROSE = 110


def print_table(table: Table, console: Console) -> None:
    _print_figures(table, console)
    _print_paragraph(console, "", notes(table))
    for place, steps in ladders(table).items():
        _print_paragraph(console, f"What each step adds on {place}", steps)
    _print_verdict(table, console)


def print_finished(table: Table, console: Console, commands: Mapping[str, str]) -> None:
    """As a sweep ends: with few notes, so that the verdict and `commands`, each under its purpose, stay in sight."""
    _print_figures(table, console)
    _print_paragraph(console, "", short_notes(table))
    _print_verdict(table, console)
    ending = [line for purpose, command in commands.items() for line in (purpose, f"  {command}")]
    console.print()
    for line in ending:
        # Never folded, so that a command can be copied.
        console.print(Text(_printable(line)), soft_wrap=True)


def _print_figures(table: Table, console: Console) -> None:
    _say(console, table.title, "bold")
    if not table.cells and not table.faithfulness:
        _say(console, "No results yet.")
    for panel in panels(table):
        for place, heading in sorted(enumerate(panel.headings), key=lambda each: each[1].column is None):
            _print_column(console, panel, place, heading.column)
    for curves in shot_curves(table):
        lines = [
            ([row.label + row.mark, *(f"{cell.accuracy.mean:.2f}" if cell else "" for cell in cells)], "")
            for row, cells in curves.rows.items()
        ]
        print_grid(
            console, f"{curves.title}: accuracy by shots", ["method", *map(str, curves.shots)], lines, {0}
        )
    for artifact in table.faithfulness:
        stored = artifact.content["table"]
        texts = {index for row in stored["rows"] for index, value in enumerate(row) if isinstance(value, str)}
        print_grid(
            console, artifact.name, stored["columns"], [(row, "") for row in stored_rows(stored)], texts
        )
        _say(console, artifact.content.get("caption", ""))


def _print_verdict(table: Table, console: Console) -> None:
    sentences = [f"{place}: {verdict}" for place, verdict in verdicts(table).items()]
    _print_paragraph(console, "Verdict", sentences)


def _print_paragraph(console: Console, title: str, sentences: list[str]) -> None:
    if sentences:
        console.print()
        _say(console, title, "bold")
    for sentence in sentences:
        _say(console, sentence)


def _print_column(console: Console, panel: Panel, place: int, column: Column | None) -> None:
    if column:
        facts = ", ".join([pool_fact(column.protocol, column.pool), *column_facts(column)])
        title = f"{column.title}\n{facts}"
    else:
        title = f"Average over {', '.join(panel.headings[place].details)}, {panel.shape}"
    results = [(line, value) for line in panel.lines if (value := line.values[place])]
    _print_rows(console, title, results)
    for (name, _), values in panel.published.items():
        if values[place] is not None:
            _say(console, f"Published: {name} {values[place]:.2f}")


def _print_rows(console: Console, title: str, results: Sequence[tuple[Line, Cell | Average]]) -> None:
    headings = ["method", "accuracy", "±data", "±episodes", "Δ", "±data", "±episodes", "sd", "labels", "tie"]
    rows, ranked_among = [], "inductive"
    for line, each in results:
        if each.row.ranked_among != ranked_among:
            ranked_among = each.row.ranked_among
            rows.append(([f"{ranked_among}:"], "italic"))
        cells = each.cells if isinstance(each, Average) else [each]
        delta = each.delta if cells[0].compared else None
        texts = [line.name, *_numbers(each.accuracy), *_numbers(delta, "+")]
        texts += _extras(each, ranked=len(results) > 1) if isinstance(each, Cell) else ["", "", ""]
        rows.append((texts, "bold" if isinstance(each, Cell) and each.best else ""))
        rows += [([f"  {fact}"], "dim") for fact in line.facts]
    figures = [texts for texts, _ in rows if len(texts) > 1]
    used = [index for index in range(len(headings)) if any(texts[index] for texts in figures)]
    rows = [([texts[index] for index in used if index < len(texts)], style) for texts, style in rows]
    headings = [headings[index] for index in used]
    if sum(_widths(headings, rows)) + len(headings) - 1 > console.width:
        headings = [heading.replace("±episodes", "±ep.") for heading in headings]
    print_grid(console, title, headings, rows, {0})


def _extras(cell: Cell, ranked: bool) -> list[str]:
    sd = "" if cell.seed_sd is None else f"{cell.seed_sd:.2f}"
    labels = f"{cell.entry.labels:,}" if cell.entry.labels else ""
    return [sd, labels, str(cell.group) if ranked and cell.row.access != "leaked" else ""]


def _numbers(estimate: Estimate | None, sign: str = "") -> list[str]:
    if estimate is None:
        return [""] * 3
    data = "n/a" if estimate.ci_data is None else f"{estimate.ci_data:.2f}"
    return [f"{estimate.mean:{sign}.2f}", data, f"{estimate.ci_episodes:.2f}"]


def print_grid(
    console: Console,
    title: str,
    headings: Sequence[str],
    rows: Sequence[tuple[Sequence[str], str]],
    text_columns: Collection[int],
) -> None:
    """`rows` are texts and a style. One text alone spans all columns. Only `text_columns` and the headings fold."""
    widths = _widths(headings, rows)
    gaps = len(widths) - 1
    while sum(widths) + gaps > console.width:
        widest = max(text_columns, key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= NARROWEST_TEXT:
            break
        widths[widest] -= 1
    padding = int(sum(widths) + 2 * gaps <= console.width)

    def print_rows(some: Iterable[tuple[Sequence[str], str]], *, with_headings: bool) -> None:
        grid = RichTable(
            box=box.SIMPLE_HEAD,
            show_header=with_headings,
            show_edge=False,
            pad_edge=False,
            padding=(0, 0, 0, padding),
            width=sum(widths) + (1 + padding) * gaps,
        )
        for index, heading in enumerate(headings):
            justify: JustifyMethod = "left" if index in text_columns else "right"
            grid.add_column(Text(_printable(heading)), justify=justify, overflow="fold", width=widths[index])
        for texts, style in some:
            grid.add_row(*(Text(_printable(text)) for text in texts), style=style)
        console.print(grid, crop=False)

    console.print()
    for index, line in enumerate(title.split("\n")):
        _say(console, line, "" if index else "bold")
    print_rows([], with_headings=True)
    for spanning, some in groupby(rows, key=lambda row: len(row[0]) < len(headings)):
        if spanning:
            for (text,), style in some:
                _say(console, text, style)
        else:
            print_rows(some, with_headings=False)


def _widths(headings: Sequence[str], rows: Sequence[tuple[Sequence[str], str]]) -> list[int]:
    whole = [texts for texts, _ in rows if len(texts) == len(headings)]
    return [
        _widest([*heading.split(), *(_printable(texts[index]) for texts in whole)])
        for index, heading in enumerate(headings)
    ]


def _widest(texts: Iterable[str]) -> int:
    return max(map(cell_len, texts), default=1)


def _say(console: Console, text: str, style: str = "") -> None:
    for line in _wrap(console, text):
        console.print(Text(line, style), soft_wrap=True)


def _wrap(console: Console, text: str) -> list[str]:
    return textwrap.wrap(
        _printable(text),
        min(console.width, WIDEST_PROSE),
        subsequent_indent="  ",
        break_on_hyphens=False,
    )


def _printable(text: str) -> str:
    """A name could hold a terminal's control codes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
