import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cdfsl_bench.cache import SEAL, Cache, atomic

DIES_WHILE_WRITING = """
import os, pathlib, sys
from cdfsl_bench.cache import Cache

def write(path):
    path.write_bytes(b"ha")
    os._exit(9)

Cache(pathlib.Path(sys.argv[1])).put("kind", sys.argv[2], write)
"""


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path)


def seal_of(path):
    return path.with_name(path.name + SEAL)


def names(cache):
    return [entry.path.name for entry in cache.entries()]


def fill(cache, **last_used):
    for name, moment in last_used.items():
        os.utime(seal_of(cache.put_bytes("kind", name, bytes(100))), (moment, moment))


def test_an_entry_is_built_once(cache):
    assert cache.find("kind", "a.npy") is None
    first = cache.fetch("kind", "a.npy", lambda path: path.write_text(path.suffix))
    assert cache.fetch("kind", "a.npy", lambda path: pytest.fail("built again")) == first
    assert first.read_text() == ".npy"


def test_a_full_disk_leaves_the_old_file_and_no_scrap(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(OSError, match="No space"), atomic(path) as scratch:
        scratch.write_text("half of the n")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_writer_that_dies_changes_no_entry_and_its_scraps_are_trimmed(cache):
    cache.put_bytes("kind", "old", b"whole")
    for name in ("old", "new"):
        assert subprocess.run([sys.executable, "-c", DIES_WHILE_WRITING, cache.root, name]).returncode == 9
    assert cache.find("kind", "new") is None
    assert cache.find("kind", "old").read_bytes() == b"whole"
    assert len(cache.entries()) == 3
    cache.trim(0, unused_since=float("inf"))
    assert not list(cache.root.glob("*/*"))


def overwrite_later(path):
    later = path.stat().st_mtime + 1
    path.write_bytes(b"whale")
    os.utime(path, (later, later))


@pytest.mark.parametrize(
    "damage",
    [
        overwrite_later,
        lambda path: path.write_bytes(b"who"),
        lambda path: path.unlink(),
        lambda path: seal_of(path).unlink(),
        lambda path: seal_of(path).write_bytes(b""),
        lambda path: seal_of(path).write_bytes(b"\xff\xfe\xfd"),
        lambda path: seal_of(path).write_text("[]"),
        lambda path: seal_of(path).write_text("{}"),
    ],
)
def test_a_damaged_entry_is_rebuilt(cache, damage):
    damage(cache.put_bytes("kind", "a", b"whole"))
    assert cache.find("kind", "a") is None
    assert cache.fetch("kind", "a", lambda path: path.write_bytes(b"whole")).read_bytes() == b"whole"
    assert cache.find("kind", "a")


def test_an_entry_survives_a_copy_that_changes_its_date(cache):
    path = cache.put_bytes("kind", "a", b"whole")
    os.utime(path, (1, 1))
    assert cache.find("kind", "a") == path


def test_writers_of_one_entry_need_no_lock(cache):
    content = bytes(range(256)) * 1000
    with ThreadPoolExecutor(4) as threads:
        read = threads.map(lambda _: cache.put_bytes("kind", "a", content).read_bytes(), range(20))
    assert set(read) == {content}
    assert names(cache) == ["a"]
    assert cache.find("kind", "a")


def test_trim_drops_the_least_recently_used_until_the_rest_fit(cache):
    fill(cache, a=1, b=2, c=3, d=4)
    cache.find("kind", "a")
    cache.trim(250, unused_since=float("inf"))
    assert names(cache) == ["d", "a"]


def test_trim_spares_what_the_running_work_has_used(cache):
    fill(cache, a=1, b=2, c=3)
    cache.trim(0, unused_since=2)
    assert names(cache) == ["b", "c"]


def test_trained_weights_are_outside_the_size_cap(workdir):
    workdir.checkpoints.put_bytes("trained", "a", b"hours")
    workdir.cache.trim(0, unused_since=float("inf"))
    assert workdir.checkpoints.find("trained", "a")
