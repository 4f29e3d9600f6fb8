"""Trainings, and dimensions of every kind, on a sweep's page and in the API."""

import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from cdfsl_bench.charts import Scale
from cdfsl_bench.records.result import Epoch
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.sweeps import list_trainings, open_run, save_training, save_trial, update_run
from cdfsl_bench.web.app import create_app
from cdfsl_bench.web.study import summarize_study
from tests.stored import MODELS, store_open_search
from tests.web.reading import part, text_of


def start(database, **columns):
    sweep = database.write(lambda session: open_run(session, "live", "key", spec={}, status="running"))
    columns = {"name": "first", "seed": 0, "settings": {}, "state": "waiting", "epochs": 3} | columns
    columns = {"figures": [], "studies": [], "stopped_for": []} | columns
    database.write(lambda session: save_training(session, sweep.id, "weights", **columns))
    return sweep.id


def figures(*losses):
    return [
        Epoch(epoch=epoch, loss=loss, accuracy={"source": 60 + epoch}, seconds=1).model_dump()
        for epoch, loss in enumerate(losses, 1)
    ]


def summary(database, sweep):
    with database.read() as session:
        return summarize_study(session, sweep.id, "eurosat", sweep.spec, "tpe")


def test_the_api_gives_every_training_once_and_trials_name_theirs(client, database):
    sweep = store_open_search(database)
    first = client.get("/api/v1/trainings?sweep=open&limit=5")
    found = first.json() + client.get(first.links["next"]["url"]).json()
    with database.read() as session:
        for record, row in zip(found, list_trainings(session, sweep.id), strict=True):
            assert record == {name: getattr(row, name) for name in record}
    assert {"name", "settings", "state", "figures", "stopped_for"} <= found[0].keys()
    trial = client.get("/api/v1/trials").json()[9]
    assert (trial["name"], trial["training"]) == ("eurosat trial 9", found[1]["weights_key"])
    assert client.get("/api/v1/trainings?sweep=nope").status_code == 404


def test_a_training_is_stopped_only_for_the_study_that_gave_it_up(client, database):
    store_open_search(database)
    eurosat, isic = (client.get(f"/sweeps/open?study={study}") for study in ("eurosat", "isic"))
    assert "training 2 stopped kept for isic 6 of 6" in part(eurosat, "section", "trainings")
    table = part(isic, "section", "trainings")
    assert "training 2 complete" in table and "training 1 stopped 2 of 6" in table
    assert "the loss became NaN in epoch 3." in table and "All have epochs: 6, seed: 0." in table
    assert [part(page, "section", "training-accuracy").count("×") for page in (eurosat, isic)] == [3, 2]
    last = client.get("/api/v1/trainings").json()[0]["figures"][-1]
    assert f"training 0 complete 6 of 6 {last['accuracy']['isic']:.2f} {last['loss']:.4f}" in table
    trials = part(client.get("/sweeps/open?study=isic&sort=number&order=ascending"), "section", "trials")
    assert re.search("isic trial 1on training 1 pruned .*?its training was stopped. isic trial 2", trials)


def test_the_page_says_why_a_training_was_stopped(client, database):
    store_open_search(database)
    assert "fell outside the best third" in part(
        client.get("/sweeps/open?study=isic"), "section", "trainings"
    )
    assert "tensorboard --logdir" in part(client.get("/sweeps/open"), "p", "tensorboard")


@pytest.mark.parametrize(
    ("run", "status", "training", "trials"),
    [
        ({}, "running", "running", ["waiting", "running"]),
        ({"error": "Waiting for a worker"}, "waiting", "running", ["waiting", "waiting"]),
        ({"status": "interrupted"}, "interrupted", "interrupted", ["interrupted", "interrupted"]),
    ],
)
def test_the_api_calls_only_running_work_running(client, database, run, status, training, trials):
    sweep = start(database, state="running")
    for number, weights in enumerate(["weights", None]):
        columns = {"params": {}, "state": "running", "training": weights}
        database.write(partial(save_trial, sweep_id=sweep, study="a", number=number, **columns))
    database.write(lambda session: update_run(session, sweep, **run))
    assert client.get("/api/v1/sweeps").json()[0]["status"] == status
    assert client.get("/api/v1/trainings").json()[0]["state"] == training
    assert [(each["state"], each["winner"]) for each in client.get("/api/v1/trials").json()] == [
        (each, False) for each in trials
    ]
    assert len(client.get("/api/v1/trials?state=running").json()) == trials.count("running")


def test_the_pages_of_trainings_name_each_once(client, database):
    store_open_search(database, trainings=45, epochs=2)
    tables = [
        part(client.get(f"/sweeps/open?trainings_page={page}"), "section", "trainings") for page in (1, 2, 3)
    ]
    assert sorted(map(int, re.findall(r"training (\d+)", " ".join(tables)))) == list(range(45))


