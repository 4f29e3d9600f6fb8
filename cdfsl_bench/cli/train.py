"""`train`."""

import shutil
from pathlib import Path
from typing import Annotated, Any

import typer

from cdfsl_bench.cli.options import (
    DEFAULT_WORKDIR,
    DataArgument,
    WorkdirOption,
)
from cdfsl_bench.cli.reading import with_reading


@with_reading
def train(
    data: DataArgument,
    training: dict[str, Any],
    reading: dict[str, Any],
    images_per_class: Annotated[int | None, typer.Option(metavar="N", min=1, help="Train on fewer.")] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="Draws batches, crops and abandonment.")] = 0,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Also copy the weights to this .safetensors file."),
    ] = None,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
) -> None:
    """Train on a source with attention abandonment, and print the checkpoint's path. Resumes if rerun."""
    from cdfsl_bench.api.method import new_method
    from cdfsl_bench.cache import Workdir, atomic
    from cdfsl_bench.data import locate
    from cdfsl_bench.encoder.hardware import pick_device
    from cdfsl_bench.methods import Builder
    from cdfsl_bench.progress import progress_bars
    from cdfsl_bench.records.data import Data
    from cdfsl_bench.records.errors import InputError
    from cdfsl_bench.training import job

    if out and out.suffix.lower() != ".safetensors":
        raise InputError(
            f"--out must end in .safetensors, by which --checkpoint knows the format, not {out.name}."
        )
    folder, device = Workdir(workdir), pick_device(training.pop("device"))
    source = Data.checked(reading | {"data": data})
    source = locate(source, Path.cwd())
    with progress_bars() as bars:
        builder = Builder(folder, Path.cwd(), bars.counter("checking images"))
        pool = builder.source_pool(source, images_per_class)
        method = new_method(
            builder, training, device, source=source, images_per_class=images_per_class, training_seed=seed
        )
        path = job.train(method, pool, builder.seen(method), folder, device, bars.counter("training"))
    if out:
        with atomic(out) as scratch:
            shutil.copyfile(path, scratch)
    print(out or path)
