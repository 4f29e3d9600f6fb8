"""Fitting a temperature for each attention head to labelled images, by gradient. Only tau is trained.

Adam runs with a cosine decay, and tau stays between its bounds. A batch is centred and scaled to a mean
square norm of 1, so one rate serves every feature. A batch that does not fit in memory runs twice, in parts,
and gives the same gradient.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from cdfsl_bench.data import ImageSet, load_pixels
from cdfsl_bench.encoder.base import Request, join
from cdfsl_bench.encoder.hardware import Chunks, seeded, true_fp32, within_memory
from cdfsl_bench.encoder.vit import Vit
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.records.base import key_of, seed_of
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.method import Method, Readout

# A step takes BATCH images, as many from each of up to CLASSES classes.
STEPS, BATCH, CLASSES = 24, 50, 10
RATE, BETAS = 0.1, (0.8, 0.999)
SHARPNESS = 8
IMAGES_SEEN = STEPS * BATCH
# Numbers that a block keeps of each token for the backward pass, in units of the token's width.
KEPT_FOR_GRADIENT = 12


def fit_temperatures(
    evaluator: Evaluator,
    methods: Sequence[Method],
    pools: Sequence[ImageSet],
    groups: Sequence[Sequence[int]],
    ends: tuple[float, float],
    seed: int,
) -> tuple[list[list[float]], list[float]]:
    """For each group of blocks, a tau for each head between `ends`; and the loss at each step.

    Steps take the methods, which differ in their training seed, and the pools in turn. A killed fit resumes.
    """
    vit, checkpoints = evaluator.extractor(methods[0]).vit, evaluator.workdir.checkpoints
    name = f"{key_of(methods, [pool.key for pool in pools], groups, ends, seed)}.safetensors"
    start = vit.head_taus(methods[0].adjustment)
    taus = start[[group[0] for group in groups]].clamp(*ends)
    state = {
        "taus": taus,
        "mean": torch.zeros_like(taus),
        "square": torch.zeros_like(taus),
        "curve": taus.new_zeros(0),
    }
    if saved := checkpoints.find("unfinished", name):
        state = {key: each.to(vit.device) for key, each in safetensors.torch.load(saved.read_bytes()).items()}
    blocks = [block for group in groups for block in group]
    owners = [index for index, group in enumerate(groups) for _ in group]
    evaluator.activations.clear()
    per_image = KEPT_FOR_GRADIENT * (vit.depth - min(blocks)) * vit.token_count * vit.dim * vit.dtype.itemsize
    chunks, turns = Chunks(max(1, evaluator.budget_bytes // per_image)), list(product(methods, pools))

    for step in range(len(state["curve"]), STEPS):
        method, pool = turns[step % len(turns)]
        members = _batch(pool, seed, step // len(turns))
        pixels = load_pixels(pool, method.backbone.preprocessing, evaluator.workdir.cache)[members]
        taus = state["taus"].requires_grad_()
        head_taus = start.index_put((torch.tensor(blocks, device=vit.device),), taus[owners])
        labels = torch.from_numpy(np.unique(pool.labels[members], return_inverse=True)[1]).to(vit.device)
        loss, slope = _loss_and_slope(
            evaluator.extractor(method).vit,
            method,
            head_taus.detach(),
            torch.from_numpy(pixels),
            labels,
            chunks,
            step,
        )
        [slope] = torch.autograd.grad(head_taus, taus, slope)
        if not (loss.isfinite() and slope.isfinite().all()):
            raise WorkError("fitting tau gave a loss that is NaN or infinite. Check the backbone's weights.")
        state = _adam(state, slope, step, ends) | {"curve": torch.cat([state["curve"], loss[None]])}
        checkpoints.put_bytes(
            "unfinished", name, safetensors.torch.save({key: each.cpu() for key, each in state.items()})
        )
        evaluator.advance(len(members))
    checkpoints.drop("unfinished", name)
    rounded = state["taus"].cpu().double().round(decimals=2).clamp(*ends)
    return rounded.tolist(), state["curve"].cpu().double().round(decimals=4).tolist()


def leave_one_out_loss(features: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy on the distances to the class means, each image left out of its own."""
    points = features - features.mean(dim=0)
    points = points / points.square().sum(dim=1).mean().sqrt().clamp_min(1e-12)
    own = functional.one_hot(labels).to(points.dtype)
    counts = own.sum(dim=0)
    distances = (points[:, None] - own.T @ points / counts[:, None]).square().sum(dim=2)
    # Without the image, its class's mean is n / (n - 1) times as far away.
    distances = distances * torch.where(own > 0, (counts / (counts - 1).clamp_min(1)).square(), 1)
    return functional.cross_entropy(-SHARPNESS * distances, labels)


def _loss_and_slope(
    vit: Vit, method: Method, head_taus: Tensor, pixels: Tensor, labels: Tensor, chunks: Chunks, step: int
) -> tuple[Tensor, Tensor]:
    """The loss joins all images, so a batch that does not fit whole runs twice: for its features, then in parts."""
    method, head_taus = method.replace(readout=Readout()), head_taus.requires_grad_()

    def features_of(images: Tensor) -> Tensor:
        with seeded(seed_of("hook", step), vit.device), vit.blame():
            return join(vit.pool(images, Request.of(method), head_taus), method)

    def attempt() -> tuple[Tensor, Tensor]:
        if chunks.size >= len(pixels):
            loss = leave_one_out_loss(features_of(pixels), labels)
            return loss.detach(), torch.autograd.grad(loss, head_taus)[0]
        with torch.no_grad():
            features = torch.cat([features_of(part) for part in pixels.split(chunks.size)])
        loss = leave_one_out_loss(features.requires_grad_(), labels)
        pulls = torch.autograd.grad(loss, features)[0].split(chunks.size)
        parts = zip(pixels.split(chunks.size), pulls, strict=True)
        slopes = [torch.autograd.grad(features_of(part), head_taus, pull)[0] for part, pull in parts]
        return loss.detach(), torch.stack(slopes).sum(dim=0)

    with true_fp32():
        return within_memory(attempt, lambda: chunks.shrink(len(pixels)))


def _batch(pool: ImageSet, seed: int, step: int) -> np.ndarray:
    sort_keys = np.random.PCG64(seed_of("gradient", seed, step)).random_raw(len(pool) + len(pool.classes))
    order = sort_keys[: len(pool)].argsort()
    classes = sort_keys[len(pool) :].argsort()[:CLASSES]
    shots = BATCH // len(classes)
    return np.sort(np.concatenate([order[pool.labels[order] == label][:shots] for label in classes]))


def _adam(state: dict[str, Tensor], slope: Tensor, step: int, ends: tuple[float, float]) -> dict[str, Tensor]:
    mean, square = state["mean"].lerp(slope, 1 - BETAS[0]), state["square"].lerp(slope.square(), 1 - BETAS[1])
    rate = RATE * (1 + math.cos(math.pi * step / STEPS)) / 2
    move = mean / (1 - BETAS[0] ** (step + 1)) / ((square / (1 - BETAS[1] ** (step + 1))).sqrt() + 1e-8)
    return {"taus": (state["taus"].detach() - rate * move).clamp(*ends), "mean": mean, "square": square}
