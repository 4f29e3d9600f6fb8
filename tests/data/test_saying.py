"""What the user says of paths and columns, and the questions that lead there."""

import json
import re
import shlex

import numpy as np
import pytest
from fastapi.testclient import TestClient

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.store.database import Database
from cdfsl_bench.web.app import create_app
from tests.data.samples import PET_LABELS, PETS, by_file, groups_of, labels_of, noise, under, write
from tests.data.test_annotations import mask
from tests.data.test_clues import laid_out
from tests.data.test_misreadings import workbook
from tests.web.reading import part

FLAT = {name[4:]: content for name, content in PETS.items()}


def tree(*folders, each=2):
    return {
        f"{folder}/{at}_{n}.png": noise(100 * at + n)
        for at, folder in enumerate(folders)
        for n in range(each)
    }


def table(header, row):
    rows = [
        row.format(file=file, id=file[0], label=label, n=at)
        for at, (file, label) in enumerate(PET_LABELS.items())
    ]
    return "\n".join([header, *rows])


@pytest.mark.parametrize(
    ("pattern", "path", "label"),
    [
        ("{label}/*", "a/1.png", "a"),
        ("**/{label}/*.png", "a/1.png", "a"),
        ("**/{label}/x/*.png", "top/more/a/x/1.PNG", "a"),
        ("{label}/*/{label}/*", "a/x/b/1.png", "a/b"),
        ("*/{label**}/*", "top/a/b/c/1.png", "a/b/c"),
        ("{label}_*.png", "sea_lake_12.png", "sea_lake"),
        (".\\[raw] (1)\\{label}\\*", "[raw] (1)/a/1.png", "a"),
    ],
)
def test_a_pattern_gives_the_label(open_files, pattern, path, label):
    assert open_files({path: noise(0)}, pattern=pattern).classes == (label,)


def test_a_pattern_gives_groups_and_splits_and_counts_what_it_leaves_out(open_files):
    files = {"Train/P1-cat-a.png": noise(0), "Test/p1-cat-b.png": noise(1), "Test/p2-dog-c.png": noise(2)}
    others = {"Test/deep/p3-dog-d.png": noise(3), "docs/p4-dog-e.png": noise(4), "labels.csv": "broken"}
    images = open_files(files | others, pattern="{split}/{group}-{label}-*")
    assert groups_of(images) == [["P1-cat-a.png", "p1-cat-b.png"], ["p2-dog-c.png"]]
    assert by_file(images, images.splits)["P1-cat-a.png"] == "train" and images.classes == ("cat", "dog")
    assert images.notes == (
        "left out 2 image(s) that do not match the pattern, such as Test/deep/p3-dog-d.png",
    )


def test_a_pattern_without_a_label_adds_to_a_tables(open_files):
    files = {f"{at // 2}-{name}": content for at, (name, content) in enumerate(FLAT.items())}
    labels = "\n".join(["file,label", *(f"{name},{'xy'[at % 2]}" for at, name in enumerate(files))])
    images = open_files(files | {"labels.csv": labels}, pattern="{group}-*")
    assert (images.classes, groups_of(images)) == (
        ("x", "y"),
        [["0-a.png", "0-b.png"], ["1-c.png", "1-d.png"]],
    )


@pytest.mark.parametrize(
    ("said", "message"),
    [
        ({"pattern": "{label}.png"}, 'no image .* such as "cat/a.png"'),
        ({"pattern": "{class}/*"}, "no field {class}"),
        ({"pattern": "*_" * 20}, "limit of 16"),
        ({"label_column": "kind"}, 'no table .* has the column "kind"'),
        ({"group_column": "ownr"}, 'Did you mean "owner"'),
    ],
)
def test_what_the_user_says_is_never_passed_over(open_files, said, message):
    with pytest.raises(InputError, match=message):
        open_files(PETS | {"about.csv": table("file,owner", "{file},{n}")}, **said)


