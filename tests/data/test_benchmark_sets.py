import shutil
from dataclasses import replace

import pytest

from cdfsl_bench.data import open_data, standards
from cdfsl_bench.data.layouts import cropdiseases
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from tests.data.samples import by_file, groups_of, labels_of, noise, opened, under, write

LESIONS = {f"ISIC_{number}.jpg": noise(number, "JPEG") for number in range(3)}
ONE_HOT = (
    "image,MEL,NV,BCC,AKIEC,BKL,DF,VASC\nISIC_0,1.0,0.0,0.0,0.0,0.0,0.0,0.0\n"
    "ISIC_1,1.0,0.0,0.0,0.0,0.0,0.0,0.0\nISIC_2,0.0,0.0,0.0,0.0,0.0,0.0,1.0\n"
)
HAM = "lesion_id,image_id,dx,age\nHAM_1,ISIC_0,mel,80\nHAM_1,ISIC_1,mel,80\nHAM_2,ISIC_2,vasc,\n"
ISIC_LABELS = {"ISIC_0.jpg": "MEL", "ISIC_1.jpg": "MEL", "ISIC_2.jpg": "VASC"}
ISIC_GROUPS = [["ISIC_0.jpg", "ISIC_1.jpg"], ["ISIC_2.jpg"]]
TRUTH = "ISIC2018_Task3_Training_GroundTruth/ISIC2018_Task3_Training_GroundTruth.csv"
FINDINGS = {
    "01_000.png": "Mass",
    "01_001.png": "Effusion",
    "02_000.png": "Mass",
    "02_001.png": "Mass|Nodule",
    "03_000.png": "No Finding",
    "04_000.png": "Pneumonia",
}


@pytest.mark.parametrize("at", ["", TRUTH])
@pytest.mark.parametrize(
    "text", [ONE_HOT, ONE_HOT.replace(".0", ""), ONE_HOT.replace(",", ";").replace(".", ",").lower()]
)
def test_isic_one_hot(open_files, at, text):
    images = open_files(under("ISIC2018_Task3_Training_Input", LESIONS) | {TRUTH: text}, at)
    assert (images.name, labels_of(images)) == ("isic", ISIC_LABELS)


def test_isic_takes_the_training_set_and_its_lesions_from_a_second_table(open_files):
    others = {
        "ISIC2018_Task3_Test_GroundTruth.csv": ONE_HOT.replace("ISIC_", "ISIC_9"),
        "LesionGroupings.csv": "image,lesion_id\nISIC_0,x\nISIC_1,x\nISIC_2,y",
    }
    assert groups_of(open_files(LESIONS | others | {TRUTH: ONE_HOT})) == ISIC_GROUPS


def test_ham10000_equals_the_one_hot_copy(open_files, tmp_path, workdir):
    twice = under("HAM10000_images_part_1", LESIONS) | under("ham10000_images", LESIONS)
    images = open_files(twice | {"HAM10000_metadata.csv": HAM, "hmnist.csv": "pixel0,label\n3,1"})
    assert (labels_of(images), groups_of(images)) == (ISIC_LABELS, ISIC_GROUPS)
    assert (
        images.fingerprint == opened(write(tmp_path / "a", LESIONS | {TRUTH: ONE_HOT}), workdir).fingerprint
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ONE_HOT.replace("ISIC_1,1.0,0.0", "ISIC_1,1.0,1.0"), "line 3: the image has 2 labels"),
        (ONE_HOT.replace("ISIC_1,1.0", "ISIC_1,yes"), 'line 3: the "MEL" cell is neither 0 nor 1'),
        (HAM.replace("vasc", "scc"), 'line 4: ISIC2018 has no label "scc"'),
        ("Image Index,Finding Labels\n1_0.png,Mas", 'line 2: ChestX has no label "Mas"'),
    ],
)
def test_a_row_that_breaks_its_sets_rule_is_named(open_files, text, message):
    with pytest.raises(InputError, match=message):
        open_files(LESIONS | {"a.csv": text})


