"""METHOD: the flags that name a method, made from the one schema of options."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from cdfsl_bench.cli.options import DeviceOption
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.options import BACKBONE_OPTIONS, OPTIONS, TRAINING_OPTIONS
from cdfsl_bench.records.text import parse_yaml

_STORED_ROW = {
    "from_sweep": Annotated[
        str | None,
        typer.Option("--from", metavar="SWEEP[:ROW]", help="Start from a stored row, by default `tuned`."),
    ],
    "training_seed": Annotated[
        int | None, typer.Option(metavar="S", help="With --from: which training seed.")
    ],
}


def with_method(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's parameter `method` or `training` by flags. It gets those that were given, as a dict."""
    own = dict(inspect.signature(command).parameters)
    if "training" in own:
        target, flags = (
            "training",
            {name: _flag(name) for name in (*BACKBONE_OPTIONS, *TRAINING_OPTIONS, "hook")},
        )
    elif "method" in own:
        target, flags = (
            "method",
            {name: _flag(name) for name in OPTIONS if name not in TRAINING_OPTIONS} | _STORED_ROW,
        )
    else:
        return command
    del own[target]
    flags = {name: flag for name, flag in flags.items() if name not in own} | {"device": DeviceOption}
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [each.replace(kind=keyword) for each in own.values()] + [
        inspect.Parameter(name, keyword, default="auto" if name == "device" else None, annotation=flag)
        for name, flag in flags.items()
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {
            name: _parse(name, value) for name in flags if (value := arguments.pop(name)) not in (None, [])
        }
        from cdfsl_bench.api.places import check_store
        from cdfsl_bench.encoder.hardware import prepare_process

        check_store(given.get("from_sweep"), arguments["workdir"], arguments.get("db"))
        prepare_process()
        command(**{target: given}, **arguments)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _flag(name: str) -> Any:
    option = OPTIONS[name]
    default = "" if option.default in (None, {}) else f" [default: {option.default}]"
    kind = list[str] if name == "tau" else str
    return Annotated[kind | None, typer.Option(metavar=option.metavar, help=option.help + default)]


def _parse(name: str, typed: Any) -> Any:
    if name == "tau":
        return dict(map(_parse_tau, typed))
    return (
        parse_yaml(typed, f"--{name.replace('_', '-')}")
        if name in OPTIONS and str(typed).startswith("{")
        else typed
    )


def _parse_tau(setting: str) -> tuple[str, float | list[float]]:
    block, _, value = setting.partition("=")
    try:
        values = [float(each) for each in value.strip("[] ").split(",")]
        return block.strip().lower(), values if len(values) > 1 else values[0]
    except ValueError:
        raise InputError(f'--tau needs BLOCK=VALUE, such as 11=0 or all=0.5, not "{setting}".') from None
