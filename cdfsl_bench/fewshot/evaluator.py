"""From a method and a pool to a result, keeping what the next evaluation can reuse."""

import time
from collections.abc import Callable, Collection
from dataclasses import replace

import safetensors.torch
import torch
from torch import Tensor

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, load_pixels, open_data
from cdfsl_bench.data.pools import search_pool
from cdfsl_bench.encoder.activations import Activations
from cdfsl_bench.encoder.base import Pooled, Request, join
from cdfsl_bench.encoder.extractor import Extractor, Reuse
from cdfsl_bench.encoder.hardware import DTYPES, describe_environment, pick_budget
from cdfsl_bench.fewshot.episodes import episodes_digest
from cdfsl_bench.fewshot.names import text_classifier
from cdfsl_bench.fewshot.placing import (
    FittedMetric,
    fit_metric,
    load_metric,
    metric_inputs,
    place_in_parts,
)
from cdfsl_bench.fewshot.scoring import Named, find_head, score
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.features import Part, every_part
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.records.result import Result
from cdfsl_bench.weights.library import build_encoder

MODELS_KEPT = 3
# Pooled outputs are small, and have a budget of their own beside the tokens': this share of it, or the least.
OUTPUTS_SHARE, LEAST_OUTPUT_BYTES = 0.125, 64_000_000
# A pool with more images times blocks than this keeps only the outputs that its feature needs.
EVERY_PART_CELLS = 100_000
# Beside the parts in a file of features: the seconds that an image took, up to the block whose number follows.
PACE = "seconds to "


