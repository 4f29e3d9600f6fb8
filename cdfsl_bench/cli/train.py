"""`train`."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from cdfsl_bench.cli.options import (
    DEFAULT_WORKDIR,
    CheckpointOption,
    DataArgument,
    DeviceOption,
    ImageSizeOption,
    ModelOption,
    PrecisionOption,
    RerootOption,
    SkipDamagedOption,
    SplitOption,
    WorkdirOption,
)


def train(
    data: DataArgument,
    abandonment: Annotated[float, typer.Option(metavar="P", help="Each block's chance of tau = 0.")] = 0.0,
    draw: Annotated[str, typer.Option(metavar="step|epoch", help="How often abandonment is drawn.")] = "step",
    epochs: Annotated[int, typer.Option(metavar="N", help="Passes over the source.")] = 50,
    batch_size: Annotated[int, typer.Option(metavar="N", help="Images in a step.")] = 128,
    backbone_lr: Annotated[float, typer.Option(metavar="RATE", help="The backbone's rate.")] = 1e-6,
    head_lr: Annotated[float, typer.Option(metavar="RATE", help="The classifier's rate.")] = 1e-3,
    weight_decay: Annotated[float, typer.Option(metavar="D", help="As in AdamW.")] = 0.0,
    training_loss: Annotated[
        str | None, typer.Option(metavar="MODULE:OBJECT", help="Your own loss, in place of cross-entropy.")
    ] = None,
    images_per_class: Annotated[int | None, typer.Option(metavar="N", min=1, help="Train on fewer.")] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="Draws batches, crops and abandonment.")] = 0,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Also copy the weights to this .safetensors file."),
    ] = None,
    model: ModelOption = None,
    checkpoint: CheckpointOption = None,
    image_size: ImageSizeOption = None,
    precision: PrecisionOption = "auto",
    device: DeviceOption = "auto",
    split: SplitOption = None,
    reroot: RerootOption = None,
    skip_damaged: SkipDamagedOption = False,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
) -> None:
    """Train on a source with attention abandonment, and print the checkpoint's path. Resumes if rerun."""
    from cdfsl_bench.api.method import MethodOptions, choose_method
    from cdfsl_bench.cache import Workdir, atomic
    from cdfsl_bench.data import locate, open_data
    from cdfsl_bench.encoder.hardware import prepare_process
    from cdfsl_bench.progress import progress_bars
    from cdfsl_bench.records.data import Data
    from cdfsl_bench.records.errors import InputError
    from cdfsl_bench.records.method import Training
    from cdfsl_bench.records.plugins import resolve_plugin
    from cdfsl_bench.training import job

    if out and out.suffix.lower() != ".safetensors":
        raise InputError(
            f"--out must end in .safetensors, by which --checkpoint knows the format, not {out.name}."
        )
    prepare_process()
    folder = Workdir(workdir)
    source = Data.checked({"data": data, "split": split, "reroot": reroot, "skip_damaged": skip_damaged})
    with progress_bars() as bars:
        images = open_data(source, folder, lambda done, total: bars.show("checking images", done, total))
        pool = job.training_pool(images, images_per_class)
        training = Training.checked(
            {"source": locate(source, Path.cwd()), "pool": pool.key, "seed": seed, "epochs": epochs}
            | {
                "abandonment": abandonment,
                "draw": draw,
                "batch_size": batch_size,
                "weight_decay": weight_decay,
            }
            | {"backbone_lr": backbone_lr, "head_lr": head_lr}
            | {"loss": resolve_plugin(training_loss, Path.cwd()) if training_loss else None}
        )
        choice = choose_method(
            MethodOptions(model, checkpoint, image_size, precision=precision, device=device), folder
        )
        steps = job.count_steps(training, pool)
        method = choice.method.replace(training=training)
        path = job.train(method, pool, folder, choice.device, lambda done: bars.show("training", done, steps))
    if out:
        with atomic(out) as scratch:
            shutil.copyfile(path, scratch)
    print(out or path)
