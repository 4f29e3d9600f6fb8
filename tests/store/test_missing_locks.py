"""A disk without locks, simulated by system calls that fail, and a driver on another host, by another host name."""

import shutil
import signal
import subprocess
import sys

import pytest

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.store import lease
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.lock import driver_lock
from tests.servers import COMMAND
from tests.store.test_shared_disk import DIES_WITH_A_LOG, WRITER, ask, python, tell

NO_LOCKS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/fcntl.h>
#include <stdio.h>
#include <string.h>

long readlink(const char *, char *, size_t);
static int on_that_disk(int fd) {
    char link[64], path[4096] = {0};
    sprintf(link, "/proc/self/fd/%d", fd);
    return readlink(link, path, 4095) > 0 && strstr(path, "results.db");
}
#define FAIL(name, when) int name(int fd, int what, void *more) { \\
    if ((when) && on_that_disk(fd)) { errno = CODE; return -1; } \\
    return ((int (*)(int, int, void *)) dlsym(RTLD_NEXT, #name))(fd, what, more); }
FAIL(flock, 1) FAIL(lockf, 1) FAIL(lockf64, 1)
FAIL(fcntl, what == F_SETLK || what == F_GETLK) FAIL(fcntl64, what == F_SETLK || what == F_GETLK)
"""
ELSEWHERE = """
import socket, sys, time; from pathlib import Path
socket.gethostname = lambda: "another-host"
from cdfsl_bench.store import lease
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.lock import driver_lock
lease.LEASE_SECONDS = 3.0
with driver_lock(Database(Path(sys.argv[1])), "tau", "key") as hold:
    print("held", flush=True)
    while True:
        hold(); time.sleep(0.1)
"""


@pytest.mark.skipif(
    not shutil.which("cc") or sys.platform != "linux", reason="it needs a C compiler on Linux"
)
@pytest.mark.parametrize("code", ["ENOSYS", "ENOLCK"])
def test_a_disk_without_locks_is_read_and_a_writer_is_sent_to_postgresql(code, tmp_path, monkeypatch):
    (tmp_path / "fail.c").write_text(NO_LOCKS)
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-DCODE={code}", "fail.c", "-o", "fail.so"], cwd=tmp_path, check=True
    )
    tell(Database(tmp_path), "CREATE TABLE notes (total, filler)")
    assert python(DIES_WITH_A_LOG, tmp_path).wait() == 0
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "fail.so"))
    plain = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('SELECT * FROM notes')"
    assert python(plain, tmp_path / "results.db").wait() == 1
    writer = subprocess.run([sys.executable, "-c", WRITER, tmp_path, "1"], capture_output=True, text=True)
    assert "has no file locks, which SQLite needs. Use PostgreSQL" in writer.stderr
    reader = subprocess.run([*COMMAND, "results", "--workdir", tmp_path], capture_output=True, text=True)
    assert "no results are stored yet" in reader.stderr + reader.stdout


def test_two_writers_share_a_store(tmp_path):
    tell(Database(tmp_path), "CREATE TABLE notes (total, filler)")
    writers = [python(WRITER, tmp_path, 40) for _ in range(2)]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert ask(Database(tmp_path), "SELECT count(*), min(total) FROM notes") == [(80, 80)]


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 3.0)
    Database(tmp_path)
    command = [sys.executable, "-c", ELSEWHERE, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as driver:
        assert driver.stdout.readline() == "held\n"
        yield driver
        driver.kill()


def test_another_hosts_driver_keeps_its_sweep_until_it_dies(elsewhere, tmp_path):
    database = Database(tmp_path)
    with pytest.raises(InputError, match="another driver"), driver_lock(database, "tau", "key"):
        pass
    elsewhere.kill()
    elsewhere.wait()
    assert "another-host" in next(database.lock_folder.glob("*.lease")).read_text()
    with driver_lock(database, "tau", "key") as hold:
        hold()


def test_a_driver_that_was_cut_off_stops_when_it_finds_its_sweep_taken(elsewhere, tmp_path):
    elsewhere.send_signal(signal.SIGSTOP)
    with driver_lock(Database(tmp_path), "tau", "key"):
        elsewhere.send_signal(signal.SIGCONT)
        assert "another driver is running" in elsewhere.communicate(timeout=120)[1]
