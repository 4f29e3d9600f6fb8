"""Downloads and exports as Hugging Face, Kaggle, Roboflow, Label Studio and CoOp lay them out."""

import json

import pytest

from cdfsl_bench.records.errors import InputError
from tests.data.samples import PET_LABELS, PETS, by_file, labels_of, noise, opened, under, zipped

FLAT = {name[4:]: content for name, content in PETS.items()}
SPLITS = {"a.png": "train", "b.png": "test", "c.png": "train", "d.png": "test"}
IN_SPLITS = {f"{SPLITS[name]}/{name}": content for name, content in FLAT.items()}
IN_BATCHES = {f"batch_{number % 2}/{name}": FLAT[name] for number, name in enumerate(FLAT)}
UNLABELLED = {f"{name}.png": noise(seed) for seed, name in enumerate("axy", 7)}
TRAIN_CSV = "id,label\na,cat\nb,cat\nc,dog\nd,dog"


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def metadata(paths, key="label", label=PET_LABELS.get):
    return lines({"file_name": path, key: label(path[-5:])} for path in paths)


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("metadata.csv", "file_name,label\n", "{name},{label}\n"),
        ("metadata.jsonl", "", '{{"file_name": "{name}", "label": "{label}", "size": [8, 8]}}\r\n\n'),
        ("metadata.jsonl", "\ufeff", '{{"Labels": ["{label}"], "file_name": "{name}"}}\n'),
        ("labels.csv", "file,label\n", "{name},{label}\n"),
        ("_classes.csv", "filename, cat, dog, Unlabeled\n", "{name}, {cat:d}, {dog:d}, 0\n"),
        ("_classes.csv", "filename;cat;dog\n", "{name};{cat};{dog:d},0\n"),
    ],
)
def test_a_table_in_each_split_folder_gives_labels_and_splits(tmp_path, workdir, pets, name, header, row):
    tables = dict.fromkeys((f"train/{name}", f"test/{name}"), header)
    for file, label in PET_LABELS.items():
        tables[f"{SPLITS[file]}/{name}"] += row.format(
            name=file, label=label, cat=label == "cat", dog=label == "dog"
        )
    images = opened(zipped(tmp_path / "export.zip", IN_SPLITS | tables), workdir)
    assert (images.key, by_file(images, images.splits), images.notes) == (pets.key, SPLITS, ())


@pytest.mark.parametrize(
    "tables",
    [
        {"metadata.jsonl": metadata(IN_BATCHES)},
        {"labels.json": json.dumps([{"file": path, "label": PET_LABELS[path[-5:]]} for path in IN_BATCHES])},
        {
            "batch_0/metadata.jsonl": metadata(["a.png", "c.png"]),
            "batch_1/metadata.jsonl": metadata(["b.png", "d.png"]),
        },
    ],
)
def test_metadata_wins_over_batch_folders(open_files, pets, tables):
    assert open_files(IN_BATCHES | tables).key == pets.key


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"metadata.jsonl": metadata(IN_BATCHES, key="species")},
            "(?s)look like batches.*--label-column species",
        ),
        ({"metadata.parquet": b"PAR1"}, "(?s)look like batches.*damaged or cut short"),
        ({"metadata.jsonl": metadata(IN_BATCHES) + "{"}, "line 5 is not valid JSON"),
        ({"metadata.jsonl": metadata(IN_BATCHES, label=lambda _: [0, 2])}, r"line 1: .* 2 labels \(0, 2\)"),
        ({"metadata.jsonl": metadata(IN_BATCHES, label=lambda _: None)}, "lists no images"),
        ({"train.csv": "file,species,sharp,dark\na.png,cat,0,0"}, "line 2: no class column holds a 1"),
        ({"_classes.csv": "filename,cat,dog\na.png,1,1"}, r"line 2: .* 2 labels \(cat, dog\)"),
        (
            {"_classes.csv": "filename,cat,dog\na.png,0.4,0\nb.png,1,0"},
            'line 2: the "cat" cell is neither 0 nor 1',
        ),
    ],
)
def test_unusable_metadata_never_makes_classes_of_batches(open_files, files, message):
    with pytest.raises(InputError, match=message):
        open_files(IN_BATCHES | files)


@pytest.mark.parametrize(
    "table",
    [
        {"metadata.jsonl": metadata(PETS, key="text")},
        {"metadata.jsonl": metadata(PETS, label=lambda name: int(name > "c"))},
        {"train.jsonl": '{"epoch": 1, "loss": 0.5}'},
        {"flags.csv": "file,blurred,indoors\ncat/a.png,0,1"},
        {"export.json": "{"},
    ],
    ids=["captions", "numbered classes", "a log", "attributes", "other JSON"],
)
def test_class_folders_stay_in_charge_beside_other_metadata(open_files, pets, table):
    assert open_files(PETS | table).key == pets.key


@pytest.mark.parametrize("train", [under("train", PETS), under("train", FLAT) | {"train.csv": TRAIN_CSV}])
@pytest.mark.parametrize(
    "test_list",
    [
        {"sample_submission.csv": "id,label\na,cat\nx,dog\ny,cat"},
        {"sampleSubmission.csv": "id,cat,dog\na,0.5,0.5"},
        {"test.csv": "id,label\na,cat\nx,cat\ny,cat"},
        {"sample.csv": "id,label\na,0\nx,0\ny,0"},
        {"test.csv": "id,label\na,\nx,\ny,"},
        {"test.csv": "id\na\nx\ny"},
    ],
)
def test_a_competitions_test_list_gives_no_labels(open_files, pets, train, test_list):
    images = open_files(train | under("test", UNLABELLED) | test_list)
    assert images.key == pets.key
    assert images.notes[0].startswith("left out 3 image(s)")


