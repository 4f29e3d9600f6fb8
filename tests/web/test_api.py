import json
import socket
import subprocess
import sys

import httpx
import pytest
from sqlalchemy import text

from cdfsl_bench.report import View, load_table, render
from tests.stored import store_faithfulness, store_sweep


def test_results_are_the_exported_records(demo, demo_database):
    with demo_database.read() as session:
        board = load_table(session, View(["demo"], against="paper"))
    answer = demo.get("/api/v1/results?sweep=demo@1&against=paper")
    assert answer.json() == json.loads(render(board, "json"))
    assert answer.headers["X-Total-Count"] == "40"


@pytest.mark.parametrize(("route", "total"), [("results", 40), ("trials", 24)])
def test_following_the_links_gives_every_record_once(demo, route, total):
    answer = demo.get(f"/api/v1/{route}?limit=8")
    records = answer.json()
    while "next" in answer.links:
        answer = demo.get(answer.links["next"]["url"])
        assert answer.json()
        records += answer.json()
    assert len(records) == total
    assert records == demo.get(f"/api/v1/{route}").json()


@pytest.mark.parametrize(("route", "total"), [("results", 6), ("trials", 9)])
def test_the_next_link_stays_on_its_sweep(client, database, route, total):
    small = {"targets": ["digits"], "source": None, "shots": [1], "episodes": 10}
    store_sweep(database, "one", trials=9, **small)
    first = client.get(f"/api/v1/{route}?limit=5")
    store_faithfulness(database)
    assert len(first.json() + client.get(first.links["next"]["url"]).json()) == total


def test_a_faithfulness_sweep_has_results(client, database):
    store_faithfulness(database)
    record = {
        "table": "digits",
        "order": "min fusion",
        "discard ratio": 0.9,
        "faithfulness": 0.312,
        "±": 0.04,
    }
    assert client.get("/api/v1/results").json()[0] == record


def test_trials_can_be_filtered_by_state(demo):
    failed = demo.get("/api/v1/trials?state=failed").json()
    assert [(each["study"], each["number"]) for each in failed] == [("eurosat", 3), ("isic", 3)]


def test_the_default_sweep_is_the_one_that_last_changed(client, database):
    for name in ("old", "new"):
        store_sweep(database, name, targets=[f"{name}-images"], source=None, shots=[1], episodes=10)
    assert {each["dataset"] for each in client.get("/api/v1/results").json()} == {"new-images"}
    assert [each["name"] for each in client.get("/api/v1/sweeps").json()] == ["new", "old"]


@pytest.mark.parametrize("route", ["results", "sweeps", "trials", "trainings"])
def test_an_empty_store_gives_empty_lists(client, route):
    assert client.get(f"/api/v1/{route}").json() == []


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ("sweep=dmeo", 404, 'Did you mean "demo"?'),
        ("sweep=demo@7", 404, "has no run 7"),
        ("sweep=a%00b", 400, "null character"),
        ("against=nobody", 400, 'has no row "nobody"'),
        ("limit=1001", 422, "limit: Input should be less than or equal to 1000"),
        ("offset=-1", 422, "offset"),
        (f"offset={10**30}", 422, "offset"),
    ],
)
def test_a_bad_request_names_its_cause(demo, query, status, cause):
    answer = demo.get(f"/api/v1/results?{query}")
    assert answer.status_code == status
    assert cause in answer.json()["detail"]


def test_the_api_is_described_and_only_reads(demo):
    paths = demo.get("/api/v1/openapi.json").json()["paths"]
    assert {path: list(methods) for path, methods in paths.items()} == {
        path: ["get"]
        for path in ("/api/v1/results", "/api/v1/sweeps", "/api/v1/trials", "/api/v1/trainings", "/health")
    }
    assert demo.post("/api/v1/results").status_code == 405
    assert demo.get("/docs").status_code == 404


def test_a_broken_database_is_unhealthy_and_is_not_named(client, database, tmp_path):
    assert client.get("/health").json() == {"status": "ok"}
    database.write(lambda session: session.execute(text("ALTER TABLE cdfsl_sweeps RENAME TO gone")))
    for path in ("/health", "/", "/api/v1/results"):
        answer = client.get(path)
        assert answer.status_code == 503
        assert str(tmp_path) not in answer.text


def test_the_server_listens_on_loopback_and_answers_only_to_its_own_names(served):
    assert served[1].startswith("http://127.0.0.1:")
    with httpx.Client(base_url=served[1], trust_env=False) as client:
        assert client.get("/health", headers={"Host": "localhost:9000"}).status_code == 200
        assert client.get("/health", headers={"Host": "elsewhere.invalid"}).status_code == 400


def test_a_port_in_use_is_a_plain_error(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, errors = cli("serve", "--port", taken.getsockname()[1])
    assert status == 2
    assert "Choose another --port" in errors


def test_serving_imports_neither_torch_nor_ray():
    code = "import sys, cdfsl_bench.cli, cdfsl_bench.web.server; print({'torch', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