@pytest.mark.parametrize(
    "files",
    [
        {"labels.csv": table("id,raza", "{id},{label}")},
        {"labels.csv": table("Datei;Tierart", "{file};{label}")},
        {"labels.csv": table("id,foto,label", "9{n},{file},{label}")},
        {"train.csv": table("Width,ClassId,Path", "2{n},{label},{file}"), "test.csv": "Width,Path\n1,a.png"},
        {"labels.xlsx": workbook(S=[["Tiere"], ["Foto", "Art"], *map(list, PET_LABELS.items())])},
    ],
)
def test_columns_that_leave_no_doubt_need_no_flag(open_files, pets, files):
    assert open_files(FLAT | files).key == pets.key


@pytest.mark.parametrize(
    "files",
    [
        FLAT | {"labels.csv": table("file,species,labeler", "{file},{label},x{label}")},
        FLAT | {"train.csv": table("file,fold", "{file},x{label}")},
        PETS | {"labels.csv": table("file,fold", "{file},x{label}")},
        PETS | tree("test"),
        tree("a/arch", "a/attic", "b/barn", "b/bay")
        | {"a/cover.png": noise(1000), "b/cover.png": noise(1001)},
    ],
)
def test_a_doubt_about_the_classes_is_a_question(open_files, files):
    with pytest.raises(InputError, match="Use one of these"):
        open_files(files)


def test_a_list_of_credits_does_not_overrule_the_folders(open_files):
    assert open_files(PETS | {"credits.csv": table("Foto,category", "{file},x{label}")}).classes == (
        "cat",
        "dog",
    )


@pytest.mark.parametrize("title", ["anon_patient_id", "Patienten-ID", "id du patient"])
def test_a_column_that_says_patient_needs_no_test(open_files, title):
    images = open_files(FLAT | {"labels.csv": table(f"file,label,{title}", "{file},{label},x{label}")})
    assert len(set(images.groups)) == 2


def test_a_named_column_is_missed_beside_any_json_file(open_files):
    with pytest.raises(InputError, match='has the column "plant"'):
        open_files(PETS | {"info.json": "{}"}, group_column="plant")


def test_named_columns_win_over_those_with_usual_names(open_files, pets):
    text = table("file,small,label,Pet kind,patient,home", "x{n},{file},all,{label},1,{n}")
    images = open_files(
        FLAT | {"a.csv": text}, file_column="small", label_column="pet kind", group_column="home"
    )
    assert images.key == pets.key


def test_a_table_finds_its_images_in_a_folder_beside_its_own(open_files, pets):
    assert (
        open_files(
            under("photos", FLAT) | {"lists/all.csv": table("file,label", "{file},{label}")}, "lists/all.csv"
        ).key
        == pets.key
    )


def test_oxford_pets_gives_its_photos_by_breed(open_files):
    names = ["great_dane_1", "great_dane_2", "Sphynx_1", "Sphynx_2"]
    files = {f"images/{name}.jpg": noise(at) for at, name in enumerate(names)}
    files |= {f"annotations/trimaps/{name}.png": mask(at) for at, name in enumerate(names)}
    for split, listed in (("trainval", names[::2]), ("test", names[1::2])):
        files[f"annotations/{split}.txt"] = "".join(f"{name} 1 1 1\n" for name in listed)
    assert labels_of(open_files(files, split="train")) == {
        "great_dane_1.jpg": "great_dane",
        "Sphynx_1.jpg": "Sphynx",
    }


