from types import SimpleNamespace

import numpy as np
from PIL import Image
from scipy.special import expit

from cdfsl_bench.analysis.evidence import find_evidence


def test_it_recovers_what_each_cell_adds_to_the_log_odds():
    truth = np.random.default_rng(0).normal(0.02, 0.2, (7, 7))

    def shares(images):
        odds = ((images[:, ::2, ::2, 0] == 255) * truth).sum(axis=(1, 2)) + 2
        return expit(np.stack([-odds, odds], axis=1))

    fitted = SimpleNamespace(weights=SimpleNamespace(architecture=SimpleNamespace(mean=(0.5,) * 3)))
    evidence = find_evidence(
        SimpleNamespace(shares=shares, fitted=fitted), np.full((14, 14, 3), 255, np.uint8)
    )
    assert evidence.label == 1
    np.testing.assert_allclose(evidence.values, truth, atol=0.04)


def test_explain_finds_the_half_of_an_image_that_has_the_classs_colour(fit, cli, new, model_file, tmp_path):
    fit()
    pixels = np.array(Image.open(new / "plain" / "0.png"))
    pixels[:, 14:] = (124, 116, 104)
    Image.fromarray(pixels).save(tmp_path / "half.png")
    command = "explain", tmp_path / "half.png", "--classifier", model_file, "--out", tmp_path / "maps"
    assert cli(*command, "--arrays")[0] == 0
    evidence = np.load(tmp_path / "maps" / "half.png.evidence.npz")["evidence"]
    assert evidence[:, :4].mean() > 3 * abs(evidence[:, 5:].mean())
    assert Image.open(tmp_path / "maps" / "half.png.evidence.png").width > 400
    status, _, error = cli(*command, "--tau", "0=0")
    assert status == 2 and "Leave out --tau" in error
