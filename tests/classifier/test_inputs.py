"""What `predict` takes, and how it decodes it."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from cdfsl_bench import InputError
from cdfsl_bench.classifier import inputs
from cdfsl_bench.data.decode import Reducing, to_pixels
from cdfsl_bench.records.data import Preprocessing

NOISE = np.random.default_rng(0).integers(256, size=(20, 24, 4), dtype=np.uint8)


def shares(predictions):
    return np.array([list(each.probabilities.values()) for each in predictions])


def encoded(array, kind="PNG", **options):
    content = io.BytesIO()
    Image.fromarray(array).save(content, kind, **options)
    return content.getvalue()


def test_an_image_in_memory_is_labelled_as_its_file_is(classifier, tmp_path):
    for array in (NOISE[..., :3], NOISE, NOISE[..., 0], NOISE[..., 0].astype(np.uint16) * 16):
        content, path = encoded(array), tmp_path / "image.png"
        path.write_bytes(content)
        forms = [content, bytearray(content), Image.open(path), array]
        together = classifier.predict([path, *forms])
        assert [each.image for each in together] == [str(path), *(f"<image {n}>" for n in (1, 2, 3, 4))]
        found = shares(together + [each for form in forms for each in classifier.predict(form)])
        np.testing.assert_allclose(found, found[[0] * 9], atol=1e-4)


def test_a_pillow_image_is_set_upright_and_left_as_it_was(classifier):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = Image.open(io.BytesIO(encoded(np.rot90(NOISE[..., :3]), exif=exif)))
    np.testing.assert_allclose(*shares(classifier.predict([sideways, NOISE[..., :3]])), atol=1e-4)
    assert sideways.size == (20, 24)


def test_a_batch_a_reused_buffer_and_an_array_of_paths_are_many_images(classifier, new):
    paths = sorted(new.rglob("0.png"))
    batch, buffer = np.stack([Image.open(path) for path in paths]), np.zeros((20, 24, 3), np.uint8)
    frames = (np.positive(frame, out=buffer) for frame in batch)
    for images in (batch, frames, np.array(paths), np.array(list(map(str, paths)))):
        np.testing.assert_array_equal(shares(classifier.predict(images)), shares(classifier.predict(paths)))
    assert classifier.predict([]) == []


def test_what_is_no_image_is_refused_with_the_way_out(classifier):
    for given, message in [
        (NOISE / 255, "float64; give uint8"),
        (NOISE.transpose(2, 0, 1), r"shape \(4, 20, 24\); give \(height, width\)"),
        (NOISE[:0], "shape"),
        (b"text", "not a JPEG"),
        (Image.open(io.BytesIO(encoded(NOISE)[:500])), "cut short"),
        (Image.new("F", (4, 4)), "floating-point"),
        (torch.tensor(NOISE), "type Tensor. Give a path"),
        (io.BytesIO(encoded(NOISE)), "type BytesIO"),
        (None, "type NoneType"),
    ]:
        with pytest.raises(InputError, match=message):
            classifier.predict(given)
    with pytest.warns(UserWarning, match="<image 0>"):
        assert [each.image for each in classifier.predict([b"", NOISE], skip_damaged=True)] == ["<image 1>"]


def test_each_file_is_decoded_once_while_there_is_room(classifier, new, monkeypatch):
    decodings = []
    monkeypatch.setattr(inputs, "to_pixels", lambda *given: decodings.append(1) or to_pixels(*given))
    roomy = classifier.predict(new)
    assert len(decodings) == 30
    monkeypatch.setattr(inputs, "SPOOL_BYTES", 20 * 16 * 16 * 3)
    assert classifier.predict(new) == roomy and len(decodings) == 30 + 30 + 10


def test_only_a_new_classifier_decodes_a_large_jpeg_at_reduced_size():
    content = encoded(np.asarray(Image.fromarray(NOISE[..., :3]).resize((640, 480))), "JPEG")
    whole = np.asarray(Image.open(io.BytesIO(content)).resize((32, 32), Image.BILINEAR))
    protocol, released = Preprocessing(size=32, crop=False), Reducing(size=32, crop=False)
    for preprocessing in (protocol, released):
        np.testing.assert_array_equal(to_pixels(content, None, preprocessing), whole)
    reducing = released.replace(reduce=True)
    assert 0 < np.abs(to_pixels(content, None, reducing) - whole.astype(int)).mean() < 2
    assert protocol.key == released.key != reducing.key
