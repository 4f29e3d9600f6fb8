"""The alternatives, written as published codebases have them: one process, with all the cores as threads."""

import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torchvision import transforms

from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.weights.checkpoint import Weights

BATCH_SIZES = {"cpu": (2, 4, 8, 16), "cuda": (32, 64, 128, 256)}


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


class Timm:
    """timm's own model. `explicit` turns its fused attention off, as setting a temperature requires."""

    def __init__(self, weights: Weights, size: int, device: torch.device, *, explicit: bool = False) -> None:
        self.net: VisionTransformer = weights.build(size).net.to(device)
        self.device = device
        for block in self.net.blocks:
            block.attn.fused_attn = not explicit
        self.transform = transforms.Compose(
            [
                transforms.Resize([int(1.15 * size)] * 2),
                transforms.CenterCrop(size),
                transforms.ToTensor(),
                transforms.Normalize(weights.architecture.mean, weights.architecture.std),
            ]
        )

    def decode(self, files: Sequence[Path]) -> Tensor:
        return torch.stack([self.transform(Image.open(file).convert("RGB")) for file in files]).to(
            self.device
        )

    @torch.inference_mode()
    def features(self, files: Sequence[Path], batch_size: int, bf16: bool) -> Tensor:
        batches = (files[first : first + batch_size] for first in range(0, len(files), batch_size))
        with torch.autocast(self.device.type, torch.bfloat16, enabled=bf16):
            return torch.cat([self.net(self.decode(batch)).float() for batch in batches])

    def best_rate(self, files: Sequence[Path], *, bf16: bool = False) -> tuple[float, int]:
        """Images a second on `files` at the best batch size, and that size."""

        def rate(count: int, batch_size: int) -> float:
            return len(files[:count]) / seconds_of(lambda: self.features(files[:count], batch_size, bf16))

        sizes, probes = BATCH_SIZES[self.device.type], {}
        for size in sizes:
            self.features(files[:size], size, bf16)
            probes[size] = rate(max(sizes), size)
        best = max(probes, key=probes.__getitem__)
        return rate(len(files), best), best

    def step_seconds(self, files: Sequence[Path], labels: np.ndarray) -> float:
        """One fp32 training step on `files`, already decoded, after a short one that sets Adam up."""
        model = (
            nn.Sequential(self.net, nn.Linear(self.net.embed_dim, labels.max() + 1)).to(self.device).train()
        )
        optimiser = torch.optim.Adam(model.parameters(), lr=1e-6)
        images, answers = self.decode(files), torch.tensor(labels, device=self.device)

        def step(count: int) -> None:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[:count]), answers[:count]).backward()
            optimiser.step()

        step(2 if self.device.type == "cpu" else len(files))
        return seconds_of(lambda: step(len(files)))


def loop_over_episodes(
    classify: Callable[[Tensor, Tensor, Tensor], Tensor],
    features: Tensor,
    labels: np.ndarray,
    sampling: Sampling,
) -> float:
    """Mean accuracy. Draws as easyfsl's `TaskSampler` does, which itself no longer runs on current PyTorch."""
    generator, shots = random.Random(0), sampling.shots
    members = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
    ways = torch.arange(sampling.ways, device=features.device)
    support_labels, query_labels = ways.repeat_interleave(shots), ways.repeat_interleave(sampling.queries)
    total = 0.0
    with torch.no_grad():
        for _ in range(sampling.episodes):
            drawn = [
                generator.sample(each, sampling.shots + sampling.queries)
                for each in generator.sample(members, sampling.ways)
            ]
            episode = features[torch.tensor(drawn)]
            scores = classify(
                episode[:, :shots].flatten(0, 1), support_labels, episode[:, shots:].flatten(0, 1)
            )
            total += (scores.argmax(dim=1) == query_labels).float().mean().item()
    return 100 * total / sampling.episodes


def nearest_mean(ways: int) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    return lambda support, _, query: -torch.cdist(query, support.unflatten(0, (ways, -1)).mean(dim=1))


def easyfsl_head(head: str) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    from easyfsl.methods import TIM, PrototypicalNetworks

    settings = {"fine_tuning_lr": 1e-3, "conditional_entropy_weight": 0.5, "feature_normalization": 2}
    model = TIM(**settings) if head == "tim" else PrototypicalNetworks()

    def classify(support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        model.process_support_set(support, labels)
        return model(query)

    return classify
