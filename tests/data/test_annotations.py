import numpy as np
import pytest
from PIL import Image

from tests.data.samples import encoded, labels_of, noise

LABELS = ("cat", "cat", "dog", "dog")


def mask(seed, kind="PNG", shade=255):
    pixels = np.zeros((32, 32), np.uint8)
    pixels[3 + seed : 21, 5:27] = shade
    return encoded(Image.fromarray(pixels), kind)


def named(pattern, content):
    return {pattern.format(label=label, n=seed): content(seed) for seed, label in enumerate(LABELS)}


@pytest.mark.parametrize(
    ("photo", "annotation", "content"),
    [
        ("{label}/x ({n}).png", "{label}/x ({n})_mask.png", mask),
        ("{label}/{n}.png", "{label}/{n}_mask_1.png", mask),
        ("{label}/{n}.jpg", "{label}/{n}-Mask.jpg", lambda seed: mask(seed, "JPEG")),
        ("{label}/ISIC_{n}.jpg", "{label}/ISIC_{n}_segmentation.png", mask),
        ("{label}/img_{n}.jpg", "{label}/gt_{n}.png", lambda seed: mask(seed, shade=1)),
        ("{label}/{n}_scan.jpg", "{label}/{n}_label.png", mask),
        ("{label}/{n}.bmp", "{label}/{n}_lesion.bmp", mask),
        ("{label}/{n}.jpg", "{label}/{n}.png", mask),
        ("{label}/{n}.jpg", "{label}/{n}_overlay.jpg", lambda seed: noise(seed + 9)),
        ("{label}/images/{n}.png", "{label}/masks/{n}.png", mask),
        ("{label}/{n}.png", "{label}/GT/{n}.png", mask),
        ("{label}/{n}.png", "masks/{n}.png", mask),
        ("test/{label}/{n}.png", "ground_truth/{label}/{n}_mask.png", mask),
        ("Segmentation Data/images/{label}/{n}.png", "Segmentation Data/lung masks/{label}/{n}.png", mask),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_annotations_are_left_out_with_a_note(open_files, pets, photo, annotation, content):
    annotations = named(annotation, content)
    images = open_files(named(photo, noise) | annotations)
    assert images.key == pets.key
    assert images.notes == (f"left out 4 mask(s) or overlay(s), such as {min(annotations)}",)


@pytest.mark.parametrize(
    "files",
    [
        named("mask/{n}.png", noise) | named("no_mask/{n}.png", lambda seed: noise(seed + 9)),
        named("{label}/{n}.png", noise) | named("{label}/{n}_mask.png", lambda seed: noise(seed + 9)),
        named("mask/{n}.png", mask) | named("hat/{n}.png", lambda seed: mask(seed + 9)),
        named("label_0/{n}.png", mask) | named("label_1/{n}.png", noise),
        named("{label}/{n}_mask.png", mask),
        named("{label}/{n}.png", mask) | named("{label}/{n}_b.png", lambda seed: mask(seed + 9)),
    ],
    ids=["face masks", "people in masks", "drawings", "a blank class", "only masks", "drawn twice"],
)
def test_pictures_that_are_only_named_like_masks_stay(open_files, files):
    images = open_files(files)
    assert len(images) == len(files)
    assert not any("left out" in note for note in images.notes)


def test_an_id_means_the_photo_and_not_its_mask(open_files, pets):
    table = "id,label\n" + "\n".join(f"{number},{label}" for number, label in enumerate(LABELS))
    images = open_files(named("scans/{n}.png", noise) | named("masks/{n}.png", mask) | {"labels.csv": table})
    assert images.key == pets.key


def test_a_label_file_may_list_masks(open_files):
    files = {"1.png": noise(0), "1_mask.png": mask(0), "labels.csv": "file,label\n1.png,a\n1_mask.png,b"}
    assert labels_of(open_files(files)) == {"1.png": "a", "1_mask.png": "b"}
