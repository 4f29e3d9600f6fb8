"""Cheap descriptions of a picture. Each keeps it near its versions under other changes."""

import numpy as np
from PIL import Image

DESCRIPTIONS, GREY_LAYOUT = 4, 2
_SIDE = 32
_RADII, _ANGLES = np.arange(1, 13)[:, None], np.linspace(0, 2 * np.pi, 32, endpoint=False)
# Points on rings round the centre. They stay clear of the corners, which a turn fills with black.
_ROWS, _COLUMNS = ((_SIDE / 2 + _RADII * wave(_ANGLES)).astype(int) for wave in (np.sin, np.cos))
_CENTRE_RINGS = 8


def thumbnail(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))


def describe(thumbnails: np.ndarray) -> list[np.ndarray]:
    """(images, side, side, 3) to (images, dim): for shifts and for turns, and then each blind to colour and light."""
    count, values = len(thumbnails), thumbnails.astype(np.float32)
    layout = values.reshape(count, 8, _SIDE // 8, 8, _SIDE // 8, 3).mean(axis=(2, 4))
    rings = values[:, _ROWS, _COLUMNS]  # (images, radii, angles, 3)
    centre = rings[:, :_CENTRE_RINGS].reshape(count, -1, 3)
    colours = np.quantile(centre, np.linspace(0.1, 0.9, 5), axis=1).transpose(1, 0, 2)
    tints = colours - colours.mean(axis=2, keepdims=True)
    # A turn only shifts the phases of a ring's waves.
    waves = np.fft.rfft(_even_greys(rings), axis=2)[..., :6]
    shape = np.concatenate([waves[..., :1].real, 2 * np.abs(waves[..., 1:])], axis=2)
    return [each.reshape(count, -1) for each in (layout, colours + 2 * tints, _even_greys(layout), shape)]


def _even_greys(values: np.ndarray) -> np.ndarray:
    greys = values.mean(axis=3)
    return (greys - greys.mean(axis=(1, 2), keepdims=True)) / (greys.std(axis=(1, 2), keepdims=True) + 1)
