"""Groups that need no test of the pixels, and the names that they keep from one split to another."""

import json

import pytest

from tests.data.samples import by_file, groups_of, noise

# Four sources of two images each, two in each class.
ROWS = [(("cat", "dog")[source // 2], source, 2 * source + part) for source in range(4) for part in range(2)]
FILES = {f"{number}.png": noise(number) for _, _, number in ROWS}
PAIRS = [[f"{2 * source}.png", f"{2 * source + 1}.png"] for source in range(4)]
SINGLES = [[name] for name in FILES]


def laid_out(pattern):
    return {
        pattern.format(
            label=label,
            source=source,
            n=n,
            word="wxyz"[source],
            within=source % 2,
            split=("train", "test")[n % 2],
        ): noise(n)
        for label, source, n in ROWS
    }


def table(header, row, rows=ROWS):
    lines = [
        row.format(label=label, source=source, n=n, cat=int(label == "cat"), dog=int(label == "dog"))
        for label, source, n in rows
    ]
    return "\n".join([header, *lines])


def sizes(images):
    return sorted(images.groups.tolist().count(group) for group in set(images.groups.tolist()))


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/images/{n}.png",
        "{label}/{label}/{n}.png",
        "{label}/{label}_2019/{n}.png",
        "study1/{label}/{split}/{n}.png",
    ],
)
def test_a_folder_that_only_wraps_a_class_is_no_group(open_files, pattern):
    images = open_files(laid_out(pattern))
    assert (groups_of(images), images.notes) == (SINGLES, ())


@pytest.mark.parametrize("column", ["case_id", "Slide ID", "video", "StudyInstanceUID", "tray_group"])
@pytest.mark.parametrize("form", ["csv", "one-hot", "lines", "records", "beside folders"])
def test_a_group_column_links_in_every_kind_of_table(open_files, column, form):
    records = [{"file": f"{n}.png", "label": label, column: f"s{source}"} for label, source, n in ROWS]
    files = {
        "csv": FILES | {"labels.csv": table(f"file,{column},label", "{n}.png,s{source},{label}")},
        "one-hot": FILES | {"labels.csv": table(f"file,{column},cat,dog", "{n}.png,s{source},{cat},{dog}")},
        "lines": FILES | {"metadata.jsonl": "\n".join(map(json.dumps, records))},
        "records": FILES | {"labels.json": json.dumps(records)},
        "beside folders": laid_out("{label}/{n}.png")
        | {"about.csv": table(f"file,{column}", "{n}.png,s{source}")},
    }
    assert groups_of(open_files(files[form])) == PAIRS


def test_groups_stay_when_the_folders_name_a_tables_numbered_classes(open_files):
    records = [
        {"file_name": f"{label}/{n}.png", "label": source // 2, "group": source} for label, source, n in ROWS
    ]
    images = open_files(laid_out("{label}/{n}.png") | {"metadata.jsonl": "\n".join(map(json.dumps, records))})
    assert (images.classes, groups_of(images)) == (("cat", "dog"), PAIRS)


def test_all_group_columns_link_but_equal_values_in_two_columns_do_not(open_files):
    rows = [
        "0.png,cat,1,2,",
        "1.png,cat,1.0,3,",
        "2.png,cat,4,3,",
        "3.png,dog,2,1,x",
        "4.png,dog,5,6,x",
        "5.png,dog,3,4,",
    ]
    images = open_files(FILES | {"labels.csv": "\n".join(["file,label,patient_id,case_id,slide_id", *rows])})
    assert groups_of(images) == [["0.png", "1.png", "2.png"], ["3.png", "4.png"], ["5.png"]]


@pytest.mark.parametrize("spellings", [("P3", "p3"), ("007", "7.0")])
def test_spellings_of_one_patient_are_one_group(open_files, spellings):
    labels = "file,label,patient\n0.png,cat,{}\n1.png,cat,{}".format(*spellings)
    assert groups_of(open_files(FILES | {"labels.csv": labels})) == [["0.png", "1.png"]]


MANY = [(("cat", "dog")[n // 20], n // 4, n) for n in range(40)]
MANY_FILES = {f"{n}.png": noise(n) for _, _, n in MANY}


def test_columns_that_tell_nothing_new_of_groups_pass(open_files):
    lines = [
        f"{n}.png,{label},p{source},{n},{label[0]},{source + 30},v{n // 2},{'mf'[n % 2]},1"
        for label, source, n in MANY
    ]
    header = "file,label,patient_id,id,class_id,age,visit_id,age_group,site_id"
    assert sizes(open_files(MANY_FILES | {"labels.csv": "\n".join([header, *lines])})) == [4] * 10


def test_names_are_the_same_in_every_split_and_follow_links_through_the_others(open_files):
    rows = [
        "0.png,cat,p1,s1,train",
        "1.png,cat,p1,s2,val",
        "2.png,cat,,s2,test",
        "3.png,dog,,,test",
        "4.png,cat,,s1,test",
    ]
    whole = open_files(FILES | {"labels.csv": "\n".join(["file,label,patient_id,slide_id,split", *rows])})
    linked = ("patient:p1", "slide:s1", "slide:s2")
    for test in (open_files({}, split="test"), whole.subset(whole.splits == "test")):
        assert by_file(test, test.group_names) == {"2.png": linked, "3.png": (), "4.png": linked}
        assert groups_of(test) == [["2.png", "4.png"], ["3.png"]]


@pytest.mark.parametrize("column", ["patient_id", "Patient ID", "subject_id", "group"])
def test_a_patient_has_one_name_under_any_title(open_files, column):
    images = open_files(FILES | {"test.csv": f"file,label,{column}\n0.png,cat,p3"}, "test.csv")
    assert images.group_names.tolist() == [("patient:p3",)]


def test_an_exporters_versions_are_one_group_within_their_class_and_join_listed_groups(open_files):
    names = [f"1_jpg.rf.{digit * 32}.jpg" for digit in "abc"]
    files = {f"cat/{names[0]}": noise(0), f"cat/{names[1]}": noise(1), f"dog/{names[2]}": noise(2)}
    assert groups_of(open_files(files | {"dog/d.jpg": noise(3)})) == [names[:2], names[2:], ["d.jpg"]]
    table = f"file,label,group\n{names[0]},cat,\n{names[1]},cat,ann\n{names[2]},dog,\nd.jpg,dog,ann"
    assert groups_of(open_files({"labels.csv": table})) == [[*names[:2], "d.jpg"], names[2:]]


def test_augmentors_version_joins_its_original(open_files):
    version = "cat_original_p1.jpg_12345678-1234-1234-1234-123456789abc.jpg"
    files = {f"cat/output/{version}": noise(0), "cat/p1.jpg": noise(1), "dog/p1.png": noise(2)}
    assert groups_of(open_files(files)) == [[version, "p1.jpg"], ["p1.png"]]
