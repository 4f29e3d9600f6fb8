"""A leaderboard in the terminal: a small table for each protocol, so that 80 columns are enough."""

import re
import textwrap
from collections.abc import Collection, Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cdfsl_bench.report.board import Average, Cell, Column, Leaderboard
from cdfsl_bench.report.labels import pool_fact, protocol_facts
from cdfsl_bench.report.notes import mark, notes, verdicts
from cdfsl_bench.report.panels import plain, width
from cdfsl_bench.report.published import published_rows
from cdfsl_bench.stats.intervals import Estimate

# Text folds down to this width. Past that the table overflows the terminal, since a number is never cut.
NARROWEST_TEXT = 12
WIDEST_PROSE = 110


def print_table(board: Leaderboard, console: Console) -> None:
    _say(console, board.title, "bold")
    if not board.cells and not board.faithfulness:
        _say(console, "No results yet.")
    for shots in sorted({column.protocol.shots for column in board.columns}):
        columns = [column for column in board.columns if column.protocol.shots == shots]
        for column in columns:
            _print_column(board, column, console)
        if averages := [each for row in board.rows if (each := board.average(row, shots))]:
            _print_rows(console, f"Average over {len(averages[0].cells)} targets, {shots}-shot", averages)
    for artifact in board.faithfulness:
        headings, rows = artifact.content["table"]["columns"], artifact.content["table"]["rows"]
        texts = {index for row in rows for index, value in enumerate(row) if isinstance(value, str)}
        _print_grid(console, artifact.name, headings, [(list(map(plain, row)), "") for row in rows], texts)
        _say(console, artifact.content.get("caption", ""))
    for sentences, style in ((notes(board), ""), (verdicts(board), "bold")):
        if sentences:
            console.print()
        for sentence in sentences:
            _say(console, sentence, style)


def _print_column(board: Leaderboard, column: Column, console: Console) -> None:
    protocol = column.protocol
    name = f"{column.label} (source)" if column.role == "source" else column.label
    facts = ", ".join([pool_fact(protocol, column.pool), *protocol_facts(protocol)])
    cells = [cell for row in board.rows if (cell := board.cell(row, column))]
    _print_rows(console, f"{name}, {protocol.ways}-way {protocol.shots}-shot\n{facts}", cells)
    for each in published_rows(board, column):
        _say(console, f"Published: {each.name} {each.accuracy:.2f}")


def _print_rows(console: Console, title: str, results: Sequence[Cell | Average]) -> None:
    headings = ["method", "accuracy", "±data", "±episodes", "Δ", "±data", "±episodes", "sd", "tie"]
    rows, kind = [], "inductive"
    for each in results:
        if each.row.kind != kind:
            kind = each.row.kind
            rows.append(([f"{kind}:"] + [""] * (len(headings) - 1), "italic"))
        cells = each.cells if isinstance(each, Average) else [each]
        delta = each.delta if cells[0].compared else None
        texts = [each.row.label + mark(cells), *_numbers(each.accuracy), *_numbers(delta, "+"), "", ""]
        if isinstance(each, Cell):
            texts[-2] = "" if each.seed_sd is None else f"{each.seed_sd:.2f}"
            texts[-1] = str(each.group) if len(results) > 1 else ""
        rows.append((texts, "bold" if isinstance(each, Cell) and each.best else ""))
    used = [index for index in range(len(headings)) if any(texts[index] for texts, _ in rows)]
    rows = [([texts[index] for index in used], style) for texts, style in rows]
    _print_grid(console, title, [headings[index] for index in used], rows, {0})


def _numbers(estimate: Estimate | None, sign: str = "") -> list[str]:
    if estimate is None:
        return [""] * 3
    return [f"{estimate.mean:{sign}.2f}", width(estimate.ci_data), width(estimate.ci_episodes)]


def _print_grid(
    console: Console,
    title: str,
    headings: Sequence[str],
    rows: Sequence[tuple[Sequence[str], str]],
    text_columns: Collection[int],
) -> None:
    """`rows` are texts and a style. Only `text_columns` and the headings fold."""
    widths = [
        _widest([*heading.split(), *(_printable(texts[index]) for texts, _ in rows)])
        for index, heading in enumerate(headings)
    ]
    gaps = len(widths) - 1
    while sum(widths) + gaps > console.width:
        widest = max(text_columns, key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= NARROWEST_TEXT:
            break
        widths[widest] -= 1
    padding = int(sum(widths) + 2 * gaps <= console.width)
    table = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        padding=(0, 0, 0, padding),
        width=sum(widths) + (1 + padding) * gaps,
    )
    for index, heading in enumerate(headings):
        table.add_column(
            Text(_printable(heading)),
            justify="left" if index in text_columns else "right",
            overflow="fold",
            width=widths[index],
        )
    for texts, style in rows:
        table.add_row(*(Text(_printable(text)) for text in texts), style=style)
    console.print()
    for index, line in enumerate(title.split("\n")):
        _say(console, line, "" if index else "bold")
    console.print(table, crop=False)


def _widest(texts: Iterable[str]) -> int:
    return max(map(cell_len, texts), default=1)


def _say(console: Console, text: str, style: str = "") -> None:
    lines = textwrap.wrap(
        _printable(text),
        min(console.width, WIDEST_PROSE),
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    for line in lines:
        console.print(Text(line, style), soft_wrap=True)


def _printable(text: str) -> str:
    """A name could hold a terminal's control codes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
