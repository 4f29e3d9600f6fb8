"""METHOD: the options that name a method, the same in every command."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from cdfsl_bench.cli.options import (
    CheckpointOption,
    DeviceOption,
    ImageSizeOption,
    ModelOption,
    PrecisionOption,
)
from cdfsl_bench.records.errors import InputError


def _method_options(
    model: ModelOption = None,
    checkpoint: CheckpointOption = None,
    image_size: ImageSizeOption = None,
    tau: Annotated[
        list[str] | None,
        typer.Option(
            metavar="BLOCK=VALUE",
            help="Multiply a block's attention logits. BLOCK counts from 0, or is `all`.",
        ),
    ] = None,
    mask_cls_from: Annotated[
        int | None, typer.Option(metavar="BLOCK", help="Hide the CLS key from this block on.")
    ] = None,
    mask_mode: Annotated[
        str | None, typer.Option(metavar="MODE", help="renormalize (default) or zero.")
    ] = None,
    head: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A built-in head or module:object. [default: prototype]"),
    ] = None,
    from_sweep: Annotated[
        str | None,
        typer.Option("--from", metavar="SWEEP[:ROW]", help="Start from a stored row, by default `tuned`."),
    ] = None,
    training_seed: Annotated[
        int | None, typer.Option(metavar="S", help="With --from: which training seed.")
    ] = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
) -> None:
    """Only its signature is used."""


def with_method(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `method` parameter by the METHOD options.

    The command gets `method` as a dict: the keyword arguments of `api.method.MethodOptions`.
    """
    shared = inspect.signature(_method_options).parameters
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "method"]
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        method = {name: arguments.pop(name) for name in shared}
        command(method=method | {"tau": _parse_tau(method["tau"] or [])}, **arguments)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _parse_tau(settings: list[str]) -> dict[str, float]:
    tau = {}
    for setting in settings:
        block, _, value = setting.partition("=")
        try:
            tau[block.strip().lower()] = float(value)
        except ValueError:
            raise InputError(f'--tau needs BLOCK=VALUE, such as 11=0 or all=0.5, not "{setting}".') from None
    return tau
