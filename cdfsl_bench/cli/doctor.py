"""`doctor`."""

import json
from typing import Annotated

import typer

from cdfsl_bench.cli.options import DEFAULT_WORKDIR, DbOption, JsonOption, WorkdirOption


def doctor(
    model: Annotated[
        str | None, typer.Option(metavar="M", help="The model to try. [default: vit_small_patch16_224.dino]")
    ] = None,
    image_size: Annotated[int, typer.Option(metavar="N", min=8, max=1024, help="In pixels.")] = 224,
    as_json: JsonOption = False,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Check this machine's devices, a model on each, the work folder and the store. Exits 1 if a check fails."""
    from cdfsl_bench.api.doctor import run_checks
    from cdfsl_bench.cache import Workdir
    from cdfsl_bench.records.options import DEFAULT_MODEL

    checks = []
    for check in run_checks(model or DEFAULT_MODEL, image_size, Workdir(workdir), db):
        checks.append(check)
        if not as_json:
            print(f"{'ok' if check.ok else 'FAILED':<7}{check.name:<17}{check.detail}", flush=True)
    if as_json:
        print(json.dumps([vars(check) for check in checks], indent=2))
    raise typer.Exit(0 if all(check.ok for check in checks) else 1)
