"""Per-episode fine-tuning: the backbone and a linear classifier learn from one support set at a time."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import load_pixels
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.encoder.augment import augment
from cdfsl_bench.encoder.hardware import Chunks, autocast, seeded, to_device
from cdfsl_bench.encoder.vit import Vit
from cdfsl_bench.fewshot.episodes import draw_episodes
from cdfsl_bench.records.base import seed_of
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.weights.library import build_encoder

DEFAULT_RATES = {"all": 1e-5, "last": 1e-4, "tau": 1e-2}
MIN_AREA = 0.5
# Logits are -SHARPNESS times the squared distance, in units of the support set's own spread.
SHARPNESS = 5
# Images in one pass. A CPU gains nothing from more, and cannot always recover from running out of memory.
CHUNK_TOKENS = {"cpu": 4096, "cuda": 65_536, "mps": 8192}


class Tuner:
    """One method's encoder, which it puts back to its first weights before every episode."""

    def __init__(self, method: Method, workdir: Workdir, device: torch.device) -> None:
        assert method.finetune
        self.encoder = encoder = build_encoder(method, workdir).to(device)
        self.method, self.options, self.workdir = method, method.finetune, workdir
        self.chunks = Chunks(max(1, CHUNK_TOKENS[device.type] // encoder.token_count))
        self.head_taus: Tensor | None = None
        self.trained: list[Tensor]
        if self.options.scope == "tau":
            assert isinstance(encoder, Vit)
            self.head_taus = encoder.head_taus(method.adjustment)
            self.trained = [self.head_taus]
        elif self.options.scope == "last":
            self.trained = list(encoder.top_parameters(self.options.blocks))
        else:
            self.trained = list(encoder.net.parameters())
        encoder.net.requires_grad_(False)
        hook = encoder.hook or nn.Identity()
        self._hook_parameters = list(hook.parameters())
        self._changing = [
            *(each.requires_grad_() for each in self.trained),
            *hook.parameters(),
            *hook.buffers(),
        ]
        self._initial = [tensor.detach().clone() for tensor in self._changing]

    def run(
        self,
        pool: ImageSet,
        protocol: Protocol,
        first: int,
        last: int,
        advance: Callable[[int], object] = lambda images: None,
    ) -> np.ndarray:
        """The way given to each query of episodes `first` to `last - 1`: (last - first, ways * queries)."""
        assert 0 <= first < last <= protocol.episodes
        episodes = draw_episodes(pool.labels, protocol.replace(episodes=max(last, 2)), groups=pool.groups)
        pixels, device = load_pixels(pool, protocol.preprocessing, self.workdir.cache), self.encoder.device
        guesses = []
        for number in range(first, last):
            support, query = (
                to_device(torch.from_numpy(pixels[part[number]]), device)
                for part in (episodes.support, episodes.query)
            )
            seed = seed_of("finetune", protocol.seed, number)
            with seeded(seed_of("hook", seed), device), self.encoder.blame():
                guesses.append(
                    self.logits(support, query, seed, flips=pool.flips, advance=advance).argmax(dim=-1)
                )
        return torch.stack(guesses).cpu().numpy()

    def logits(
        self,
        support: Tensor,
        query: Tensor,
        seed: int,
        *,
        flips: bool,
        advance: Callable[[int], object] = lambda images: None,
    ) -> Tensor:
        """support: (ways, shots, size, size, 3); query: (queries, size, size, 3); returns: (queries, ways)"""
        with torch.no_grad():
            for tensor, initial in zip(self._changing, self._initial, strict=True):
                tensor.copy_(initial)
        ways, shots, size = support.shape[:3]
        support = support.flatten(0, 1)
        labels = torch.arange(ways, device=support.device).repeat_interleave(shots)
        classifier = _Classifier(self._features(support).unflatten(0, (ways, shots)))
        rate = DEFAULT_RATES[self.options.scope] if self.options.lr is None else self.options.lr
        optimiser = torch.optim.Adam(
            [
                {"params": self.trained, "lr": rate},
                {"params": [*classifier.parameters(), *self._hook_parameters], "lr": self.options.head_lr},
            ],
            fused=True,
        )

        def backward(chunk: Tensor, answers: Tensor) -> Tensor:
            loss = functional.cross_entropy(classifier(self._forward(chunk)), answers, reduction="sum") / len(
                labels
            )
            loss.backward()
            advance(len(chunk))
            return loss.detach()

        generator = torch.Generator().manual_seed(seed)
        total = torch.zeros((), device=support.device)
        self.encoder.train()
        for _ in range(self.options.steps):
            images = augment(support, size, generator, flips=flips, min_area=MIN_AREA)
            total += sum(self.chunks.map(backward, images, labels, before=optimiser.zero_grad))
            optimiser.step()
            if self.head_taus is not None:
                self.head_taus.detach().clamp_(min=0)
        logits = classifier(self._features(query)).detach()
        if not (total.isfinite() and logits.isfinite().all()):
            raise WorkError("fine-tuning gave a loss that is NaN or infinite. Lower finetune.lr.")
        return logits

    def _forward(self, images: Tensor) -> Tensor:
        with autocast(self.encoder.device, self.method.precision):
            return self.encoder(images, self.method.adjustment, self.head_taus)

    @torch.no_grad()
    def _features(self, images: Tensor) -> Tensor:
        self.encoder.eval()
        return torch.cat(self.chunks.map(self._forward, images))


class _Classifier(nn.Module):
    """A linear layer that starts as the `prototype` head, scaled so that the softmax is not saturated."""

    def __init__(self, support: Tensor) -> None:
        super().__init__()
        self.centre = support.mean(dim=(0, 1))
        self.spread = (support - self.centre).square().sum(dim=-1).mean().sqrt().clamp_min(1e-6)
        prototypes = (support.mean(dim=1) - self.centre) / self.spread
        self.weight = nn.Parameter(prototypes)
        self.bias = nn.Parameter(-prototypes.square().sum(dim=-1) / 2)

    def forward(self, features: Tensor) -> Tensor:
        scaled = (features - self.centre) / self.spread
        return 2 * SHARPNESS * functional.linear(scaled, self.weight, self.bias)
