"""Names, built-in sets, and the caches behind opening a set and loading its pixels."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import load_pixels, locate, open_data
from cdfsl_bench.records.data import Data, Preprocessing
from cdfsl_bench.records.errors import InputError
from tests.data.samples import PETS, noise, opened, write, zipped

AS_IT_IS = Preprocessing(size=8, crop=False)


def test_digits_are_scikit_learns(workdir):
    from sklearn.datasets import load_digits

    images, reference = opened("digits", workdir), load_digits()
    order = [int(Path(path).stem) for path in images.paths]
    assert (sorted(order), images.flips) == (list(range(1797)), False)
    assert images.labels.tolist() == reference.target[order].tolist()
    pixels = load_pixels(images, AS_IT_IS, workdir.cache)
    np.testing.assert_allclose(pixels[..., 0] / 255 * 16, reference.images[order], atol=0.04)


def test_glyphs_are_the_same_each_time_and_hold_classes_out(workdir, tmp_path):
    parts = [opened("glyphs", workdir, split=split) for split in ("train", "val", "test")]
    assert [part.counts.tolist() for part in parts] == [[32] * 24, [60] * 6, [60] * 6]
    whole = opened("glyphs", workdir)
    assert (len(whole.classes), whole.flips) == (36, False)
    assert opened("glyphs", Workdir(tmp_path / "other")).fingerprint == whole.fingerprint


def test_locate_makes_paths_absolute_and_leaves_names(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    moved = locate(Data(data="../a.json", reroot="C:\\old=~/new", split="val"), tmp_path / "sweeps")
    assert moved == Data(data=f"{tmp_path}/a.json", reroot=f"C:\\old={tmp_path}/home/new", split="val")
    assert locate(Data(data="isic"), tmp_path).data == "isic"
    assert locate(Data(data="./isic"), tmp_path).data == f"{tmp_path}/isic"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"data": "isic"}, "Run `cdfsl-bench data get isic`"),
        ({"data": "digts"}, 'does not exist.*Did you mean "digits"'),
        ({"data": __file__}, "is not a data set"),
        ({"data": ""}, "needs a path or a known name"),
        ({"data": "a.json", "reroot": "/new"}, "needs OLD=NEW"),
    ],
)
def test_what_cannot_be_opened_says_what_to_do(workdir, values, message):
    with pytest.raises(InputError, match=message):
        open_data(Data.checked(values), workdir)


def test_only_changed_files_are_decoded_again(pets, tmp_path, workdir):
    decoded = []
    data = Data(data=str(tmp_path / "pets"), name="mine")
    assert open_data(data, workdir, lambda *counts: decoded.append(counts)).name == "mine"
    assert decoded == []
    write(tmp_path / "pets", {"cat/a.png": noise(7)})
    open_data(data, workdir, lambda *counts: decoded.append(counts))
    assert decoded == [(1, 1)]


def test_pixels_of_a_set_and_its_subset_are_the_files_in_order(open_files, tmp_path, workdir):
    images = open_files({f"{seed % 3}/{seed}.png": noise(seed) for seed in range(200)})
    expected = np.stack([Image.open(tmp_path / "set" / path) for path in images.paths])
    pixels = load_pixels(images, AS_IT_IS, workdir.cache)
    assert isinstance(pixels, np.memmap) and not pixels.flags.writeable
    np.testing.assert_array_equal(pixels, expected)
    some = np.arange(1, 200, 7)
    np.testing.assert_array_equal(load_pixels(images.subset(some), AS_IT_IS, workdir.cache), expected[some])


def test_pixels_are_kept_by_content_and_preprocessing(pets, tmp_path, workdir):
    first = load_pixels(pets, AS_IT_IS, workdir.cache)
    elsewhere = opened(zipped(tmp_path / "a.zip", PETS), workdir)
    assert load_pixels(elsewhere, AS_IT_IS, workdir.cache).filename == first.filename
    assert not np.array_equal(load_pixels(pets, Preprocessing(size=8), workdir.cache), first)


def test_a_damaged_pixel_file_is_rebuilt(pets, workdir):
    pixels = load_pixels(pets, AS_IT_IS, workdir.cache)
    expected = np.array(pixels)
    os.truncate(pixels.filename, 200)
    np.testing.assert_array_equal(load_pixels(pets, AS_IT_IS, workdir.cache), expected)


def test_a_file_changed_after_opening_is_never_cached_as_the_old_one(pets, tmp_path, workdir):
    write(tmp_path / "pets", {"cat/a.png": noise(7)})
    with pytest.raises(InputError, match=r"cat/a\.png .* has changed"):
        load_pixels(pets, AS_IT_IS, workdir.cache)
    assert [entry for entry in workdir.cache.entries() if entry.kind == "pixels"] == []


def test_a_pickled_set_loads_in_another_folder_without_torch(pets, tmp_path, workdir, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.make_archive("pets", "gztar", "pets")
    message = pickle.dumps((opened("pets.tar.gz", workdir), AS_IT_IS, workdir.cache))
    assert len(message) < 4000
    shutil.rmtree(workdir.cache.root)
    script = (
        "import pickle, sys; from cdfsl_bench.data import load_pixels\n"
        "print(load_pixels(*pickle.load(sys.stdin.buffer)).sum(), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], input=message, cwd=workdir.root)
    total = sum(np.sum(Image.open(tmp_path / "pets" / name)) for name in PETS)
    assert printed.decode().split() == [str(total), "False"]
