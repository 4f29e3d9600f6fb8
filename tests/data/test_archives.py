import io
import tarfile
import zipfile

import pytest

from cdfsl_bench.records.errors import InputError
from tests.data.samples import PETS, opened, under, zipped


def tarred(path, files, links=()):
    with tarfile.open(
        path, {".tar": "w", ".xz": "w:xz", ".bz2": "w:bz2"}.get(path.suffix, "w:gz")
    ) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        for name, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return path


def packed(path, files):
    return (zipped if path.suffix.lower() == ".zip" else tarred)(path, files)


@pytest.mark.parametrize("suffix", [".zip", ".ZIP", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"])
def test_an_archive_equals_its_folder(tmp_path, workdir, pets, suffix):
    files = under("./내 wrapper", PETS) | {"__MACOSX/cat/._a.png": b"x", "LICENSE.txt": b"x"}
    images = opened(packed(tmp_path / f"pets{suffix}", files), workdir)
    assert (images.name, images.fingerprint) == ("pets", pets.fingerprint)
    assert sorted(images.paths)[0] == "내 wrapper/cat/a.png"


def test_windows_separators_in_a_zip_are_folders(tmp_path, workdir, pets):
    files = {name.replace("/", "\\"): content for name, content in PETS.items()}
    assert opened(zipped(tmp_path / "a.zip", files), workdir).fingerprint == pets.fingerprint


def test_the_entry_that_dropbox_adds_for_the_top_folder_is_passed_over(tmp_path, workdir, pets):
    assert opened(zipped(tmp_path / "a.zip", {"/": ""} | PETS), workdir).fingerprint == pets.fingerprint


def test_a_link_inside_a_tar_is_followed(tmp_path, workdir, pets):
    files = {name.replace("dog/d.png", "store/d.bin"): content for name, content in PETS.items()}
    path = tarred(tmp_path / "a.tar.gz", files, links=[("dog/d.png", "../store/d.bin")])
    assert opened(path, workdir).fingerprint == pets.fingerprint


@pytest.mark.parametrize("suffix", [".zip", ".tar"])
@pytest.mark.parametrize("name", ["../x.png", "cat/../../x.txt", "/x.png", "..\\x.png", "C:\\x.png"])
def test_an_entry_that_leaves_its_folder_is_refused(tmp_path, workdir, suffix, name):
    with pytest.raises(InputError, match="leaves its folder"):
        opened(packed(tmp_path / f"a{suffix}", PETS | {name: b"x"}), workdir)


def test_a_link_that_leaves_a_tar_is_refused(tmp_path, workdir):
    with pytest.raises(InputError, match="leaves its folder"):
        opened(tarred(tmp_path / "a.tar", PETS, links=[("cat/e.png", "../../e.png")]), workdir)


@pytest.mark.parametrize("suffix", [".zip", ".tar", ".tar.gz", ".tar.xz", ".tar.bz2"])
def test_a_half_downloaded_archive_is_refused(tmp_path, workdir, suffix):
    path = packed(tmp_path / f"a{suffix}", PETS)
    # The plain tar is cut between two members, where it could pass for a whole one.
    path.write_bytes(path.read_bytes()[: 3072 if suffix == ".tar" else path.stat().st_size // 2])
    with pytest.raises(InputError, match="not a whole archive"):
        opened(path, workdir)


def test_a_flipped_bit_in_a_zip_names_the_image(tmp_path, workdir):
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in PETS.items():
            archive.writestr(name, content)
    path.write_bytes(path.read_bytes().replace(b"PNG", b"PNH", 1))
    with pytest.raises(InputError, match=r"cat/a\.png: cannot be unpacked"):
        opened(path, workdir)


@pytest.mark.parametrize("suffix", [".zip", ".tar.gz"])
@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("archives.EXPANSION_ALLOWANCE", 2**20, "100 times its size"),
        ("files.MAX_FILES", 3, "limit of 3 files"),
        ("files.MAX_FILE_BYTES", 2**20, r"big\.png.*2 MiB is past the limit of 1 MiB"),
    ],
)
def test_an_archive_past_a_limit_is_refused(tmp_path, workdir, monkeypatch, suffix, limit, value, message):
    monkeypatch.setattr(f"cdfsl_bench.data.{limit}", value)
    with pytest.raises(InputError, match=message):
        opened(packed(tmp_path / f"a{suffix}", PETS | {"cat/big.png": bytes(2**21)}), workdir)
