"""Labels and pictures that could be read as something else without a word."""

import io
import struct
import zlib

import numpy as np
import openpyxl
import pytest
from PIL import Image

from cdfsl_bench import InputError
from cdfsl_bench.data import load_pixels
from cdfsl_bench.data.decode import decode
from cdfsl_bench.data.files import UnreadableError
from cdfsl_bench.records.data import Preprocessing
from tests.data.samples import (
    PET_LABELS,
    PETS,
    encoded,
    groups_of,
    labels_of,
    noise,
    opened,
    scene,
    tiff,
    under,
    zipped,
)

BATCHED = {f"batch_{index % 2}/{name[4:]}": each for index, (name, each) in enumerate(PETS.items())}
ROWS = [["file", "label"], *map(list, PET_LABELS.items())]


def as_csv(*labels):
    files = {f"{index}.png": noise(index) for index in range(len(labels))}
    return files | {
        "labels.csv": "\n".join(["file,label", *(f'{at}.png,"{each}"' for at, each in enumerate(labels))])
    }


def as_folders(*labels):
    return {f"{label}/{index}.png": noise(index) for index, label in enumerate(labels)}


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


@pytest.mark.parametrize(
    ("one", "other"),
    [("Forest", "forest"), ("Sea Lake", "sea_lake"), ("SeaLake", "sea-lake"), ("07", "7"), ("cats", "cat")],
)
def test_one_class_spelled_two_ways_across_splits_is_refused(open_files, one, other):
    with pytest.raises(InputError, match="spelled almost alike"):
        open_files(as_folders(f"train/{one}", "train/dog", f"test/{other}", "test/dog"))


@pytest.mark.parametrize("form", [as_csv, as_folders])
@pytest.mark.parametrize(
    "joined",
    ["cat,dog", "cat; bird", "cat|dog", "cat+dog", "dog & cat", "['cat', 'dog']", "[0 3]"],
)
def test_several_labels_are_refused_however_they_are_joined(open_files, form, joined):
    with pytest.raises(InputError, match=r"(line 4|2\.png): the image has 2 labels"):
        open_files(form("cat", "dog", joined))


@pytest.mark.parametrize("form", [as_csv, as_folders])
def test_two_classes_may_make_up_the_name_of_a_third(open_files, form):
    assert open_files(form("ice", "cream", "ice cream")).classes == ("cream", "ice", "ice cream")


def test_tags_between_spaces_are_several_labels_in_a_table(open_files):
    with pytest.raises(InputError, match="the image has 2 labels"):
        open_files(as_csv("rust", "scab", "spot", "scab spot", "rust spot"))


def test_tags_that_never_stand_alone_and_a_second_column_are_several_labels_too(open_files):
    tags = [f"{sky} primary{more}" for sky in ("clear", "haze") for more in ("", " road", " water")]
    with pytest.raises(InputError, match="has 3 labels"):
        open_files(as_csv(*tags))
    with pytest.raises(InputError, match="line 3: the image has 2 labels"):
        open_files({"labels.csv": "file,label,label_2\n0.png,cat,\n1.png,cat,dog"})


@pytest.mark.parametrize(
    "labels",
    [
        ("apple", "rotten apple", "banana", "rotten banana"),
        ("tench, Tinca tinca", "maillot", "maillot, tank suit"),
        ("A", "A-", "a", "1-2", "12"),
        ("-1", "1"),
        ("-2", "-1", "0"),
        ("none", "scratch", "short", "shorts", "labels"),
    ],
)
def test_names_that_only_look_so_stay_classes(open_files, labels):
    assert set(open_files(as_csv(*labels)).classes) == set(labels)


