import numpy as np
import pytest
import torch

from cdfsl_bench.classifier.linear import fit_head, logits_of
from cdfsl_bench.classifier.validation import Candidate, Validation
from cdfsl_bench.data import load_pixels, open_data
from cdfsl_bench.fewshot.episodes import draw_episodes, make_protocol
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.finetune import Tuner
from cdfsl_bench.fewshot.names import text_classifier
from cdfsl_bench.fewshot.scoring import EpisodeScorer, Named
from cdfsl_bench.fewshot.tally import finetuned_result
from cdfsl_bench.heads import HEADS
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.protocol import Sampling

CPU = torch.device("cpu")
LABELS = np.repeat(np.arange(8), 30)
WITH_NAMES = HEADS["lda"].with_options({"text_weight": 1})


def features_and_logits(seed=0):
    """The names know something of the class, and have a strong liking for some."""
    random = np.random.default_rng(seed)
    features = 0.4 * random.normal(size=(8, 40))[LABELS] + random.normal(size=(len(LABELS), 40))
    return features, 2 * np.eye(8)[LABELS] + random.normal(size=(len(LABELS), 8)) + 3 * random.normal(size=8)


def by_the_recipe(features, text, support, query, weight):
    ways, shots = support.shape
    images = np.concatenate([support.ravel(), query])
    own = HEADS["lda"](torch.tensor(features[support])[None], torch.tensor(features[images])[None])[0].numpy()
    text = text[images][:, LABELS[support[:, 0]]]
    text = text - text[: ways * shots].mean(axis=0)
    own, text = (each - each.mean(axis=1, keepdims=True) for each in (own, text))
    own, text = (each / each[: ways * shots].std() for each in (own, text))
    return (own + weight * 0.5 / shots**0.5 * text)[ways * shots :]


@pytest.mark.parametrize("asked", [1, 10**7])
@pytest.mark.parametrize(("shots", "weight"), [(1, 1), (4, 3), (12, 1)])
def test_names_join_lda_as_a_plain_loop_joins_them(shots, weight, asked):
    features, text = features_and_logits()
    episodes = draw_episodes(LABELS, Sampling(shots=shots, episodes=20))
    head, named = (
        HEADS["lda"].with_options({"text_weight": weight}),
        Named(torch.tensor(text).float(), LABELS),
    )
    found = EpisodeScorer(torch.tensor(features).float(), head, asked, named=named).guesses(episodes)
    pairs = zip(episodes.support, episodes.query, strict=True)
    np.testing.assert_array_equal(
        found, [by_the_recipe(features, text, *each, weight).argmax(axis=1) for each in pairs]
    )


def test_a_classifier_joins_them_as_an_episode_does():
    features, text = features_and_logits()
    support, both = np.arange(240).reshape(8, 30)[:, :3], np.hstack([features, text])
    fitted = fit_head(WITH_NAMES, both[support.ravel()], LABELS[support.ravel()], 8)
    found, expected = logits_of(fitted, both), by_the_recipe(features, text, support, np.arange(240), 1)
    np.testing.assert_allclose(found - found.mean(axis=1, keepdims=True), expected, atol=0.02, rtol=0.01)


def test_zero_shot_is_the_best_name_among_an_episodes_classes_and_chance_with_shuffled_names():
    features, _ = features_and_logits()
    episodes, accuracies = draw_episodes(LABELS, Sampling(episodes=200)), []
    for names in (np.arange(8), np.roll(np.arange(8), 1)):
        named = Named(
            torch.eye(8)[names][LABELS] + 0.1 * torch.rand(240, 8, generator=torch.manual_seed(0)), LABELS
        )
        accuracies.append(
            EpisodeScorer(torch.tensor(features), HEADS["zero-shot"], 1, named=named)(episodes).mean()
        )
    assert accuracies[0] == 1 and accuracies[1] < 0.2


def test_fit_keeps_right_names_and_drops_shuffled_ones():
    rows, kept = np.arange(240).reshape(8, 30)[:, :4].ravel(), []
    validation = Validation(LABELS[rows], np.arange(len(rows)), 8)
    for seed in range(10):
        features, text = (each[rows] for each in features_and_logits(seed))
        for names in (text, np.roll(text, 1, axis=1)):
            candidates = [
                Candidate(HEADS["lda"], features),
                Candidate(WITH_NAMES, np.hstack([features, names])),
            ]
            kept.append(validation.choose(candidates, list(map(validation.held_out, candidates)))[0])
    assert kept == [1, 0] * 10


def test_lora_against_the_names_starts_as_zero_shot_and_learns_its_supports(tiny_clip, animals, workdir):
    pool, build = open_data(Data(data=str(animals)), workdir), Builder(workdir, animals).build
    backbone = {"model": tiny_clip, "image_size": 16}
    recipe = {"scope": "lora", "classifier": "text", "rank": 8, "alpha": 4}
    protocol = make_protocol(pool, Sampling(ways=3, shots=3, queries="all", episodes=3), 16)

    untrained = Tuner(build(backbone | {"finetune": recipe | {"steps": 1, "lr": 0}}), workdir, CPU)
    chunks = [untrained.timed_run(pool, protocol, *ends, lambda images: None) for ends in ((0, 1), (1, 3))]
    found = finetuned_result(untrained.method, pool, protocol, chunks)
    expected = Evaluator(workdir, CPU).evaluate(build(backbone | {"head": "zero-shot"}), pool, protocol)
    assert (found.confusion, found.episodes_hash) == (expected.confusion, expected.episodes_hash)
    assert found.seconds > 0

    method = build(backbone | {"finetune": recipe | {"steps": 120, "lr": 0.01}})
    support = np.arange(len(pool)).reshape(5, -1)[:, :3]
    pixels = torch.tensor(load_pixels(pool, protocol.preprocessing, workdir.cache)[support])[None]
    label = Tuner(method, workdir, CPU).tuned(
        pixels, [0], flips=False, names=text_classifier(method, pool, workdir)
    )
    assert (label(pixels.flatten(1, 2))[0].argmax(dim=1).numpy() == pool.labels[support.ravel()]).mean() > 0.7
