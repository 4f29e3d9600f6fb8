import pytest

from cdfsl_bench import InputError
from cdfsl_bench.data import open_data
from cdfsl_bench.data.names import name_classes, prompts_of
from cdfsl_bench.records.data import Data

CLASSES = ["3", "SeaLake"]
NAMES = {"3": "the digit three", "SeaLake": "sea, or lake"}


def names_of(classes, **options):
    return name_classes(Data.checked({"data": "photos"} | options), classes, None).names


def test_a_class_is_named_as_it_reads_unless_it_has_no_word():
    classes = ["AnnualCrop", "001.Black_footed_Albatross", "猫", "n01532829", "3", "737-200"]
    assert names_of(classes) == {
        "AnnualCrop": "annual crop",
        "001.Black_footed_Albatross": "black footed albatross",
        "猫": "猫",
    }
    assert names_of(["class_1", "class_2"]) == {}


def test_classes_without_names_get_a_refusal_that_asks_for_them(cli, tiny_clip):
    status, _, error = cli(
        "evaluate", "digits", "--model", tiny_clip, "--image-size", 16, "--head", "zero-shot"
    )
    assert (
        status == 2 and "no name that a text tower could read: 0, 1, 2" in error and "--names FILE" in error
    )


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("names.csv", '3,the digit three\nSeaLake,"sea, or lake"\n'),
        ("names.csv", "\ufeffclass;name;\r\n3.0; the digit three;\r\n\r\nSeaLake;sea, or lake;\r\n"),
        ("names.txt", "3\tthe digit three\nSeaLake\tsea, or lake\nRiver\triver"),
        ("names.txt", "3 the digit three\nSeaLake  sea, or lake\n"),
        ("names.csv", '3,"the digit\nthree"\rSeaLake,"sea, or lake"\r'),
        ("names.yaml", "3: the digit three\nSeaLake: sea, or lake"),
        ("names.json", '{"3": "the digit three", "SeaLake": "sea, or lake"}'),
    ],
)
def test_a_file_of_names_reads_the_same_however_it_was_saved(tmp_path, file, content):
    (tmp_path / file).write_bytes(content.encode())
    assert names_of(CLASSES, names=tmp_path / file) == NAMES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Sealake,sea\n3,three", 'Did you mean "SeaLake"'),
        ("Sea,sea\n3,three", 'names the class "Sea"'),
        ("3,three\n3,four", 'names the class "3" twice'),
        ("3,three\nSeaLake,", "an empty name"),
        ("three\nsea", "needs two columns"),
        ("3,three\nSeaLake,sea, or lake", "double quotes"),
    ],
)
def test_a_file_of_names_that_is_unclear_is_refused(tmp_path, content, message):
    (tmp_path / "names.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        names_of(CLASSES, names=tmp_path / "names.csv")


def test_a_template_needs_a_place_for_the_name_and_other_braces_stay():
    with pytest.raises(InputError, match="where the name goes"):
        names_of(CLASSES, template="a photo")
    prompts = name_classes(Data(data="photos", template="{0} {x} {}"), ["cat", "dog"], None)
    assert prompts.sentences("cat") == ["{0} {x} cat"]


@pytest.mark.parametrize(
    ("sample", "sentence"),
    [
        ("eurosat", "a centered satellite photo of sea or lake."),
        ("isic", "a dermoscopic image of melanocytic nevus."),
        ("chestx", "a chest X-ray showing pleural effusion."),
        ("miniimagenet", "a photo of a house finch."),
        ("cropdiseases", "a photo of a pepper bell leaf with bacterial spot."),
    ],
)
def test_the_benchmark_sets_come_with_names(samples, shared_workdir, sample, sentence):
    prompts = prompts_of(open_data(Data(data=str(samples / f"{sample}.zip")), shared_workdir))
    assert [sentence] in [prompts.sentences(label) for label in prompts.names]
