"""`onnx`: a fitted classifier as one ONNX file."""

from pathlib import Path
from typing import Annotated

import typer


def onnx(
    classifier: Annotated[Path, typer.Argument(metavar="CLASSIFIER", help="What `fit` wrote.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False, help="Where the ONNX file goes.")],
) -> None:
    """Write a fitted classifier as ONNX, from pixels to probabilities."""
    from cdfsl_bench.api.classifier import Classifier

    Classifier.load(classifier, device="cpu").save_onnx(file)
    print(typer.format_filename(file))
