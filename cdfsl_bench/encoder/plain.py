"""Any other timm image model, as a plain feature extractor: CNNs, Swin, EVA, DINOv3, ViTs without a CLS token."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cdfsl_bench.encoder.base import Encoder, Pooled, Request, widened
from cdfsl_bench.encoder.hook import Hook
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.features import Kind, Part


class _Enough(Exception):
    """Ends a pass at the last stage that was asked for."""


class Plain(Encoder):
    """Its blocks are the stages that timm lists. Making one runs an image through it, to see their shapes."""

    def __init__(self, net: Any, mean: Sequence[float], std: Sequence[float], image_size: int) -> None:
        super().__init__(net, mean, std)
        self.bf16 = False
        self.token_count = max(1, image_size // 16) ** 2
        listed = getattr(net, "feature_info", [])
        listed, modules = getattr(listed, "info", listed), dict(net.named_modules())
        self.stages: list[nn.Module] = [
            modules[each["module"]] for each in listed if each["module"] in modules
        ]
        outputs: dict[int, Any] = {}
        with ExitStack() as stack, torch.no_grad():
            for index, stage in enumerate(self.stages):
                stack.enter_context(
                    stage.register_forward_hook(lambda _m, _i, out, index=index: outputs.update({index: out}))
                )
            self.dim = net(self.normalise(torch.zeros(1, image_size, image_size, 3))).shape[1]
        found = [each for each in outputs.values() if isinstance(each, Tensor) and each.ndim in (3, 4)]
        if len(found) < len(listed):
            self.stages, found = [], []
        self.shapes = [tuple(each.shape[1:]) for each in found]
        self.depth, self.last = len(found), Part("own", len(found) - 1)
        self.kind: Kind = "staged"
        self._prefix_tokens = [_count_prefix(net, shape) for shape in self.shapes]
        if len(set(self.shapes)) == 1 and len(self.shapes[0]) == 2:
            has_cls = self._prefix_tokens[0] and getattr(net, "cls_token", None) is not None
            self.kind = "transformer" if has_cls else "transformer-without-cls"
            side = math.isqrt(self.shapes[0][0] - self._prefix_tokens[0])
            self.grid = side, side
        # Swin and its kin put the channels last.
        self._channels_last = [
            len(shape) == 2
            or (
                shape[-1] == each["num_chs"]
                and (shape[0] != shape[-1] or getattr(net, "output_fmt", "") == "NHWC")
            )
            for shape, each in zip(self.shapes, listed, strict=False)
        ]

    def freeze(self, device: torch.device, dtype: torch.dtype) -> None:
        """Under autocast, since many of these models have layers that need fp32."""
        self.to(device).requires_grad_(False)
        self.bf16 = dtype == torch.bfloat16

    def attach(self, hook: Hook, image_size: int) -> None:
        if hook.changes_logits:
            raise InputError(
                f'"{hook.plugin.name}" changes attention logits, which we can reach only in plain ViTs with a CLS '
                "token. Use a ViT, DeiT, DINO, DINOv2 or CLIP model."
            )
        super().attach(hook, image_size)

    def top_parameters(self, blocks: int) -> list[nn.Parameter]:
        modules = list(self.net.modules())
        top = modules[modules.index(self.stages[-blocks]) :]
        return [parameter for module in top for parameter in module.parameters(recurse=False)]

    def pool(self, pixels: Tensor, request: Request, head_taus: Tensor | None = None) -> Pooled:
        pooled: Pooled = {}

        def after(index: int, _module: nn.Module, _inputs: Any, output: Tensor) -> None:
            pooled.update(
                {
                    part: self._pool(part, output)
                    for part in request.parts - {self.last}
                    if part.block == index
                }
            )
            # An export cannot follow an exception, and drops the unused stages by itself.
            if len(pooled) == len(request.parts) and not torch.compiler.is_exporting():
                raise _Enough

        def before(index: int, _module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
            return (self.hook(inputs[0], index), *inputs[1:]) if self.hook else None

        with ExitStack() as stack, suppress(_Enough):
            if self.bf16:
                stack.enter_context(torch.autocast(self.device.type, torch.bfloat16))
            for index, stage in enumerate(self.stages):
                stack.enter_context(stage.register_forward_pre_hook(partial(before, index)))
                stack.enter_context(stage.register_forward_hook(partial(after, index)))
            pooled[self.last] = widened(self.net(self.begin(pixels)))
        return pooled

    def _pool(self, part: Part, output: Tensor) -> Tensor:
        prefix = self._prefix_tokens[part.block]
        if self.kind == "staged":
            cells = output.flatten(1, -2) if self._channels_last[part.block] else output.flatten(2).mT
            return widened(cells[:, prefix:]).mean(dim=1)
        for name in ("norm", "fc_norm"):
            output = getattr(self.net, name, nn.Identity())(output)
        return widened(output[:, 0] if part.kind == "cls" else output[:, prefix:].mean(dim=1))


def _count_prefix(net: Any, shape: tuple[int, ...]) -> int:
    """The tokens before a block's square of patches. CaiT, XCiT and ConViT add their CLS token only late."""
    declared = getattr(net, "num_prefix_tokens", 0)
    patches = shape[0] - declared
    return declared if len(shape) == 2 and patches > 0 and math.isqrt(patches) ** 2 == patches else 0
