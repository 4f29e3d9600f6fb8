import pytest

from cdfsl_bench.records.errors import InputError
from tests.data.samples import PET_LABELS, PETS, by_file, groups_of, labels_of, noise, opened, zipped

FLAT = {f"images/{name[4:]}": content for name, content in PETS.items()}
CLEAN = "file,label\nimages/a.png,cat\nimages/b.png,cat\nimages/c.png,dog\nimages/d.png,dog\n"
FORMS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.split()),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,\n\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "title": "Image, and label; May 2024\n\n" + CLEAN,
    "header case": CLEAN.replace("file,label", "File Name,CLASS"),
    "column order": "".join(f",{line[-3:]},{line[:-4]}\n" for line in CLEAN.split()[1:]).join(
        ["n,label,path\n", ""]
    ),
    "backslashes": CLEAN.replace("images/", ".\\images\\"),
    "bare names": CLEAN.replace("images/", ""),
    "bare ids": CLEAN.replace("images/", "").replace(".png", ""),
    "path case": CLEAN.replace("images/a.png", "Images/A.PNG"),
    "pasted twice": CLEAN + CLEAN,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_saved_form_equals_the_class_folders(open_files, pets, form):
    for at in ("", "labels.csv"):
        images = open_files(FLAT | {"labels.csv": FORMS[form]}, at)
        assert labels_of(images) == PET_LABELS
        assert (images.fingerprint, images.layout, images.notes) == (pets.fingerprint, "label CSV", ())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("cat", "café").encode("cp1252"), "not UTF-8"),
        (CLEAN.removeprefix("file,label\n"), "needs a header row.*starts with 'images/a.png,cat'"),
        ("", "needs a header row"),
        ("file,label\n", "lists no images"),
        (CLEAN.replace("c.png,dog", "c.png,dog, small"), "line 4: 3 cells under 2 column names"),
        (CLEAN.replace("c.png,dog", 'c.png,"dog'), "stray double quote"),
        (CLEAN.replace("c.png,dog", "c.png,NaN"), 'line 4: the "label" cell says "NaN"'),
        (CLEAN.replace("c.png,dog", "c.png,dog\0"), "line 4: .* control character"),
        (CLEAN.replace("c.png,dog", "c.png,Dog"), "spelled almost alike"),
        (CLEAN + "images/a.png,dog", 'line 6: images/a.png is labelled "dog" here and "cat" at .*line 2'),
        (CLEAN.replace("file,label", "file,label,Label"), 'two columns called "label"'),
        (CLEAN.replace("file,label", "file,class,category"), 'columns "class" and "category"'),
        ("file,label,split\nimages/a.png,cat,fold3", 'line 2: "fold3" is not a split'),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_an_unclear_csv_names_the_cause(open_files, text, message):
    with pytest.raises(InputError, match=message):
        open_files(FLAT | {"labels.csv": text})


def test_a_broken_label_file_never_turns_image_folders_into_classes(open_files):
    with pytest.raises(InputError, match="needs a header row"):
        open_files({"part1/a.png": noise(0), "part2/b.png": noise(1), "labels.csv": "a.png,cat\nb.png,dog"})


def test_an_unrelated_csv_leaves_class_folders_in_charge(open_files, pets):
    images = open_files(PETS | {"sizes.csv": "file,width\ncat/a.png,8"})
    assert (images.fingerprint, images.notes) == (
        pets.fingerprint,
        ("labels come from the folders, not from sizes.csv",),
    )


def test_unlisted_images_are_noted(open_files):
    images = open_files(FLAT | {"labels.csv": CLEAN, "images/e.png": noise(9)})
    assert images.notes == ("left out 1 image(s) that the CSV does not list, such as images/e.png",)


def test_two_label_files_need_a_choice(open_files):
    with pytest.raises(InputError, match=r"several files hold labels: new\.csv, old\.csv"):
        open_files(FLAT | {"old.csv": CLEAN, "new.csv": CLEAN})


def test_a_name_that_fits_two_files_is_refused(open_files):
    with pytest.raises(InputError, match=r"could be one/a\.png or two/a\.png"):
        open_files({"one/a.png": noise(0), "two/a.png": noise(1), "labels.csv": "file,label\na.png,cat"})


def test_groups_join_through_identical_files_and_splits_come_from_a_column(open_files):
    text = (
        "file,label,group,split\na.png,cat,ann,train\nb.png,cat,NA,Validation\nc.png,dog,ann,test\n"
        "d.png,dog,bo,test\ncopy.png,dog,bo,test\ne.png,dog,NA,test"
    )
    images = open_files(FLAT | {"copy.png": noise(2), "e.png": noise(9), "labels.csv": text})
    assert groups_of(images) == [["a.png", "c.png", "copy.png", "d.png"], ["b.png"], ["e.png"]]
    assert by_file(images, images.splits)["b.png"] == "val"


def test_a_csv_for_each_split_works_in_an_archive(tmp_path, workdir, pets):
    files = {
        "wrap/train/1.png": noise(0),
        "wrap/train/2.png": noise(1),
        "wrap/test/1.png": noise(2),
        "wrap/test/2.png": noise(3),
        "wrap/train.csv": "filename,label\n1.png,cat\n2.png,cat",
        "wrap/test.csv": "filename,label\n1.png,dog\n2.png,dog",
    }
    path = zipped(tmp_path / "a.zip", files)
    assert opened(path, workdir).fingerprint == pets.fingerprint
    assert opened(path, workdir, split="novel").classes == ("dog",)


def test_a_spreadsheets_spaces_and_points_do_not_make_new_classes(open_files):
    text = "file,label\na.png,leaf rust\nb.png,leaf\u00a0rust\nc.png,7\nd.png,7.0"
    assert open_files(FLAT | {"labels.csv": text}).classes == ("7", "leaf rust")


def test_single_letters_keep_their_case_but_wide_digits_are_not_a_new_class(open_files):
    assert open_files(FLAT | {"labels.csv": "file,label\na.png,A\nb.png,a"}).classes == ("A", "a")
    with pytest.raises(InputError, match="spelled almost alike"):
        open_files({"labels.csv": "file,label\na.png,1\nb.png,\uff11"})


def test_a_row_with_an_empty_label_is_left_out_with_a_note(open_files):
    images = open_files(FLAT | {"labels.csv": CLEAN.replace("c.png,dog", "c.png,")})
    assert (
        len(images) == 3 and "1 image(s) without a label" in images.notes[0] and "line 4" in images.notes[0]
    )