@pytest.mark.parametrize("form", [as_csv, as_folders])
@pytest.mark.parametrize(
    "mark", ["no_label", "Unlabeled", "_unlabelled_images", "not annotated", "to_label", "unknown", "-1", "?"]
)
def test_a_mark_for_no_label_is_no_class(open_files, form, mark):
    found = open_files(form("0", "1", mark))
    assert found.classes == ("0", "1") and len(found.notes) == 1 and f'"{mark}" marks none' in found.notes[0]


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("alpha", [0, 1])
def test_an_alpha_channel_that_holds_nothing_is_left_out(open_files, workdir, kind, alpha):
    picture = scene(0, 16)
    clear = picture.copy()
    clear.putalpha(alpha)
    found = open_files({f"a/1.{kind}": encoded(clear, kind), "b/1.png": noise(1)})
    assert (
        load_pixels(found, Preprocessing(size=16, crop=False), workdir.cache)[0] == np.array(picture)
    ).all()
    assert found.decoding and "the alpha channel holds nothing" in found.notes[0]


def test_a_white_shape_in_the_alpha_channel_stays_visible():
    shape, white = scene(0, 16).convert("L"), Image.new("RGB", (16, 16), "white")
    white.putalpha(shape)
    assert (np.array(decode(encoded(white), None))[..., 0] == np.array(shape)).all()


def with_tag(content, tag, change):
    import tifffile

    file = io.BytesIO(content)
    with tifffile.TiffFile(file) as opened_file:
        found = opened_file.pages[0].tags[tag]
        found.overwrite(change(found.value))
    return file.getvalue()


def taller(png):
    header = png[12:16] + struct.pack(">II", 96, 192) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


PICTURE = np.array(scene(0))


@pytest.mark.parametrize(
    "content",
    [
        tiff(PICTURE, rowsperstrip=8)[:-900],
        tiff(PICTURE, tile=(32, 32))[:-3072],
        with_tag(
            tiff(PICTURE, rowsperstrip=8, compression="zlib"),
            "StripByteCounts",
            lambda counts: (*counts[:-1], 0),
        ),
        with_tag(tiff(PICTURE, rowsperstrip=8, compression="zlib"), "ImageLength", lambda rows: 2 * rows),
        encoded(scene(0), "JPEG")[:1200] + b"\xff\xd9",
        taller(encoded(scene(0))),
        encoded(scene(0), "JPEG", progressive=True)[:1200] + b"\xff\xd9",
        encoded(scene(0).convert("CMYK"), "JPEG")[:1200] + b"\xff\xd9",
        encoded(scene(0), "JPEG")[:1200] + b"\xff\x3cvideo",
    ],
    ids=["strip", "tile", "empty strip", "too few strips", "jpeg", "png", "progressive", "cmyk", "trailer"],
)
def test_a_picture_that_its_decoder_would_pad_is_damaged(content):
    with pytest.raises(UnreadableError, match="cut short or corrupt"):
        decode(content, None)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_have_a_video_in_place_of_its_end_marker(progressive):
    whole = encoded(scene(0), "JPEG", progressive=progressive)
    trailer = b"\0\0Motion_Photo" + np.random.default_rng(0).bytes(5000)
    assert decode(whole[:-2] + trailer, None).tobytes() == decode(whole, None).tobytes()


def test_a_phones_largest_jpeg_is_read_at_an_eighth_of_its_size():
    assert decode(encoded(Image.new("L", (16320, 12240), 90), "JPEG"), None).size == (2040, 1530)


@pytest.mark.parametrize("form", ["imagej", "ome"])
@pytest.mark.parametrize("channels", [2, 3])
def test_a_page_for_each_channel_is_one_colour_picture(form, channels):
    import tifffile

    def written(axes):
        content, planes = io.BytesIO(), PICTURE.transpose(2, 0, 1)[:channels]
        tifffile.imwrite(content, planes, photometric="minisblack", metadata={"axes": axes}, **{form: True})
        return content.getvalue()

    assert (np.array(decode(written("CYX"), None)) == PICTURE * (np.arange(3) < channels)).all()
    with pytest.raises(UnreadableError, match="stack"):
        decode(written("ZYX"), None)


def test_files_under_other_suffixes_are_left_out_with_a_note(open_files, pets, tmp_path, workdir):
    files = PETS | {"cat/x.webp_orig": noise(5), "eel/1.CR2": tiff(PICTURE), "dog/README": "hello"}
    for found in (open_files(files), opened(zipped(tmp_path / "a.zip", files), workdir)):
        assert found.key == pets.key
        assert found.notes == ("left out 2 file(s) without an image's suffix, such as cat/x.webp_orig",)


