import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import cdfsl_bench
from cdfsl_bench.classifier import bank
from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.labels.picks import pick_images
from tests.labels.conftest import save_loose


@pytest.mark.parametrize("labelled", [0, 5])
def test_picks_are_those_of_a_plain_greedy_loop(labelled):
    generator = torch.Generator().manual_seed(0)
    points = torch.nn.functional.normalize(torch.randn(60, 4, generator=generator))
    doubt = torch.rand(60, generator=generator) if labelled else None
    weights = (doubt.argsort().argsort() + 1.0) ** 2 if labelled else torch.ones(60)
    kernel, expected = (-(torch.cdist(points, points) ** 2)).exp(), list(range(labelled))
    for _ in range(8):
        expected.append(max(range(60), key=lambda each: kernel[[*expected, each]].amax(dim=0) @ weights))
    found = pick_images(points, 8, np.arange(60), np.arange(60) >= labelled, points[:labelled], doubt)
    assert found == expected[labelled:]


def test_the_first_picks_find_every_class_and_copies_count_once(truth, small, workdir):
    first = cdfsl_bench.pick("photos", 4, workdir=workdir.root, quiet=True, **small)
    assert {truth[Path(each).name] for each in first} == {"red", "green", "blue"}
    for name in truth:
        shutil.copy(f"photos/{name}", f"photos/copy-of-{name}")
    every = cdfsl_bench.pick("photos", 200, workdir=workdir.root, quiet=True, **small)
    assert sorted(Path(each).name.removeprefix("copy-of-") for each in every) == sorted(truth)


def test_a_table_of_picks_is_filled_in_picked_from_again_and_fitted(truth, flags, cli):
    rows = list(csv.reader(cli("pick", "photos", "--count", 30, "--format", "csv", *flags)[1].splitlines()))
    for row in rows[1:9]:
        row[1] = truth[Path(row[0]).name]
    Path("mine.csv").write_text("\n".join(map(",".join, rows)))
    later = cli("pick", "photos", "--count", 82, "--labelled", "mine.csv", *flags)[1].split()
    assert len(later) == 82 and not {row[0] for row in rows[1:9]} & set(later)
    status, printed, error = cli("fit", "mine.csv", "--out", "mine.safetensors", "--json", *flags)
    assert status == 0 and json.loads(printed)["unlabelled"]["images"] == 22, error


def test_a_pass_that_was_stopped_goes_on_and_new_images_cost_only_their_own(
    truth, small, workdir, monkeypatch
):
    passed, pooled = [], Extractor.pooled

    def stopping(extractor, pixels, *others):
        if passed == [32, 32]:
            passed.append(0)
            raise KeyboardInterrupt
        passed.append(len(pixels))
        return pooled(extractor, pixels, *others)

    monkeypatch.setattr(bank, "IMAGES_AT_ONCE", 32)
    monkeypatch.setattr(Extractor, "pooled", stopping)
    options = small | {"workdir": workdir.root}
    with pytest.raises(KeyboardInterrupt):
        cdfsl_bench.pick("photos", **options)
    cdfsl_bench.pick("photos", **options)
    save_loose(Path("photos"), {"red": 3}, seed=1)
    cdfsl_bench.pick("photos", **options)
    Path("few.csv").write_text(
        "file,label\n" + "".join(f"photos/{name},{truth[name]}\n" for name in list(truth)[:12])
    )
    cdfsl_bench.Classifier.fit("few.csv", unlabelled="photos", **options)
    assert passed == [32, 32, 0, 26, 3]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["pick", "photos", "--count", 0], "from 1 to 1,000"),
        (["pick", "photos", "--head", "tim"], "--head has no part"),
        (["label", "photos", "--labels", "labels.xlsx", "--port", 0], "a .csv file"),
        (["label", "digits", "--port", 0], "needs a folder"),
    ],
)
def test_mistakes_are_named(truth, flags, cli, words, message):
    status, _, error = cli(*words, *flags)
    assert status == 2 and message in error
