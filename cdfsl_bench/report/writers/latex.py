"""booktabs tables to `\\input` into a paper. Any engine and font encoding will do."""

import re
from collections.abc import Iterator, Mapping, Sequence

from cdfsl_bench.report.table.curves import Curve
from cdfsl_bench.report.table.notes import notes
from cdfsl_bench.report.table.panels import Panel, panels, stored_rows
from cdfsl_bench.report.table.table import Table
from cdfsl_bench.report.table.verdict import verdict_paragraphs
from cdfsl_bench.report.writers.grid import LEGEND, Value, caption, stanzas
from cdfsl_bench.report.writers.paper import CompactTable
from cdfsl_bench.report.writers.tex import count_lines, escape, folded, with_scripts

HEADER = r"% Needs \usepackage{booktabs}. With \usepackage{graphicx}, a wide table shrinks to fit the line."
# A float cannot break across pages, so a larger table becomes several.
COLUMNS_PER_TABLE = 6
LINES_PER_TABLE = 46
# In characters. A longer name is folded.
LONGEST_LABEL = 20
LONGEST_HEADING = 13
# In the paper's layout, which gives a method one line and a data set several columns.
COMPACT_COLUMNS = 12
LONGEST_COMPACT_LABEL = 32
_FIT_TO_LINE = r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"


def to_latex(board: Table) -> str:
    blocks = [HEADER]
    for panel in panels(board):
        for start in range(0, len(panel.headings), COLUMNS_PER_TABLE):
            part = slice(start, start + COLUMNS_PER_TABLE)
            headings = ["method", *map(str, panel.headings[part])]
            blocks += [
                _table(f"{caption(board, panel)}. {LEGEND}", headings, body) for body in _bodies(panel, part)
            ]
    for artifact in board.faithfulness:
        table = artifact.content["table"]
        body = [_row(list(map(escape, row))) for row in stored_rows(table)]
        title = f"{board.title}: {artifact.name}. {artifact.content.get('caption', '')}"
        blocks.append(_table(title, table["columns"], body))
    # Outside the floats, which cannot break across pages.
    if sentences := notes(board) + verdict_paragraphs(board):
        lines = [rf"\noindent {escape(sentence)}\par" for sentence in sentences]
        blocks.append("\n".join([r"{\footnotesize\raggedright", *lines, "}"]))
    return with_scripts("\n\n".join(blocks) + "\n")


def compact_to_latex(table: CompactTable) -> str:
    blocks, first = [HEADER], 0
    most = max(1, COMPACT_COLUMNS // max(len(shots) for _, shots in table.groups))
    for start in range(0, len(table.groups), most):
        groups = table.groups[start : start + most]
        part = slice(first, first + sum(len(shots) for _, shots in groups))
        first = part.stop
        columns = "l" * len(table.stub) + "c" * (part.stop - part.start)
        head = _compact_head(table.stub, groups)
        blocks += [_float(table.caption, columns, head, body) for body in _compact_bodies(table, part)]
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


def _compact_head(stub: list[str], groups: Sequence[tuple[str, list[str]]]) -> list[str]:
    names, rules, last = [], [], len(stub)
    for name, shots in groups:
        label = folded(name, LONGEST_HEADING * len(shots), "b")
        names.append(rf"\multicolumn{{{len(shots)}}}{{c}}{{{label}}}")
        rules.append(rf"\cmidrule(lr){{{last + 1}-{last + len(shots)}}}")
        last += len(shots)
    under = [each for _, shots in groups for each in shots]
    return [_row([""] * len(stub) + names), "".join(rules), _row(stub + under)]


def _compact_bodies(table: CompactTable, part: slice) -> Iterator[list[str]]:
    body: list[str] = []
    height = 0
    for title, lines in table.sections.items():
        for index, (stub, values) in enumerate(lines):
            needed = max(count_lines(each, LONGEST_COMPACT_LABEL) for each in stub)
            if body and height + needed > LINES_PER_TABLE:
                yield body
                body, height = [], 0
            if title and not (index and body):
                body += [r"\midrule"] * bool(body)
                body.append(
                    _row([rf"\multicolumn{{{len(stub) + len(values[part])}}}{{l}}{{\textit{{{title}}}}}"])
                )
                height += 1
            labels = [folded(each, LONGEST_COMPACT_LABEL, "t") for each in stub]
            body.append(_row([*labels, *map(_value, values[part])]))
            height += needed
    yield body


def _table(title: str, headings: Sequence[str], body: Sequence[str]) -> str:
    head = _row([folded(heading, LONGEST_HEADING, "b") for heading in headings])
    return _float(title, "l" * len(headings), [head], body)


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


def _bodies(panel: Panel, part: slice) -> Iterator[list[str]]:
    body: list[str] = []
    height = 0
    for title, section in stanzas(panel).items():
        filled = (stanza for stanza in section if any(each.number for each in stanza[0][1][part]))
        for index, ((label, values), *below) in enumerate(filled):
            needed = count_lines(label, LONGEST_LABEL) + len(below)
            if body and height + needed > LINES_PER_TABLE:
                yield body
                body, height = [], 0
            if title and not (index and body):
                body += [r"\midrule"] * bool(body)
                body.append(_row([rf"\textit{{{title}}}"] + [""] * len(values[part])))
                height += 1
            body.append(_row([folded(label, LONGEST_LABEL, "t"), *map(_value, values[part])]))
            body += [_row([rf"\quad {escape(name)}", *map(_value, each[part])]) for name, each in below]
            height += needed
    yield body


def _value(value: Value) -> str:
    number = re.sub("^[-+]", r"$\g<0>$", value.number)
    number = rf"\textbf{{{number}}}" if value.bold else number
    return rf"{number}\,{{\tiny {escape(value.spread)}}}" if value.spread else number


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
