"""Copies by content: signatures, the search among them, and the groups that they make."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from cdfsl_bench.data import groups
from cdfsl_bench.data.decode import examine
from cdfsl_bench.data.likeness import ALIKE, LARGEST_LOOSE_GROUP, has_copy, join_copies
from cdfsl_bench.data.opening import survey
from cdfsl_bench.data.signature import SIGNATURE_BYTES
from cdfsl_bench.data.summary import summarise
from cdfsl_bench.records.data import Data
from tests.data.samples import encoded, groups_of, opened, scene, tiff

CHANGES = {
    "saved again": lambda image: image,
    "smaller": lambda image: image.resize((60, 60)),
    "stretched": lambda image: image.resize((700, 500)),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "grey": lambda image: image.convert("L"),
    **{turn.name: lambda image, turn=turn: image.transpose(turn) for turn in Image.Transpose},
}


def signatures(contents):
    return np.array([list(bytes.fromhex(examine(each).signature)) for each in contents], np.uint8)


def of_pictures(pictures, kind="PNG"):
    return signatures(encoded(picture, kind) for picture in pictures)


def random_signatures(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, SIGNATURE_BYTES), dtype=np.uint8)


def with_signs_changed(originals, count, seed=0):
    bits = np.unpackbits(originals, axis=1)
    places = np.random.default_rng(seed).random((len(bits), 256)).argsort(axis=1)[:, :count]
    bits[np.arange(len(bits))[:, None], places] ^= 1
    return np.packbits(bits, axis=1)


def test_the_stored_format_stays():
    rows, columns = np.indices((48, 64))
    picture = Image.fromarray(((rows * rows + 3 * rows * columns + 7 * columns) // 5 % 256).astype(np.uint8))
    pinned = bytes.fromhex(
        "000200013ffe3ffd7f42300171ff63c0660f6e786cc7499c5b235a4c569b55a4"
        "00000000000000000000010000fe831e82ef85f29bda8bfb8dafe67efbfefe6f"
    )
    # Another build of Pillow may round a value or two the other way.
    assert np.bitwise_count(of_pictures([picture])[0] ^ np.frombuffer(pinned, np.uint8)).sum() <= 2


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_copy_is_found_and_another_picture_is_not(change):
    copies = of_pictures((CHANGES[change](scene(seed)) for seed in range(10)), "JPEG")
    assert has_copy(copies, of_pictures(map(scene, range(5)))).tolist() == [True] * 5 + [False] * 5


def test_16_bits_of_a_picture_are_a_copy_of_its_8():
    deep = tiff(np.asarray(scene(0)).astype(np.uint16) * 16, photometric="rgb")
    assert has_copy(signatures([deep]), of_pictures([scene(0)])).all()


def test_small_and_plain_pictures_match_nothing_not_even_themselves():
    plain = [scene(0, size=16), Image.new("L", (64, 64), 90), Image.linear_gradient("L")]
    found = of_pictures(plain * 2)
    assert not found.any()
    assert not has_copy(found, found).any()
    assert len(set(join_copies(found))) == len(found)
    assert has_copy(found[:0], of_pictures([scene(0)])).shape == (0,)


def test_a_shared_surround_does_not_make_copies():
    disc = Image.new("L", (96, 96))
    ImageDraw.Draw(disc).ellipse((4, 4, 92, 92), 255)
    framed = [Image.composite(scene(seed), Image.new("RGB", disc.size), disc) for seed in range(100)]
    assert len(set(join_copies(of_pictures(framed)))) == 100


def test_the_search_agrees_with_comparing_all_pairs():
    originals = random_signatures(3000)
    changed = np.concatenate(
        [with_signs_changed(originals[:150], 20), with_signs_changed(originals[150:300], 30)]
    )

    def vectors(rows):
        signs, strong = np.unpackbits(rows, axis=1).reshape(-1, 2, 256).transpose(1, 0, 2).astype(float)
        return (2 * signs - 1) * (1 + 2 * strong)

    own, others = vectors(changed), vectors(originals)
    lengths = np.sqrt(np.outer((own**2).sum(axis=1), (others**2).sum(axis=1)))
    expected = (own @ others.T / lengths).max(axis=1) >= ALIKE
    assert 100 < expected.sum() < 200
    np.testing.assert_array_equal(has_copy(changed, originals), expected)
    joined = join_copies(np.concatenate([changed, originals]))
    np.testing.assert_array_equal(joined[:300] == joined[300:600], expected)


def test_thousands_of_nearly_equal_frames_are_one_group():
    frames = with_signs_changed(random_signatures(1).repeat(3000, axis=0), 1)
    joined = join_copies(np.concatenate([frames, random_signatures(100, seed=1)]))
    assert (len(set(joined[:3000])), len(set(joined))) == (1, 101)


@pytest.mark.parametrize(("length", "expected"), [(5, 1), (2 * LARGEST_LOOSE_GROUP, 2 * LARGEST_LOOSE_GROUP)])
def test_a_long_chain_of_loose_likenesses_is_not_a_group(length, expected):
    # With no strong frequency, 12 changed signs of 256 are a correlation of 0.91.
    chain = [random_signatures(1) * np.repeat([1, 0], SIGNATURE_BYTES // 2).astype(np.uint8)]
    for seed in range(length - 1):
        chain.append(with_signs_changed(chain[-1], 12, seed))
    assert len(set(join_copies(np.concatenate(chain)))) == expected


@pytest.fixture
def with_copies(open_files):
    return open_files(
        {
            "train/cat/a.png": encoded(scene(0)),
            "test/dog/b.jpg": encoded(scene(0).resize((80, 80)).rotate(90), "JPEG"),
            "train/dog/c.png": encoded(scene(1)),
            "test/cat/d.png": encoded(scene(2)),
        }
    )


def test_copies_are_one_group_across_classes_and_splits(with_copies):
    assert groups_of(with_copies) == [["a.png", "b.jpg"], ["c.png"], ["d.png"]]
    assert with_copies.notes[0].startswith("by their pixels, 2 images are copies")


def test_a_pool_or_another_split_has_the_same_signatures(with_copies, open_files):
    test, train = open_files({}, split="test"), with_copies.subset(with_copies.splits == "train")
    assert test.paths[has_copy(test.signatures, train.signatures)].tolist() == ["test/dog/b.jpg"]


def test_reopening_does_not_search_again(with_copies, open_files, monkeypatch):
    monkeypatch.delattr(groups, "join_copies")
    assert open_files({}).key == with_copies.key


@pytest.mark.usefixtures("with_copies")
def test_data_check_lists_the_copies(tmp_path, workdir):
    summary = summarise(survey(Data(data=str(tmp_path / "set")), workdir), workdir.cache)
    assert json.loads(json.dumps(summary))["copies"] == [
        {"files": ["test/dog/b.jpg", "train/cat/a.png"], "classes": ["cat", "dog"]}
    ]


@pytest.mark.parametrize("name", ["digits", "glyphs"])
def test_the_built_in_sets_are_too_small_to_judge(workdir, name):
    images = opened(name, workdir)
    assert (images.signatures.any(), images.notes) == (False, ())


@pytest.mark.parametrize("name", ["eurosat", "cropdiseases", "isic", "chestx", "miniimagenet"])
def test_under_one_in_a_hundred_real_photos_gets_a_partner(samples, workdir, name):
    joined = join_copies(opened(samples / f"{name}.zip", workdir).signatures)
    assert np.mean(np.bincount(joined)[joined] > 1) < 0.01
