"""Every page gives the same answer from PostgreSQL as from SQLite."""

import re

from fastapi.testclient import TestClient

from cdfsl_bench.records.result import Artifact
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.results import save_artifacts
from cdfsl_bench.store.sweeps import save_trial, update_run
from cdfsl_bench.web.app import create_app
from tests.report.scoring import scored
from tests.stored import store_faithfulness, store_open_search, store_results, store_sweep

PATHS = [
    *("/", "/?sweep=demo&shape=5x1&against=paper", "/?sweep=evaluate", "/results/3", "/analyses", "/sweeps"),
    *(f"/sweeps/demo?sort={column}&order=ascending" for column in ("score", "state", "final_score")),
    *(
        "/sweeps/rollout",
        "/download/latex?sweep=@all",
        "/api/v1/results?sweep=@all",
        "/api/v1/trials?sweep=demo",
        "/download/csv?sweep=demo&shape=5x1&sort=method&methods=paper&methods=tuned&against=paper",
        "/results/3?against=3",
        "/sweeps/open?study=isic",
        "/api/v1/trainings?sweep=open",
    ),
]


def filled(database):
    sweep = store_sweep(database, seeds=(0, 1), episodes=10, source="glyphs", targets=["잎"])

    def add(session):
        save_trial(session, sweep.id, "잎", 0, curve=[2.0, 1.5, 1.25])
        save_trial(session, sweep.id, "잎", 1, curve=None)
        update_run(
            session,
            sweep.id,
            spec={"search": {"sampler": "gradient"}},
            phases={"source training": [2, 2], "baselines": [1, 4]},
        )
        save_artifacts(session, None, [Artifact("analysis", "abc/tau", {"caption": "A."}, b"picture")])

    database.write(add)
    store_faithfulness(database)
    store_open_search(database)
    store_results(database, "evaluate", [scored("pretrained", 60), scored("custom", 70, head="cosine")])
    return TestClient(create_app(database))


def test_pages_do_not_depend_on_the_database(database, postgres, tmp_path):
    clients = filled(database), filled(Database(tmp_path, postgres.new_database()))
    for path in PATHS:
        answers = [client.get(path) for client in clients]
        assert [each.status_code for each in answers] == [200, 200], path
        sqlite, postgresql = (re.sub(r"\d{4}-\d\d-\d\d[ T][\d:.]+", "", each.text) for each in answers)
        assert sqlite == postgresql, path
    assert clients[1].get("/sweeps/demo").text.count("Loss while fitting") == 1
    assert [clients[1].get(path).status_code for path in ("/stamp", "/sweeps/a%00b")] == [200, 400]
