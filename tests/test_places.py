"""The work folder as users name and mount it, and `doctor`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from cdfsl_bench import load_results
from cdfsl_bench.store.database import Database
from tests.stored import store_sweep


def test_a_tilde_in_the_environment_is_one_folder_for_every_command(cli, tmp_path, monkeypatch, tiny_model):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    tiny = "--model", tiny_model, "--image-size", 16
    for words in (
        ["evaluate", "digits", "--episodes", 2, *tiny],
        ["results"],
        ["cache", "list"],
        ["data", "check", "digits"],
    ):
        assert cli(*words, "--workdir", "~/runs")[0] == 0
    monkeypatch.setenv("CDFSL_WORKDIR", "~/runs")
    assert len(load_results()) == 1 and [path.name for path in tmp_path.iterdir()] == ["runs"]


@pytest.fixture
def make_read_only():
    """Root may write anywhere, but not on a read-only mount."""
    mounted, locked = [], []

    def make(folder):
        if os.geteuid():
            locked.append(folder)
            folder.chmod(0o555)
        elif subprocess.run(["mount", "--bind", "-o", "ro", folder, folder], capture_output=True).returncode:
            pytest.skip("root cannot mount here")
        else:
            mounted.append(folder)

    yield make
    for folder in mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)
    for folder in locked:
        folder.chmod(0o755)


@pytest.mark.parametrize("store", ["current", "being written", "first release"])
def test_a_read_only_work_folder_prints_its_table_and_refuses_to_store(cli, workdir, make_read_only, store):
    workdir.root.mkdir()
    if store == "first release":
        shutil.copy(Path(__file__).parent / "formats" / "1" / "results.db", workdir.root)
    else:
        database = Database(workdir.root)
        store_sweep(database, targets=["eurosat"], shots=[5], episodes=20)
        if store == "current":
            database.engine.dispose()
    make_read_only(workdir.root)
    status, out, err = cli("results", "demo")
    assert (status, err) == (0, "") and "tuned" in out
    status, _, err = cli("evaluate", "digits")
    assert status == 2 and "ead-only" in err


def test_doctor_passes_a_sound_machine_and_names_what_is_not(cli, tiny_model, tmp_path):
    status, out, _ = cli("doctor", "--model", tiny_model, "--image-size", 16, "--json")
    assert status == 0 and {"device cpu", "model", "work folder", "store"} <= {
        each["name"] for each in json.loads(out)
    }
    (tmp_path / "junk.db").write_text("not a database, but long enough to be taken for one" * 9)
    status, out, _ = cli("doctor", "--model", "./nowhere", "--db", f"sqlite:///{tmp_path}/junk.db")
    assert status == 1 and [line.split()[1] for line in out.splitlines() if line.startswith("FAILED")] == [
        "model",
        "store",
    ]
