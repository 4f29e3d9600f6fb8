"""A panel's figures as a paper sets them, which Markdown and LaTeX share."""

from dataclasses import dataclass

from cdfsl_bench.report.table.panels import Line, Panel
from cdfsl_bench.report.table.table import Cell, Table
from cdfsl_bench.stats.intervals import Estimate

LEGEND = "Accuracy in percent, ±data (±episodes). Bold is the best tie group."


@dataclass(frozen=True)
class Value:
    number: str = ""
    spread: str = ""
    bold: bool = False


# A method's label and accuracies, and under them its differences and its spread over seeds, where it has any.
Stanza = list[tuple[str, list[Value]]]


def caption(board: Table, panel: Panel) -> str:
    return ", ".join([f"{board.title}: {panel.shape}", *panel.facts])


def stanzas(panel: Panel) -> dict[str, list[Stanza]]:
    """By the section's title, which is empty where every row is inductive."""
    sections = {title: list(map(_stanza, lines)) for title, lines in panel.sections.items()}
    if panel.published:
        sections["published"] = [[(name, _plain(values))] for (name, _), values in panel.published.items()]
    return {"": sections["inductive"]} if list(sections) == ["inductive"] else sections


def _stanza(line: Line) -> Stanza:
    accuracies = [
        _value(each.accuracy if each else None, bold=isinstance(each, Cell) and each.best)
        for each in line.values
    ]
    stanza = [(line.row.label + line.row.mark, accuracies)]
    if any(cell.compared for cell in line.cells):
        stanza.append(("Δ", [_value(each.delta if each else None, "+") for each in line.values]))
    if any(cell.seed_sd is not None for cell in line.cells):
        stanza.append(
            ("sd", _plain([each.seed_sd if isinstance(each, Cell) else None for each in line.values]))
        )
    return stanza


def _plain(numbers: list[float | None]) -> list[Value]:
    return [Value("" if number is None else f"{number:.2f}") for number in numbers]


def _value(estimate: Estimate | None, sign: str = "", bold: bool = False) -> Value:
    if estimate is None:
        return Value()
    data = "n/a" if estimate.ci_data is None else f"±{estimate.ci_data:.2f}"
    return Value(f"{estimate.mean:{sign}.2f}", f"{data} ({estimate.ci_episodes:.2f})", bold)
