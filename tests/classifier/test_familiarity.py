import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize

from cdfsl_bench.classifier.familiarity import RIDGE, _held_out_leverage, fit_familiarity


def views(count, seed, shift=0.0):
    """Two views that vary along six directions of 40. `shift` moves the first along another."""
    random, mixing = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(2, 7, 40))
    causes = random.normal(size=(2, count, 7))
    causes[:, :, 6] = [[shift], [0]]
    return list(torch.tensor(3 + causes @ mixing + 0.3 * random.normal(size=(2, count, 40))).float())


def test_held_out_leverage_is_that_of_fitting_again_without_the_group():
    points, groups = (
        normalize(views(30, 1)[0]).double().numpy(),
        np.array([7] * 5 + [2, 9] * 3 + [*range(10, 29)]),
    )
    points -= points.mean(axis=0)
    size = np.square(points).sum(axis=1).mean()
    # A constant channel stands for the centre.
    padded = np.c_[points, np.full(30, size**0.5)]
    expected = [
        point @ np.linalg.solve(others.T @ others + RIDGE * size * np.eye(41), point) - 1 / 30
        for point, others in zip(padded, (padded[groups != group] for group in groups), strict=True)
    ]
    whitener = fit_familiarity(views(30, 1), groups).whiteners[0].double()
    np.testing.assert_allclose(
        _held_out_leverage(torch.tensor(points) @ whitener, groups), expected, rtol=1e-3
    )


@pytest.mark.parametrize("count", [6, 80])
def test_few_images_of_the_same_kind_are_marked(count):
    fits = (fit_familiarity(views(count, seed), np.arange(count)) for seed in range(1, 21))
    assert np.mean([each.unfamiliar(views(200, 99)).numpy() for each in fits]) < 0.07


def test_a_change_in_one_view_is_enough():
    assert (
        fit_familiarity(views(80, 1), np.arange(80)).unfamiliar(views(200, 2, shift=3)).numpy().mean() > 0.95
    )


def test_copies_do_not_make_new_images_unfamiliar():
    tripled, groups = [view.repeat(3, 1) for view in views(30, 1)], np.tile(np.arange(30), 3)
    assert fit_familiarity(tripled, groups).unfamiliar(views(200, 2)).numpy().mean() < 0.1


def test_a_picture_of_no_class_is_marked_in_every_format(fit, cli, new, model_file, tmp_path):
    fit()
    stripes = np.kron(np.arange(4) % 2, np.full((16, 4), 255)).astype(np.uint8)
    Image.fromarray(stripes).save(tmp_path / "stripes.png")
    for form in ("csv", "table"):
        heading, strange, *usual = cli(
            "predict", model_file, tmp_path / "stripes.png", new, "--format", form
        )[1].splitlines()
        assert heading.endswith("unfamiliar") and strange.endswith("true")
        assert sum(line.endswith("false") for line in usual) >= 27
