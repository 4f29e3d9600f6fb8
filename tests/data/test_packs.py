"""Parquet, NumPy archives and WebDataset shards."""

import io
import tarfile
import zipfile

import numpy as np
import pytest

from cdfsl_bench import InputError, evaluate
from cdfsl_bench.data import load_pixels
from cdfsl_bench.data.opening import survey_unlabelled
from cdfsl_bench.records.data import Data, Preprocessing
from tests.data.packing import arrays, parquet, shard, stacked, table_file
from tests.data.samples import PETS, groups_of, noise, opened, write, zipped
from tests.data.test_annotations import mask
from tests.fewshot.synthetic import save_tinted

CATS, DOGS = ({name: each for name, each in PETS.items() if kind in name} for kind in ("cat", "dog"))
IMAGES, NAMES = stacked(PETS), ["dog", "cat"]
WORDS = np.array(["cat", "cat", "dog", "dog"])


@pytest.mark.parametrize(
    ("files", "at"),
    [
        ({"pets.parquet": parquet(PETS, NAMES)}, "pets.parquet"),
        ({"pets.parquet": parquet(PETS, column="img", row_group_size=3), "preview.png": noise(9)}, ""),
        (
            {
                "data/x-00000-of-00002.parquet": parquet(CATS, NAMES),
                "data/x-00001-of-00002.parquet": parquet(DOGS, NAMES),
            },
            "",
        ),
        ({"0.tar": shard(PETS)}, "0.tar"),
        ({"0.tar.gz": shard(PETS, "json", "w:gz", box=[1, 2])}, "0.tar.gz"),
        ({"pets-000.tar": shard(CATS), "pets-001.tar": shard(DOGS)}, ""),
        (PETS | {"metadata.parquet": table_file({"file_name": list(PETS), "label": WORDS})}, ""),
    ],
)
def test_the_same_files_have_the_same_fingerprint_and_pixels(open_files, pets, workdir, tmp_path, files, at):
    found, size = open_files(files, at), Preprocessing(size=8, crop=False)
    assert (found.fingerprint, found.key) == (pets.fingerprint, pets.key)
    own = load_pixels(found, size, type(workdir)(tmp_path / "other").cache)
    assert (own == load_pixels(pets, size, workdir.cache)).all()
    assert not (workdir.root / "cache" / "archives").exists()


@pytest.mark.parametrize(
    "named",
    [
        {"images": IMAGES, "labels": WORDS},
        {
            "X": IMAGES.transpose(0, 3, 1, 2).astype(np.int64, order="C"),
            "y": [1.0, 1, 0, 0],
            "class_names": NAMES,
            "save": np.savez,
        },
        {"x": IMAGES, "y": np.eye(2)[[1, 1, 0, 0]], "classes": NAMES},
        {
            "train_images": IMAGES[::2],
            "train_labels": WORDS[::2, None],
            "val_images": IMAGES[1::2],
            "val_labels": WORDS[1::2, None],
        },
    ],
)
def test_arrays_give_each_class_its_pixels(open_files, workdir, named):
    found = open_files({"pets.npz": arrays(**named)}, "pets.npz")
    pixels = load_pixels(found, Preprocessing(size=8, crop=False), workdir.cache)
    assert {
        each.tobytes(): found.classes[label] for each, label in zip(pixels, found.labels, strict=True)
    } == {each.tobytes(): word for each, word in zip(IMAGES, WORDS, strict=True)}
    assert set(found.splits) == ({"train", "val"} if "val_images" in named else {""})


def test_grey_and_deep_arrays(open_files, workdir):
    found = open_files({"deep.npz": arrays(x=IMAGES[..., 0].astype(np.uint16) * 16, y=WORDS)})
    pixels = load_pixels(found, Preprocessing(size=8, crop=False), workdir.cache)
    rows = [int(path.partition("#")[2]) for path in found.paths]
    assert found.bit_depth == 12 and abs(pixels[..., 1].astype(int) - IMAGES[rows, ..., 0]).max() <= 1


def test_splits_groups_and_missing_labels(open_files, workdir, tmp_path):
    copies = PETS | {"cat/a_png.rf.0123456789.png": noise(7)}
    found = open_files(
        {"train-0.parquet": parquet(copies, NAMES), "test-0.parquet": parquet({"?/e.png": noise(8)}, NAMES)}
    )
    assert set(found.splits) == {"train"} and "left out 1 image(s) without a label" in found.notes[0]
    assert ["train-0.parquet#0", "train-0.parquet#4"] in groups_of(found) and len(groups_of(found)) == 4
    assert survey_unlabelled(Data(data=str(tmp_path / "set")), workdir).found == 6
    for name, content in {
        "a.npz": arrays(images=IMAGES, labels=WORDS, patient_ids=[1, 1, 1, 1]),
        "a.tar": shard(PETS, "json", patient_id=3),
        "a.parquet": table_file(
            {"image": list(PETS.values()), "label": WORDS, "patient_id": [3] * 4, "embedding": [[0.5]] * 4}
        ),
    }.items():
        assert len(groups_of(open_files({name: content}, name))) == 1


