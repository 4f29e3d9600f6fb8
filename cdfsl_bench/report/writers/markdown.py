"""Grids and notes as Markdown."""

import re
from collections.abc import Iterable, Sequence

from cdfsl_bench.report.writers.grid import Grid, Value


def to_markdown(grids: Iterable[Grid], notes: Sequence[str]) -> str:
    blocks = []
    for grid in grids:
        if grid.title:
            blocks.append(f"### {_escape(grid.title)}")
        blocks += [_table(grid), _escape(grid.caption)]
    blocks.append("\n".join(f"- {_escape(sentence)}" for sentence in notes))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(grid: Grid) -> str:
    titles = [f"{group.title} {part}".strip() for group in grid.columns for part in group.parts or [""]]
    lines = [
        list(map(_escape, [*grid.name_titles, *titles])),
        [":--"] * len(grid.name_titles) + ["--:"] * len(titles),
    ]
    for heading, rows in grid.sections.items():
        if grid.shows_headings:
            lines.append([f"*{heading}*"] + [""] * (len(lines[0]) - 1))
        for row in rows:
            lines.append([*map(_escape, row.names), *map(_value, row.values)])
            lines += [[f"&emsp;{label}", *map(_value, values)] for label, values in row.details.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _value(value: Value) -> str:
    text = _escape(value.text)
    return f"{f'**{text}**' if value.bold else text} {value.spread}".strip()


def _escape(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))
    # At the start of a note, these would open a list of their own.
    return re.sub(r"^(\d+(?=[.)] )|(?=[-+] ))", r"\1\\", text)
