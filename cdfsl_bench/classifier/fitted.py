"""A fitted classifier as plain values, and its file: safetensors with a JSON header and a checksum."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from cdfsl_bench.cache import atomic
from cdfsl_bench.classifier.familiarity import Familiarity
from cdfsl_bench.classifier.linear import ScaledLinear
from cdfsl_bench.classifier.reports import FitReport
from cdfsl_bench.data.decode import Reducing
from cdfsl_bench.data.signature import SIGNATURE_BYTES
from cdfsl_bench.fewshot.names import TextClassifier
from cdfsl_bench.fewshot.placing import FittedMetric, load_metric
from cdfsl_bench.records.base import Record
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.seen import Members, Seen, Use, hashed
from cdfsl_bench.records.traces import traced_metric, traced_training
from cdfsl_bench.weights.checkpoint import Architecture, Weights, seen_tensors, take_seen

FORMAT_VERSION = 4
VERSION_KEY = "cdfsl_bench_classifier"


class Header(Record):
    method: Method
    preprocessing: Reducing
    bit_depth: int | None
    # Multiplies the logits before the softmax.
    calibration: float
    example_names: tuple[str, ...]
    example_labels: tuple[int, ...]
    report: FitReport


@dataclass(frozen=True, eq=False)
class Fitted:
    header: Header
    weights: Weights
    head: ScaledLinear
    examples: np.ndarray  # (images, dim), the labelled images' features
    seen: Seen
    metric: FittedMetric | None = None
    familiarity: Familiarity | None = None
    text: TextClassifier | None = None

    @property
    def knows_copies(self) -> bool:
        """Whether it has the signatures and groups of the images that it was fitted on. Formats 1 and 2 do not."""
        return all(len(each.signatures) for each in self.seen.members.values())

    def save(self, path: Path) -> None:
        check_destination(path)
        head = self.head
        centre = torch.zeros_like(head.weight[0]) if head.centre is None else head.centre
        tensors = {"centre": centre, "weight": head.weight, "bias": head.bias, "scale": head.scale}
        tensors["examples"] = torch.from_numpy(np.ascontiguousarray(self.examples))
        tensors |= {f"vit/{name}": tensor.contiguous() for name, tensor in self.weights.tensors.items()}
        for prefix, part in (("metric", self.metric), ("familiarity", self.familiarity), ("text", self.text)):
            tensors |= {f"{prefix}/{name}": each for name, each in (part.tensors() if part else {}).items()}
        tensors |= seen_tensors(self.seen)
        metadata = {
            VERSION_KEY: str(FORMAT_VERSION),
            "header": json.dumps(self.header.model_dump()),
            "architecture": json.dumps(self.weights.architecture.model_dump()),
        }
        metadata["sha256"] = _checksum(metadata, tensors)
        with atomic(path) as scratch:
            scratch.write_bytes(safetensors.torch.save(tensors, metadata))

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Give the file that `cdfsl-bench fit --out` wrote.")
        metadata = _read_metadata(path)
        version = metadata[VERSION_KEY]
        if version.isdecimal() and int(version) > FORMAT_VERSION:
            raise InputError(
                f"{path} was written by a newer cdfsl-bench (format {version}; this one reads "
                f"{FORMAT_VERSION}). Upgrade to use it."
            )
        tensors = safetensors.torch.load(path.read_bytes())
        if metadata.pop("sha256", None) != _checksum(metadata, tensors):
            raise InputError(f"{path} is damaged: its checksum does not match. Copy it again, or fit again.")
        values = json.loads(metadata["header"])
        digests = values.pop("example_digests", ())
        header = Header.checked(values, f"{path}: ")
        seen = take_seen(tensors, path) or _seen_by_header(header, digests)

        def under(prefix: str) -> dict[str, Tensor]:
            return {
                name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)
            }

        weights = Weights(
            Architecture.checked(json.loads(metadata["architecture"]), f"{path}: "), under("vit/")
        )
        record = header.method.built_in_head
        assert record is not None
        head = ScaledLinear(
            tensors["weight"],
            tensors["bias"],
            tensors["centre"],
            unit=record.unit,
            unit_first=record.unit_first,
            scale=tensors.get("scale", torch.ones_like(tensors["centre"])),
        )
        metric = load_metric(header.method.metric, under("metric/")) if header.method.metric else None
        familiarity = Familiarity.from_tensors(named) if (named := under("familiarity/")) else None
        text = TextClassifier(**named) if (named := under("text/")) else None
        return cls(header, weights, head, tensors["examples"].numpy(), seen, metric, familiarity, text)


def _seen_by_header(header: Header, digests: Sequence[str]) -> Seen:
    """For the formats without a record."""
    no_signatures = np.zeros((0, SIGNATURE_BYTES), np.uint8)
    members = Members(hashed(digests), no_signatures, hashed([]), hashed(header.report.classes))
    fit = Use(by="fit", dataset="its labelled images", members=members.key)
    return Seen.of(
        [*traced_training(header.method), *traced_metric(header.method), fit], {members.key: members}
    )


def check_destination(path: Path) -> None:
    """Only an earlier classifier is ever replaced."""
    if path.exists() and not (path.is_file() and path.stat().st_size == 0):
        try:
            _read_metadata(path)
        except InputError:
            raise InputError(
                f"{path} exists and is not a classifier. Choose another name, or remove it."
            ) from None
    path.parent.mkdir(parents=True, exist_ok=True)


def report_at(path: Path) -> FitReport | None:
    """That of the classifier which `path` holds now, if it can be read. The weights are not loaded or checked."""
    try:
        return FitReport.checked(json.loads(_read_metadata(path)["header"])["report"])
    except (ValueError, KeyError):
        return None


def _read_metadata(path: Path) -> dict[str, str]:
    metadata: dict[str, str] = {}
    if path.is_file():
        path.open("rb").close()  # safetensors reports a file that may not be read as missing.
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
        except safetensors.SafetensorError:
            raise InputError(
                f"{path} is damaged, cut short or not a classifier. Copy it again, or give the file that "
                "`cdfsl-bench fit --out` wrote."
            ) from None
    if VERSION_KEY not in metadata:
        raise InputError(f"{path} is not a classifier. Make one with `cdfsl-bench fit DATA --out FILE`.")
    return metadata


def _checksum(metadata: dict[str, str], tensors: dict[str, Tensor]) -> str:
    total = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        total.update(json.dumps([name, str(tensor.dtype), list(tensor.shape)]).encode())
        total.update(tensor.flatten().view(torch.uint8).numpy().data)
    return total.hexdigest()
