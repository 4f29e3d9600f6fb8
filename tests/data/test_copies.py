import pytest

from cdfsl_bench.data.copies import find_copies
from cdfsl_bench.data.layouts.listing import Listed
from tests.data.samples import groups_of, noise

HASH, UUID = "0123456789abcdef" * 2, "12345678-1234-1234-1234-123456789ab"


def photos(paths, label="cat"):
    return find_copies([Listed(path, label) for path in paths])


@pytest.mark.parametrize(
    "names",
    [
        [f"p{{}}_jpg.rf.{HASH}.jpg", f"p{{}}_jpg.rf.{HASH[::-1]}.jpg", "p{}.jpg"],
        [f"train/p{{}}_JPEG.rf.{HASH}.jpg", f"valid/p{{}}_png.rf.{HASH[:20]}.jpg"],
        [
            f"output/cat_original_p{{}}.jpg_{UUID}0.jpg",
            f"output/cat_original_p{{}}.jpg_{UUID}1.jpg",
            "p{}.jpg",
        ],
        ["x___RS_HL {}.JPG", "x___RS_HL {}_flipLR.JPG", "x___RS_HL {}_90deg.JPG"],
        ["x___RS_HL {}_new30degFlipLR.JPG", "x___RS_HL {}_270deg.JPG"],
        ["p{}_aug0.png", "p{}_aug_1.png", "p{}-augmented-2.png", "p{}.jpg_aug3.png"],
        ["aug_0_p{}.jpg", "aug_1_p{}.jpg", "flipped_p{}.jpg"],
        ["p{}_rot90.png", "p{}_hflip_blur.png", "p{}_bright_1.2.png", "p{}_rotated_-15.png"],
        ["p{}.jpg", "p{}_0_4821.jpeg", "p{} - Copy (2).jpg", "p{} copy.jpg", "Copy of p{}.jpg"],
    ],
    ids=lambda names: names[1][:30],
)
def test_the_versions_of_each_photo_are_found(names):
    found = photos([name.format(number) for number in (1, 12) for name in names])
    first, second = set(found[: len(names)]), set(found[len(names) :])
    assert (len(first), len(second), len((first | second) - {""})) == (1, 1, 2)


@pytest.mark.parametrize(
    ("label", "paths"),
    [
        ("cat", ["cat.jpg", "cat (1).jpg", "cat (2).jpg", "cat_1.jpg", "cat_1_2.jpg", "cat.png"]),
        ("cat", ["visit1/1.jpg", "visit2/1.jpg"]),
        ("cat", ["cat_aug_1.jpg", "cat_aug_2.jpg", "cat_aug_3.jpg"]),
        ("cat", ["aug_0_4821.jpg", "aug_0_77.jpg", "aug_1_77.jpg", "cat_0_12.jpg", "cat_0_13.jpg"]),
        ("cat", ["dark_1.jpg", "bright_1.jpg", "dark_2.jpg", "bright_2.jpg"]),
        ("sick", ["apple_rot_1.jpg", "apple_rot_2.jpg", "pear_rot_1.jpg", "pear_rot_2.jpg"]),
        ("Black rot", ["leaf1.jpg", "leaf1_rot_1.jpg", "leaf1_rot_2.jpg"]),
        ("cup", ["cup_0deg.png", "cup_5deg.png", "cup_10deg.png"]),
    ],
)
def test_ordinary_names_are_not_copies(label, paths):
    named = list(filter(None, photos(paths, label)))
    assert len(named) == len(set(named))


def test_a_lone_version_names_its_photo_for_the_splits_that_are_listed_elsewhere():
    assert photos([f"a_jpg.rf.{HASH}.jpg", f"b_jpg.rf.{HASH}.jpg"]) == ["cat/a", "cat/b"]


def test_a_copy_belongs_to_the_original_in_its_own_folder():
    assert photos(["a/1.jpg", "a/1_flip.jpg", "b/1.jpg"]) == ["cat/a/1.jpg", "cat/a/1.jpg", ""]


def test_copies_are_one_group_within_their_class_and_join_listed_groups(open_files):
    names = [f"1_jpg.rf.{digit * 32}.jpg" for digit in "abc"]
    files = {f"cat/{names[0]}": noise(0), f"cat/{names[1]}": noise(1), f"dog/{names[2]}": noise(2)}
    images = open_files(files | {"dog/d.jpg": noise(3)})
    assert groups_of(images) == [names[:2], names[2:], ["d.jpg"]]
    assert images.notes[0].startswith("by their names, 2 images are versions of 1 photo(s)")
    table = f"file,label,group\n{names[0]},cat,\n{names[1]},cat,ann\n{names[2]},dog,\nd.jpg,dog,ann"
    assert groups_of(open_files({"labels.csv": table})) == [[*names[:2], "d.jpg"], names[2:]]
