"""Per-episode fine-tuning: the backbone learns from each support set, under a linear classifier or the names."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import load_pixels
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.encoder.augment import augment
from cdfsl_bench.encoder.hardware import Chunks, describe_environment, seeded, to_device
from cdfsl_bench.fewshot.episodes import Episodes, episodes_of
from cdfsl_bench.fewshot.names import TextClassifier, text_classifier
from cdfsl_bench.fewshot.scopes import DEFAULT_RATES, OwnWeights, Restorer, SharedWeights
from cdfsl_bench.fewshot.tally import Tuned
from cdfsl_bench.records.base import seed_of
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import ALL, Protocol
from cdfsl_bench.weights.library import build_encoder

MIN_AREA = 0.5
# Of an episode, whose pixels are held at once.
MOST_QUERIES = 1024
# Logits are -SHARPNESS times the squared distance, in units of the support set's own spread.
SHARPNESS = 5
# Images in one pass. A CPU gains nothing from more, and cannot always recover from running out of memory.
CHUNK_TOKENS = {"cpu": 4096, "cuda": 65_536, "mps": 8192}


class Tuner:
    """One method's encoder, which starts from its first weights in every episode."""

    def __init__(self, method: Method, workdir: Workdir, device: torch.device) -> None:
        assert method.finetune
        self.encoder = encoder = build_encoder(method, workdir)
        self.method, self.options, self.workdir = method, method.finetune, workdir
        self.scope = (SharedWeights if self.options.shares_weights else OwnWeights)(encoder, method, device)
        self.images_a_pass = max(1, CHUNK_TOKENS[device.type] // encoder.token_count)
        hook = encoder.hook or nn.Identity()
        self._hook_parameters = list(hook.requires_grad_().parameters())
        self._restore_hook = Restorer([*hook.parameters(), *hook.buffers()])

    def run(
        self,
        pool: ImageSet,
        protocol: Protocol,
        first: int,
        last: int,
        advance: Callable[[int], object] = lambda images: None,
    ) -> np.ndarray:
        """The way given to each query of episodes `first` to `last - 1`: (last - first, queries).

        With all queries, each row is filled up to the size of the pool.
        """
        assert 0 <= first < last <= protocol.episodes
        pixels, device = load_pixels(pool, protocol.preprocessing, self.workdir.cache), self.encoder.device
        text = text_classifier(self.method, pool, self.workdir) if self.method.uses_names else None
        guesses = []
        for numbers, episodes in self._batches(pool, protocol, first, last):
            seeds = [seed_of("finetune", protocol.seed, number) for number in numbers]
            support = to_device(torch.from_numpy(pixels[episodes.support]), device)
            names = text and text.of_classes(torch.from_numpy(pool.labels[episodes.support[..., 0]]))
            with seeded(seed_of("hook", seeds[0]), device), self.encoder.blame():
                label = self.tuned(support, seeds, flips=pool.flips, names=names, advance=advance)
                found = [
                    label(to_device(torch.from_numpy(pixels[query]), device)).argmax(dim=-1)
                    for query in np.array_split(
                        episodes.query, 1 + episodes.query.shape[1] // MOST_QUERIES, axis=1
                    )
                ]
            room = len(pool) - episodes.query.shape[1] if protocol.queries == ALL else 0
            guesses.append(functional.pad(torch.cat(found, dim=1), (0, room), value=-1))
        return torch.cat(guesses).cpu().numpy()

    def timed_run(
        self, pool: ImageSet, protocol: Protocol, first: int, last: int, advance: Callable[[int], object]
    ) -> Tuned:
        load_pixels(pool, protocol.preprocessing, self.workdir.cache)
        started = time.perf_counter()
        guesses = self.run(pool, protocol, first, last, advance)
        return Tuned(guesses, describe_environment(self.encoder.device), time.perf_counter() - started)

    def _batches(
        self, pool: ImageSet, protocol: Protocol, first: int, last: int
    ) -> Iterator[tuple[range, Episodes]]:
        """The episodes that are trained together, and their numbers."""
        drawn = episodes_of(pool, protocol.replace(episodes=max(last, 2)))
        if protocol.queries == ALL:
            for number, episode in islice(enumerate(drawn), first, last):
                yield range(number, number + 1), episode
            return
        episodes = Episodes.joined(drawn)
        together = self._episodes_together(episodes.support[0].size)
        for start in range(first, last, together):
            stop = min(start + together, last)
            yield range(start, stop), episodes[start:stop]

    def _episodes_together(self, supports: int) -> int:
        """A hook has one set of parameters, and may mix the images of a batch."""
        if self.encoder.hook or not self.options.shares_weights:
            return 1
        return max(1, self.images_a_pass // supports)

    def tuned(
        self,
        support: Tensor,
        seeds: Sequence[int],
        *,
        flips: bool,
        names: TextClassifier | None = None,
        advance: Callable[[int], object] = lambda images: None,
    ) -> Callable[[Tensor], Tensor]:
        """Train on (episodes, ways, shots, size, size, 3) supports, against `names` or a new linear classifier.

        Until the next call, what it returns takes (episodes, queries, size, size, 3) to (episodes, queries, ways).
        """
        trained = self.scope.restart(seeds)
        self._restore_hook()
        episodes, ways, shots, size = support.shape[:4]
        support = support.flatten(1, 2)
        labels = torch.arange(ways, device=support.device).repeat_interleave(shots)
        # A chunk has this many images of each episode.
        chunks = Chunks(max(1, self.images_a_pass // episodes))
        classifier = names or _Classifier(self._final_features(support, chunks).unflatten(1, (ways, shots)))
        own = list(classifier.parameters()) if isinstance(classifier, _Classifier) else []
        rate = DEFAULT_RATES[self.options.scope] if self.options.lr is None else self.options.lr
        optimiser = torch.optim.Adam(
            [
                {"params": trained, "lr": rate},
                {"params": [*own, *self._hook_parameters], "lr": self.options.head_lr},
            ],
            fused=True,
        )

        def backward(chunk: Tensor, answers: Tensor) -> Tensor:
            logits = classifier(self._features(chunk)).flatten(0, 1)
            # Each episode's mean loss, summed: no episode's gradient depends on the others.
            loss = functional.cross_entropy(logits, answers.repeat(episodes), reduction="sum") / len(labels)
            loss.backward()
            advance(len(logits))
            return loss.detach()

        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        total = torch.zeros((), device=support.device)
        self.encoder.train()
        for step in range(self.options.steps):
            self.encoder.set_progress(step / self.options.steps)
            views = [
                augment(images, size, generator, flips=flips, min_area=MIN_AREA)
                for images, generator in zip(support, generators, strict=True)
            ]
            total += sum(chunks.map(backward, torch.stack(views, dim=1), labels, before=optimiser.zero_grad))
            optimiser.step()
            self.scope.after_step()

        def label(query: Tensor) -> Tensor:
            logits = classifier(self._final_features(query, chunks)).detach()
            if not (total.isfinite() and logits.isfinite().all()):
                raise WorkError("fine-tuning gave a loss that is NaN or infinite. Lower finetune.lr.")
            return logits

        return label

    def _features(self, chunk: Tensor) -> Tensor:
        """(images, episodes, size, size, 3), as chunks are cut, to (episodes, images, dim)."""
        return self.scope.features(chunk.transpose(0, 1).flatten(0, 1)).unflatten(0, (-1, len(chunk)))

    @torch.no_grad()
    def _final_features(self, images: Tensor, chunks: Chunks) -> Tensor:
        """As at test time. images: (episodes, images, size, size, 3)"""
        self.encoder.eval()
        return torch.cat(chunks.map(self._features, images.transpose(0, 1)), dim=1)


class _Classifier(nn.Module):
    """For each episode, a linear layer that starts as the `prototype` head, with a softmax that is not saturated.

    support: (episodes, ways, shots, dim)
    """

    def __init__(self, support: Tensor) -> None:
        super().__init__()
        points = support.flatten(1, 2)
        self.centre = points.mean(dim=1, keepdim=True)
        squares = (points - self.centre).square().sum(dim=-1, keepdim=True)
        self.spread = squares.mean(dim=1, keepdim=True).sqrt().clamp_min(1e-6)
        prototypes = (support.mean(dim=2) - self.centre) / self.spread
        self.weight = nn.Parameter(prototypes)
        self.bias = nn.Parameter(-prototypes.square().sum(dim=-1)[:, None] / 2)

    def forward(self, features: Tensor) -> Tensor:
        """(episodes, images, dim) to (episodes, images, ways)"""
        scaled = (features - self.centre) / self.spread
        return 2 * SHARPNESS * torch.baddbmm(self.bias, scaled, self.weight.mT)
