import json

import pytest

from cdfsl_bench import load_results
from cdfsl_bench.records.errors import InputError
from tests.report.scoring import scored, training
from tests.stored import make_protocol, store_results

REPORT = make_protocol("leaves", "report", episodes=400)
PLAIN, TUNED = {"pool": "report"}, {"pool": "report", "selection": "held-out-images"}


@pytest.fixture
def everything(database, workdir):
    """Two sweeps and some calls of `evaluate`, which name several results twice."""
    base = scored("pretrained", 60, REPORT, entry=PLAIN)
    store_results(database, "one", [base, scored("tuned", 66, REPORT, entry=TUNED, head="cosine")])
    seeds = [scored("mine", 75, REPORT, entry=PLAIN, training=training(seed)) for seed in (0, 1)]
    store_results(database, "two", [base, *seeds, scored("tuned", 70, REPORT, entry=TUNED, head="logistic")])
    calls = [
        seeds[1],
        scored("custom", 66, REPORT, entry=TUNED, head="cosine", dataset="renamed"),
        scored("pretrained", 50, REPORT, entry=PLAIN, model="other"),
        scored("custom", 80, head="simpleshot"),
    ]
    store_results(database, "evaluate", calls)
    return lambda **options: load_results(all=True, workdir=workdir.root, **options)


def test_every_result_stands_once_with_its_backbone_and_origins(everything):
    assert [
        (each["method"], each["pool"], each["model"][-5:], each["origins"], each["seeds"], each["tie_group"])
        for each in everything()
    ] == [
        ("mine", "report", "small", ["two@1", "evaluate@1"], 2, 1),
        ("pretrained", "report", "small", ["one@1", "two@1"], 1, 2),
        ("pretrained", "report", "other", ["evaluate@1"], 1, 3),
        ("tuned", "report", "small", ["two@1"], 1, 1),
        ("tuned", "report", "small", ["one@1", "evaluate@1"], 1, 2),
        ("custom", "all", "small", ["evaluate@1"], 1, 1),
    ]


def test_any_row_can_be_the_baseline(everything):
    records = everything()[:5]
    for baseline in records:
        deltas = [each["delta"] for each in everything(against=baseline["row"])]
        assert deltas[:5] == pytest.approx([each["accuracy"] - baseline["accuracy"] for each in records])
        assert deltas[5] is None
    with pytest.raises(InputError, match=r"tuned \(one@1\); tuned \(two@1\)"):
        everything(against="tuned")


def test_the_command_says_how_to_make_a_result_comparable(everything, cli):
    assert json.loads(cli("results", "--all", "--format", "json")[1]) == everything()
    words = " ".join(cli("results", "--all")[1].split())
    assert "leaves (500 report images), 5-way 5-shot: other results" in words
    assert "evaluate it with --pool report." in words
    assert "other, 112 px" in words and "dinov2-small, 112 px two@1, evaluate@1" in words
    status, _, error = cli("results", "one", "--all")
    assert status == 2 and "--all covers every sweep" in error


def test_a_replaced_winner_stays_and_an_untouched_winner_is_pretrained(database, workdir):
    for head in ("cosine", "prototype"):
        pairs = [scored("tuned", 70, entry=TUNED, head=head), scored("pretrained", 70)]
        store_results(database, "run", pairs, replace=True)
    records = load_results(all=True, workdir=workdir.root)
    assert {(each["method"], each["uses_target_labels"]) for each in records} == {
        ("earlier tuned", True),
        ("pretrained", False),
    }


def test_an_empty_store_has_no_records(cli):
    assert cli("results", "--all", "--format", "json")[:2] == (0, "[]\n")
