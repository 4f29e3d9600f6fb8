"""Per-episode fine-tuning: the backbone and a linear classifier learn from one support set at a time."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import load_pixels
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.encoder.augment import augment
from cdfsl_bench.encoder.hardware import Chunks, autocast
from cdfsl_bench.encoder.vit import Vit
from cdfsl_bench.fewshot.episodes import draw_episodes
from cdfsl_bench.records.base import seed_of
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.weights.library import method_weights

DEFAULT_RATES = {"all": 1e-5, "last": 1e-4, "tau": 1e-2}
MIN_AREA = 0.5
# Logits are -SHARPNESS times the squared distance, in units of the support set's own spread.
SHARPNESS = 5
# Images in one pass. A CPU gains nothing from more, and cannot always recover from running out of memory.
CHUNK_TOKENS = {"cpu": 4096, "cuda": 65_536, "mps": 8192}


def finetune_episodes(
    method: Method,
    pool: ImageSet,
    protocol: Protocol,
    first: int,
    last: int,
    workdir: Workdir,
    device: torch.device,
) -> np.ndarray:
    """Whether each query of episodes `first` to `last - 1` was right: (last - first, ways * queries) bool."""
    assert 0 <= first < last <= protocol.episodes
    episodes = draw_episodes(pool.labels, protocol.replace(episodes=max(last, 2)))
    pixels = load_pixels(pool, protocol.preprocessing, workdir.cache)
    tuner = Tuner(method_weights(method, workdir).build(method.backbone.image_size).to(device), method)
    guesses = []
    for number in range(first, last):
        support, query = (
            torch.from_numpy(pixels[part[number]]).to(device) for part in (episodes.support, episodes.query)
        )
        logits = tuner.logits(support, query, seed_of("finetune", protocol.seed, number), flips=pool.flips)
        guesses.append(logits.argmax(dim=-1).cpu())
    return torch.stack(guesses).numpy() == episodes.answers[first:last]


class Tuner:
    """One model, which it takes over and puts back to its first weights before every episode."""

    def __init__(self, vit: Vit, method: Method) -> None:
        assert method.finetune
        self.vit = vit.requires_grad_(False)
        self.method, self.options = method, method.finetune
        self.chunks = Chunks(max(1, CHUNK_TOKENS[vit.device.type] // vit.token_count))
        self.head_taus: Tensor | None = None
        self.trained: list[Tensor]
        if self.options.scope == "tau":
            taus = [method.adjustment.at(block)[0] for block in range(vit.depth)]
            heads = vit.net.blocks[0].attn.num_heads
            self.head_taus = torch.tensor(taus, device=vit.device)[:, None].repeat(1, heads)
            self.trained = [self.head_taus]
        elif self.options.scope == "last":
            top = nn.ModuleList([*vit.net.blocks[-self.options.blocks :], vit.net.norm, vit.net.fc_norm])
            self.trained = list(top.parameters())
        else:
            self.trained = list(vit.parameters())
        self._initial = [tensor.requires_grad_().detach().clone() for tensor in self.trained]

    def logits(self, support: Tensor, query: Tensor, seed: int, *, flips: bool) -> Tensor:
        """support: (ways, shots, size, size, 3); query: (queries, size, size, 3); returns: (queries, ways)"""
        with torch.no_grad():
            for tensor, initial in zip(self.trained, self._initial, strict=True):
                tensor.copy_(initial)
        ways, shots, size = support.shape[:3]
        support = support.flatten(0, 1)
        labels = torch.arange(ways, device=support.device).repeat_interleave(shots)
        classifier = _Classifier(self._features(support).unflatten(0, (ways, shots)))
        rate = DEFAULT_RATES[self.options.scope] if self.options.lr is None else self.options.lr
        optimiser = torch.optim.Adam(
            [
                {"params": self.trained, "lr": rate},
                {"params": classifier.parameters(), "lr": self.options.head_lr},
            ],
            fused=True,
        )

        def backward(chunk: Tensor, answers: Tensor) -> Tensor:
            loss = functional.cross_entropy(classifier(self._forward(chunk)), answers, reduction="sum") / len(
                labels
            )
            loss.backward()
            return loss.detach()

        generator = torch.Generator().manual_seed(seed)
        total = torch.zeros((), device=support.device)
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
        with autocast(self.vit.device, self.method.precision):
            return self.vit(images, self.method.adjustment, self.head_taus)

    @torch.no_grad()
    def _features(self, images: Tensor) -> Tensor:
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