def test_a_test_split_of_one_new_class_is_real(open_files):
    tables = {"train.csv": TRAIN_CSV, "test.csv": "id,label\na,eel\nx,eel\ny,eel"}
    images = open_files(under("train_images", FLAT) | under("test_images", UNLABELLED) | tables)
    assert images.counts.tolist() == [2, 2, 3]


def test_a_stand_in_test_folder_is_no_class(open_files, pets):
    assert open_files(under("train", PETS) | under("test/unknown", UNLABELLED)).key == pets.key


def test_pointing_at_a_submission_is_refused(open_files):
    with pytest.raises(InputError, match="named like a competition's submission"):
        open_files(FLAT | {"sample_submission.csv": TRAIN_CSV}, "sample_submission.csv")


def test_one_hot_classes_keep_their_names_and_unlabelled_rows_are_noted(open_files):
    table = "filename,A+,A-,target\na.png,1,0,0\nb.png,0,1,0\nc.png,0,0,1\nd.png,0,0,0"
    images = open_files(FLAT | {"_classes.csv": table}, "_classes.csv")
    assert labels_of(images) == {"a.png": "A+", "b.png": "A-", "c.png": "target"}
    assert images.notes == ("left out 1 image(s) without a label, as at _classes.csv, line 5",)


def test_any_label_csv_may_be_one_hot(open_files):
    images = open_files(FLAT | {"train.csv": "image_id,cat,dog,patient_id,remark\na,1,0,7,ok\nc,0.0,1.0,7,"})
    assert (labels_of(images), images.groups.tolist()) == ({"a.png": "cat", "c.png": "dog"}, [0, 0])


def label_studio_csv(column, address, labels=PET_LABELS):
    rows = [f"1,1,{label},{address.format(name)},1,2.5" for name, label in labels.items()]
    return "\n".join([f"annotation_id,annotator,{column},image,id,lead_time", *rows])


@pytest.mark.parametrize(
    ("column", "address", "stored"),
    [
        ("choice", "/data/upload/1/0a1b2c3d-{}", "photos/{}"),
        ("label", "/data/upload/1/0a1b2c3d-{}", "media/upload/1/0a1b2c3d-{}"),
        ("species", "/data/upload/1/0a1b2c3d-my_1_{}", "my (1) {}"),
        ("choice", "/data/local-files/?d=home/my%20photos/{}", "my photos/{}"),
        ("choice", "s3://bucket/photos/{}", "photos/{}"),
    ],
)
def test_label_studio_csv(open_files, pets, column, address, stored):
    files = {stored.format(name): content for name, content in FLAT.items()}
    table = label_studio_csv(column, address, PET_LABELS | {"e.png": ""})
    images = open_files(files | {"export.csv": table}, "export.csv")
    assert (images.key, images.layout) == (pets.key, "Label Studio export")
    assert images.notes == ("left out 1 image(s) without a label, as at export.csv, line 6",)


@pytest.mark.parametrize(
    "record",
    [
        lambda image, label: {"image": image, "id": 1, "pet": label, "annotator": 1, "annotation_id": 1},
        lambda image, label: {
            "data": {"image": image},
            "annotations": [
                {"result": [{"value": {"choices": ["eel"]}}], "was_cancelled": True},
                {"result": [{"value": {"choices": [label]}}]},
            ],
        },
    ],
    ids=["JSON-MIN", "JSON"],
)
def test_label_studio_json(open_files, pets, record):
    records = [record(f"/data/upload/1/0a1b2c3d-{name}", label) for name, label in PET_LABELS.items()]
    assert open_files(FLAT | {"project-1-at-2024-05-01.json": json.dumps(records)}).key == pets.key


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ('"{""choices"": [""cat"", ""dog""]}"', r"line 2: the image has 2 labels \(cat, dog\)"),
        ('"[{""x"": 1, ""rectanglelabels"": [""cat""]}]"', "line 2 holds regions or text, not a class"),
    ],
)
def test_label_studio_rows_without_one_class_are_refused(open_files, label, message):
    with pytest.raises(InputError, match=message):
        open_files(FLAT | {"export.csv": label_studio_csv("choice", "{}", {"a.png": label})})


def coop(paths, names=("cat", "dog")):
    splits = {"train": [], "val": [], "test": []}
    for number, path in enumerate(paths):
        splits[SPLITS[path[-5:]]].append([path, number // 2, names[number // 2]])
    return json.dumps(splits)


def test_a_coop_split_file_gives_labels_and_splits(open_files, pets):
    name = "split_zhou_Pets.json"
    images = open_files(under("images", PETS) | {name: coop(PETS)}, name)
    assert (images.key, by_file(images, images.splits)) == (pets.key, SPLITS)
    assert open_files({name: coop(PETS, ("crane", "crane"))}, name).classes == ("crane 0", "crane 1")
    assert open_files({}).notes == (f"labels come from the folders, not from {name}",)
    with pytest.raises(InputError, match='"train", image 1: each image needs a path, a class number'):
        open_files({name: '{"train": ["cat/a.png"]}'}, name)


def test_a_coop_split_file_labels_a_flat_folder(open_files, pets):
    assert open_files(under("jpg", FLAT) | {"split_zhou_Flowers.json": coop(FLAT)}).key == pets.key
