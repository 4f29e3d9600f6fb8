"""A source-training job from start to checkpoint, resumable at every epoch."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, load_pixels
from cdfsl_bench.encoder.augment import augment
from cdfsl_bench.encoder.hardware import to_device
from cdfsl_bench.records.base import seed_of
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.seen import Seen, seen_in_weights
from cdfsl_bench.training.trainer import Trainer, draw_abandonment
from cdfsl_bench.weights.checkpoint import Weights
from cdfsl_bench.weights.library import initial_weights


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
    training, size = method.training, method.backbone.image_size
    assert training is not None and training.pool == pool.key
    name = f"{method.weights_key}.safetensors"
    if finished := workdir.find_trained(method.weights_key):
        if seen_in_weights(finished):
            return finished
        return workdir.checkpoints.put("trained", name, replace(Weights.load(finished), seen=seen).save)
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
    for epoch in range(epochs_done, training.epochs):
        # Each epoch's random state follows from its number, so a resumed job repeats an unbroken one.
        # Abandonment has its own stream, so that jobs which differ in p see the same batches.
        batches, draws = (
            torch.Generator().manual_seed(seed_of(use, training.seed, epoch)) for use in ("batches", "draws")
        )
        torch.manual_seed(seed_of("loss", training.seed, epoch))
        order = torch.randperm(len(pool), generator=batches).split(training.batch_size)
        total = torch.zeros((), device=device)
        for step, members in enumerate(order):
            if step == 0 or training.draw == "step":
                adjustment = draw_abandonment(method.backbone.depth, training.abandonment, draws)
            batch = to_device(torch.from_numpy(pixels[members.numpy()]), device)
            images = augment(batch, size, batches, flips=pool.flips)
            total += trainer.step(images, to_device(labels[members], device), adjustment)
            on_step(epoch * len(order) + step + 1, training.count_steps(len(pool)))
        if not (total.isfinite() and all(each.isfinite().all() for each in encoder.parameters())):
            raise WorkError(
                f"the training loss became NaN or infinite in epoch {epoch + 1}. Lower the learning rates."
            )
        if epoch + 1 < training.epochs:
            content = safetensors.torch.save(trainer.state() | {"epochs_done": torch.tensor(epoch + 1)})
            workdir.checkpoints.put_bytes("unfinished", name, content)

    trained = replace(Weights.of(initial.architecture, encoder), seen=seen)
    path = workdir.checkpoints.put("trained", name, trained.save)
    workdir.checkpoints.drop("unfinished", name)
    return path