def test_a_curve_goes_through_its_losses_and_takes_a_log_scale_where_one_explodes(client, database):
    start(database, state="running", figures=figures(1000, 10, 0.1))
    page = client.get("/sweeps/live")
    chart = page.text.partition('id="training-loss"')[2]
    # Equal ratios are equal distances, inside margins of a twentieth of the range.
    assert re.search(r'<path d="(.*?)"', chart)[1] == "M4.5 4.5L50.0 50.0L95.5 95.5"
    assert "source's validation classes" in part(page, "section", "training-accuracy")


def test_a_study_shows_its_trainings_before_it_has_a_trial(client, database):
    start(database, studies=["leaves"])
    assert "first waiting 0 of 3 – –" in part(client.get("/sweeps/live"), "section", "trainings")


@pytest.mark.parametrize("server", [None, "postgres"])
def test_the_stamp_changes_with_every_epoch_and_state(tmp_path, server, request):
    database = Database(tmp_path, server and request.getfixturevalue(server).new_database())
    client, sweep_id = TestClient(create_app(database)), start(database)
    stamp = client.get("/stamp").json()
    for change in (
        {"state": "running"},
        {"figures": figures(2)},
        {"figures": figures(2, 1)},
        {"state": "stopped"},
    ):
        database.write(lambda session, change=change: save_training(session, sweep_id, "weights", **change))
        assert stamp != (stamp := client.get("/stamp").json())


def test_every_dimension_has_a_chart_of_its_kind(client, database):
    charts = summary(database, store_open_search(database)).against
    assert [name for name, chart in charts.items() if chart.x.log] == ["backbone_lr", "batch_size"]
    assert all(tick.is_integer() for tick in charts["hook.patches"].x.labels)
    assert {lane.name for lane in charts["model"].lanes} == set(MODELS)
    assert {lane.name for lane in charts["mask_cls_from"].lanes} == {"null", "9"}
    page = text_of(client.get("/sweeps/open").text)
    assert page.count("Score against") == 9 and "{use: idea:head, shrink: 0.25}" in page


@pytest.mark.parametrize("values", [[1e-7, 9e-7], [1e-9, 1], [3e-6, 4e-6], [1e-6], [16, 256], [1e-30, 1e30]])
def test_an_axis_spreads_rates_and_has_ticks_to_read_them_by(values):
    for axis in (Scale("").over(values), Scale("", log=True).over(values)):
        assert 2 <= len(set(axis.labels)) <= 7 and all(0 <= axis.at(tick) <= 100 for tick in axis.labels)
        assert [round(axis.at(value)) for value in values] in ([5, 95], [50])


def test_trials_that_share_a_training_do_not_lend_weight_to_its_other_settings(database):
    many = summary(database, store_open_search(database, trainings=20, trials=200)).importance.values
    assert many.pop("backbone_lr") > 0.7 and np.max(list(many.values())) < 0.3
    few = summary(database, store_open_search(database, "few", trainings=7)).importance
    assert "backbone_lr" in few.unmeasured["Too few complete trainings to tell apart"]
    assert "tau.11" in few.values


def test_keys_inside_tau_that_are_no_single_temperature_are_shown_as_they_are(client, database):
    sweep_id = start(database)
    trial = {"params": {"tau.all": 0.5, "tau.3": "[0, 2]", "tau.4": 0.25}, "state": "complete", "score": 70}
    database.write(lambda session: save_trial(session, sweep_id, "digits", 0, **trial))
    assert "tau: {4: 0.25}, tau.all: 0.5, tau.3: [0, 2]" in part(
        client.get("/sweeps/live"), "section", "trials"
    )


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_released_store_has_its_page_and_no_trainings(tmp_path, version):
    shutil.copy(Path(__file__).parents[1] / "formats" / version / "results.db", tmp_path)
    client = TestClient(create_app(Database(tmp_path)))
    page = client.get("/sweeps/demo")
    assert "trial 0" in part(page, "section", "trials") and part(page, "section", "trainings") is None
    assert client.get("/api/v1/trainings?sweep=demo").json() == []


def test_an_open_page_follows_a_training_on_a_phone(page, served):
    name = "<script>alert(1)</script>" + "long" * 20
    sweep_id = start(served[0], name=name, settings={"model": name})
    page.set_viewport_size({"width": 390, "height": 740})
    page.goto("/sweeps/live")
    expect(page.locator("#training-loss")).to_be_hidden()
    change = {"state": "running", "figures": figures(2, 1)}
    served[0].write(lambda session: save_training(session, sweep_id, "weights", **change))
    expect(page.locator("#training-loss .line path")).to_be_visible()
    expect(page.locator("#trainings tbody")).to_contain_text(f"{name} running 2 of 3 62.00")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