class Evaluator:
    """One process's models and activations. `advance` hears of every batch of images that is done.

    With `afresh`, it reads no stored features or metric, and stores none.
    """

    def __init__(
        self,
        workdir: Workdir,
        device: torch.device,
        memory_gb: float | None = None,
        advance: Callable[[int], object] = lambda images: None,
        afresh: bool = False,
    ) -> None:
        self.workdir, self.device, self.advance, self.afresh = workdir, device, advance, afresh
        self.budget_bytes = int((pick_budget(device) if memory_gb is None else memory_gb) * 1e9)
        self.activations = Activations(self.budget_bytes)
        self.outputs = Activations(max(int(OUTPUTS_SHARE * self.budget_bytes), LEAST_OUTPUT_BYTES))
        self._extractors: dict[tuple[str, str], Extractor] = {}
        # The seconds that an image took, by the key of a whole pass and the name above.
        self._paces: dict[tuple[str, str], float] = {}

    def extractor(self, method: Method) -> Extractor:
        key = method.weights_key, method.precision
        extractor = self._extractors.pop(key, None)
        if extractor is None:
            if len(self._extractors) == MODELS_KEPT:
                del self._extractors[next(iter(self._extractors))]
            device = torch.device("cpu") if method.precision == "int8" else self.device
            extractor = Extractor(build_encoder(method, self.workdir), device, DTYPES[method.precision])
        self._extractors[key] = extractor
        return extractor

    def features(
        self,
        method: Method,
        pool: ImageSet,
        preprocessing: Preprocessing | None = None,
        *,
        also: Collection[Part] = (),
        keep: Collection[int] | None = None,
        on_disk: bool = True,
        cut_from: ImageSet | None = None,
    ) -> Tensor:
        """(images, dim), under the method's metric. The keywords are those of `pooled`."""
        pooled = self.pooled(
            method, pool, preprocessing, also=also, keep=keep, on_disk=on_disk, cut_from=cut_from
        )
        return self._placed(pooled, method, cut_from)

    def _placed(self, pooled: Pooled, method: Method, cut_from: ImageSet | None) -> Tensor:
        if method.metric:
            return place_in_parts(pooled, method, self.metric(method, cut_from))
        return join(pooled, method)

    def named(self, method: Method, pool: ImageSet, last: Tensor) -> Named:
        """`last` are the pool's features in the method's `text_view`."""
        return Named(text_classifier(method, pool, self.workdir)(last), pool.labels)

    def pooled(
        self,
        method: Method,
        pool: ImageSet,
        preprocessing: Preprocessing | None = None,
        *,
        also: Collection[Part] = (),
        keep: Collection[int] | None = None,
        on_disk: bool = True,
        cut_from: ImageSet | None = None,
    ) -> Pooled:
        """What the method needs. A pass that has to be made gives the parts in `also` too, for later features.

        With `keep`, outputs and the inputs of those blocks stay in memory for the next call. Where `cut_from` holds
        all of the pool, the pass is over that, so that it serves its other parts too.
        """
        if cut_from and cut_from.key != pool.key and pool.among(cut_from).all():
            whole, rows = self.pooled(method, cut_from, preprocessing, also=also), pool.places_in(cut_from)
            return {part: each[rows] for part, each in whole.items()}
        preprocessing = preprocessing or method.backbone.preprocessing
        request, pass_key = Request.of(method, also), method.pass_key(pool.key, preprocessing)
        name = f"{pass_key}.safetensors"
        on_disk = on_disk and not self.afresh
        path = self.workdir.cache.find("features", name) if on_disk else None
        stored = safetensors.torch.load_file(path) if path else {}
        pooled: Pooled = {
            part: stored[request.name(part)] for part in request.parts if request.name(part) in stored
        }
        if not method.needs <= pooled.keys():
            pixels = load_pixels(pool, preprocessing, self.workdir.cache)
            key = method.weights_key, method.precision, pool.key, preprocessing.key
            reuse = None if keep is None else Reuse(self.activations, self.outputs, key, keep)
            missing = replace(request, parts=request.parts - pooled.keys())
            extractor, clock = self.extractor(method), _Clock(self.advance)
            pooled |= extractor.pooled(pixels, missing, reuse, clock)
            if reuse is None and (pace := clock.pace(extractor.encoder.device)):
                stored[f"{PACE}{missing.top}"] = torch.tensor(pace)
            if on_disk:
                stored |= {request.name(part): each.cpu() for part, each in pooled.items()}
                self.workdir.cache.put_bytes("features", name, safetensors.torch.save(stored))
        self._paces |= {
            (pass_key, name): float(each) for name, each in stored.items() if name.startswith(PACE)
        }
        return {part: pooled[part].to(self.device) for part in method.needs}

    def metric(self, method: Method, cut_from: ImageSet | None = None) -> FittedMetric:
        """Fitted once and kept with the checkpoints, since its images may be gone when it is next used."""
        metric, name = method.metric, f"{method.metric_key}.safetensors"
        assert metric is not None
        if not self.afresh and (path := self.workdir.checkpoints.find("metrics", name)):
            return load_metric(metric, safetensors.torch.load_file(path))
        pool = search_pool(
            open_data(metric.data, self.workdir), metric.selection, metric.seed, metric.images_per_class
        )
        if pool.key != metric.pool:
            raise InputError(
                f"{metric.data.data} has changed since this row's metric was fitted on it. Run the sweep again."
            )
        pooled = self.pooled(method, pool, cut_from=cut_from)
        fitted = fit_metric(metric, metric_inputs(pooled, method), pool)
        if not self.afresh:
            self.workdir.checkpoints.put_bytes("metrics", name, safetensors.torch.save(fitted.tensors()))
        return fitted

    def evaluate(
        self,
        method: Method,
        pool: ImageSet,
        protocol: Protocol,
        also: Collection[Part] = (),
        advance_episodes: Callable[[int], object] = lambda episodes: None,
        cut_from: ImageSet | None = None,
    ) -> Result:
        """For a method without fine-tuning."""
        pooled = self.pooled(method, pool, protocol.preprocessing, also=also, cut_from=cut_from)
        features = self._placed(pooled, method, cut_from)
        named = self.named(method, pool, join(pooled, method.text_view)) if method.uses_names else None
        scores, tally = score(features, pool, protocol, find_head(method.head), advance_episodes, named)
        passed = cut_from if cut_from and pool.among(cut_from).all() else pool
        head = method.built_in_head
        images = tally.queries + (0 if head and head.names_only else tally.supports)
        seconds = tally.seconds + images * self._pace(method, passed, protocol.preprocessing)
        return Result(
            method,
            protocol,
            scores,
            episodes_digest(pool, protocol),
            tally.per_class(),
            describe_environment(self.device),
            "half of the smallest class has too few images for an episode" if scores.halves is None else None,
            tally.confusion(),
            seconds / protocol.episodes,
        )

    def _pace(self, method: Method, pool: ImageSet, preprocessing: Preprocessing) -> float:
        """The seconds that an image takes. Where no pass was timed that ends at this block, two batches are."""
        request = Request.of(method)
        key = method.pass_key(pool.key, preprocessing), f"{PACE}{request.top}"
        if key not in self._paces:
            extractor, pixels = self.extractor(method), load_pixels(pool, preprocessing, self.workdir.cache)
            clock = _Clock(lambda images: None)
            for _ in range(2):
                extractor.pooled(pixels[: extractor.batch_size], request, advance=clock)
            self._paces[key] = clock.pace(extractor.encoder.device) or 0
        return self._paces[key]


class _Clock:
    """Stands before `advance`, and times the batches after the first, which also warms the kernels up."""

    def __init__(self, advance: Callable[[int], object]) -> None:
        self._advance, self._started, self._images = advance, 0.0, 0

    def __call__(self, images: int) -> None:
        if self._started:
            self._images += images
        else:
            self._started = time.perf_counter()
        self._advance(images)

    def pace(self, device: torch.device) -> float | None:
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return (time.perf_counter() - self._started) / self._images if self._images else None


def parts_on_the_way(method: Method, images: int) -> list[Part]:
    """What a pass gives almost for free, for a user who tries another feature next."""
    backbone, top = method.backbone, max(part.block for part in method.parts)
    if images * backbone.depth > EVERY_PART_CELLS:
        return []
    last = method.replace(features="last").parts
    return [part for part in (*every_part(backbone.kind, backbone.depth), *last) if part.block <= top]
