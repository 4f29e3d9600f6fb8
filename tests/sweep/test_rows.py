"""Which rows a sweep file makes, and what each of them may see."""

import json
import shutil

import pytest
import torch

from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.records.describing import options_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.sweep.planning.file import read_sweep
from cdfsl_bench.sweep.planning.plan import Plan
from cdfsl_bench.sweep.planning.trial import TrialWork
from cdfsl_bench.sweep.running.scorer import Scorer
from tests.fewshot.synthetic import save_tinted
from tests.manual import ROOT
from tests.sweep.running import TAU, write_sweep

SOURCE = {"data": "glyphs", "epochs": 1}


def rows_of(plan):
    return {each.entry.name: each for each in plan.fixed_evaluations() if each.entry.role == "target"}


def test_vary_makes_a_row_for_each_combination(plan_of):
    methods = {
        "p": {"vary": {"abandonment": [0, 0.5]}},
        "both": {"tau": {0: 2}, "vary": {"tau.2": [0, [0, 1, 1, 2]], "trained": [False]}},
        "steps": {"vary": {"finetune.steps": [2]}},
    }
    rows = rows_of(plan_of("methods.p.vary.tau.1=[0.25]", source=SOURCE, methods=methods))
    assert options_of(rows["p (abandonment=0.5 tau.1=0.25)"].method) == {
        "abandonment": 0.5,
        "epochs": 1,
        "tau": {1: 0.25},
    }
    assert (
        rows["p (abandonment=0 tau.1=0.25)"].method.weights_key == rows["source-baseline"].method.weights_key
    )
    assert options_of(rows["both (tau.2=[0 1 1 2] trained=false)"].method) == {"tau": {0: 2, 2: (0, 1, 1, 2)}}
    assert rows["steps (finetune.steps=2)"].entry.varied == {
        "method": "steps",
        "values": {"finetune.steps": 2},
    }


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"methods": {"a": {"vary": {"abandonmnt": [0]}}}}, 'Did you mean "abandonment"'),
        ({"methods": {"a": {"vary": {"tau.0": [-1]}}}}, "methods.a: vary: tau.0: should be greater"),
        ({"methods": {"a": {"vary": {"tau.0": [True]}}}}, "not true"),
        ({"methods": {"a": {"vary": {"hook.share": [1]}}}}, "`use` and its keywords"),
        ({"methods": {"a": {"vary": {"tau.0": list(range(20)), "tau.1": list(range(20))}}}}, "limit of 200"),
        ({"methods": {"a": {"vary": {"head": []}}}}, "at least 1"),
        ({"method": {"vary": {"head": ["lda"]}}}, "Move it under `methods`"),
        ({"method": {"features": "multiblock"}}, 'Did you mean "multi-block"'),
        ({"method": {"features": {"cls": [3]}}}, "features names block 3"),
        (
            {
                "method": {"features": {"cls": [0]}},
                "search": {"space": {"tau": {"blocks": [2], "low": 0, "high": 1}}},
            },
            "ends at block 0",
        ),
        ({"search": {"space": {"tau": [0, 1]}, "sampler": "gradient"}}, "a range without steps"),
        (
            {"search": {"space": TAU, "selection": "held-out-classes"}, "protocol": {"ways": 6}},
            "Lower protocol.ways to 5",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(plan_of, sections, message):
    with pytest.raises(InputError) as refusal:
        plan_of(**sections)
    assert message in str(refusal.value)


def test_a_cnn_sweep_has_no_paper_row_and_rows_of_other_sizes_share_its_episodes(
    plan_of, tiny_cnn, tiny_model
):
    rows = rows_of(
        plan_of(
            backbone={"checkpoint": tiny_cnn, "image_size": 32},
            methods={"vit": {"model": tiny_model, "image_size": 16}},
        )
    )
    assert list(rows) == ["pretrained", "target-baseline", "multi-block", "vit"]
    assert (
        rows["vit"].method.backbone.kind == "vit"
        and rows["vit"].protocol.key != rows["pretrained"].protocol.key
    )
    assert len({each.protocol.episodes_key for each in rows.values()}) == 1


@pytest.mark.parametrize("name", ["multi-block", "learned-metric", "tuned+metric"])
def test_a_users_method_takes_a_new_rows_place(plan_of, name):
    plan = plan_of(methods={name: {"head": "cosine"}}, search={"space": TAU})
    table = plan.fixed_evaluations() + plan.tuned_evaluations(plan.studies[0], plan.dimensions.rest, 1)
    assert [options_of(each.method) for each in table if each.entry.name == name] == [{"head": "cosine"}]


def test_only_a_search_that_sees_target_labels_gets_metric_rows(plan_of):
    assert "learned-metric" not in rows_of(
        plan_of(source=SOURCE, search={"space": TAU, "selection": "source-validation"})
    )
    plan = plan_of(search={"space": TAU, "selection": "held-out-classes", "images_per_class": 30})
    row, [pool] = rows_of(plan)["learned-metric"], plan.studies[0].pools
    assert (row.method.metric.pool, row.entry.labels, row.entry.pool) == (
        pool.images.key,
        150,
        "report-classes",
    )
    assert sorted(pool.images.classes + row.pool.classes) == list("0123456789")


@pytest.mark.parametrize("rule", ["held-out-images", "held-out-classes"])
def test_other_report_images_change_neither_the_metric_nor_tau(plan_of, tmp_path, rule):
    photos = save_tinted(tmp_path / "photos", dict.fromkeys("abcd", 12), tint=10)
    search = {"space": TAU, "selection": rule, "sampler": "gradient"}
    plan = plan_of(targets=[str(photos)], search=search, protocol={"ways": 2, "shots": 1, "queries": 2})
    [study], row = plan.studies, rows_of(plan)["learned-metric"]
    work = TrialWork("photos", 1, plan.trial_methods(plan.dimensions.rest), to_fit=plan.dimensions.items)

    def learn():
        evaluator = Evaluator(plan.workdir, torch.device("cpu"), afresh=True)
        return evaluator.metric(row.method), Scorer(evaluator).fit(work, study.pools)[1], evaluator

    metric, taus, _ = learn()
    # From here on, the report images are other pictures under their old names in the index.
    for path in row.pool.paths:
        shutil.copy(photos / study.pools[0].images.paths[0], photos / path)
    shutil.rmtree(plan.workdir.cache.root / "pixels")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "cdfsl_bench.fewshot.evaluator.open_data", lambda *_: plan.builder.open(plan.spec.targets[0])
        )
        again, same_taus, evaluator = learn()
    assert same_taus == taus and all(map(torch.equal, vars(again).values(), vars(metric).values()))
    with pytest.raises(InputError, match="has changed"):  # Reading any of them would have ended so.
        evaluator.features(row.method.replace(metric=None), row.pool)


