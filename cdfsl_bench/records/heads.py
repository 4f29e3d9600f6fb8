"""How a method names its head: a built-in one by its name, with any options, or the user's own."""

from typing import Any

from cdfsl_bench.heads import HEADS
from cdfsl_bench.heads.head import Head
from cdfsl_bench.records.base import Record, suggest
from cdfsl_bench.records.plugins import Plugin, name_and_keywords


class HeadWithOptions(Record):
    """A built-in head, and those of its options that are not at their default."""

    use: str
    options: dict[str, int | float]

    def written(self) -> dict[str, Any]:
        return {"use": self.use, **self.options}


HeadName = str | HeadWithOptions | Plugin


def built_in(head: str | HeadWithOptions) -> Head:
    return _find(head, {}) if isinstance(head, str) else _find(head.use, head.options)


def one_spelling(head: Any) -> Any:
    """Without options that differ from their defaults, a built-in head is its name alone."""
    if isinstance(head, HeadWithOptions):
        head = head.written()
    elif isinstance(head, dict) and head.keys() == {"use", "options"} and isinstance(head["options"], dict):
        head = {"use": head["use"], **head["options"]}
    if not (isinstance(head, str) or (isinstance(head, dict) and "use" in head)):
        return head
    found = _find(*name_and_keywords(head))
    return HeadWithOptions(use=found.name, options=dict(found.given)) if found.given else found.name


def _find(name: str, options: dict[str, Any]) -> Head:
    if name not in HEADS:
        raise ValueError(f'unknown head "{name}". {suggest(name, HEADS)}')
    return HEADS[name].with_options(options) if options else HEADS[name]
