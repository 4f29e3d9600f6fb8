"""The layout of a paper's table, which Markdown and LaTeX share: methods down, data sets across."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cdfsl_bench.report.board import Average, Cell, Column, Leaderboard, Row
from cdfsl_bench.report.labels import protocol_facts
from cdfsl_bench.report.notes import mark
from cdfsl_bench.report.published import published_rows
from cdfsl_bench.stats.intervals import Estimate

LEGEND = "Accuracy in percent, ±data (±episodes). Bold is the best tie group."
MISSING = "n/a"


@dataclass(frozen=True)
class Value:
    number: str = ""
    spread: str = ""
    bold: bool = False


@dataclass(frozen=True)
class Line:
    """A method's accuracies, and under them its differences and its spread over seeds, where it has any."""

    label: str
    values: list[Value]
    below: dict[str, list[Value]]


@dataclass(frozen=True)
class Panel:
    caption: str
    headings: list[str]
    # By kind of row, and "published".
    sections: dict[str, list[Line]]


def panels(board: Leaderboard) -> Iterator[Panel]:
    """One for each shape of episode."""
    shapes: dict[tuple[int, int], list[Column]] = defaultdict(list)
    for column in board.columns:
        protocol = column.protocol
        shapes[protocol.ways, protocol.shots].append(column)
    for (ways, shots), columns in sorted(shapes.items()):
        yield _panel(board, ways, shots, columns)


def width(half_width: float | None) -> str:
    return MISSING if half_width is None else f"{half_width:.2f}"


def plain(value: str | float | None) -> str:
    """A value of a stored table."""
    if isinstance(value, float):
        return f"{value:.3f}"
    return "" if value is None else str(value)


def _panel(board: Leaderboard, ways: int, shots: int, columns: Sequence[Column]) -> Panel:
    facts = [protocol_facts(column.protocol) for column in columns]
    shared = [fact for fact in facts[0] if all(fact in each for each in facts)]
    # None stands for the average, which follows the targets.
    places: list[Column | None] = list(columns)
    if any(each.shots == shots for each in board.averages):
        places.insert(sum(column.role == "target" for column in columns), None)

    def heading(column: Column) -> str:
        details = [fact for fact in protocol_facts(column.protocol) if fact not in shared]
        details = [fact for fact in details if fact not in column.label.removeprefix(column.dataset)]
        details += ["source"] * (column.role == "source") + ["report pool"] * (column.pool == "report")
        return f"{column.label} ({', '.join(details)})" if details else column.label

    sections: dict[str, list[Line]] = defaultdict(list)
    for row in board.rows:
        found = [board.cell(row, place) if place else board.average(row, shots) for place in places]
        if any(found):
            sections[row.kind].append(_line(row, found))
    published: dict[str, list[Value]] = defaultdict(lambda: [Value()] * len(places))
    for index, place in enumerate(places):
        for each in published_rows(board, place) if place else ():
            published[each.name][index] = Value(f"{each.accuracy:.2f}")
    if published:
        sections["published"] = [Line(label, values, {}) for label, values in published.items()]
    return Panel(
        ", ".join([f"{board.title}: {ways}-way {shots}-shot", *shared]),
        [heading(place) if place else "average" for place in places],
        dict(sections),
    )


def _line(row: Row, found: Sequence[Cell | Average | None]) -> Line:
    cells = [each if isinstance(each, Cell) else None for each in found]
    below = {}
    if any(cell and cell.compared for cell in cells):
        below["Δ"] = [_value(each.delta, "+") if each and each.delta else Value() for each in found]
    spreads = [cell.seed_sd if cell else None for cell in cells]
    if any(spread is not None for spread in spreads):
        below["sd"] = [Value() if spread is None else Value(f"{spread:.2f}") for spread in spreads]
    return Line(
        row.label + mark(filter(None, cells)),
        [
            _value(each.accuracy, bold=isinstance(each, Cell) and each.best) if each else Value()
            for each in found
        ],
        below,
    )


def _value(estimate: Estimate, sign: str = "", bold: bool = False) -> Value:
    data = MISSING if estimate.ci_data is None else f"±{estimate.ci_data:.2f}"
    return Value(f"{estimate.mean:{sign}.2f}", f"{data} ({estimate.ci_episodes:.2f})", bold)
