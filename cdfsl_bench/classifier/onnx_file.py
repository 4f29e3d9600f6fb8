"""A whole classifier as one ONNX file, from pixels to probabilities, in fp32."""

import json
import logging
import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cdfsl_bench.cache import atomic
from cdfsl_bench.classifier.fitted import Fitted
from cdfsl_bench.classifier.labelling import Labeller
from cdfsl_bench.fewshot.placing import place
from cdfsl_bench.records.errors import InputError, WorkError

FORMAT_VERSION = 1
VERSION_KEY = "cdfsl_bench_onnx"
OPSET = 18
# Protocol buffers hold 2 GiB, and the graph and the metric need some of that.
MOST_WEIGHT_BYTES = 1900 * 2**20


class _Whole(nn.Module):
    def __init__(self, fitted: Fitted) -> None:
        super().__init__()
        self.fitted, self.method = fitted, fitted.header.method
        self.labeller = Labeller(fitted, torch.device("cpu"))
        self.encoder = fitted.weights.build(self.method.backbone.image_size)
        tensors: dict[str, Any] = {
            name: each.float() for name, each in vars(fitted.head).items() if isinstance(each, Tensor)
        }
        self.head = replace(fitted.head, **tensors)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        pooled = self.encoder.pool(pixels.float(), self.labeller.request)
        logits = self.head(place(pooled, self.method, self.fitted.metric, self.fitted.text))
        return (self.fitted.header.calibration * logits).softmax(dim=1), self.labeller.unfamiliar(pooled)


def check_onnx_destination(path: Path) -> None:
    """Only an earlier export is ever replaced. Its metadata is at the file's end."""
    if path.exists() and not (path.is_file() and _is_ours(path)):
        raise InputError(
            f"{path} exists and is not a classifier's ONNX file. Choose another name, or remove it."
        )
    path.parent.mkdir(parents=True, exist_ok=True)


def save_onnx(fitted: Fitted, path: Path) -> None:
    check_onnx_destination(path)
    if sum(each.nbytes for each in fitted.weights.tensors.values()) > MOST_WEIGHT_BYTES:
        raise InputError("this backbone is past the 2 GiB that one ONNX file holds. Fit a smaller one.")
    model = _trace(fitted)
    for key, value in _metadata(fitted).items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    with atomic(path) as scratch:
        scratch.write_bytes(model.SerializeToString())


def _trace(fitted: Fitted) -> Any:
    # The exporter imports ONNX Runtime where that is installed, which would report its use.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    whole, size = _Whole(fitted), fitted.header.preprocessing.size
    example = torch.zeros(2, size, size, 3, dtype=torch.uint8)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        whole(example)  # Whatever is worked out on first use must not be traced.
        try:
            program = torch.onnx.export(
                whole.eval(),
                (example,),
                input_names=["pixels"],
                output_names=["probabilities", "unfamiliar"],
                dynamic_shapes=[{0: "images"}],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise WorkError(f"PyTorch cannot write this classifier as ONNX: {cause}") from None
    assert program is not None
    # The exporter's notes hold stack traces, and so this machine's paths.
    model = program.model_proto
    for each in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.initializer):
        del each.metadata_props[:]
    return model


def _metadata(fitted: Fitted) -> dict[str, Any]:
    header = fitted.header
    size = header.preprocessing.size
    preprocessing = {
        "resize": header.preprocessing.side,
        "crop": size,
        "interpolation": "bilinear",
        "jpeg_draft": header.preprocessing.least_side,
        "bit_depth": header.bit_depth,
    }
    return {"classes": header.report.classes, "preprocessing": preprocessing, VERSION_KEY: FORMAT_VERSION}


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 256))
        return size == 0 or VERSION_KEY.encode() in file.read()