@pytest.mark.parametrize(
    ("csv_name", "folder"),
    [("Data_Entry_2017.csv", "images_00{}/images"), ("Data_Entry_2017_v2020.csv", "images")],
)
def test_chestx_keeps_single_findings_of_seven_and_groups_patients(open_files, csv_name, folder):
    files = {f"{folder.format(seed % 2)}/{name}": noise(seed) for seed, name in enumerate(FINDINGS)}
    rows = [f"{name},{findings},0,{int(name[:2])}," for name, findings in FINDINGS.items()]
    files[csv_name] = "\n".join(["Image Index,Finding Labels,Follow-up #,Patient ID,", *rows])
    files["BBox_List_2017.csv"] = "Image Index,Finding Label,Bbox [x,y,w,h]\n02_001.png,Mass,1,2,3,4"
    images = open_files(files)
    assert (images.name, labels_of(images)) == ("chestx", dict(list(FINDINGS.items())[:3]))
    assert groups_of(images) == [["01_000.png", "01_001.png"], ["02_000.png"]]


@pytest.fixture
def two_crops_are_whole(monkeypatch):
    small = replace(standards.CROPDISEASES, images=2, classes=2)
    monkeypatch.setitem(standards.STANDARDS, "cropdiseases", small)
    for module in (standards, cropdiseases):
        monkeypatch.setattr(module, "CROPDISEASES", small)


@pytest.mark.usefixtures("two_crops_are_whole")
def test_cropdiseases_is_its_train_folder_only(open_files):
    train = {"Apple___healthy/a.JPG": noise(0), "Pepper,_bell___Bacterial_spot/b.JPG": noise(1)}
    test = {"Apple___healthy/c.JPG": noise(2)}
    images = open_files(
        under("dataset/train", train) | under("dataset/test", test) | under("dataset/dataset/train", train)
    )
    assert (images.name, sorted(images.paths)) == ("cropdiseases", sorted(under("dataset/train", train)))


@pytest.mark.usefixtures("two_crops_are_whole")
def test_the_train_only_rule_holds_only_for_the_benchmarks_protocol(open_files, tmp_path, workdir):
    train = {"Apple___healthy/a.JPG": noise(0), "Potato___Late_blight/b.JPG": noise(1)}
    others = {"valid/Apple___healthy/c.JPG": noise(2), "test/test/d.JPG": noise(3)}
    benchmark = open_files(under("train", train) | others)
    assert benchmark.notes[0] == "left out 2 image(s) outside the train folder, as the benchmark does"
    assert open_files({}, split="train").key == benchmark.key
    assert labels_of(open_files({}, split="valid")) == {"c.JPG": "Apple___healthy"}
    whole = open_data(Data(data=str(tmp_path / "set")), workdir, every_split=True)
    assert by_file(whole, whole.splits) == {"a.JPG": "train", "b.JPG": "train", "c.JPG": "val"}


def test_a_complete_split_of_miniimagenet_is_not_marked(open_files, monkeypatch):
    monkeypatch.setitem(standards.STANDARDS, "miniimagenet", replace(standards.MINIIMAGENET, images=100))
    train, _, test = map(sorted, standards.MINIIMAGENET.splits)
    files = {f"test/{wnid}/a.png": noise(seed) for seed, wnid in enumerate(test)}
    assert (len(train), len(test)) == (64, 20)
    alone = open_files(files)
    assert (alone.name, alone.notes, alone.standard) == ("miniimagenet", (), None)
    assert open_files({f"train/{train[0]}/a.png": noise(50)}, split="test").notes == ()
    assert (alone.benchmark, open_files({}).benchmark) == (True, False)
    assert open_files({f"test/{test[0]}/b.png": noise(51)}, split="test").notes[0].startswith("non-standard")


