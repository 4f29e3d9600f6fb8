import unicodedata

import pytest

from cdfsl_bench.records.errors import InputError
from tests.data.samples import PET_LABELS, PETS, by_file, groups_of, labels_of, noise, opened, under, write

JUNK = {
    ".DS_Store": b"x",
    "cat/._a.png": b"\0\5\26\7",
    "cat/Thumbs.db": b"x",
    "__MACOSX/cat/a.png": b"x",
    "cat/.ipynb_checkpoints/a-checkpoint.png": noise(0),
    ".ipynb_checkpoints/e.png": noise(9),
    "LICENSE.txt": "MIT",
    "dog/LICENSE.txt": "MIT",
}


def test_folder_names_are_the_labels(pets):
    assert labels_of(pets) == PET_LABELS
    assert (pets.name, pets.layout, pets.notes, pets.flips) == ("pets", "class folders", (), True)


@pytest.mark.parametrize("wrapper", ["one", "one/two/three", "dataset/train"])
def test_wrappers_and_junk_keep_the_fingerprint(open_files, pets, wrapper):
    images = open_files(under(wrapper, PETS | JUNK) | JUNK)
    assert (images.fingerprint, images.key, images.notes) == (pets.fingerprint, pets.key, ())


def test_file_names_and_order_do_not_matter(open_files, pets):
    images = open_files(
        {"cat/z.PNG": noise(0), "cat/y.png": noise(1), "dog/2.png": noise(2), "dog/1.png": noise(3)}
    )
    assert (images.fingerprint, images.key) == (pets.fingerprint, pets.key)


@pytest.mark.parametrize("change", [{"cat/a.png": noise(7)}, {"cat/a.png": noise(2), "dog/c.png": noise(0)}])
def test_changing_content_or_labels_in_place_changes_the_fingerprint(open_files, change):
    assert open_files(PETS).fingerprint != open_files(change).fingerprint


@pytest.mark.parametrize(
    "pattern",
    [
        "{split}/{label}",
        "wrap/{Split}ing/{label}",
        "seg_{split}/seg_{split}/{label}",
        "{split}/images/{label}",
        "{label}/{split}",
    ],
)
def test_train_and_test_folders_are_splits_not_classes(open_files, pets, pattern):
    splits = {"a.png": "train", "b.png": "test", "c.png": "train", "d.png": "test"}
    files = {
        pattern.format(split=split, Split=split.title(), label=PET_LABELS[name]) + f"/{name}": noise(seed)
        for seed, (name, split) in enumerate(splits.items())
    }
    images = open_files(files)
    assert images.fingerprint == pets.fingerprint
    assert by_file(images, images.splits) == splits
    assert labels_of(open_files({}, split="test")) == {"b.png": "cat", "d.png": "dog"}


def test_an_unknown_split_lists_the_real_ones(open_files):
    with pytest.raises(InputError, match=r'no split "val"\. Its splits are: train, test'):
        open_files(under("train", PETS) | under("test", PETS), split="val")


def test_a_set_without_splits_says_so(open_files):
    with pytest.raises(InputError, match="has no splits"):
        open_files(PETS, split="train")


def test_a_class_may_be_called_train(open_files):
    images = open_files({"train/a.png": noise(0), "bus/b.png": noise(1)})
    assert labels_of(images) == {"a.png": "train", "b.png": "bus"}


def test_folders_inside_a_class_belong_to_it(open_files, pets):
    files = {name.replace("/", f"/visit{number}/"): PETS[name] for number, name in enumerate(PETS)}
    assert open_files(files).fingerprint == pets.fingerprint


def test_images_beside_the_class_folders_are_left_out_and_named(open_files, pets):
    images = open_files(under("wrap", PETS) | {"preview.png": noise(8)})
    assert images.fingerprint == pets.fingerprint
    assert images.notes == ("left out 1 image(s) outside the class folders, such as preview.png",)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train/a.png": noise(0), "test/b.png": noise(1)}, "are splits, not classes"),
        (under("color", PETS) | under("grey", PETS), "cannot tell which folders"),
        (under("train", PETS) | {"docs/plot.png": noise(8)}, "cannot tell which"),
        (under("2750", PETS) | {"docs/plot.png": noise(8)}, "cannot tell which folders"),
        ({"a.png": noise(0), "b.png": noise(1)}, "all in one folder"),
        ({"README.txt": "hello"}, "holds no images"),
    ],
)
def test_unclear_folders_are_refused(open_files, files, message):
    with pytest.raises(InputError, match=message):
        open_files(files)


def test_names_with_spaces_accents_and_korean_survive_macos_spelling(tmp_path, workdir):
    files = {"잎 마름병/사진 1.png": noise(0), "café au lait/é.png": noise(1)}
    decomposed = {unicodedata.normalize("NFD", name): content for name, content in files.items()}
    plain = opened(write(tmp_path / "내 자료", files), workdir)
    assert (plain.name, plain.classes) == ("내 자료", ("café au lait", "잎 마름병"))
    assert opened(write(tmp_path / "mac", decomposed), workdir).fingerprint == plain.fingerprint


def test_links_are_followed_but_not_in_circles(tmp_path, workdir, pets):
    linked = tmp_path / "linked"
    (linked / "dog").mkdir(parents=True)
    (linked / "cat").symlink_to(tmp_path / "pets/cat")
    for name in ("c.png", "d.png"):
        (linked / "dog" / name).symlink_to(tmp_path / "pets/dog" / name)
    (linked / "dog/up").symlink_to(linked)
    assert opened(linked, workdir).fingerprint == pets.fingerprint


def test_identical_files_share_a_group(open_files):
    images = open_files(PETS | {"dog/copy.png": PETS["cat/a.png"]})
    assert groups_of(images) == [["a.png", "copy.png"], ["b.png"], ["c.png"], ["d.png"]]
