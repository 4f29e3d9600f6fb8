"""A pool's pixels to its pooled outputs, computing only what no earlier pass has left behind."""

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cdfsl_bench.encoder.activations import Activations
from cdfsl_bench.encoder.base import Encoder, Pooled, Request, join
from cdfsl_bench.encoder.feeding import feed, in_batches
from cdfsl_bench.encoder.hardware import pick_batch_size, seeded, true_fp32, within_memory
from cdfsl_bench.encoder.vit import Step, Vit
from cdfsl_bench.records.base import seed_of
from cdfsl_bench.records.errors import DivergedError
from cdfsl_bench.records.features import Part
from cdfsl_bench.records.method import Method

# A pass for the last block's CLS token has so little to do for each image that only larger batches hide Python.
LAST_BLOCK_FACTOR = 8
# A hook's random draws depend on the batches, so on a CPU these do not depend on the number of threads.
HOOKED_BATCH = 16


@dataclass(frozen=True)
class Reuse:
    """Where tokens and pooled outputs are kept, a key for the weights and pixels, and the block inputs to keep."""

    activations: Activations
    outputs: Activations
    key: Hashable
    keep: Collection[int] = ()

    def key_of(self, request: Request, what: str, blocks: int) -> Hashable:
        """For a tensor that depends on the settings of this many blocks."""
        return self.key, what, tuple(request.adjustment.at(index) for index in range(blocks))


@dataclass
class _Route:
    """One pass: where it starts, what it reads, and the pool-sized tensors that it fills for later passes."""

    start: int = 0
    source: Tensor | None = None  # the input of block `start`, or at block 0 the pixels on the device
    lower_maps: list[Tensor] = field(default_factory=list)
    new_pixels: Tensor | None = None
    new_tokens: dict[int, Tensor] = field(default_factory=dict)
    new_maps: dict[int, Tensor] = field(default_factory=dict)
    to_keep: dict[Hashable, Tensor] = field(default_factory=dict)

    def fill(self, batch: slice, step: Step, fused: list[Tensor]) -> None:
        if step.block in self.new_tokens:
            self.new_tokens[step.block][batch] = step.tokens
        if step.block in self.new_maps:
            self.new_maps[step.block][batch] = fused[-1]


