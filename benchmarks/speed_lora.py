"""LoRA episodes, batched over one frozen network, beside a plain fp32 loop over them."""

import math
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.speed_baselines import seconds_of
from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, load_pixels
from cdfsl_bench.encoder.augment import augment
from cdfsl_bench.fewshot.episodes import draw_episodes, make_protocol
from cdfsl_bench.fewshot.finetune import MIN_AREA, Tuner
from cdfsl_bench.records.method import Finetune, Method
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.weights.library import initial_weights

# A fifth of the default steps and of the queries, so that the two keep their proportion.
STEPS, QUERIES, RANK = 10, 3, 2
# Support images in all: ten 1-shot episodes, or two of 5 shots.
SUPPORTS = {"cpu": 50, "cuda": 1000}


class PlainLora(nn.Module):
    """As CLIP-LoRA has it: two small layers each for Q, K and V."""

    def __init__(self, qkv: nn.Linear) -> None:
        super().__init__()
        self.qkv, dim = qkv, qkv.in_features
        self.down = nn.ModuleList(nn.Linear(dim, RANK, bias=False) for _ in "qkv")
        self.up = nn.ModuleList(nn.Linear(RANK, dim, bias=False) for _ in "qkv")
        for layer in self.up:
            nn.init.zeros_(layer.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        updates = [up(down(tokens)) for down, up in zip(self.down, self.up, strict=True)]
        return self.qkv(tokens) + torch.cat(updates, dim=-1) / math.sqrt(RANK)


def plain_episode(frozen: nn.Module, support: Tensor, query: Tensor) -> Tensor:
    """support: (ways, shots, size, size, 3); query: (queries, size, size, 3)"""
    net, (ways, shots, size) = deepcopy(frozen), support.shape[:3]
    for block in net.blocks:
        block.attn.qkv = PlainLora(block.attn.qkv).to(support.device)
    support, labels = (
        support.flatten(0, 1),
        torch.arange(ways, device=support.device).repeat_interleave(shots),
    )

    def features(pixels: Tensor) -> Tensor:
        return net(pixels.permute(0, 3, 1, 2) / 127.5 - 1)

    with torch.no_grad():
        prototypes = nn.Parameter(features(support).unflatten(0, (ways, shots)).mean(dim=1))
    trained = [each for each in net.parameters() if each.requires_grad]
    optimiser, generator = torch.optim.AdamW([prototypes, *trained], lr=2e-4), torch.Generator()
    for _ in range(STEPS):
        views = augment(support, size, generator, flips=True, min_area=MIN_AREA)
        optimiser.zero_grad()
        functional.cross_entropy(-torch.cdist(features(views), prototypes), labels).backward()
        optimiser.step()
    with torch.no_grad():
        return torch.cdist(features(query), prototypes).argmin(dim=1)


def lora_seconds(
    method: Method, pool: ImageSet, shots: int, workdir: Workdir, device: torch.device
) -> tuple[float, float]:
    """For each episode: ours, and the loop's. Both have all the cores as threads."""
    size, count = method.backbone.image_size, SUPPORTS[device.type] // (5 * shots)
    protocol = make_protocol(pool, Sampling(shots=shots, queries=QUERIES, episodes=count), size)
    pixels = torch.tensor(load_pixels(pool, protocol.preprocessing, workdir.cache), device=device)
    episodes = draw_episodes(pool.labels, protocol)
    tuner = Tuner(method.replace(finetune=Finetune(scope="lora", rank=RANK, steps=STEPS)), workdir, device)
    frozen = initial_weights(method.backbone, workdir).build(size).net.to(device).requires_grad_(False)
    pairs = list(zip(pixels[episodes.support], pixels[episodes.query], strict=True))
    ours = seconds_of(lambda: tuner.run(pool, protocol, 0, count))
    theirs = seconds_of(lambda: [plain_episode(frozen, *pair) for pair in pairs])
    return ours / count, theirs / count
