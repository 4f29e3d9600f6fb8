"""booktabs tables to `\\input` into a paper. Any engine and font encoding will do."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cdfsl_bench.report.table.curves import Curve
from cdfsl_bench.report.writers.grid import ColumnGroup, Grid, Value
from cdfsl_bench.report.writers.tex import count_lines, escape, folded, with_scripts

HEADER = r"% Needs \usepackage{booktabs}. With \usepackage{graphicx}, a wide table shrinks to fit the line."
# A float cannot break across pages, so a larger table becomes several.
COLUMNS_PER_TABLE = 6
LINES_PER_TABLE = 46
# In characters. A longer name is folded.
LONGEST_LABEL = 20
LONGEST_HEADING = 13
# In the paper's layout, which gives a method one line and a data set several columns.
SPANNED_COLUMNS = 12
LONGEST_LABEL_ON_ONE_LINE = 32
_FIT_TO_LINE = r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"


def to_latex(grids: Iterable[Grid], notes: Sequence[str]) -> str:
    blocks = [HEADER, *(block for grid in grids for block in _floats(grid))]
    # Outside the floats, which cannot break across pages.
    if notes:
        lines = [rf"\noindent {escape(sentence)}\par" for sentence in notes]
        blocks.append("\n".join([r"{\footnotesize\raggedright", *lines, "}"]))
    return with_scripts("\n\n".join(blocks) + "\n")


def to_page(table: str, figures: Mapping[str, Curve]) -> str:
    """A whole document: a table, and each curve's file with its caption."""
    lines = [
        r"\documentclass{article}",
        r"\usepackage[margin=15mm]{geometry}",
        r"\usepackage{booktabs,graphicx}",
        r"\pagestyle{empty}",
        r"\renewcommand{\topfraction}{1}\renewcommand{\textfraction}{0}\setcounter{totalnumber}{9}",
        r"\begin{document}",
        table,
    ]
    for file, curve in figures.items():
        lines += [
            r"\begin{figure}[!htbp]",
            rf"\sbox0{{\includegraphics{{{file}}}}}",
            _FIT_TO_LINE,
            r"\makebox[\linewidth]{\usebox0}\setlength{\abovecaptionskip}{0pt}",
            rf"\caption{{{escape(f'{curve.title}. {curve.legend}')}}}",
            r"\end{figure}",
        ]
    return with_scripts("\n".join([*lines, r"\end{document}", ""]))


def _floats(grid: Grid) -> Iterator[str]:
    spans = any(group.parts for group in grid.columns)
    most = (
        max(1, SPANNED_COLUMNS // max(group.width for group in grid.columns)) if spans else COLUMNS_PER_TABLE
    )
    caption, first = ". ".join(filter(None, [grid.title, grid.caption])), 0
    for start in range(0, len(grid.columns), most):
        groups = grid.columns[start : start + most]
        count = sum(group.width for group in groups)
        columns = "l" * len(grid.name_titles) + ("c" if spans else "l") * count
        head = _spanning_head(grid.name_titles, groups) if spans else _plain_head(grid.name_titles, groups)
        for body in _bodies(
            grid, slice(first, first + count), LONGEST_LABEL_ON_ONE_LINE if spans else LONGEST_LABEL
        ):
            yield _float(caption, columns, head, body)
        first += count


def _plain_head(name_titles: list[str], groups: Sequence[ColumnGroup]) -> list[str]:
    return [
        _row(
            [
                folded(title, LONGEST_HEADING, "b")
                for title in (*name_titles, *(each.title for each in groups))
            ]
        )
    ]


def _spanning_head(name_titles: list[str], groups: Sequence[ColumnGroup]) -> list[str]:
    titles, rules, last = [], [], len(name_titles)
    for group in groups:
        label = folded(group.title, LONGEST_HEADING * group.width, "b")
        titles.append(rf"\multicolumn{{{group.width}}}{{c}}{{{label}}}")
        rules.append(rf"\cmidrule(lr){{{last + 1}-{last + group.width}}}")
        last += group.width
    parts = [part for group in groups for part in group.parts]
    return [_row([""] * len(name_titles) + titles), "".join(rules), _row(name_titles + parts)]


def _float(title: str, columns: str, head: Sequence[str], body: Sequence[str]) -> str:
    return "\n".join(
        [
            r"\begin{table}[!htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{escape(title)}}}",
            r"\smallskip",
            rf"\sbox0{{\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            *head,
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            _FIT_TO_LINE,
            r"\makebox[\linewidth]{\usebox0}",
            r"\end{table}",
        ]
    )


def _bodies(grid: Grid, part: slice, longest_name: int) -> Iterator[list[str]]:
    """The lines of these columns, cut into as many as fit a page. A heading is repeated after a cut."""
    body: list[str] = []
    height, width = 0, len(grid.name_titles) + part.stop - part.start
    for heading, rows in grid.sections.items():
        needs_heading = grid.shows_headings
        for row in (row for row in rows if any(each.text for each in row.values[part])):
            needed = max(count_lines(name, longest_name) for name in row.names) + len(row.details)
            if body and height + needed > LINES_PER_TABLE:
                yield body
                body, height, needs_heading = [], 0, grid.shows_headings
            if needs_heading:
                if body:
                    body.append(r"\midrule")
                body.append(_row([rf"\multicolumn{{{width}}}{{l}}{{\textit{{{heading}}}}}"]))
                height, needs_heading = height + 1, False
            body.append(
                _row(
                    [*(folded(name, longest_name, "t") for name in row.names), *map(_value, row.values[part])]
                )
            )
            body += [
                _row([rf"\quad {escape(label)}", *map(_value, each[part])])
                for label, each in row.details.items()
            ]
            height += needed
    yield body


def _value(value: Value) -> str:
    number = re.sub("^[-+]", r"$\g<0>$", escape(value.text))
    number = rf"\textbf{{{number}}}" if value.bold else number
    return rf"{number}\,{{\tiny {escape(value.spread)}}}" if value.spread else number


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
