"""The flags that say how to read DATA."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer


def _text(metavar: str, help: str) -> Any:
    return Annotated[str | None, typer.Option(metavar=metavar, help=help)]


_FLAGS = {
    "pattern": _text("TEXT", "What a path means, such as '**/{label}/{group}/*.png'."),
    "file_column": _text("NAME", "The table's column of images."),
    "label_column": _text("NAME", "The table's column of classes."),
    "group_column": _text("NAME", "The table's column of patients, clips or other groups."),
    "groups": _text("auto|apart|ignored", "Whether one patient may be both learned from and scored."),
    "split": _text("NAME", "Use only this split of the data."),
    "reroot": _text("OLD=NEW", "Replace the start of the paths in a file list."),
    "names": _text(
        "FILE", "What a text tower calls each class: two columns, or as in '{SeaLake: sea or lake}'."
    ),
    "template": Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEXT", help="A sentence with {} for a class's name. Repeat it to average several."
        ),
    ],
    "skip_damaged": Annotated[
        bool,
        typer.Option("--skip-damaged", help="Leave out unreadable images, and record that with results."),
    ],
}


def with_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's parameter `reading` by flags. It gets those that were given, as a dict."""
    keyword, own = inspect.Parameter.KEYWORD_ONLY, inspect.signature(command).parameters
    parameters = [each.replace(kind=keyword) for name, each in own.items() if name != "reading"] + [
        inspect.Parameter(name, keyword, default=False if name == "skip_damaged" else None, annotation=flag)
        for name, flag in _FLAGS.items()
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: value for name in _FLAGS if (value := arguments.pop(name)) not in (None, False, [])}
        if given.get("names", "").startswith("{"):
            from cdfsl_bench.records.text import parse_yaml

            given["names"] = parse_yaml(given["names"], "--names")
        command(reading=given, **arguments)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
