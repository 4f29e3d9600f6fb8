"""What fine-tuning trains in each of its scopes, and how that starts anew for the next episodes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cdfsl_bench.encoder.adapters import add_low_rank, add_tuned_norms
from cdfsl_bench.encoder.base import Encoder, Request, join
from cdfsl_bench.encoder.hardware import DTYPES, autocast
from cdfsl_bench.encoder.vit import Vit
from cdfsl_bench.records.base import seed_of
from cdfsl_bench.records.method import Method

# A stored method without a rate means these, so none may change.
DEFAULT_RATES = {"all": 1e-5, "last": 1e-4, "tau": 1e-2, "lora": 1e-3, "norms": 5e-3}


class Restorer:
    """Puts tensors back to the values that they have now."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._pairs = [(tensor, tensor.detach().clone()) for tensor in tensors]

    @torch.no_grad()
    def __call__(self) -> None:
        for tensor, initial in self._pairs:
            tensor.copy_(initial)


class OwnWeights:
    """`all`, `last` and `tau` change the encoder itself, so it serves one episode at a time."""

    def __init__(self, encoder: Encoder, method: Method, device: torch.device) -> None:
        assert method.finetune
        self.encoder, self.method = encoder.to(device), method
        self.head_taus: Tensor | None = None
        self._trained: list[Tensor]
        if method.finetune.scope == "tau":
            assert isinstance(encoder, Vit)
            self.head_taus = encoder.head_taus(method.adjustment)
            self._trained = [self.head_taus]
        elif method.finetune.scope == "last":
            self._trained = list(encoder.top_parameters(method.finetune.blocks))
        else:
            self._trained = list(encoder.net.parameters())
        encoder.net.requires_grad_(False)
        self._restore = Restorer([each.requires_grad_() for each in self._trained])

    def restart(self, seeds: Sequence[int]) -> list[Tensor]:
        assert len(seeds) == 1
        self._restore()
        return self._trained

    def features(self, images: Tensor) -> Tensor:
        with autocast(self.encoder.device, self.method.precision):
            pooled = self.encoder.pool(images, Request.of(self.method), self.head_taus)
        return join(pooled, self.method)

    def after_step(self) -> None:
        if self.head_taus is not None:
            self.head_taus.detach().clamp_(min=0)


class SharedWeights:
    """`lora` and `norms` leave the network frozen, so several episodes pass through it together."""

    def __init__(self, encoder: Encoder, method: Method, device: torch.device) -> None:
        assert method.finetune and isinstance(encoder, Vit)
        self.encoder, self.method = encoder, method
        encoder.freeze(device, DTYPES[method.precision])
        if method.finetune.scope == "lora":
            self.adapters = add_low_rank(encoder, method.finetune.rank, method.finetune.alpha)
        else:
            self.adapters = add_tuned_norms(encoder)

    def restart(self, seeds: Sequence[int]) -> list[Tensor]:
        generators = [torch.Generator().manual_seed(seed_of("adapters", seed)) for seed in seeds]
        return [parameter for adapter in self.adapters for parameter in adapter.restart(generators)]

    def features(self, images: Tensor) -> Tensor:
        return join(self.encoder.pool(images, Request.of(self.method)), self.method)

    def after_step(self) -> None:
        pass
