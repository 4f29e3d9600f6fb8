"""Where in an image the evidence for a classifier's label lies.

Cells of a grid are hidden at random, and a linear fit says what each adds to the label's log odds, as in LIME
(Ribeiro et al., 2016). It needs no gradient and no attention, so it serves any backbone, metric and head.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.special import logit

from cdfsl_bench.analysis.faithfulness import hide
from cdfsl_bench.analysis.pictures import Strip, Tile, sheet
from cdfsl_bench.classifier.labelling import Labeller

GRID = 7
# Each is one pass of the network. Half of them are the others' complements, which halves the noise.
MASKS = 192
RIDGE = 1.0


class Evidence(NamedTuple):
    label: int
    probability: float
    # (GRID, GRID): what showing each cell adds to the log odds.
    values: np.ndarray


def fill_of(labeller: Labeller) -> np.ndarray:
    """The colour that the network takes for nothing."""
    return np.rint(255 * np.array(labeller.fitted.weights.architecture.mean)).astype(np.uint8)


def find_evidence(labeller: Labeller, pixels: np.ndarray) -> Evidence:
    """pixels: (size, size, 3), as the classifier sees the image"""
    random = np.random.default_rng(0)
    half = random.random((MASKS // 2, GRID * GRID)) < random.uniform(0.15, 0.5, (MASKS // 2, 1))
    shown = np.concatenate([half, ~half])
    images = hide(pixels, shown.reshape(MASKS, GRID, GRID), fill_of(labeller))
    shares = labeller.shares(np.concatenate([pixels[None], images]))
    label = int(shares[0].argmax())
    odds = logit(shares[1:, label].clip(1e-9, 1 - 1e-9))
    design = shown - shown.mean(axis=0)
    values = np.linalg.solve(design.T @ design + RIDGE * np.eye(GRID * GRID), design.T @ odds)
    return Evidence(label, float(shares[0, label]), values.reshape(GRID, GRID))


def draw_evidence(labeller: Labeller, pixels: np.ndarray, evidence: Evidence) -> bytes:
    name = labeller.fitted.header.report.classes[evidence.label]
    panels = [
        Tile("as the classifier sees it"),
        Tile("evidence for the label", evidence.values.clip(min=0)),
        Tile(
            "red for, blue against",
            evidence.values,
            signed=True,
            note=f"±{abs(evidence.values).max():.2f} in log odds",
        ),
    ]
    return sheet([Strip("", Image.fromarray(pixels), panels)], f"{name}: {evidence.probability:.0%}")
