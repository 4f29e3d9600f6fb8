"""Names, folders and columns propose groups, and the pixels decide."""

import json
from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from cdfsl_bench.data.opening import survey_unlabelled
from cdfsl_bench.data.unseen import Matcher, seen_by
from cdfsl_bench.records.data import Data
from tests.data.samples import encoded, opened, scene, write

SOURCES, VIEWS = 10, 4
WORDS = ["ulme", "eiche", "alte buche", "ahorn", "linde", "esche", "rote erle", "birke", "tanne", "kiefer"]
MARKS = ["", "_gedreht_30", "_hell", "_weit_nach_links"]


@cache
def view(source, number, change="crop"):
    """No two are copies to the finder of copies."""
    photo = scene(source)
    if change == "turn":
        return encoded(photo.rotate(17 * number, expand=True))
    left, top = 5 * number, 5 * (3 * number % 4)
    crop = photo.crop((left, top, left + 78, top + 78))
    return encoded(ImageEnhance.Brightness(crop).enhance(0.4 + 0.4 * number) if change == "light" else crop)


def independent(source, number):
    return view(100 + VIEWS * source + number, 0)


def laid_out(pattern, picture=view, sources=range(SOURCES), views=range(VIEWS)):
    """The files, and the source of each."""
    paths = {
        pattern.format(
            label=("cat", "dog")[source % 2],
            source=source,
            within=source // 2,
            word=WORDS[source],
            n=number,
            mark=MARKS[number],
            serial=(VIEWS * source + number) * 7 % 41,
            split=("train", "test")[number % 2],
        ): (source, number)
        for source in sources
        for number in views
    }
    return {path: picture(*each) for path, each in paths.items()}, {
        path: each[0] for path, each in paths.items()
    }


def assert_grouped(images, sources):
    pairs = set(zip(images.groups.tolist(), map(sources.get, images.paths), strict=True))
    assert len(pairs) == len(set(images.groups)) == len(set(sources.values()))


SCHEMES = [
    "{label}/{source:05}_{n:05}.png",
    "{label}/{within}-{n}.png",
    "{label}/{word}{mark}.png",
    "{split}/{label}/v{mark}_{word}.png",
    "{label}/Bild {serial} Pat{source}x links.png",
    "{label}/患者{source}号第{n}张.png",
    "{label}/1{source:02}{n}.png",
    "{label}/serie{source}/{serial}.png",
    "{label}/{word}/visit{n}/1.png",
    "{split}/{label}/take{within}/{n}.png",
]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_clue_that_the_pixels_bear_out_makes_the_groups(open_files, scheme):
    files, sources = laid_out(scheme)
    images = open_files(files)
    assert_grouped(images, sources)
    assert images.classes == ("cat", "dog") and "form 10 group(s) by" in images.notes[0]


@pytest.mark.parametrize("scheme", SCHEMES[:8])
def test_the_same_names_on_unrelated_pictures_make_none(open_files, scheme):
    assert len(set(open_files(laid_out(scheme, independent)[0]).groups)) == SOURCES * VIEWS


@pytest.mark.parametrize("change", ["turn", "light"])
def test_the_photo_is_the_group_and_not_the_change_that_was_made_to_it(open_files, change):
    files, sources = laid_out("{label}/change{n}_{source}.png", lambda *each: view(*each, change))
    assert_grouped(open_files(files), sources)


def test_a_wider_clue_joins_the_groups_of_a_narrower_one(open_files):
    files, sources = {}, {}
    for source, number, again in np.ndindex(SOURCES, VIEWS, 2):
        path = f"{source % 2}/p{source}_v{number}_{again}.png"
        files[path], sources[path] = (
            encoded(scene(source).rotate(again).crop((5 * number, 0, 80, 80))),
            source,
        )
    assert_grouped(open_files(files), sources)


def test_images_that_were_named_in_another_way_stay_apart(open_files):
    files, sources = laid_out("{label}/clip{source}_{n}.png")
    others = laid_out("eel/IMG_{serial}.png", independent, range(3))[0]
    one_clip = {f"fox/clip99_{number}.png": view(99, number) for number in range(VIEWS)}
    images = open_files(files | others | one_clip)
    assert_grouped(images, sources | {path: path for path in others} | dict.fromkeys(one_clip, 99))


@pytest.mark.parametrize("beside", [False, True])
def test_any_column_is_a_clue(open_files, beside):
    files, sources = laid_out("{label}/{serial}.png" if beside else "{serial}.png")
    rows = [
        f"{path},{WORDS[each]},{at % 3}" + ("" if beside else f",{each % 2}")
        for at, (path, each) in enumerate(sources.items())
    ]
    table = "\n".join(["file,Besitzer,Ort" + ("" if beside else ",label"), *rows])
    images = open_files(files | {"about.csv": table})
    assert_grouped(images, sources)
    assert 'by the column "besitzer"' in images.notes[-1]


def test_a_stated_group_overrules_the_names(open_files):
    files, sources = laid_out("{source}_{n}.png")
    rows = [f"{path},{each % 2},{at}" for at, (path, each) in enumerate(sources.items())]
    assert len(set(open_files(files | {"labels.csv": "\n".join(["file,label,group", *rows])}).groups)) == len(
        files
    )


def test_groups_and_their_names_do_not_depend_on_the_split(open_files):
    whole = open_files(laid_out("{split}/{label}/leaf{source}_{n}.png")[0])
    test = open_files({}, split="test")
    assert test.key == whole.subset(whole.splits == "test").key and min(test.group_names) == (
        "source:cat/leaf0",
    )


def test_one_more_frame_of_a_seen_clip_counts_as_seen(tmp_path, workdir):
    scheme = "{label}/take{source}_{n}.png"
    fitted = opened(write(tmp_path / "a", laid_out(scheme, sources=range(8), views=range(3))[0]), workdir)
    files, sources = laid_out(scheme, views=[3])
    new = opened(write(tmp_path / "b", files), workdir)
    assert Matcher(new, workdir).mask(new, seen_by("fit", fitted)).tolist() == [
        sources[each] < 8 for each in new.paths
    ]


def test_without_labels_clips_are_groups_and_kinds_are_not(tmp_path, workdir):
    def tinted(source, number):
        pixels = np.array(scene(VIEWS * source + number)) // 2 + np.uint8(
            [12 * source, 60, 120 - 12 * source]
        )
        return encoded(Image.fromarray(pixels))

    for name, picture, count in (("clips", view, SOURCES), ("kinds", tinted, SOURCES * VIEWS)):
        folder = write(tmp_path / name, laid_out("{word}/{serial}.png", picture)[0])
        assert len(set(survey_unlabelled(Data(data=str(folder)), workdir).images.groups)) == count


def test_check_says_which_clue_made_the_groups_and_the_user_may_ignore_them(cli, tmp_path):
    folder = write(tmp_path / "set", laid_out("{label}/{source}_{n}.png")[0])
    [clue] = json.loads(cli("data", "check", folder, "--json")[1])["clues"]
    assert (clue["clue"], clue["groups"], clue["chance"]) == (
        "the name's first 1 word(s)",
        10,
        pytest.approx(3 / 19),
    )
    assert clue["share"] > 0.9 and clue["z"] > 5
    assert json.loads(cli("data", "check", folder, "--json", "--groups", "ignored")[1])["groups"] == 40
