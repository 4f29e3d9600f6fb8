"""A source-training job from start to checkpoint, resumable at every epoch.

The abandoned blocks have a random stream of their own, so jobs that differ only in p see the same batches and
crops. A damaged saved epoch starts the job again.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, load_pixels
from cdfsl_bench.encoder.augment import augment
from cdfsl_bench.encoder.feeding import feed, in_batches
from cdfsl_bench.encoder.hardware import to_device
from cdfsl_bench.records.base import seed_of
from cdfsl_bench.records.errors import DivergedError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.result import Epoch
from cdfsl_bench.records.seen import Seen, seen_in_weights
from cdfsl_bench.training.history import read_history, write_history
from cdfsl_bench.training.trainer import Trainer, draw_abandonment
from cdfsl_bench.weights.checkpoint import Weights
from cdfsl_bench.weights.library import initial_weights, trained_file


def train(
    method: Method,
    pool: ImageSet,
    seen: Seen,
    workdir: Workdir,
    device: torch.device,
    on_step: Callable[[int, int], object] = lambda steps_done, steps: None,
) -> Path:
    """The method's checkpoint, trained now unless the work folder has it. It is always the last epoch's.

    `seen` goes into the file: the pool, and whatever the initial weights have seen.
    """
    for _ in train_epochs(method, pool, seen, workdir, device, on_step):
        pass
    return trained_file(method, workdir)


def train_epochs(
    method: Method,
    pool: ImageSet,
    seen: Seen,
    workdir: Workdir,
    device: torch.device,
    on_step: Callable[[int, int], object],
    measure: Callable[[Weights], dict[str, float]] | None = None,
) -> Iterator[list[Epoch]]:
    """Yields the figures so far once each epoch is safe on disk, and at least once. `measure` gives accuracies."""
    training, size = method.training, method.backbone.image_size
    assert training is not None and training.pool == pool.key
    name = f"{method.weights_key}.safetensors"
    if finished := workdir.find_trained(method.weights_key):
        if not seen_in_weights(finished):
            workdir.checkpoints.put("trained", name, replace(Weights.load(finished), seen=seen).save)
        yield read_history(workdir, method.weights_key)
        return
    pixels = load_pixels(pool, method.backbone.training_preprocessing, workdir.cache)
    labels = torch.tensor(pool.labels)
    initial = initial_weights(method.backbone, workdir)
    encoder = initial.build(size, method.hook, training.seed).to(device)
    torch.manual_seed(seed_of("classifier", training.seed))
    trainer = Trainer(encoder, len(pool.classes), training, method.precision)

    epochs_done = 0
    if saved := workdir.checkpoints.find("unfinished", name):
        state = safetensors.torch.load_file(saved)
        epochs_done = int(state.pop("epochs_done"))
        trainer.restore(state)
    history = [each for each in read_history(workdir, method.weights_key) if each.epoch <= epochs_done]
    for epoch in range(epochs_done, training.epochs):
        started = time.perf_counter()
        # Each epoch's random state follows from its number, so a resumed job repeats an unbroken one.
        # Abandonment has its own stream, so that jobs which differ in p see the same batches.
        batches, draws = (
            torch.Generator().manual_seed(seed_of(use, training.seed, epoch)) for use in ("batches", "draws")
        )
        torch.manual_seed(seed_of("loss", training.seed, epoch))
        order = in_batches(torch.randperm(len(pool), generator=batches).numpy(), training.batch_size)
        total = torch.zeros((), device=device)
        for step, (members, batch) in enumerate(zip(order, feed(pixels, order, device), strict=True)):
            if step == 0 or training.draw == "step":
                adjustment = draw_abandonment(method.backbone.depth, training.abandonment, draws)
            images = augment(batch, size, batches, flips=pool.flips)
            done, steps = epoch * len(order) + step, training.count_steps(len(pool))
            encoder.set_progress(done / steps)
            total += trainer.step(images, to_device(labels[members], device), adjustment)
            on_step(done + 1, steps)
        if not (total.isfinite() and all(each.isfinite().all() for each in encoder.parameters())):
            raise DivergedError(
                f"the training loss became NaN or infinite in epoch {epoch + 1}. Lower the learning rates."
            )
        accuracy = measure(Weights.of(initial.architecture, encoder)) if measure else {}
        seconds = time.perf_counter() - started
        history = [
            *history,
            Epoch(epoch=epoch + 1, loss=float(total) / len(order), accuracy=accuracy, seconds=seconds),
        ]
        write_history(workdir, method.weights_key, history)
        if epoch + 1 < training.epochs:
            content = safetensors.torch.save(trainer.state() | {"epochs_done": torch.tensor(epoch + 1)})
            workdir.checkpoints.put_bytes("unfinished", name, content)
        else:
            workdir.checkpoints.put(
                "trained", name, replace(Weights.of(initial.architecture, encoder), seen=seen).save
            )
            workdir.checkpoints.drop("unfinished", name)
        yield history
