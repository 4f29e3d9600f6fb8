"""A source-training job from start to checkpoint, resumable at every epoch."""

import math
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, load_pixels
from cdfsl_bench.data.pools import cap
from cdfsl_bench.encoder.augment import augment
from cdfsl_bench.records.base import seed_of
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.errors import InputError, WorkError
from cdfsl_bench.records.method import Method, Training
from cdfsl_bench.records.plugins import load_plugin
from cdfsl_bench.training.trainer import Trainer, cross_entropy, draw_abandonment
from cdfsl_bench.weights.checkpoint import Weights
from cdfsl_bench.weights.library import checkpoint_key, find_trained, initial_weights


def training_pool(source: ImageSet, images_per_class: int | None = None) -> ImageSet:
    """The source's `train` split, or all of it if it has none."""
    in_train = source.splits == "train"
    pool = source.subset(in_train) if in_train.any() else source
    if len(pool.classes) < 2:
        raise InputError(f"{source.name} has one class; source training needs at least two.")
    return pool.subset(cap(pool, images_per_class, seed=0))


def training_preprocessing(image_size: int) -> Preprocessing:
    """Uncropped, since each step takes its own crop."""
    return Preprocessing(size=int(1.15 * image_size), crop=False)


def count_steps(training: Training, pool: ImageSet) -> int:
    return training.epochs * math.ceil(len(pool) / training.batch_size)


def train(
    method: Method,
    pool: ImageSet,
    workdir: Workdir,
    device: torch.device,
    on_step: Callable[[int], object] = lambda steps_done: None,
) -> Path:
    """The method's checkpoint, trained now unless the work folder has it. It is always the last epoch's."""
    training, size = method.training, method.backbone.image_size
    assert training is not None and training.pool == pool.key
    if finished := find_trained(method, workdir):
        return finished
    name = f"{checkpoint_key(method)}.safetensors"
    pixels = load_pixels(pool, training_preprocessing(size), workdir.cache)
    labels = torch.tensor(pool.labels)
    initial = initial_weights(method.backbone, workdir)
    loss = load_plugin(training.loss) if training.loss else cross_entropy
    torch.manual_seed(seed_of("classifier", training.seed))
    trainer = Trainer(initial.build(size).to(device), len(pool.classes), training, method.precision, loss)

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
                adjustment = draw_abandonment(trainer.vit.depth, training.abandonment, draws)
            batch = torch.from_numpy(pixels[members.numpy()]).to(device, non_blocking=True)
            images = augment(batch, size, batches, flips=pool.flips)
            total += trainer.step(images, labels[members].to(device, non_blocking=True), adjustment)
            on_step(epoch * len(order) + step + 1)
        if not (total.isfinite() and all(each.isfinite().all() for each in trainer.vit.parameters())):
            raise WorkError(
                f"the training loss became NaN or infinite in epoch {epoch + 1}. Lower the learning rates."
            )
        if epoch + 1 < training.epochs:
            content = safetensors.torch.save(trainer.state() | {"epochs_done": torch.tensor(epoch + 1)})
            workdir.checkpoints.put_bytes("unfinished", name, content)

    trained = Weights(initial.architecture, dict(trainer.vit.net.state_dict()))
    path = workdir.checkpoints.put("trained", name, trained.save)
    workdir.checkpoints.drop("unfinished", name)
    return path