def test_a_dry_run_tells_jobs_apart_and_names_their_rows(cli, tmp_path, tiny_model):
    loss = {"training_loss": "plugins:loss", "vary": {"head": ["cosine", "lda"]}}
    file = write_sweep(
        tmp_path, tiny_model, source=SOURCE, methods={"mine": loss}, protocol={"shots": 1, "episodes": 2}
    )
    jobs = [
        each
        for each in json.loads(cli("sweep", file, "--dry-run", "--json")[1])
        if each["name"].startswith("train p=0 ")
    ]
    assert [(each["rows"], each["options"].get("training_loss")) for each in jobs] == [
        (["source-baseline"], None),
        (["mine (head=cosine)", "mine (head=lda)"], "plugins:loss"),
    ]
    assert (
        "training_loss: plugins:loss; for mine (head=cosine), mine (head=lda)"
        in cli("sweep", file, "--dry-run")[1]
    )


def test_the_shipped_search_covers_its_first_pass(deep_model, shared_workdir):
    plan = Plan(
        read_sweep("tau", settings=[f"backbone={{model: {deep_model}, image_size: 16}}"]), shared_workdir
    )
    assert plan.dimensions.first_pass() == 32 <= plan.spec.search.trials


@pytest.mark.parametrize(
    ("link", "target"), [("latest", "model.safetensors"), ("best.safetensors", "9f2c41d7")]
)
def test_a_checkpoint_behind_a_link_keeps_the_links_name_and_its_record(plan_of, tmp_path, link, target):
    shutil.copy(ROOT / "tests/formats/3/checkpoint.safetensors", tmp_path / target)
    (tmp_path / link).symlink_to(target)
    mine = rows_of(plan_of(methods={"mine": {"checkpoint": link}}))["mine"]
    assert mine.method.backbone.checkpoint == str(tmp_path / link)
    assert [use.by for use in mine.seen.uses] == ["training"]
