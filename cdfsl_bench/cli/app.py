"""The list of commands, and how failures end the program."""

import atexit
import gc
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import typer

from cdfsl_bench.cli import (
    analyze,
    cache,
    data,
    doctor,
    evaluate,
    exchange,
    explain,
    features,
    fit,
    labelling,
    model,
    node,
    onnx,
    predict,
    results,
    score,
    serve,
    sweep,
    train,
    trials,
)
from cdfsl_bench.records.errors import InputError, WorkError, is_disk_full

COMMANDS: tuple[Callable[..., None], ...] = (
    sweep.sweep,
    evaluate.evaluate,
    train.train,
    results.results,
    trials.trials,
    exchange.export,
    exchange.import_,
    labelling.pick,
    labelling.label,
    fit.fit,
    predict.predict,
    score.score,
    labelling.count,
    onnx.onnx,
    features.features,
    explain.explain,
    analyze.analyze,
    model.model,
    serve.serve,
    sweep.init,
    sweep.keys,
    node.node,
    doctor.doctor,
)


def build_app(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        help="Sweeps and benchmarks for cross-domain few-shot learning with Vision Transformers.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.add_typer(data.app, name="data")
    app.add_typer(cache.app, name="cache")
    for command in COMMANDS:
        name = command.__name__.rstrip("_")
        # Only the command that is run gets its flags, since the schema behind them is slow to import.
        if name in arguments[:1]:
            from cdfsl_bench.cli.method import with_method

            app.command(name)(with_method(command))
        else:
            app.command(name, help=command.__doc__)(lambda: None)
    return app


def main() -> None:
    # A name that the terminal cannot show must not cost a finished table.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    # Otherwise Python spends half a second on PyTorch's objects as it ends.
    atexit.register(gc.freeze)
    try:
        build_app(sys.argv[1:])(prog_name="cdfsl-bench")
    except InputError as error:
        _fail(str(error), 2)
    except WorkError as error:
        _fail(str(error), 1)
    except OSError as error:
        if is_disk_full(error):
            _fail("the disk is full. Free some space (`cdfsl-bench cache clear`) and run this again.", 1)
        if error.filename is None:
            raise
        _fail(f"{error.filename}: {error.strerror}.", 2)


def _fail(message: str, status: int) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
