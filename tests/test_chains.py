"""However a method is made and passed on, no figure that is reported as held out beats chance on meaningless labels."""

import json
import random
import shutil

import numpy as np
import pytest

from cdfsl_bench import Classifier, evaluate, run_sweep
from cdfsl_bench.data.unseen import Matcher
from tests.meaningless import CHANCE, save_again, write_classes
from tests.sweep.running import write_sweep

PROTOCOL = {"shots": 3, "queries": 3, "episodes": 300}
TRAINING = {"epochs": 150, "batch_size": 70, "backbone_lr": 3e-3, "head_lr": 1e-2}
# A chain reports some forty figures, so each 95% interval is widened to about 99.9%.
WIDENING = 1.7


class Chain:
    """One method, which each step changes or moves. Every figure on the way is checked."""

    def __init__(self, folder, cli, model, seed):
        self.folder, self.cli, self.model, self.random = folder, cli, model, random.Random(seed)
        self.pictures = write_classes(folder / "pictures", seed, 20)
        self.work, self.checkpoint, self.sweep, self.row = folder / "work", None, None, None
        self.figures, self.names = [], (folder / f"step{number}" for number in range(1000))

    def some_images(self, old=16, new=16):
        """Some of the pictures, as they are or saved again, among new ones."""
        place, first = next(self.names), self.random.randrange(21 - old)
        for file in self.pictures.glob("*/*.png"):
            if first <= int(file.stem) < first + old:
                (place / file.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copy(file, place / file.parent.name)
        if self.random.random() < 0.5:
            place = save_again(place, next(self.names))
        return write_classes(place, self.random.randrange(100, 10**9), new, first=100)

    def train(self):
        out = next(self.names).with_suffix(".safetensors")
        flags = [word for name, value in TRAINING.items() for word in (f"--{name.replace('_', '-')}", value)]
        start = ["--checkpoint", self.checkpoint] if self.checkpoint else ["--model", self.model]
        self.command(
            "train", self.some_images(old=12, new=0), *start, "--image-size", 16, *flags, "--out", out
        )
        self.checkpoint, self.row = out, None

    def search(self):
        backbone = {
            "model": self.model,
            "checkpoint": self.checkpoint and str(self.checkpoint),
            "image_size": 16,
        }
        search = {"trials": 8, "episodes": 100, "space": {"tau": {"low": 0, "high": 3}}}
        sections = {
            "name": next(self.names).name,
            "backbone": backbone,
            "protocol": PROTOCOL,
            "search": search,
        }
        self.run(write_sweep(self.folder, self.model, targets=[str(self.some_images())], **sections))
        self.sweep, self.row = sections["name"], f"{sections['name']}:tuned"

    def metric(self):
        self.row = f"{self.sweep}:{self.random.choice(['tuned+metric', 'learned-metric'])}"

    def send(self):
        file = next(self.names).with_suffix(".zip")
        sweeps = dict.fromkeys([self.sweep, (self.row or self.sweep).partition(":")[0]])
        receiver = next(self.names)
        for name in sweeps:
            self.command("export", name, file, "--checkpoints")
            assert self.cli("import", file, "--workdir", receiver)[0] == 0
        self.work = receiver

    def winner(self):
        out = next(self.names)
        self.command("results", self.sweep, "--winner", out)
        [file] = out.glob("*.yaml")
        self.run(file, targets=[self.some_images()], settings=["protocol.pool=all"])
        self.row = f"{file.stem}:winner"

    def fit(self):
        file = next(self.names).with_suffix(".safetensors")
        classifier = Classifier.fit(self.some_images(), workdir=self.work, **self.method())
        classifier.save(file)
        for report in (classifier.report, Classifier.load(file).score(self.some_images(), workdir=self.work)):
            self.figures.append((report.accuracy, report.accuracy - report.interval[0]))

    def evaluate(self):
        self.record(evaluate(self.some_images(), workdir=self.work, quiet=True, **PROTOCOL, **self.method()))

    def method(self):
        if self.row:
            return {"from_sweep": self.row}
        return {"model": self.model, "checkpoint": self.checkpoint, "image_size": 16}

    def run(self, file, **options):
        for record in run_sweep(file, workdir=self.work, quiet=True, **options):
            self.record(record)

    def record(self, record):
        assert record["selection"] != "not-held-out", json.dumps(record)
        self.figures.append((record["accuracy"], record["ci_data"] or 3 * record["ci_episodes"]))

    def command(self, *words):
        status, _, err = self.cli(*words, "--workdir", self.work)
        assert status == 0, err

    def too_high(self):
        return [figure for figure in self.figures if figure[0] - WIDENING * figure[1] > CHANCE]


def orders(seed):
    """Every step once, in any order in which a search comes before the steps that need one."""
    steps, shuffler = ["train", "search", "metric", "send", "winner", "fit"], random.Random(seed)
    while True:
        shuffler.shuffle(steps)
        if all(steps.index("search") < steps.index(step) for step in ("metric", "send", "winner")):
            return steps


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 8))])
def test_no_chain_of_steps_beats_chance(cli, tiny_model, tmp_path, seed):
    chain = Chain(tmp_path, cli, tiny_model, seed)
    for step in [*orders(seed), "fit"]:
        getattr(chain, step)()
        chain.evaluate()
        assert not chain.too_high(), step
    assert len(chain.figures) > 20


@pytest.mark.parametrize(
    "steps", [["train"], pytest.param(["search", "metric"], marks=pytest.mark.long)], ids=" ".join
)
def test_a_chain_that_forgets_what_it_saw_does_beat_chance(cli, tiny_model, tmp_path, monkeypatch, steps):
    chain = Chain(tmp_path, cli, tiny_model, 0)
    seen = write_classes(tmp_path / "seen", 0, 14)
    chain.some_images = lambda **sizes: seen
    for step in steps:
        getattr(chain, step)()
    assert not chain.too_high()
    monkeypatch.setattr(Matcher, "_met", lambda self, pool, seen, use: np.zeros(len(pool), bool))
    chain.figures.clear()
    chain.evaluate()
    chain.fit()
    assert chain.too_high()
