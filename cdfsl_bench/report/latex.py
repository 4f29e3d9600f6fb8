"""booktabs tables to `\\input` into a paper. They are plain ASCII, so any engine and font encoding will do."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from cdfsl_bench.report.board import Leaderboard
from cdfsl_bench.report.layout import Panel, panels, stored_rows
from cdfsl_bench.report.notes import notes
from cdfsl_bench.report.paper import LEGEND, Value, caption, stanzas
from cdfsl_bench.report.verdict import verdict_paragraphs

HEADER = r"% Needs \usepackage{booktabs}. With \usepackage{graphicx}, a wide table shrinks to fit the line."
# A float cannot break across pages, so a larger table becomes several.
COLUMNS_PER_TABLE = 6
LINES_PER_TABLE = 46
# In characters. A longer name is folded.
LONGEST_LABEL = 20
LONGEST_HEADING = 13

_SYMBOLS = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    # After a row's end, these would be read as its options.
    **{char: f"{{{char}}}" for char in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "`": "{`}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "–": "--",
    "—": "---",
    "‘": "{`}",
    "’": "'",
    "“": "{``}",
    "”": "''",
    **{
        char: f"\\{name}{{}}"
        for char, name in zip("ßæÆøØłŁ", ["ss", "ae", "AE", "o", "O", "l", "L"], strict=True)
    },
    **{
        char: f"$\\{unicodedata.name(char).split()[-1].lower().replace('lamda', 'lambda')}$"
        for char in "αβγδεζηθικλμνξπρστυφχψω"
    },
    "Δ": r"$\Delta$",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def to_latex(board: Leaderboard) -> str:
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
    return "\n\n".join(blocks) + "\n"


def escape(text: str) -> str:
    """Users' text as text. A character that pdfLaTeX has no glyph for is written as its code point."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    # Two hyphens would join into a dash.
    return "{}".join("".join(map(_character, part)) for part in re.split("(?<=-)(?=-)", text))


def _character(char: str) -> str:
    if char in _SYMBOLS:
        return _SYMBOLS[char]
    if char.isascii() and char.isprintable():
        return char
    parts = unicodedata.normalize("NFD", char)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"{{[}}U+{ord(char):04X}{{]}}"


def _table(title: str, headings: Sequence[str], body: Sequence[str]) -> str:
    return "\n".join(
        [
            r"\begin{table}[!htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{escape(title)}}}",
            r"\smallskip",
            rf"\sbox0{{\begin{{tabular}}{{{'l' * len(headings)}}}",
            r"\toprule",
            _row([_folded(heading, LONGEST_HEADING, "b") for heading in headings]),
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi",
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
            needed = len(textwrap.wrap(label, LONGEST_LABEL)) + len(below)
            if body and height + needed > LINES_PER_TABLE:
                yield body
                body, height = [], 0
            if title and not (index and body):
                body += [r"\midrule"] * bool(body)
                body.append(_row([rf"\textit{{{title}}}"] + [""] * len(values[part])))
                height += 1
            body.append(_row([_folded(label, LONGEST_LABEL, "t"), *map(_value, values[part])]))
            body += [_row([rf"\quad {escape(name)}", *map(_value, each[part])]) for name, each in below]
            height += needed
    yield body


def _folded(text: str, width: int, align: str) -> str:
    if len(text) <= width:
        return escape(text)
    lines = r"\\ ".join(map(escape, textwrap.wrap(text, width)))
    return rf"\begin{{tabular}}[{align}]{{@{{}}l@{{}}}}{lines}\end{{tabular}}"


def _value(value: Value) -> str:
    number = re.sub("^[-+]", r"$\g<0>$", value.number)
    number = rf"\textbf{{{number}}}" if value.bold else number
    return rf"{number}\,{{\tiny {escape(value.spread)}}}" if value.spread else number


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
