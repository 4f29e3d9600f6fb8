"""Does a map rank the patches that matter? Insertion minus deletion area (Petsiuk et al., 2018)."""

import numpy as np
import torch
from scipy import special

from cdfsl_bench.analysis.trace import rollout_maps
from cdfsl_bench.data import load_pixels
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.pools import cap
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.room import check_pool
from cdfsl_bench.heads.prototype import nearest
from cdfsl_bench.records.base import seed_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method, Readout
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.records.result import Artifact

# Patches come and go in this many equal steps. Each step costs two passes of each image.
STEPS = 8


def search_faithfulness(
    evaluator: Evaluator, method: Method, readout: Readout, pool: ImageSet, sampling: Sampling, images: int
) -> float:
    """The mean faithfulness of a rollout's order, on at most `images` images of the pool."""
    queries = Queries(evaluator, method, pool, sampling, images)
    return float(queries.faithfulness(queries.rollout(readout)).mean())


def report_faithfulness(
    evaluator: Evaluator,
    method: Method,
    readout: Readout,
    pool: ImageSet,
    sampling: Sampling,
    images: int,
    dataset: str,
) -> Artifact:
    """The tuned rollout beside the default one and both controls, all on the same images."""
    queries = Queries(evaluator, method, pool, sampling, images)
    rollouts = {"tuned": readout.replace(weight=0), "default": Readout()}
    scored = {each: queries.faithfulness(queries.rollout(each)) for each in set(rollouts.values())}
    scores = {
        f"{name} rollout ({each.fusion} fusion, discard ratio {each.discard_ratio:.3g})": scored[each]
        for name, each in rollouts.items()
    }
    scores["centre first"] = queries.faithfulness(centre_first(queries.random_map.shape))
    scores["random order"] = random = queries.faithfulness(queries.random_map)
    rows = [
        [name, *_with_interval(each), *([None, None] if each is random else _with_interval(each - random))]
        for name, each in scores.items()
    ]
    caption = (
        f"Faithfulness on {len(random):,} images of {dataset}: insertion minus deletion area in {STEPS} steps, "
        f"{sampling.ways}-way {sampling.shots}-shot. Intervals are 95% half-widths over images, and "
        "differences are paired."
    )
    columns = ["order", "faithfulness", "±", "over random", "± (paired)"]
    return Artifact(
        "faithfulness", dataset, {"caption": caption, "table": {"columns": columns, "rows": rows}}
    )


