import pickle
import signal
import subprocess
import sys

import pytest
import torch

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import open_data
from cdfsl_bench.data.pools import training_pool
from cdfsl_bench.data.unseen import seen_by
from cdfsl_bench.fewshot.episodes import make_protocol
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError, WorkError
from cdfsl_bench.records.plugins import resolve_plugin
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.training.history import read_history
from cdfsl_bench.training.job import train
from cdfsl_bench.training.trainer import Trainer
from cdfsl_bench.weights.checkpoint import Weights
from tests.manual import example
from tests.stored import make_training

CPU = torch.device("cpu")
EPOCHS, STEPS_PER_EPOCH = 3, 3
WAITS_AT_STEP_EIGHT = """
import pickle, sys, torch
from cdfsl_bench.training.job import train

def on_step(steps, total):
    if steps == 8:
        print("waiting", flush=True)
        sys.stdin.read()

with open(sys.argv[1], "rb") as file:
    threads, *arguments = pickle.load(file)
torch.set_num_threads(threads)
train(*arguments, on_step)
"""


@pytest.fixture
def method_with(tiny_method, pool):
    def make(**options):
        usual = {
            "epochs": EPOCHS,
            "batch_size": 16,
            "backbone_lr": 1e-3,
            "abandonment": 0.5,
            "pool": pool.key,
        }
        return tiny_method.replace(training=make_training(source="digits", **usual | options))

    return make


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))

    def make(source, name="own_loss:loss"):
        module = name.partition(":")[0]
        sys.modules.pop(module, None)
        (tmp_path / f"{module}.py").write_text(source)
        return resolve_plugin(name, tmp_path)

    return make


def trained(method, pool, workdir, steps=None):
    steps = [] if steps is None else steps
    return Weights.load(
        train(method, pool, seen_by("training", pool), workdir, CPU, lambda step, total: steps.append(step))
    ).digest()


def interrupt(method, pool, workdir, at):
    def on_step(steps, total):
        if steps == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(method, pool, seen_by("training", pool), workdir, CPU, on_step)


def test_killed_and_resumed_training_gives_the_weights_of_an_unbroken_run(
    method_with, pool, workdir, tmp_path
):
    method, job = method_with(), tmp_path / "job.pickle"
    job.write_bytes(
        pickle.dumps((torch.get_num_threads(), method, pool, seen_by("training", pool), workdir, CPU))
    )
    command = [sys.executable, "-c", WAITS_AT_STEP_EIGHT, job]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        said = child.stdout.readline()
        child.kill()
    assert (said, child.returncode) == ("waiting\n", -signal.SIGKILL)
    steps = []
    assert trained(method, pool, workdir, steps) == trained(method, pool, Workdir(tmp_path / "unbroken"))
    assert steps == [7, 8, 9]
    assert {entry.kind for entry in workdir.checkpoints.entries()} == {"curves", "trained"}
    assert [each.epoch for each in read_history(workdir, method.weights_key)] == [1, 2, 3]


def test_resuming_repeats_a_random_loss_in_bf16(method_with, plugin, pool, workdir, tmp_path):
    source = "import torch\nloss = lambda net, head, images, _: (head(net(images)) - torch.rand(10)).square().mean()"
    method = method_with(loss=plugin(source), draw="epoch").replace(precision="bf16")
    interrupt(method, pool, workdir, at=5)
    assert trained(method, pool, workdir) == trained(method, pool, Workdir(tmp_path / "unbroken"))


def test_a_damaged_saved_epoch_restarts_the_job(method_with, pool, workdir, tmp_path):
    method, steps = method_with(), []
    interrupt(method, pool, workdir, at=5)
    [saved] = [entry for entry in workdir.checkpoints.entries() if entry.kind == "unfinished"]
    saved.path.write_bytes(saved.path.read_bytes()[:1000])
    assert trained(method, pool, workdir, steps) == trained(method, pool, Workdir(tmp_path / "unbroken"))
    assert steps[0] == 1


def test_a_finished_job_is_not_trained_again(method_with, pool, workdir):
    steps = []
    assert trained(method_with(), pool, workdir) == trained(method_with(), pool, workdir, steps)
    assert not steps


def test_each_training_setting_changes_the_features(method_with, tiny_method, pool, workdir):
    changes = [
        {},
        {"abandonment": 0},
        {"abandonment": 1},
        {"draw": "epoch"},
        {"seed": 1},
        {"weight_decay": 1},
    ]
    methods = [method_with(**change) for change in changes]
    for method in methods:
        train(method, pool, seen_by("training", pool), workdir, CPU)
    evaluator = Evaluator(workdir, CPU)
    features = [evaluator.features(method, pool).flatten() for method in (tiny_method, *methods)]
    assert torch.pdist(torch.stack(features)).min() > 0.01


def test_a_draw_lasts_a_step_or_an_epoch_and_leaves_the_batches_alone(
    method_with, pool, workdir, monkeypatch
):
    draws, batches = [], []

    def step(_, images, labels, adjustment):
        draws.append(adjustment.key)
        batches.append(images.sum().item())
        return torch.zeros(())

    monkeypatch.setattr(Trainer, "step", step)
    for options in ({"draw": "step"}, {"draw": "epoch"}, {"abandonment": 0}):
        train(method_with(**options), pool, seen_by("training", pool), workdir, CPU)
    kinds = [len(set(draws[first : first + STEPS_PER_EPOCH])) for first in range(0, 18, STEPS_PER_EPOCH)]
    assert min(kinds[:EPOCHS]) > 1
    assert kinds[EPOCHS:] == [1] * EPOCHS
    assert batches[:9] == batches[9:18] == batches[18:]


def test_training_teaches_the_source(method_with, tiny_method, workdir):
    digits = open_data(Data(data="digits"), workdir)
    pool = training_pool(digits, 30)
    method = method_with(
        pool=pool.key, abandonment=0, epochs=6, batch_size=32, backbone_lr=3e-3, head_lr=1e-2
    )
    train(method, pool, seen_by("training", pool), workdir, CPU)
    evaluator = Evaluator(workdir, CPU)
    before, after = (
        evaluator.evaluate(
            each, digits, make_protocol(digits, Sampling(episodes=200), 16)
        ).scores.episodes.mean()
        for each in (tiny_method, method)
    )
    assert after > before + 3


@pytest.mark.parametrize("value", ["float('nan')", "float('inf')"])
def test_a_loss_that_is_no_number_fails_and_saves_nothing(method_with, plugin, pool, workdir, value):
    method = method_with(loss=plugin(f"loss = lambda net, head, images, _: net(images).sum() * {value}"))
    with pytest.raises(WorkError, match="NaN or infinite in epoch 1"):
        train(method, pool, seen_by("training", pool), workdir, CPU)
    assert not workdir.checkpoints.entries()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_example_loss_trains_other_weights(method_with, plugin, pool, workdir, precision):
    source, name = example("losses.py"), "losses:contrastive"
    own, default = (
        method_with(loss=loss).replace(precision=precision) for loss in (plugin(source, name), None)
    )
    assert trained(own, pool, workdir) != trained(default, pool, workdir)


def test_held_out_classes_are_never_trained_on(workdir):
    glyphs = open_data(Data(data="glyphs"), workdir)
    pool = training_pool(glyphs, 3)
    assert set(pool.splits) == {"train"}
    assert pool.counts.tolist() == [3] * 24
    with pytest.raises(InputError, match="at least two"):
        training_pool(pool.subset(pool.labels == 0))
