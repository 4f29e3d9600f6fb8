"""Pooled outputs, kept image by image: a pass that is stopped goes on, and more images cost only their own."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from cdfsl_bench.data import ImageSet
from cdfsl_bench.data.pixels import decode_pixels
from cdfsl_bench.encoder.base import Pooled, Request
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.features import Part
from cdfsl_bench.records.method import Method

KIND, DIGESTS = "image-features", "digests"
# In one file, which is the most that a kill costs.
IMAGES_AT_ONCE = 256


class Bank:
    """One method's parts, and those in `also`, of images that are decoded as `like` is."""

    def __init__(
        self,
        evaluator: Evaluator,
        method: Method,
        also: Collection[Part],
        preprocessing: Preprocessing,
        like: ImageSet,
    ) -> None:
        self._evaluator, self._method, self._preprocessing = evaluator, method, preprocessing
        self._request, self._cache = Request.of(method, also), evaluator.workdir.cache
        self._names = {part: self._request.name(part) for part in self._request.parts}
        self._key = key_of(method.pass_key("", preprocessing), like.bit_depth, sorted(self._names.values()))
        # By an image's digest: its file and row.
        self._places: dict[str, tuple[Path, int]] = {}
        for file in (self._cache.root / KIND).glob(f"{self._key}-*.safetensors"):
            if self._cache.find(KIND, file.name):
                with safetensors.safe_open(file, "pt") as opened:
                    self._note(file, opened.metadata()[DIGESTS].split())

    def missing(self, images: ImageSet) -> np.ndarray:
        """One index for each content that has to go through the network."""
        _, firsts = np.unique(images.digests, return_index=True)
        return np.sort(firsts[[digest not in self._places for digest in images.digests[firsts]]])

    def fill(self, images: ImageSet, advance: Callable[[int], object]) -> None:
        missing = self.missing(images)
        for first in range(0, len(missing), IMAGES_AT_ONCE):
            some = images.subset(missing[first : first + IMAGES_AT_ONCE])
            pixels = decode_pixels(some, self._preprocessing, self._cache)
            pooled = self._evaluator.extractor(self._method).pooled(pixels, self._request, None, advance)
            tensors = {name: pooled[part].cpu() for part, name in self._names.items()}
            content = safetensors.torch.save(tensors, {DIGESTS: " ".join(some.digests)})
            file = self._cache.put_bytes(KIND, f"{self._key}-{uuid.uuid4().hex}.safetensors", content)
            self._note(file, some.digests.tolist())

    def pooled(self, images: ImageSet, parts: Collection[Part]) -> Pooled:
        """On the CPU, for images that it has been filled with."""
        by_file = defaultdict(list)
        for index, digest in enumerate(images.digests.tolist()):
            file, row = self._places[digest]
            by_file[file].append((index, row))
        pooled: Pooled = {}
        for file, pairs in by_file.items():
            indices, rows = torch.tensor(pairs).T
            with safetensors.safe_open(file, "pt") as opened:
                for part in parts:
                    values = opened.get_tensor(self._names[part])[rows]
                    if part not in pooled:
                        pooled[part] = values.new_empty(len(images), values.shape[1])
                    pooled[part][indices] = values
        return pooled

    def _note(self, file: Path, digests: list[str]) -> None:
        self._places |= {digest: (file, row) for row, digest in enumerate(digests)}
