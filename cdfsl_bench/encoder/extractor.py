"""A pool's pixels to its features, starting from the deepest activations that still apply."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from cdfsl_bench.encoder.activations import Activations
from cdfsl_bench.encoder.hardware import pick_batch_size, within_memory
from cdfsl_bench.encoder.rollout import fuse_heads
from cdfsl_bench.encoder.speedups import fold_layer_scale, pack_linear_layers
from cdfsl_bench.encoder.vit import Vit
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.method import Adjustment, Readout

# A last-block trial has so little to do for each image that only larger batches hide Python's overhead.
LAST_BLOCK_FACTOR = 8


@dataclass(frozen=True)
class Reuse:
    """Where activations are kept, a key for these weights and pixels, and the blocks whose input to keep."""

    activations: Activations
    key: Hashable
    keep: Collection[int] = ()


@dataclass
class _Plan:
    """One pass: where it starts, what it reads, and the pool-sized tensors that it fills for later passes."""

    start: int = 0
    source: Tensor | None = None  # the input of block `start`, or at block 0 the pixels on the device
    lower_maps: list[Tensor] = field(default_factory=list)
    new_tokens: dict[int, Tensor] = field(default_factory=dict)
    new_maps: dict[int, Tensor] = field(default_factory=dict)
    to_keep: dict[Hashable, Tensor] = field(default_factory=dict)


class Extractor:
    """Inference with one set of weights. It takes the model over, and casts it."""

    def __init__(self, vit: Vit, device: torch.device, dtype: torch.dtype) -> None:
        fold_layer_scale(vit)
        self.vit = vit.to(device, dtype).eval().requires_grad_(False)
        pack_linear_layers(self.vit)
        self.batch_size = pick_batch_size(device, vit.token_count)

    @torch.no_grad()
    def features(
        self,
        pixels: np.ndarray,
        adjustment: Adjustment,
        readout: Readout,
        reuse: Reuse | None = None,
        advance: Callable[[int], object] = lambda images: None,
    ) -> Tensor:
        """(images, height, width, 3) uint8 to (images, dim) fp32 on the model's device."""

        def shrink() -> bool:
            nonlocal reuse
            could = self.batch_size > 1 or reuse is not None
            if reuse:
                reuse.activations.clear()
                reuse.activations.budget_bytes //= 2
            reuse = reuse if self.batch_size > 1 else None  # The last try keeps nothing.
            self.batch_size = max(1, self.batch_size // 2)
            return could

        return within_memory(lambda: self._pass(pixels, adjustment, readout, reuse, advance), shrink)

    def _pass(
        self,
        pixels: np.ndarray,
        adjustment: Adjustment,
        readout: Readout,
        reuse: Reuse | None,
        advance: Callable[[int], object],
    ) -> Tensor:
        vit, last = self.vit, self.vit.depth - 1
        plan = self._plan(pixels, adjustment, readout, reuse) if reuse else _Plan()
        size = self.batch_size * (LAST_BLOCK_FACTOR if plan.start == last > 0 and not readout.weight else 1)
        features = torch.empty(
            len(pixels), vit.dim, device=vit.device, dtype=torch.promote_types(vit.dtype, torch.float32)
        )
        for first in range(0, len(pixels), size):
            batch = slice(first, first + size)
            tokens = torch.tensor(pixels[batch]) if plan.source is None else plan.source[batch]
            if plan.start == 0:
                tokens = vit.embed(tokens)
            fused = [maps[batch] for maps in plan.lower_maps]
            for step in vit.steps(tokens, adjustment, plan.start, want_maps=readout.weight > 0):
                if step.block in plan.new_tokens:
                    plan.new_tokens[step.block][batch] = step.tokens
                if step.maps is not None:
                    fused.append(fuse_heads(step.maps, readout.fusion))
                    if step.block in plan.new_maps:
                        plan.new_maps[step.block][batch] = fused[-1]
            features[batch] = vit.read_out(step.output, readout, fused)
            advance(len(tokens))
        if not features.isfinite().all():
            raise WorkError("the backbone gave features that are NaN or infinite. Check its weights.")
        if reuse:
            for key, tensor in plan.to_keep.items():
                reuse.activations.put(key, tensor)
        return features

    def _plan(self, pixels: np.ndarray, adjustment: Adjustment, readout: Readout, reuse: Reuse) -> _Plan:
        vit, kept = self.vit, reuse.activations
        settings = tuple(adjustment.at(index) for index in range(vit.depth))
        # What a block reads depends on the settings below it; its maps on its own as well.
        token_keys = [(reuse.key, "tokens", settings[:index]) for index in range(vit.depth)]
        map_keys = [
            (reuse.key, readout.fusion, settings[: index + 1]) for index in range(vit.depth) if readout.weight
        ]
        tokens = [kept.get(key) for key in token_keys]
        maps = [kept.get(key) for key in map_keys]
        start = max(
            index
            for index in range(vit.depth)
            if index == 0 or (tokens[index] is not None and all(each is not None for each in maps[:index]))
        )
        plan = _Plan(start, tokens[start], [each for each in maps[:start] if each is not None])
        needed = [token_keys[start], *map_keys[:start]]

        def allocate(key: Hashable, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
            plan.to_keep[key] = torch.empty(len(pixels), *shape, dtype=dtype, device=vit.device)
            return plan.to_keep[key]

        if (
            start == 0
            and plan.source is None
            and vit.device.type == "cuda"
            and kept.make_room(pixels.nbytes, ())
        ):
            plan.source = torch.tensor(pixels, device=vit.device)
            kept.put(token_keys[0], plan.source)
        cells, promised = len(pixels) * vit.token_count, 0
        for index in sorted((index for index in reuse.keep if index > start), reverse=True):
            blocks = [below for below in range(start, index) if map_keys and below not in plan.new_maps]
            size = cells * (vit.dim * vit.dtype.itemsize + len(blocks) * vit.token_count * 4)
            if kept.make_room(promised + size, needed):
                promised += size
                plan.new_tokens[index] = allocate(token_keys[index], (vit.token_count, vit.dim), vit.dtype)
                for below in blocks:
                    plan.new_maps[below] = allocate(map_keys[below], (vit.token_count,) * 2, torch.float32)
        return plan
