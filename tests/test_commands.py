"""`evaluate`, `train` and `cache`, and what the package imports and installs."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.neighbors import NearestCentroid

from cdfsl_bench import InputError, evaluate
from cdfsl_bench.data import open_data
from cdfsl_bench.fewshot.episodes import draw_episodes
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.records.seen import Trace, Use
from cdfsl_bench.store.database import Database
from tests.servers import COMMAND, clean_environment
from tests.stored import make_entry, make_protocol, make_result, store_results, store_sweep
from tests.tiny import DINOV2

ROOT = Path(__file__).parents[1]
KEYS = """method dataset ways shots queries episodes episodes_hash accuracy ci_episodes ci_data
selection delta delta_ci delta_ci_episodes"""


@pytest.fixture
def tiny(tiny_model):
    return ["--model", tiny_model, "--image-size", 16, "--precision", "fp32"]


def test_evaluate_equals_nearest_centroids_on_the_cached_features(cli, tiny, workdir):
    status, out, _ = cli("evaluate", "digits", *tiny, "--episodes", 20, "--json")
    [record] = json.loads(out)
    features, labels = (
        load_file(next(workdir.root.glob("cache/features/*.safetensors")))["cls.2"],
        open_data(Data(data="digits"), workdir).labels,
    )
    episodes = draw_episodes(labels, Sampling(episodes=20))
    accuracies = [
        100 * NearestCentroid().fit(features[support], labels[support]).score(features[query], labels[query])
        for support, query in zip(episodes.support.reshape(20, -1), episodes.query, strict=True)
    ]
    assert status == 0 and set(KEYS.split()) <= set(record)
    assert (record["method"], record["accuracy"]) == ("pretrained", pytest.approx(np.mean(accuracies)))
    assert record["ci_episodes"] == pytest.approx(1.96 * np.std(accuracies, ddof=1) / 20**0.5, rel=1e-3)

    [cold] = json.loads(cli("evaluate", "digits", *tiny, "--episodes", 20, "--tau", "2=0", "--json")[1])
    assert cold["delta"] == pytest.approx(cold["accuracy"] - record["accuracy"]) != 0
    assert len(json.loads(cli("results", "evaluate", "--format", "json")[1])) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--queries", 200], "Lower --queries to 169"),
        (["--ways", 11], "Lower --ways to 10"),
        (["--tau", "3=0"], "Use 0 to 2"),
        (["--shots", 0], "greater than or equal to 1"),
        (["--head", "protoype"], 'Did you mean "prototype"?'),
        (["--pool", "half"], "all or report"),
    ],
)
def test_evaluate_names_a_mistake(cli, tiny, arguments, message):
    status, out, err = cli("evaluate", "digits", *tiny, *arguments)
    assert (status, out) == (2, "") and message in err


def test_evaluate_counts_the_episodes_while_it_scores_them(cli, tiny, monkeypatch):
    monkeypatch.setattr("cdfsl_bench.progress.SECONDS_BETWEEN_LINES", -1)
    status, _, err = cli("evaluate", "digits", *tiny, "--episodes", 20_000)
    counts = [int(done) for done in re.findall(r"^episodes: (\d+)/29600", err, re.MULTILINE)]
    assert status == 0 and len(counts) > 1
    assert counts == sorted(set(counts)) and counts[-1] == 20_000 + 24 * 400  # With the half-pools.


def test_a_trained_checkpoint_can_be_evaluated(cli, tiny, tmp_path):
    file = tmp_path / "trained.safetensors"
    status, out, _ = cli(
        "train", "glyphs", *tiny, "--epochs", 1, "--abandonment", 0.5, "--backbone-lr", 1e-3, "--out", file
    )
    assert (status, out) == (0, f"{file}\n")
    before, after = (
        json.loads(cli("evaluate", "digits", *tiny, "--episodes", 20, "--json", *more)[1])[0]
        for more in ([], ["--checkpoint", file])
    )
    assert after["method"] == "custom" and after["accuracy"] != before["accuracy"]


def test_the_cache_is_capped_listed_and_cleared_but_checkpoints_stay(cli, tiny, workdir, monkeypatch):
    old = workdir.cache.put_bytes("features", "old", bytes(3_000_000))
    kept = workdir.checkpoints.put_bytes("trained", "old", bytes(3_000_000))
    for path in workdir.root.rglob("old*"):
        os.utime(path, (0, 0))
    assert "features          1 files         3.0 MB" in cli("cache", "list")[1]
    monkeypatch.setenv("CDFSL_CACHE_GB", "0.001")
    assert cli("evaluate", "digits", *tiny, "--episodes", 2)[0] == 0
    assert not old.exists() and {"pixels", "features"} <= {entry.kind for entry in workdir.cache.entries()}
    cli("cache", "clear")
    assert workdir.cache.entries() == [] and kept.exists() and cli("results")[0] == 0
    cli("cache", "clear", "--checkpoints")
    assert not kept.exists()


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("eurosat", [(61.9, 81.0), (67.3, 84.2), (53.5, 70.4)]),
        ("cropdiseases", [(64.6, 83.3), (63.7, 82.4), (40.1, 61.8)]),
        ("isic", [(33.7, 47.1), (32.1, 44.1), (30.7, 43.7)]),
        ("chestx", [(24.4, 29.1), (23.8, 28.3), (21.9, 24.9)]),
        ("miniimagenet", [(81.6, 93.7), (76.0, 90.6), (36.5, 55.1)]),
    ],
)
def test_the_samples_score_as_in_a_separate_implementation(samples, workdir, name, expected):
    common = {
        "split": "test" if name == "miniimagenet" else None,
        "model": DINOV2,
        "image_size": 112,
        "episodes": 10_000,
        "groups": "ignored",
        "workdir": workdir.root,
        "quiet": True,
    }
    methods = [{}, {"tau": {11: 0}}, {"tau": {0: 0.3, 1: 0.3}, "mask_cls_from": 5}]
    found = [
        [evaluate(samples / f"{name}.zip", shots=shots, **common, **method)["accuracy"] for shots in (1, 5)]
        for method in methods
    ]
    print(name, np.round(found, 2).tolist())
    assert np.array(found) == pytest.approx(np.array(expected), abs=0.6)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cropdiseases", [64.7, 83.4, 68.1, 85.8, 68.1, 87.8]),
        ("isic", [33.4, 47.2, 34.1, 47.8, 34.1, 49.5]),
        ("chestx", [24.2, 29.1, 24.4, 29.8, 24.4, 29.8]),
        ("miniimagenet", [81.8, 93.8, 73.1, 89.9, 73.1, 91.6]),
    ],
)
def test_multi_block_scores_as_in_a_separate_implementation(samples, workdir, name, expected):
    common = {"split": "test"} if name == "miniimagenet" else {}
    common |= {
        "model": DINOV2,
        "image_size": 112,
        "episodes": 3000,
        "groups": "ignored",
        "workdir": workdir.root,
        "quiet": True,
    }
    found = [
        evaluate(samples / f"{name}.zip", shots=shots, features=features, head=head, **common)["accuracy"]
        for features, head in [
            ("last", "prototype"),
            ("multi-block+mean", "prototype"),
            ("multi-block+mean", "lda"),
        ]
        for shots in (1, 5)
    ]
    print(name, np.round(found, 2).tolist())
    assert found == pytest.approx(expected, abs=0.6)


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["--help"], "torch numpy pydantic sqlalchemy ray"), (["results"], "torch ray")],
)
def test_light_commands_import_nothing_heavy(tmp_path, arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "cdfsl_bench", *arguments]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported and not imported & set(unwanted.split())


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_installed_copy_has_its_migrations_pages_and_sweeps(tmp_path, kind):
    def run(*command, **options):
        return subprocess.run(
            command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True, **options
        ).stdout

    source = tmp_path / "source"
    for folder in ("cdfsl_bench", "dashboards", "db", "sweeps"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    pip, quick = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-build-isolation", "--no-index"]
    if kind == "wheel":
        run(*pip, "wheel", *quick, source)
        package = next(tmp_path.glob("*.whl"))
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
            run(*git, *step)
        package = f"git+{source.as_uri()}"
    run(*pip, "install", *quick, "--target", "site", package)

    installed = {path.relative_to(tmp_path / "site") for path in (tmp_path / "site").rglob("*.py")}
    assert {path.relative_to(source) for path in (source / "cdfsl_bench").rglob("*.py")} <= installed
    # Without `site`, the dependencies are on the path but this checkout's own editable install is not.
    environment = {"PYTHONPATH": f"{tmp_path / 'site'}{os.pathsep}{sysconfig.get_path('purelib')}"}
    code = (
        "from pathlib import Path; from fastapi.testclient import TestClient\n"
        "from cdfsl_bench.store.database import Database; from cdfsl_bench.web.app import create_app\n"
        "client = TestClient(create_app(Database(Path('work'))))\n"
        "print(client.get('/').status_code, client.get('/static/style.css').status_code)"
    )
    assert run(sys.executable, "-S", "-c", code, env=environment) == "200 200\n"
    assert "tau.yaml" in run(sys.executable, "-S", "site/bin/cdfsl-bench", "init", env=environment)


def test_a_table_is_printed_where_the_output_is_not_utf_8(tmp_path):
    store_sweep(Database(tmp_path), targets=("잎",), episodes=10)
    command = [*COMMAND, "results", "--workdir", tmp_path]
    done = subprocess.run(
        command, env=clean_environment(PYTHONIOENCODING="ascii"), capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "") and "?, 5-way 1-shot" in done.stdout


def test_a_winner_is_refused_on_the_source_classes_that_chose_it(workdir, tiny_method):
    trace = Trace(data=Data(data="glyphs", split="val"))
    seen = [Use(by="search", dataset="glyphs", rule="source-validation", trace=trace)]
    entry = make_entry("tuned", "digits", selection="source-validation", seen=seen)
    pair = entry, make_result(tiny_method, make_protocol("digits", episodes=10), 80)
    store_results(Database(workdir.root), "chosen", [pair])
    options = {"episodes": 10, "from_sweep": "chosen", "workdir": workdir.root, "quiet": True}
    assert evaluate("glyphs", split="test", **options)["selection"] == "source-validation"
    with pytest.raises(InputError, match="the search on glyphs saw them"):
        evaluate("glyphs", split="val", **options)