class Extractor:
    """Inference with one set of weights. It takes the encoder over, and freezes it."""

    def __init__(self, encoder: Encoder, device: torch.device, dtype: torch.dtype) -> None:
        encoder.freeze(device, dtype)
        self.encoder = encoder
        hooked = encoder.hook and device.type == "cpu"
        self.batch_size = HOOKED_BATCH if hooked else pick_batch_size(device, encoder.token_count)

    @property
    def vit(self) -> Vit:
        assert isinstance(self.encoder, Vit)
        return self.encoder

    def features(
        self, pixels: np.ndarray, method: Method, advance: Callable[[int], object] = lambda images: None
    ) -> Tensor:
        """The method's feature, before any metric."""
        return join(self.pooled(pixels, Request.of(method), None, advance), method)

    @torch.no_grad()
    def pooled(
        self,
        pixels: np.ndarray,
        request: Request,
        reuse: Reuse | None = None,
        advance: Callable[[int], object] = lambda images: None,
    ) -> Pooled:
        """(images, height, width, 3) uint8 to (images, dim) fp32 for each part, on the encoder's device."""
        if reuse is None:
            return self._within_memory(pixels, request, None, advance)
        keys = {part: reuse.key_of(request, request.name(part), part.block + 1) for part in request.parts}
        found = {part: kept for part, key in keys.items() if (kept := reuse.outputs.get(key)) is not None}
        if missing := request.parts - found.keys():
            # A hook may carry something from one block to a later one, so its passes start at the first.
            resumes = isinstance(self.encoder, Vit) and not self.encoder.hook
            new = self._within_memory(
                pixels, replace(request, parts=missing), reuse if resumes else None, advance
            )
            for part, tensor in new.items():
                if reuse.outputs.make_room(tensor.nbytes, keys.values()):
                    reuse.outputs.put(keys[part], tensor)
            found |= new
        return found

    def _within_memory(
        self, pixels: np.ndarray, request: Request, reuse: Reuse | None, advance: Callable[[int], object]
    ) -> Pooled:
        def shrink() -> bool:
            nonlocal reuse
            could = self.batch_size > 1 or reuse is not None
            if reuse:
                reuse.activations.clear()
                reuse.activations.budget_bytes //= 2
            reuse = reuse if self.batch_size > 1 else None  # The last try keeps nothing.
            self.batch_size = max(1, self.batch_size // 2)
            return could

        with true_fp32():
            return within_memory(lambda: self._pass(pixels, request, reuse, advance), shrink)

    def _pass(
        self, pixels: np.ndarray, request: Request, reuse: Reuse | None, advance: Callable[[int], object]
    ) -> Pooled:
        route = self._route(pixels, request, reuse) if reuse else _Route()
        encoder, size = self.encoder, self.batch_size
        if route.start and request.parts == {Part("cls", route.start)}:
            size *= LAST_BLOCK_FACTOR
        # A pool is sorted by class, so whatever a hook did alike to one batch would mark that class.
        count = len(pixels)
        order = np.random.PCG64(0).random_raw(count).argsort() if encoder.hook else np.arange(count)
        if route.source is None:
            inputs: Iterable[Tensor] = feed(pixels, in_batches(order, size), encoder.device)
        else:
            inputs = route.source.split(size)
        pooled: Pooled = {}
        for first, given in zip(range(0, count, size), inputs, strict=True):
            batch = slice(first, first + size)
            if route.new_pixels is not None:
                route.new_pixels[batch] = given
            if encoder.hook:
                with seeded(seed_of("hook", first), encoder.device), encoder.blame():
                    parts = encoder.pool(given, request)
            elif reuse is None:
                parts = encoder.pool(given, request)
            else:
                tokens = given if route.start else self.vit.embed(given)
                lower = [each[batch] for each in route.lower_maps]
                parts = self.vit.pool_from(route.start, tokens, request, lower, partial(route.fill, batch))
            for part, values in parts.items():
                if part not in pooled:
                    pooled[part] = values.new_empty(count, values.shape[1])
                pooled[part][batch] = values
            advance(len(given))
        if encoder.hook:
            pooled = {part: values[order.argsort()] for part, values in pooled.items()}
        if not torch.stack([each.isfinite().all() for each in pooled.values()]).all():
            cause = f'Check "{encoder.hook.plugin.name}"' if encoder.hook else "Check its weights"
            raise DivergedError(f"the backbone gave features that are NaN or infinite. {cause}.")
        if reuse:
            for key, tensor in route.to_keep.items():
                reuse.activations.put(key, tensor)
        return pooled

    def _route(self, pixels: np.ndarray, request: Request, reuse: Reuse) -> _Route:
        vit, kept, blocks = self.vit, reuse.activations, range(request.top + 1)
        rolls_out = any(part.kind == "rollout" for part in request.parts)
        # What a block reads depends on the settings below it; its maps on its own as well.
        token_keys = [reuse.key_of(request, "tokens", index) for index in blocks]
        map_keys = [reuse.key_of(request, request.readout.fusion, index + 1) for index in blocks if rolls_out]
        tokens, maps = [kept.get(key) for key in token_keys], [kept.get(key) for key in map_keys]
        start = max(
            index
            for index in range(min(part.block for part in request.parts) + 1)
            if index == 0 or (tokens[index] is not None and all(each is not None for each in maps[:index]))
        )
        route = _Route(start, tokens[start], [each for each in maps[:start] if each is not None])
        needed = [token_keys[start], *map_keys[:start]]

        def allocate(key: Hashable, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
            route.to_keep[key] = torch.empty(len(pixels), *shape, dtype=dtype, device=vit.device)
            return route.to_keep[key]

        cells, promised = len(pixels) * vit.token_count, 0
        for index in sorted((index for index in reuse.keep if start < index <= request.top), reverse=True):
            below = [block for block in range(start, index) if map_keys and block not in route.new_maps]
            size = cells * (vit.dim * vit.dtype.itemsize + len(below) * vit.token_count * 4)
            if kept.make_room(promised + size, needed):
                promised += size
                route.new_tokens[index] = allocate(token_keys[index], (vit.token_count, vit.dim), vit.dtype)
                for block in below:
                    route.new_maps[block] = allocate(map_keys[block], (vit.token_count,) * 2, torch.float32)
        # Pixels on a GPU save only a copy, so they get no room that tokens could use.
        fits = kept.used_bytes + promised + pixels.nbytes <= kept.budget_bytes
        if route.source is None and vit.device.type == "cuda" and fits:
            route.new_pixels = allocate(token_keys[0], pixels.shape[1:], torch.uint8)
        return route
