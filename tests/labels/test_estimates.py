import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from cdfsl_bench import Classifier, InputError
from cdfsl_bench.classifier.strays import find_strays
from cdfsl_bench.labels.estimates import estimate_counts, running_accuracy
from tests.labels.conftest import SIZES

NOTHING = np.zeros(0, int)


def test_accuracy_rests_on_the_later_predictions_and_has_wilsons_lower_end():
    found = running_accuracy([False] * 40 + [True] * 30 + [False] * 10)
    assert (found.percent, found.images) == (75, 40) and running_accuracy([]) is None
    wilson = stats.binomtest(30, 40).proportion_ci(method="wilson")
    assert found.low == pytest.approx(100 * wilson.low, abs=0.01) and found.high > 100 * wilson.high


def test_counts_hold_the_truth_where_plain_predictions_are_far_out():
    random, shares = np.random.default_rng(0), np.array([0.55, 0.3, 0.1, 0.03, 0.02])
    held, errors = [], []
    for _ in range(100):
        truth = random.choice(5, 2000, p=shares)
        guesses = np.where(random.random(2000) < 0.75, truth, random.integers(4, size=2000))
        counts = estimate_counts("abcde", truth[:150], guesses[150:], truth[:150], guesses[:150])
        assert sum(each.count for each in counts) == 2000
        for each, true in zip(counts, np.bincount(truth), strict=True):
            held.append(each.low <= true <= each.high)
            errors.append((abs(each.count - true), abs(each.predicted - true)))
    corrected, plain = np.mean(errors, axis=0)
    assert np.reshape(held, (-1, 5)).mean(axis=0).min() >= 0.88 and corrected < plain / 2


def test_a_pool_that_is_all_labelled_is_counted_exactly_and_without_checks_there_is_no_interval():
    [first, _] = estimate_counts("ab", np.array([0, 0, 1]), NOTHING, NOTHING, NOTHING)
    assert (first.low, first.count, first.high) == (2, 2, 2)
    [first, _] = estimate_counts("ab", NOTHING, np.array([0, 0, 1]), NOTHING, NOTHING)
    assert (first.low, first.count, first.high) == (None, 2, None)


def test_images_of_a_class_without_labels_lie_far_from_every_label():
    generator, labels = torch.Generator().manual_seed(0), np.tile(np.arange(4), 100)
    points = torch.nn.functional.normalize(
        torch.eye(4, 30)[labels] + 0.1 * torch.randn(400, 30, generator=generator)
    )
    known = np.flatnonzero(labels < 3)[:45]
    far = find_strays(points[known], labels[known], known, points[100:]).numpy()
    assert far[labels[100:] == 3].all() and far[labels[100:] < 3].mean() < 0.2
    assert find_strays(points[:3], labels[:3], np.arange(3), points) is None


def write_table(name, truth, files, extra=""):
    rows = "".join(f"photos/{file},{truth[file]}{extra}\n" for file in files)
    Path(name).write_text(f"file,label{',drawn' if extra else ''}\n{rows}")


def first_of(truth, counts):
    return [
        file
        for label, count in counts.items()
        for file in [each for each in truth if truth[each] == label][:count]
    ]


def test_count_finds_a_class_that_the_classifier_lacks(truth, flags, cli):
    taught = first_of(truth, {"red": 3, "green": 3})
    write_table("taught.csv", truth, taught)
    write_table("checked.csv", truth, list(truth)[:45])
    assert cli("fit", "taught.csv", "--out", "two.safetensors", *flags)[0] == 0
    found = json.loads(
        cli("count", "two.safetensors", "photos", "--checked", "checked.csv", "--format", "json")[1]
    )
    assert (
        found["checked"] == len(set(list(truth)[:45]) - set(taught))
        and "correct nothing" in found["notes"][-1]
    )
    assert all(each["low"] <= SIZES[each["label"]] <= each["high"] for each in found["classes"])
    assert {each["label"] for each in found["classes"]} == set(SIZES) and "plain predictions" in cli(
        "count", "two.safetensors", "photos"
    )[2]
    status, _, error = cli("count", "two.safetensors", "photos", "--checked", "taught.csv")
    assert status == 2 and "cannot stand for the others" in error


def test_drawn_images_that_a_classifier_has_learned_are_guessed_without_their_labels(truth, small, workdir):
    """Their labels mean nothing, so it knows them by heart and no other."""
    random = np.random.default_rng(0)
    truth = {file: "ab"[int(random.random() < 0.5)] for file in truth}
    write_table("drawn.csv", truth, list(truth)[:30], ",at random")
    head = {"use": "lda", "shrinkage": 0.001}
    classifier = Classifier.fit("drawn.csv", head=head, features="multi-block", workdir=workdir.root, **small)
    learned = classifier.predict([f"photos/{file}" for file in list(truth)[:30]])
    assert all(each.label == truth[Path(each.image).name] for each in learned)
    found = classifier.count("photos", checked="drawn.csv", workdir=workdir.root)
    assert found.checked == 30 and all(each.high - each.low > 18 for each in found.classes)


def test_fit_takes_a_class_with_one_label_and_says_that_its_accuracy_does_not_cover_it(
    truth, flags, cli, small, workdir
):
    write_table("some.csv", truth, first_of(truth, {"red": 4, "green": 4, "blue": 1}))
    status, printed, _ = cli("fit", "some.csv", "--unlabelled", "photos", "--out", "some.safetensors", *flags)
    assert (
        status == 0
        and 'does not cover "blue"' in printed
        and "8 in 2 classes" in printed
        and "far from every label" in printed
    )
    assert Counter(each.label for each in Classifier.load("some.safetensors").predict("photos"))["blue"] >= 8
    write_table("ones.csv", truth, first_of(truth, dict.fromkeys(SIZES, 1)))
    status, printed, _ = cli("fit", "ones.csv", "--unlabelled", "photos", "--out", "some.safetensors", *flags)
    assert status == 0 and "unknown, since no class has a second image" in printed
    predictions = Classifier.load("some.safetensors").predict("photos")
    assert np.mean([each.label == truth[Path(each.image).name] for each in predictions]) > 0.8
    with pytest.raises(InputError, match="nested cross-validation needs 3"):
        Classifier.fit("some.csv", search=True, workdir=workdir.root, **small)