def tar_of(members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for name, body in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(body)
            tar.addfile(entry, io.BytesIO(body))
    return content.getvalue()


@pytest.mark.parametrize(("photo", "other"), [("webp", "png"), ("png", "jpg"), ("png", "seg.png")])
@pytest.mark.parametrize("beside", ['{{"category": "animal"}}', '{{"class_name": "{name}"}}'])
def test_a_shard_gives_its_photos_under_its_own_classes(open_files, pets, photo, other, beside):
    members, names_classes = {}, "name}" in beside
    for key, (path, content) in enumerate(PETS.items()):
        members |= {f"{key}.{other}": mask(key), f"{key}.{photo}": content}
        members[f"{key}.cls"] = str(key // 2 if names_classes else path[:3]).encode()
        members[f"{key}.json"] = beside.format(name=path[:3]).encode()
    assert open_files({"0.tar": tar_of(members)}).fingerprint == pets.fingerprint


def test_the_user_chooses_among_a_packs_label_columns(open_files, pets):
    columns = {"img": list(PETS.values()), "fine_label": WORDS, "coarse_label": ["a", "b", "a", "b"]}
    with pytest.raises(InputError, match=r"--label-column fine_label\n +2 classes \(cat, dog\)"):
        open_files({"a.parquet": table_file(columns)})
    assert open_files({}, label_column="fine_label").fingerprint == pets.fingerprint


def claiming(shape):
    header, content = io.BytesIO(), io.BytesIO(arrays(labels=WORDS))
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(content, "a") as archive:
        archive.writestr("images.npy", header.getvalue() + bytes(64))
    return content.getvalue()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.npz": claiming((4, 10**5, 10**5))}, "claims the shape"),
        ({"a.npz": arrays(x=np.zeros((2_000_001, 1, 1), np.uint8), y=[0])}, "limit of 2,000,000"),
        ({"a.npz": arrays(x=np.zeros((1, 9000, 9000), bool), y=[0])}, "80,000,000 pixels"),
        ({"a.npz": arrays(x=IMAGES, y=WORDS.astype(object))}, "only pickle reads"),
        ({"a.npz": arrays(x=IMAGES / 255, y=WORDS)}, "floating-point"),
        ({"a.npz": arrays(x=np.zeros((4, 8, 8, 8), np.uint8), y=WORDS)}, r"shape \(8, 8, 8\)"),
        ({"a.npz": arrays(x=IMAGES, y=WORDS[:3])}, "Give each image one"),
        ({"a.npz": arrays(x=IMAGES, y=np.ones((4, 3)))}, "has 3 labels"),
        ({"a.npz": arrays(x=IMAGES, y=WORDS)[:-9]}, "cut short"),
        ({"a_28.npz": arrays(x=IMAGES, y=WORDS), "a_64.npz": arrays(x=IMAGES, y=WORDS)}, "two data sets"),
        ({"a.parquet": parquet(PETS), "b.parquet": parquet(PETS)[:-9]}, r"b\.parquet is damaged"),
        ({"a.parquet": table_file({"image": [b"x"] * 2_000_001})}, "limit of 2,000,000"),
        ({"a.parquet": table_file({"image": [noise(0)], "labels": [[1, 2]]})}, "has 2 labels"),
        ({"a.parquet": table_file({"image": [noise(0)], "text": ["a cat"]})}, "which column"),
        ({"a.parquet": parquet(PETS | {"cat/x.png": b"?"})}, r"a\.parquet#4: not a JPEG"),
        ({"full/a.parquet": parquet(PETS), "small/a.parquet": parquet(PETS)}, "two data sets"),
        ({"0.tar": shard(PETS), "1.tar": shard(PETS)[:1200]}, r"1\.tar .*damaged"),
        ({"0.tar": shard({f"cat/{n}.png": noise(n) for n in range(30)})[: 50 * 1024]}, "cut short"),
        (PETS | {"pets.npz": arrays(x=IMAGES, y=WORDS)}, r"by the class folders or by pets\.npz"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(open_files, files, message):
    with pytest.raises(InputError, match=message):
        open_files(files)


def test_other_arrays_and_archives_beside_class_folders_change_nothing(open_files, pets):
    others = {"features.npz": arrays(x=np.zeros((4, 9)), y=WORDS), "broken.npz": b"?", "old.tar": b"?"}
    assert open_files(PETS | others | {"embeddings.parquet": table_file({"value": [1]})}).key == pets.key


def test_parquet_in_an_archive_says_to_unpack_it(tmp_path, workdir):
    with pytest.raises(InputError, match="Unpack"):
        opened(zipped(tmp_path / "a.zip", {"train.parquet": parquet(PETS)}), workdir)


def test_every_form_of_the_same_pictures_gives_the_same_accuracy(tmp_path, workdir, tiny_model):
    folder = save_tinted(tmp_path / "folders", dict.fromkeys("abc", 24), tint=8)
    files = {
        f"{file.parent.name}/{file.parent.name}{file.name}": file.read_bytes() for file in folder.glob("*/*")
    }
    packs = {"a.parquet": parquet(files, row_group_size=20), "a.tar": shard(files)}
    write(tmp_path, packs | {"a.npz": arrays(images=stacked(files), labels=[name[0] for name in files])})
    options = {"model": tiny_model, "image_size": 16, "ways": 3, "episodes": 400, "quiet": True}
    plain, *same, other = (
        evaluate(tmp_path / name, workdir=tmp_path / f"work-{name}", **options)
        for name in ("folders", *packs, "a.npz")
    )
    assert [each["accuracy"] for each in same] == [plain["accuracy"]] * 2 and plain["accuracy"] > 40
    assert other["accuracy"] == pytest.approx(plain["accuracy"], abs=2 * plain["ci_episodes"])