class Queries:
    """Distinct images, each with an episode's prototypes, which come from other images and groups."""

    def __init__(
        self, evaluator: Evaluator, method: Method, pool: ImageSet, sampling: Sampling, images: int
    ) -> None:
        self.method, self.advance = method, evaluator.advance
        self.extractor = evaluator.extractor(method)
        preprocessing = method.backbone.preprocessing
        support, chosen, classes = draw_queries(pool, sampling, images)
        features = evaluator.features(method, pool.subset(support), preprocessing)
        labels = torch.from_numpy(pool.labels[support]).to(features.device)
        means = torch.stack([features[labels == label].mean(dim=0) for label in range(len(pool.classes))])
        self.prototypes = means[torch.from_numpy(classes)]  # (images, ways, dim), the true class first
        self.pixels = load_pixels(pool.subset(chosen), preprocessing, evaluator.workdir.cache)
        grid = self.extractor.vit.net.patch_embed.grid_size
        self.random_map = _random_keys((len(chosen), *grid), "patches", sampling.seed)

    def rollout(self, readout: Readout) -> np.ndarray:
        return rollout_maps(self.extractor, self.pixels, self.method.adjustment, readout)

    def faithfulness(self, importance: np.ndarray) -> np.ndarray:
        """(images, rows, columns) to each image's score, between -1 and 1. Ties fall in the random order."""
        fill = self.extractor.vit.mean.flatten().round().byte().cpu().numpy()
        scores, count = [], 2 * (STEPS - 1)
        # Several images' steps make one pass, so a GPU is kept busy and waited for once.
        at_once = max(1, 2 * self.extractor.batch_size // count)
        for first in range(0, len(self.pixels), at_once):
            images = []
            for index in range(first, min(first + at_once, len(self.pixels))):
                order = np.lexsort((-self.random_map[index].ravel(), -importance[index].ravel()))
                images.append(
                    partial_images(self.pixels[index], order.argsort().reshape(importance[index].shape), fill)
                )
            features = self.extractor.features(np.concatenate(images), self.method, self.advance)
            truth = nearest(self.prototypes[first : first + at_once])(
                features.unflatten(0, (-1, count))
            ).softmax(dim=-1)[..., 0]
            inserted, deleted = truth.chunk(2, dim=1)
            # Both curves end in the whole and the empty image, so the trapezoids' outer ends cancel.
            scores.append((inserted - deleted).sum(dim=1) / STEPS)
        return torch.cat(scores).cpu().numpy().astype(np.float64)


def draw_queries(
    pool: ImageSet, sampling: Sampling, images: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A mask of the supports, the queries' indices, and each query's (ways,) classes with its own first."""
    check_pool(pool, sampling.replace(queries=1, query_shares="balanced"), flag="protocol.")
    support = cap(pool, sampling.shots, seed_of("faithfulness", sampling.seed))
    # Whole groups can leave a class without supports, and so without a prototype.
    known = np.unique(pool.labels[support])
    others = np.flatnonzero(~support & np.isin(pool.labels, known))
    ways = sampling.count_ways(len(pool.classes))
    if len(known) < ways or len(others) < 2:
        raise InputError(
            f"{pool.name} has too few separate patients, lesions or images to keep prototypes apart from "
            f"queries in {ways} classes. Lower protocol.ways, or add images."
        )
    chosen = np.sort(others[_random_keys((len(others),), "queries", sampling.seed).argsort()[:images]])
    sort_keys = _random_keys((len(chosen), len(known)), "classes", sampling.seed)
    sort_keys[known == pool.labels[chosen, None]] = -1
    return support, chosen, known[sort_keys.argsort(axis=1)[:, :ways]]


def partial_images(pixels: np.ndarray, ranks: np.ndarray, fill: np.ndarray) -> np.ndarray:
    """The inner steps of insertion, then those of deletion. The patch of rank 0 comes and goes first.

    pixels: (size, size, 3); ranks: (rows, columns); returns: (2 * (STEPS - 1), size, size, 3)
    """
    counts = np.rint(np.arange(1, STEPS) / STEPS * ranks.size)
    first = ranks < counts[:, None, None]
    return hide(pixels, np.concatenate([first, ~first]), fill)


def hide(pixels: np.ndarray, shown: np.ndarray, fill: np.ndarray) -> np.ndarray:
    """An image for each (rows, columns) mask in `shown`, with the other cells filled."""
    rows, columns = (np.arange(len(pixels)) * cells // len(pixels) for cells in shown.shape[1:])
    return np.where(shown[:, rows[:, None], columns, None], pixels, fill)


def centre_first(shape: tuple[int, ...]) -> np.ndarray:
    """Importance that falls with the distance from the centre. shape: (images, rows, columns)"""
    down, across = (np.arange(side) - (side - 1) / 2 for side in shape[1:])
    return np.broadcast_to(-(down[:, None] ** 2 + across**2), shape)


def _random_keys(shape: tuple[int, ...], purpose: str, seed: int) -> np.ndarray:
    """Uniform in [0, 1), from the raw stream that NumPy promises never to change."""
    return (np.random.PCG64(seed_of("faithfulness", purpose, seed)).random_raw(shape) >> 11) / 2**53


def _with_interval(scores: np.ndarray) -> list[float]:
    width = special.stdtrit(len(scores) - 1, 0.975) * scores.std(ddof=1) / np.sqrt(len(scores))
    return [round(float(scores.mean()), 3), round(float(width), 3)]
