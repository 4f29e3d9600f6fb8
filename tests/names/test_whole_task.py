"""Names through a sweep, its table and pages, `evaluate`, an export, and a classifier."""

import shlex
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from cdfsl_bench import Classifier, InputError, evaluate, load_results, load_trials
from cdfsl_bench.cache import Workdir
from cdfsl_bench.report.query import entries
from cdfsl_bench.report.query.commands import reproduce_command
from cdfsl_bench.store.database import Database
from cdfsl_bench.sweep.planning.file import read_sweep
from cdfsl_bench.sweep.planning.plan import Plan
from cdfsl_bench.web.app import create_app

SWEEP = """
name: named
backbone: {{model: {model}, image_size: 16, precision: fp32}}
targets:
  - {{data: {data}, names: names.csv, template: "a sketch of a {{}}"}}
protocol: {{ways: [2, all], shots: [1, 2, 3], queries: all, episodes: 4}}
method: {{head: lda}}
methods:
  shrunk: {{head: {{use: lda, shrinkage: 10}}}}
  clip-lora: {{head: prototype, finetune: {{scope: lora, classifier: text, steps: 2, episodes: 2}}}}
search:
  trials: 4
  episodes: 10
  space:
    head.text_weight: {{low: 0.1, high: 10, log: true}}
    tau: {{blocks: [2], values: [0, 1]}}
"""


