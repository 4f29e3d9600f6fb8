import hashlib
import json
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from cdfsl_bench.data.standards import STANDARDS, Download
from tests.data.samples import PETS, labels_of, noise, opened, under, write, zipped
from tests.data.test_benchmark_sets import ISIC_LABELS, LESIONS, ONE_HOT, TRUTH


def test_check_reports_counts_duplicates_and_protocols(cli, tmp_path, workdir):
    files = {f"class{seed % 5}/{seed}.png": noise(seed) for seed in range(160)} | {"class1/0.png": noise(0)}
    status, out, _ = cli("data", "check", write(tmp_path / "set", files), "--json")
    report = json.loads(out)
    assert (status, report["layout"], report["images"]) == (0, "class folders", 161)
    assert report["classes"] == {"class0": 32, "class1": 33, "class2": 32, "class3": 32, "class4": 32}
    assert report["fingerprint"] == opened(tmp_path / "set", workdir).fingerprint
    assert report["duplicates"] == [
        {"files": ["class0/0.png", "class1/0.png"], "classes": ["class0", "class1"]}
    ]
    served = {protocol["shots"]: (protocol["whole"], protocol["halved"]) for protocol in report["protocols"]}
    assert served == {1: (True, True), 5: (True, False), 20: (False, False), 50: (False, False)}


def test_check_prints_names_as_they_are_and_fails_on_damage(cli, tmp_path):
    files = {"잎 마름병/a.png": noise(0), "[red]café/b.png": noise(1), "[red]café/빈 파일.png": b""}
    status, out, err = cli("data", "check", write(tmp_path / "set", files))
    assert status == 2 and "--skip-damaged" in err
    assert "잎 마름병" in out and "[red]café  " in out and "빈 파일.png: the file is empty" in out
    assert cli("data", "check", tmp_path / "set", "--skip-damaged")[0] == 0


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Point a set's downloads at archives on a loopback server. No set keeps its real address."""
    folder = tmp_path / "served"
    folder.mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, standard in list(STANDARDS.items()):
        monkeypatch.setitem(STANDARDS, name, replace(standard, downloads=()))
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def offer(name, *archives, **promised):
        downloads = []
        for number, files in enumerate(archives):
            content = zipped(folder / f"{number}.zip", files).read_bytes()
            true = {"checksum": f"md5:{hashlib.md5(content).hexdigest()}", "size": len(content)}
            downloads.append(
                Download(f"http://127.0.0.1:{server.server_port}/{number}.zip", **true | promised)
            )
        STANDARDS[name] = replace(STANDARDS[name], downloads=tuple(downloads))
        return folder

    yield offer
    server.shutdown()
    server.server_close()


def test_get_makes_the_name_usable_and_downloads_once(cli, serve, workdir, pets):
    served = serve("eurosat", under("EuroSAT_RGB", PETS))
    status, out, _ = cli("data", "get", "eurosat")
    assert status == 0 and "Helber" in out and "MIT" in out
    assert opened("eurosat", workdir).fingerprint == pets.fingerprint
    assert [path.name for path in (workdir.root / "data").iterdir()] == ["eurosat"]
    (served / "0.zip").unlink()
    assert cli("data", "get", "EuroSAT")[0] == 0


def test_get_goes_on_from_the_archives_that_arrived(cli, serve, workdir):
    served = serve("isic", {TRUTH: ONE_HOT}, under("ISIC2018_Task3_Training_Input", LESIONS), checksum=None)
    (served / "1.zip").rename(served / "later")
    status, _, err = cli("data", "get", "isic")
    assert status == 1 and "cannot download" in err and "404" in err
    assert not (workdir.root / "data/isic").exists()

    (served / "later").rename(served / "1.zip")
    (served / "0.zip").unlink()
    assert cli("data", "get", "isic")[0] == 0
    assert labels_of(opened("isic", workdir)) == ISIC_LABELS


@pytest.mark.parametrize(
    ("files", "promised", "message"),
    [
        (PETS, {"checksum": "md5:" + "0" * 32}, "expected checksum"),
        (PETS, {"size": 5}, "where 5 are expected"),
        ({"../x.png": b"x"}, {}, "leaves its folder"),
    ],
)
def test_get_keeps_nothing_of_a_wrong_download(cli, serve, workdir, files, promised, message):
    serve("eurosat", files, **promised)
    status, _, err = cli("data", "get", "eurosat")
    assert status == 1 and message in err
    assert [path for path in workdir.root.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("chestx", "nihcc.app.box.com"),
        ("cropdiseases", "saroz014/plant-disease"),
        ("miniimagenet", "train.csv"),
        ("eurosta", 'Did you mean "eurosat"'),
    ],
)
def test_get_says_how_to_come_by_the_other_sets(cli, serve, name, advice):
    status, _, err = cli("data", "get", name)
    assert status == 2 and advice in err