def test_miniimagenet_is_recognised_as_class_folders(open_files):
    ids = standards.MINIIMAGENET.class_names
    splits = ["train"] * 64 + ["val"] * 16 + ["test"] * 20
    files = {f"{splits[seed]}/{wnid}/a.png": noise(seed) for seed, wnid in enumerate(ids)}
    images = open_files(files, split="val")
    assert (images.name, images.classes) == ("miniimagenet", ids[64:80])


@pytest.mark.parametrize(
    "classes",
    [
        ["Forest", "River"],
        standards.EUROSAT.class_names[:9],
        standards.MINIIMAGENET.class_names[:30],
        [
            "Tomato___healthy",
            "Tomato___Late_blight",
            "Potato___healthy",
            "Apple___healthy",
            "Grape___healthy",
        ],
    ],
    ids=lambda classes: classes[0],
)
def test_shared_class_names_do_not_make_a_benchmark_set(open_files, classes):
    names = [f"{split}/{label}/a.png" for split in ("train", "valid") for label in classes]
    images = open_files({name: noise(seed) for seed, name in enumerate(names)})
    assert (images.name, images.notes, images.benchmark, sorted(images.paths)) == (
        "set",
        (),
        False,
        sorted(names),
    )


def test_a_column_called_dx_does_not_make_a_benchmark_set(open_files):
    table = "image,dx,patient_id,split\nISIC_0,mel,1,train\nISIC_1,mel,1,test\nISIC_2,nv,2,train"
    images = open_files(LESIONS | {"labels.csv": table})
    assert (images.name, images.benchmark, groups_of(images)) == ("set", False, ISIC_GROUPS)
    assert len(open_files({}, split="train")) == 2


def test_a_part_of_a_benchmark_set_does_not_follow_its_protocol(open_files):
    images = open_files(LESIONS | {"HAM10000_metadata.csv": HAM})
    assert (images.name, images.benchmark) == ("isic", False)


def test_a_set_that_only_has_a_benchmarks_name_is_marked(open_files):
    images = open_files({"Forest/a.png": noise(0), "River/b.png": noise(1)}, name="eurosat")
    assert images.notes == ("non-standard copy: 2 images in 2 classes, where EuroSAT has 27,000 in 10",)


def test_only_a_whole_undamaged_copy_is_standard(open_files, monkeypatch):
    monkeypatch.setitem(standards.STANDARDS, "eurosat", replace(standards.EUROSAT, images=20))
    files = {f"{name}/a.png": noise(seed) for seed, name in enumerate(standards.EUROSAT.class_names)}
    whole = open_files(under("train", files) | under("test", files))
    assert (whole.standard, whole.notes, whole.benchmark) == ("eurosat", (), True)
    part = open_files({}, split="test")
    assert (part.standard, part.notes) == (None, ())
    damaged = open_files({"test/River/a.png": b""}, skip_damaged=True)
    assert damaged.standard is None
    assert damaged.notes[0] == "non-standard copy: 19 images in 10 classes, where EuroSAT has 20 in 10"


@pytest.mark.parametrize(
    ("name", "split", "size", "classes"),
    [
        ("eurosat", None, 5000, 10),
        ("cropdiseases", None, 900, 10),
        ("isic", None, 640, 7),
        ("chestx", None, 392, 7),
        ("miniimagenet", "test", 800, 20),
    ],
)
def test_sample_archives_open_zipped_and_unzipped(samples, tmp_path, workdir, name, split, size, classes):
    shutil.unpack_archive(samples / f"{name}.zip", tmp_path / name)
    images = opened(samples / f"{name}.zip", workdir, split=split)
    assert (images.name, len(images), len(images.classes), images.standard) == (name, size, classes, None)
    assert [note.partition(":")[0] for note in images.notes] == ["non-standard copy"]
    unzipped = opened(tmp_path / name, workdir, split=split)
    assert (unzipped.name, unzipped.fingerprint, unzipped.key) == (name, images.fingerprint, images.key)