@pytest.fixture(scope="module")
def swept(tiny_clip, animals, tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    (folder / "names.csv").write_text("cat,red cat\n")
    (folder / "sweep.yaml").write_text(SWEEP.format(model=tiny_clip, data=animals))
    words = [
        sys.executable,
        "-m",
        "cdfsl_bench",
        "sweep",
        folder / "sweep.yaml",
        "--workdir",
        folder / "work",
    ]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "work", done.stdout


def test_rows_with_names_are_marked_and_ranked_apart_on_the_same_episodes(swept):
    work, printed = swept
    records = {each["method"]: each for each in load_results("named", workdir=work) if each["ways"] == "all"}
    told = {name for name, each in records.items() if each["uses_names"]}
    assert told == {"zero-shot", "names+lda", "clip-lora", "tuned"}
    assert records["zero-shot"]["ranked_among"] == "inductive, with class names"
    assert records["tuned"]["ranked_among"] == "inductive, with class names, with target labels"
    assert records["shrunk"]["options"] == {"head": {"use": "lda", "shrinkage": 10}}
    assert (
        len({each["episodes_key"] for each in records.values()}) == 1 and records["names+lda"]["delta_ci"] > 0
    )
    assert all(each["seconds"] > 0 and each["parameters"] == 40_352 for each in records.values())
    assert len({each["params_head.text_weight"] for each in load_trials("named", workdir=work)}) > 1
    assert "names+lda§" in printed and "all-way: accuracy by shots" in printed and "§ was told" in printed


def test_the_page_draws_accuracy_against_shots_and_against_cost(swept):
    client = TestClient(create_app(Database(swept[0])))
    plain, costed = (client.get(f"/?sweep=named&shape=allx2{more}").text for more in ("", "&cost=true"))
    assert (
        plain.count("accuracy against shots") == 1
        and "§ class names" in plain
        and "s an episode" not in plain
    )
    assert "accuracy against cost" in costed and "0.0404M parameters" in costed
    assert all(client.get(address).status_code == 200 for address in ("/", "/results/1", "/sweeps/1"))
    assert {each["ways"] for each in client.get("/api/v1/results?sweep=named").json()} == {2, "all"}


def test_a_winner_with_names_must_beat_the_other_rows_with_names(swept):
    verdict = " ".join(swept[1].partition("Verdict")[2].split()).split("The best row")[0]
    assert "names+lda (" in verdict and "zero-shot (" in verdict


def test_other_names_make_another_search(swept):
    work, _ = swept
    text = work.with_name("sweep.yaml").read_text()
    keys = set()
    for template in ("a sketch", "a photo"):
        work.with_name("other.yaml").write_text(
            text.replace("a sketch", template)
            .replace("names.csv", "{cat: red cat}")
            .replace("  clip-lora:", "#")
        )
        keys.add(Plan(read_sweep(work.with_name("other.yaml")), Workdir(work)).key)
    assert len(keys) == 2


def test_a_row_with_names_is_no_target_baseline(swept):
    settings = ["methods.clip-lora.finetune.scope=all", "method.head.shrinkage=2"]
    plan = Plan(read_sweep(swept[0].with_name("sweep.yaml"), [], settings), Workdir(swept[0]))
    assert not any(row.methods[0].uses_names for row in plan.rows.baselines())
    assert plan.rows.untuned().methods[0].built_in_head.given == {"shrinkage": 2}


def test_a_stored_row_brings_its_names(swept, animals):
    protocol = {"ways": "all", "shots": 1, "queries": "all", "episodes": 4, "pool": "report"}
    again = evaluate(animals, from_sweep="named:zero-shot", workdir=swept[0], recompute=True, **protocol)
    assert again["holds"] is True


def test_a_row_is_reproduced_exported_and_drawn(swept, cli, tmp_path):
    work, _ = swept
    with Database(work).read() as session:
        stored = [each for each in entries.of_sweep(session, 1) if each.entry.name == "names+lda"][-1]
    status, printed, error = cli(*reproduce_command(stored)[1:], "--workdir", work)
    assert status == 0 and "holds" in printed, error
    assert (
        cli("export", "named", tmp_path / "named.zip", "--workdir", work)[0]
        == cli("import", tmp_path / "named.zip")[0]
        == 0
    )
    here, there = (load_results("named", workdir=each) for each in (work, tmp_path / "work"))
    assert [each | {"imported": None} for each in there] == here
    assert (
        cli("results", "named", "--layout", "paper", "--format", "latex", "--figures", tmp_path / "figures")[
            0
        ]
        == 0
    )
    assert {"shots.pdf", "cost.pdf"} <= {each.name for each in (tmp_path / "figures").iterdir()}


def test_a_plan_imports_no_open_clip_without_names_or_once_they_are_embedded(swept, tiny_model):
    script = (
        "import sys, pathlib; from cdfsl_bench.cache import Workdir; from cdfsl_bench.sweep.planning import file, plan;"
        "work = pathlib.Path(sys.argv[1]); plan.Plan(file.read_sweep(work.with_name('sweep.yaml')), Workdir(work));"
        "assert 'torch' not in sys.modules;"
        "plan.Plan(file.read_sweep('frozen', ['digits'], ['backbone={model: %s, image_size: 16}']), Workdir(work));"
        "assert not {'open_clip', 'transformers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script % tiny_model, swept[0]], check=True)


def test_a_classifier_with_names_needs_no_text_tower_later(tiny_clip, animals, cli, tmp_path):
    model, file = shutil.copytree(tiny_clip, tmp_path / "model"), tmp_path / "animals.safetensors"
    flags = [
        "--model",
        model,
        "--image-size",
        16,
        "--precision",
        "fp32",
        "--split",
        "train",
        "--names",
        "{cat: red cat}",
    ]
    status, printed, _ = cli("fit", animals, "--out", file, *flags)
    assert status == 0 and "they did not help" in printed
    assert "they did not help" in cli("fit", animals, "--out", file, *flags, "--head", "lda")[1]
    head = ["--head", "{use: lda, text_weight: 5}"]
    status, printed, _ = cli(
        "fit", animals, "--out", file, "--onnx", tmp_path / "animals.onnx", *flags, *head
    )
    assert status == 0 and "the classifier uses them" in printed
    shutil.rmtree(model)
    classifier, files = Classifier.load(file), sorted(animals.glob("test/*/test0.png"))
    assert shlex.split(classifier.report.flags)[2:4] == head and file.stat().st_size < 500_000
    pixels = np.stack([Image.open(each) for each in files])
    shares, _ = onnxruntime.InferenceSession(tmp_path / "animals.onnx").run(None, {"pixels": pixels})
    np.testing.assert_allclose(
        shares, [list(each.probabilities.values()) for each in classifier.predict(files)], atol=1e-4
    )


def test_fit_refuses_names_that_its_model_cannot_read(tiny_model, animals, workdir):
    with pytest.raises(InputError, match="--names needs a text tower"):
        Classifier.fit(animals, model=tiny_model, image_size=16, names={"cat": "a cat"}, workdir=workdir.root)
