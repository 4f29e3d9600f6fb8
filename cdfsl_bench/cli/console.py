"""Results go to stdout and progress to stderr. Neither reads markup in users' text."""

from rich.console import Console

out = Console(markup=False, highlight=False, emoji=False)
err = Console(stderr=True, markup=False, highlight=False, emoji=False)
