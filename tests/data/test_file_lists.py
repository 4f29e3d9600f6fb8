import json

import pytest

from cdfsl_bench.records.errors import InputError
from tests.data.samples import PETS, groups_of, labels_of, noise, opened, under, write, zipped

WINDOWS = "C:\\Users\\me\\data"


def file_list(paths, labels, names=()):
    return json.dumps({"label_names": list(names), "image_names": list(paths), "image_labels": labels})


def on_windows(names):
    return [f"{WINDOWS}/{name}".replace("/", "\\") for name in names]


def test_foreign_paths_show_the_way_to_reroot_and_labels_are_renumbered(open_files, tmp_path, monkeypatch):
    files = {"a.png": noise(0), "b.png": noise(1), "c.png": noise(2)}
    write(tmp_path / "here", files)
    with pytest.raises(InputError) as refusal:
        open_files({"novel.json": file_list(on_windows(files), [3, 1596, 7])}, "novel.json")
    assert "C:/Users/me/data/a.png: no such file" in str(refusal.value)
    assert '--reroot "C:/Users/me/data=FOLDER"' in str(refusal.value)

    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"(?s)wrong/a\.png: no such file.*Check --reroot"):
        open_files({}, "novel.json", reroot=f"{WINDOWS}=wrong")
    for old in (WINDOWS, WINDOWS + "\\", "C:/Users/me/data"):
        images = open_files({}, "novel.json", reroot=f"{old}=here")
        assert labels_of(images) == {"a.png": "3", "b.png": "1596", "c.png": "7"}
        assert (images.labels.tolist(), set(images.splits)) == ([0, 1, 2], {"test"})
        assert len(groups_of(images)) == 3


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([1, 1, 3, 3], ["ant", "cat", "cow", "dog", "eel"]),
        ([0, 0, 1, 1], ["ant", "cat", "cow", "dog", "eel"]),
        ([7, 7, 1596, 1596], ["ant"]),
        (["1", "1", 0.0, 0.0], []),
    ],
)
def test_a_list_equals_the_class_folders(open_files, pets, labels, names):
    text = "\ufeff" + file_list(PETS, labels, names)
    assert open_files(PETS | {"a.json": text}, "a.json").fingerprint == pets.fingerprint


def test_label_names_name_the_classes_of_a_flat_folder(open_files):
    text = file_list(["a.png", "b.png"], [2, 0], ["ant", "unused", "cat"])
    images = open_files({"a.png": noise(0), "b.png": noise(1), "novel.json": text})
    assert labels_of(images) == {"a.png": "cat", "b.png": "ant"}


def test_lists_that_each_count_from_zero_keep_their_classes_apart(open_files):
    lists = {"base.json": file_list(["a.png"], [0]), "novel.json": file_list(["b.png"], [0])}
    images = open_files({"a.png": noise(0), "b.png": noise(1)} | lists)
    assert labels_of(images) == {"a.png": "train-0", "b.png": "test-0"}


def test_lists_in_an_archive_can_be_rerooted_into_it(tmp_path, workdir, pets):
    names = on_windows(PETS)
    lists = {"base.json": file_list(names[:2], [0, 0]), "novel.json": file_list(names[2:], [0, 0])}
    path = zipped(tmp_path / "a.zip", under("images", PETS) | lists)
    assert opened(path, workdir, reroot=f"{WINDOWS}={path}/images").fingerprint == pets.fingerprint
    assert opened(path, workdir, reroot=f"{WINDOWS}={path}/images", split="base").classes == ("cat",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"image_names": [\n"a.png",', "not valid JSON.*line 2"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "not a file list"),
        ('{"image_names": ["a.png"]}', "image_labels: field required"),
        ('{"image_labels": [0], "image_names": ["a.png"], "image_labels": [1]}', "a key appears twice"),
        (file_list(["a.png"], [0.5]), r"image_labels\.0"),
        (file_list(["a.png"], [0, 1]), "1 image_names and 2 image_labels"),
        (file_list([], []), "lists no images"),
    ],
    ids=lambda value: value[:25],
)
def test_a_bad_list_names_the_cause(open_files, text, message):
    with pytest.raises(InputError, match=message):
        open_files({"a.png": noise(0), "base.json": text})
