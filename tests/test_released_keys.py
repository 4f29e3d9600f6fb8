"""Released keys and numbers. Stored results are found by these keys, so none may ever change."""

import json
from pathlib import Path

import pytest

from cdfsl_bench import evaluate
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.plugins import resolve_plugin
from cdfsl_bench.sweep.planning.file import read_sweep
from cdfsl_bench.sweep.planning.plan import Plan
from tests.sweep.running import write_sweep

PINS = json.loads(Path(__file__).with_name("released_keys.json").read_text())
# The plug-ins' keys cover this text.
PINNED = """
def head(support, query): return query @ support.mean(dim=2).mT
def loss(backbone, classifier, images, labels): return classifier(backbone(images)).mean()
"""


@pytest.mark.parametrize("pin", PINS["sweeps"], ids=lambda pin: pin["name"])
def test_a_sweep_keeps_its_run_its_results_and_its_checkpoints(
    pin, tmp_path, tiny_model, shared_workdir, monkeypatch
):
    (tmp_path / "pinned.py").write_text(PINNED)
    file = read_sweep(write_sweep(tmp_path, tiny_model, **pin["sections"]))
    # A stored result of a user's head may have read the queries' order, so only such a run starts anew.
    assert (Plan(file, shared_workdir).key != pin["run"]) == ("pinned:head" in json.dumps(pin["sections"]))
    monkeypatch.setattr("cdfsl_bench.methods.resolve_shuffled", resolve_plugin)
    plan = Plan(file, shared_workdir)
    keys = {each.key: each.method.weights_key for each in plan.fixed_evaluations()}
    assert plan.key == pin["run"]
    assert pin["results"].items() <= keys.items()


@pytest.mark.parametrize("pin", PINS["evaluations"], ids=lambda pin: str(pin["options"]))
def test_a_method_keeps_its_episodes_and_its_accuracy(pin, tiny_model, shared_workdir):
    shared = {"model": tiny_model, "image_size": 16, "precision": "fp32", "episodes": 100, "quiet": True}
    record = evaluate("digits", workdir=shared_workdir.root, **shared, **pin["options"])
    assert {name: record[name] for name in pin["record"]} == pytest.approx(pin["record"], abs=0.03)


def test_a_hook_is_scored_again_on_the_checkpoint_that_it_has(tmp_path, tiny_model, shared_workdir):
    """A stored result may come from batches of one class, which a hook that draws at random could mark."""
    (tmp_path / "same.py").write_text("def hook(tokens, block): return tokens")
    options = {"model": tiny_model, "image_size": 16, "source": "glyphs", "hook": "same:hook"}
    new = Builder(shared_workdir, tmp_path).build(options)
    stored = new.replace(hook=resolve_plugin("same:hook", tmp_path))
    preprocessing = new.backbone.preprocessing
    assert new.weights_key == stored.weights_key and new.key != stored.key
    assert new.pass_key("pool", preprocessing) != stored.pass_key("pool", preprocessing)
