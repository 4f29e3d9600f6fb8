"""`model`: what a backbone is made of."""

from typing import Annotated

import typer


def model(
    name: Annotated[str, typer.Argument(metavar="MODEL", help="A timm name, hub repository or folder.")],
    image_size: Annotated[int, typer.Option(metavar="N", min=8, max=1024, help="In pixels.")] = 224,
    download: Annotated[
        bool, typer.Option("--download", help="Also fetch the weights, for nodes without a connection.")
    ] = False,
) -> None:
    """Print a backbone's stages, with their tensor shapes, parameters and FLOPs."""
    from rich.table import Column, Table

    from cdfsl_bench.analysis.stages import list_stages
    from cdfsl_bench.cli.console import out
    from cdfsl_bench.records.options import Options
    from cdfsl_bench.weights.library import read_architecture, read_weights

    name = Options.checked({"model": name}).model
    stages = list_stages(read_architecture(name), image_size)
    numbers = (Column(heading, justify="right") for heading in ("times", "parameters", "MFLOPs"))
    table = Table("stage", "output", *numbers, box=None, pad_edge=False)
    for stage in stages:
        shape = f"({', '.join(map(str, stage.shape))})"
        table.add_row(
            stage.name,
            shape,
            str(stage.repeats),
            *(
                [f"{stage.parameters:,}", f"{stage.flops / 1e6:,.1f}"]
                if stage.parameters or stage.flops
                else []
            ),
        )
    table.add_row()
    sums = {"query-key": [True], "the rest": [False]} if any(stage.query_key for stage in stages) else {}
    for label, kinds in (sums | {"total": [True, False]}).items():
        counted = [stage for stage in stages if stage.query_key in kinds]
        parameters = sum(stage.parameters * stage.repeats for stage in counted)
        flops = sum(stage.flops * stage.repeats for stage in counted)
        table.add_row(label, "", "", f"{parameters:,}", f"{flops / 1e6:,.1f}")
    out.print(table)
    if download:
        print(f"\nThe weights are on this machine, with the digest {read_weights(name).digest()}.")
