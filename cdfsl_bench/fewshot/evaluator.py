"""From a method and a pool to a result, keeping what the next evaluation can reuse."""

import io
from collections.abc import Callable, Collection
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import load_pixels
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.encoder.activations import Activations
from cdfsl_bench.encoder.extractor import Extractor, Reuse
from cdfsl_bench.encoder.hardware import DTYPES, describe_environment
from cdfsl_bench.fewshot.episodes import Episodes, draw_episodes
from cdfsl_bench.fewshot.heads import find_head
from cdfsl_bench.fewshot.scoring import judge, score
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol, Sampling
from cdfsl_bench.records.result import Result
from cdfsl_bench.weights.library import method_weights

MODELS_KEPT = 3


class Evaluator:
    """One process's models and activations. `advance` hears of every batch of images that is done."""

    def __init__(
        self,
        workdir: Workdir,
        device: torch.device,
        memory_gb: float = 1.0,
        advance: Callable[[int], object] = lambda images: None,
    ) -> None:
        self.workdir = workdir
        self.device = device
        self.advance = advance
        self._activations = Activations(int(memory_gb * 1e9))
        self._extractors: dict[tuple[str, str], Extractor] = {}

    def extractor(self, method: Method) -> Extractor:
        key = method.weights_key, method.precision
        extractor = self._extractors.pop(key, None)
        if extractor is None:
            if len(self._extractors) == MODELS_KEPT:
                del self._extractors[next(iter(self._extractors))]
            vit = method_weights(method, self.workdir).build(method.backbone.image_size)
            extractor = Extractor(vit, self.device, DTYPES[method.precision])
        self._extractors[key] = extractor
        return extractor

    def trial_features(self, method: Method, pool: ImageSet, keep: Collection[int] = ()) -> Tensor:
        """Features that are wanted once. The inputs of the blocks in `keep` stay in memory for the next call."""
        pixels = load_pixels(pool, method.backbone.preprocessing, self.workdir.cache)
        reuse = Reuse(self._activations, (method.weights_key, method.precision, pool.key), keep)
        return self.extractor(method).features(pixels, method.adjustment, method.readout, reuse, self.advance)

    def features(self, method: Method, pool: ImageSet, preprocessing: Preprocessing) -> Tensor:
        """Features that are kept on disk, for every head and protocol that comes later."""
        name = method.features_name(pool.key, preprocessing)
        if path := self.workdir.cache.find("features", name):
            return torch.from_numpy(np.load(path)).to(self.device)
        pixels = load_pixels(pool, preprocessing, self.workdir.cache)
        features = self.extractor(method).features(
            pixels, method.adjustment, method.readout, None, self.advance
        )
        content = io.BytesIO()
        np.save(content, features.cpu().numpy())
        self.workdir.cache.put_bytes("features", name, content.getvalue())
        return features

    def accuracy(self, method: Method, features: Tensor, labels: np.ndarray, sampling: Sampling) -> float:
        """The mean alone, as a search needs it."""
        episodes = _search_episodes(labels.astype(np.int64).tobytes(), sampling)
        return float(judge(features, episodes, find_head(method.head)).mean() * 100)

    def evaluate(self, method: Method, pool: ImageSet, protocol: Protocol) -> Result:
        """For a method without fine-tuning."""
        features = self.features(method, pool, protocol.preprocessing)
        scores, per_class = score(features, pool, protocol, find_head(method.head))
        return Result(
            method,
            protocol,
            scores,
            draw_episodes(pool.labels, protocol).digest(pool),
            per_class,
            describe_environment(self.device),
            "half of the smallest class leaves no image to query" if scores.halves is None else None,
        )


@lru_cache(maxsize=16)
def _search_episodes(labels: bytes, sampling: Sampling) -> Episodes:
    return draw_episodes(np.frombuffer(labels, np.int64), sampling)
