"""`serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cdfsl_bench.cli.options import DEFAULT_WORKDIR, DbOption, DeviceOption, PortOption, WorkdirOption

if TYPE_CHECKING:
    from cdfsl_bench.web.predicting import ServedClassifier


def serve(
    host: Annotated[
        str, typer.Option(metavar="H", help="The address to listen on. There is no login.")
    ] = "127.0.0.1",
    port: PortOption = 8000,
    classifier: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also label uploaded images with what `fit` wrote.")
    ] = None,
    device: DeviceOption = "auto",
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Serve the leaderboard, the sweeps' pages and the JSON API."""
    from cdfsl_bench.store.database import Database
    from cdfsl_bench.web.server import run_server

    served = _served(classifier, device) if classifier else None
    run_server(Database(workdir, db), host, port, served)


def _served(file: Path, device: str) -> "ServedClassifier":
    import numpy as np

    from cdfsl_bench.classifier.fitted import Fitted
    from cdfsl_bench.classifier.labelling import Labeller
    from cdfsl_bench.encoder.hardware import pick_device, prepare_process
    from cdfsl_bench.web.predicting import ServedClassifier

    prepare_process()
    labeller = Labeller(Fitted.load(file), pick_device(device))
    header = labeller.fitted.header
    size = header.preprocessing.size
    labeller.shares(np.zeros((1, size, size, 3), np.uint8))  # The first client should not wait for the model.
    return ServedClassifier(
        file.stem, header.key, header.report.classes, header.bit_depth, labeller.predict_files
    )
