"""The manual's pages and examples, as a reader copies them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def example(name):
    return (ROOT / "examples" / name).read_text()


def page(name):
    return (ROOT / "docs" / name).read_text()


def commands_of(text):
    """Each command of a page's shell blocks, without the program's name, and the file that its output goes to."""
    for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines():
        command, _, file = line.removeprefix("cdfsl-bench ").partition(" > ")
        yield command, file