@pytest.mark.parametrize(("kind", "shade"), [("JPEG", 128), ("PNG", 0)])
def test_a_whole_picture_may_end_in_that_colour(kind, shade):
    assert (
        decode(encoded(Image.new("RGB", (32, 32), (shade,) * 3), kind), None).getpixel((31, 31))
        == (shade,) * 3
    )


@pytest.mark.parametrize(
    "files",
    [
        {"labels.xlsx": workbook(Labels=ROWS), "~$labels.xlsx": b"?"},
        {
            "Book1.xlsx": workbook(
                About=[["Our pets"]],
                Data=[["Pets, 2026"], [], [None, *ROWS[0]], *([None, *row] for row in ROWS[1:]), [], [" "]],
            )
        },
        {"labels.xlsx": workbook(train=ROWS[:3], test=[ROWS[0], *ROWS[3:]])},
        {
            "labels.xlsx": workbook(
                Labels=[
                    ["image", "cat", "dog"],
                    *([file, label == "cat", int(label == "dog")] for file, label in ROWS[1:]),
                ]
            )
        },
        {"labels.xlsx": workbook(Labels=ROWS), "labels.csv": "\n".join(map(",".join, ROWS))},
        {"labels.txt": "\r\n".join(map(" ".join, ROWS[1:]))},
    ],
)
def test_a_workbook_or_text_list_gives_the_classes(open_files, pets, tmp_path, workdir, files):
    assert open_files(BATCHED | files).fingerprint == pets.fingerprint
    assert opened(zipped(tmp_path / "all.zip", BATCHED | files), workdir).fingerprint == pets.fingerprint


def test_numbers_in_a_workbook_read_as_text_does(open_files):
    rows = [["id", "class", "patient"], [1, 7, 5], [2.0, 7.0, "5"], ["3", "8", 6]]
    found = open_files(
        {f"{number}.png": noise(number) for number in (1, 2, 3)} | {"a.xlsx": workbook(S=rows)}, "a.xlsx"
    )
    assert labels_of(found) == {"1.png": "7", "2.png": "7", "3.png": "8"}
    assert groups_of(found) == [["1.png", "2.png"], ["3.png"]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (PETS | {"labels.xls": b"?"}, r"labels\.xls may hold labels"),
        (BATCHED | {"annotations.mat": b"?"}, r"(?s)look like batches.*annotations\.mat"),
        (BATCHED | {"labels.xlsx": b"?"}, "damaged, or needs a password"),
        (BATCHED | {"labels.xlsx": workbook(S=[*ROWS, ["a.png", "NA"]])}, r"labels\.xlsx \(S\), row 6"),
        (
            BATCHED | {"labels.xlsx": workbook(S=ROWS), "labels.csv": "file,label\na.png,dog"},
            r"labels\.csv or by labels\.xlsx",
        ),
    ],
)
def test_a_label_file_is_never_passed_over(open_files, files, message):
    with pytest.raises(InputError, match=message):
        open_files(files)


@pytest.mark.parametrize(("top", "box"), [("tiny", "\t0\t0\t63\t63"), ("a/b", "")])
def test_tiny_imagenet_has_its_validation_labels(open_files, top, box):
    files = {f"train/{name[:3]}/images/{name[4:]}": each for name, each in PETS.items()}
    files |= {"train/cat/cat_boxes.txt": "a.png\t0\t0\t9\t9", "test/images/t.png": noise(7)}
    files |= {"val/images/v0.png": noise(8), "val/images/v1.png": noise(9)}
    files = under(top, files | {"val/val_annotations.txt": f"v0.png\tdog{box}\nv1.png\tcat{box}\n"})
    assert labels_of(open_files(files, split="val")) == {"v0.png": "dog", "v1.png": "cat"}
    assert labels_of(open_files(files, split="train")) == PET_LABELS
