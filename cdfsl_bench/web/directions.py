"""Right-to-left names inside left-to-right text."""

import re
import unicodedata

# Overrides, embeddings and isolates: a name's own would act on the text after it too.
_CONTROLS = re.compile("[\u202a-\u202e\u2066-\u2069]")
# In a text's bidirectional classes, a letter each: from one right-to-left letter to the last before any Latin one.
_RIGHT_TO_LEFT = re.compile("R(?:[^L]*R)?M*")
_CLASSES = {"R": "R", "AL": "R", "L": "L", "NSM": "M"}
# These part two names in our own text, so a run ends there.
_SEPARATORS = ",;:()=·@"


def isolated(text: str) -> str:
    """Left alone, a right-to-left name draws the digits after it to its other side. A menu can hold no `<bdi>`."""
    if text.isascii():
        return text
    plain = _CONTROLS.sub("", text)
    classes = "".join(
        "L" if each in _SEPARATORS else _CLASSES.get(unicodedata.bidirectional(each), " ") for each in plain
    )
    for run in reversed(list(_RIGHT_TO_LEFT.finditer(classes))):
        start, end = run.span()
        plain = f"{plain[:start]}\u2067{plain[start:end]}\u2069{plain[end:]}"
    return type(text)(plain)
