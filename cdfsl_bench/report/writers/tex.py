"""Users' text as LaTeX text, under any engine."""

import re
import textwrap
import unicodedata
from itertools import groupby

from rich.cells import cell_len

# Names in other scripts are written both ways, and the engine picks one.
EITHER = r"\cdfslscript"
SCRIPTS = "\n".join(
    [
        "% LuaLaTeX and XeLaTeX set names in other scripts as they are, given a font that has them (fontspec,",
        "% luatexja or xeCJK). pdfLaTeX prints their code points.",
        rf"\ifdefined\Umathcode\providecommand{{{EITHER}}}[2]{{#1}}\else\providecommand{{{EITHER}}}[2]{{#2}}\fi",
    ]
)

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
    "§": r"$^\S$",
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


def escape(text: str) -> str:
    runs = ["".join(run) for _, run in groupby(_tidy(text), _is_foreign)]
    return "".join(_either(_spell(run, True), _spell(run, False)) for run in runs)


def folded(text: str, width: int, align: str) -> str:
    """As lines that print about `width` letters wide, so that no name makes a table shrink."""
    text = _tidy(text)
    return _either(*(_stack(_fold(text, width, unicode), unicode, align) for unicode in (True, False)))


def count_lines(text: str, width: int) -> int:
    """Under the engine that needs more."""
    return len(_fold(_tidy(text), width, False))


def with_scripts(document: str) -> str:
    return f"{SCRIPTS}\n{document}" if EITHER in document else document


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _either(as_it_is: str, code_points: str) -> str:
    return as_it_is if as_it_is == code_points else f"{EITHER}{{{as_it_is}}}{{{code_points}}}"


def _fold(text: str, width: int, unicode: bool) -> list[str]:
    printed = sum((cell_len(char) if unicode else 8) if _is_foreign(char) else 1 for char in text)
    return textwrap.wrap(text, max(3, width * len(text) // max(printed, 1)))


def _stack(lines: list[str], unicode: bool, align: str) -> str:
    body = r"\\ ".join(_spell(line, unicode) for line in lines)
    return rf"\begin{{tabular}}[{align}]{{@{{}}l@{{}}}}{body}\end{{tabular}}" if len(lines) > 1 else body


def _spell(text: str, unicode: bool) -> str:
    def character(char: str) -> str:
        if known := _in_ascii(char):
            return known
        # Joiners shape Persian and Indic words; other invisible characters could upset the engine.
        kept = unicode and (char.isprintable() or char in "\u200c\u200d")
        return char if kept else rf"{{[}}U+{ord(char):04X}{{]}}\allowbreak{{}}"

    # Two hyphens would join into a dash.
    return "{}".join("".join(map(character, part)) for part in re.split("(?<=-)(?=-)", text))


def _is_foreign(char: str) -> bool:
    return _in_ascii(char) is None


def _in_ascii(char: str) -> str | None:
    if char in _SYMBOLS:
        return _SYMBOLS[char]
    if char.isascii() and char.isprintable():
        return char
    parts = unicodedata.normalize("NFD", char)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return None