@pytest.mark.parametrize("flat", ["my_test/my_test", "my_test/Bilder", "guess/guess"])
def test_a_flat_folder_beside_the_splits_is_no_class(open_files, flat):
    images = open_files(tree("my_train/a", "my_train/b", "my_val/a", "my_val/b", flat))
    assert images.classes == ("a", "b") and images.notes[0].startswith("left out 2 image(s) outside")


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        (
            tree("Vögel/Amsel", "Vögel/Meise", "Fische/Aal", "Fische/Hecht"),
            "4 classes (Aal, Amsel, Hecht, ...)",
        ),
        (
            tree("a/arch", "a/attic/old", "a/attic/new", "b/barn", "b/bay"),
            "5 classes (arch, attic/new, attic/old, ...)",
        ),
        (tree("1/101", "1/102", "2/201", "2/202"), "4 classes (101, 102, 201, ...)"),
        (tree("entreno/gato", "entreno/pez", "prueba/gato", "prueba/pez"), "2 classes (gato, pez), 8 images"),
        (
            tree("ill/x/ann", "ill/x/bo", "well/x/cy", "well/x/di"),
            "2 classes (ill, well), 8 images in 4 groups",
        ),
        (
            tree("nut/train/good", "nut/test/good", "nut/test/bent", "cap/test/good", "cap/test/torn"),
            "3 classes (bent,",
        ),
        (
            {f"{label}_{at}.png": noise(at) for at, label in enumerate(PET_LABELS.values())},
            "2 classes (cat, dog)",
        ),
        (FLAT | {"tiere.csv": table("Bild,Art,Farbe", "{file},{label},{n}")}, "2 classes (cat, dog)"),
        (
            FLAT | {"labels.csv": table("file,fine_label,coarse_label", "{file},{label},x")},
            "2 classes (cat, dog)",
        ),
        (
            FLAT | dict.fromkeys(["new.csv", "old.csv"], table("file,label", "{file},{label}")),
            "2 classes (cat, dog)",
        ),
        (
            {f"lote{at % 2}/{name}": each for at, (name, each) in enumerate(FLAT.items())}
            | {"razas.csv": table("foto,raza", "{file},{label}")},
            "2 classes (cat, dog)",
        ),
    ],
)
def test_a_question_offers_the_right_reading_and_each_answer_gives_what_it_says(cli, tmp_path, files, wanted):
    folder = write(tmp_path / "set", files)
    status, _, err = cli("evaluate", folder)
    answers = re.findall(r"^  (\S.*)\n {6}(.*)", err, re.MULTILINE)
    assert status == 2 and any(gives.startswith(wanted) for _, gives in answers), err
    for flags, gives in answers:
        words = [*[folder] * flags.startswith("--"), *shlex.split(flags)]
        found = json.loads(cli("data", "check", "--json", *words)[1])
        assert gives.startswith(f"{len(found['classes'])} classes")
        assert gives.endswith(f"{found['images']} images in {found['groups']} groups")


def test_check_and_features_take_a_folder_without_labels(cli, tmp_path, tiny_model):
    folder = write(tmp_path / "set", FLAT)
    status, out, _ = cli("data", "check", folder)
    assert status == 0 and "4 in 0 classes and 4 groups" in out
    assert (
        cli("features", folder, "--out", tmp_path / "f.npz", "--model", tiny_model, "--image-size", 16)[0]
        == 0
    )
    assert np.load(tmp_path / "f.npz")["paths"].tolist() == list(FLAT)


def test_what_was_said_is_stored_and_reproduces_the_result(cli, tmp_path, tiny_model, workdir):
    folder = write(tmp_path / "set", laid_out("{split}/x/{label}/{word}/{n}.png")[0])
    flags = ["--model", tiny_model, "--image-size", 16, "--pattern", "{split}/x/{label}/{group}/*"]
    status, out, _ = cli(
        "evaluate", folder, *flags, "--ways", 2, "--shots", 1, "--queries", 3, "--episodes", 20
    )
    assert status == 0 and "its splits (train, test) are taken together" in " ".join(out.split())
    with TestClient(create_app(Database(workdir.root, None))) as client:
        command = shlex.split(part(client.get("/results/1"), "pre", "command"))
    status, out, _ = cli(*command[1:])
    assert status == 0 and "holds" in out and "--pattern" in command


def test_fit_keeps_groups_apart_unless_told_not_to(cli, tmp_path, tiny_model):
    folder = write(tmp_path / "set", laid_out("{label}/{source}_{n}.png")[0])
    flags = ["--model", tiny_model, "--image-size", 16, "--out", tmp_path / "c.safetensors", "--json"]
    apart, ignored = (
        json.loads(cli("fit", folder, *flags, *more)[1]) for more in ([], ["--groups", "ignored"])
    )
    assert apart["accuracy"] + 5 < ignored["accuracy"] and "groups are ignored" in ignored["notes"][-1]
