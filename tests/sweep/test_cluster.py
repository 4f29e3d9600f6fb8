"""Two Ray nodes, PostgreSQL and the dashboard, started by the commands in docker-compose.yml."""

import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from ruamel.yaml import YAML

from cdfsl_bench import evaluate
from cdfsl_bench.store.database import Database
from tests.servers import COMMAND, PASSWORD, Cluster, clean_environment, free_port, listens, wait_for
from tests.sweep.running import TAU, driving, signatures, stored_trials, sweep, write_sweep

COMPOSE = Path(__file__).parents[2] / "docker-compose.yml"
METRICS = ("episodes_total", "images_total", "episodes_per_second", "images_per_second")
SERVICES = YAML(typ="safe").load(COMPOSE)["services"]
METHODS = {"cold": {"tau": {2: 0}}, "transductive": {"head": "tim"}, "masked": {"mask_cls_from": 1}}


def on_loopback(service, **ports):
    """The service's command, with its container's addresses changed to ours."""
    words = (
        " ".join(SERVICES[service]["command"]).replace("0.0.0.0", "127.0.0.1").replace("head:", "127.0.0.1:")
    )
    for old, new in ports.items():
        words = words.replace(old.removeprefix("_"), str(new))
    return words.split()


@pytest.fixture(scope="module")
def stack(tmp_path_factory, postgres, tiny_model):
    """A head that takes no work, and two workers, one of which pretends to have a GPU."""
    folder, db = tmp_path_factory.mktemp("cluster"), postgres.new_database()
    with Cluster(folder / "work") as cluster:
        cluster.add(command=on_loopback("head", _6379=cluster.port), CDFSL_DB=db)
        worker = on_loopback("worker", _6379=cluster.port)
        cluster.add("--num-cpus", 1, command=worker, NODE="plain")
        cluster.add("--num-cpus", 2, "--num-gpus", 1, command=worker, NODE="gpu", CUDA_VISIBLE_DEVICES="99")
        search = {"trials": 24, "episodes": 50, "space": TAU}
        resources = {"gpus_per_trial": 0}
        file = write_sweep(
            folder,
            tiny_model,
            method={"head": "plugins:gated"},
            methods={name: {"head": "prototype"} | each for name, each in METHODS.items()},
            search=search,
            resources=resources,
        )
        with driving(cluster.workdir, file, "--address", cluster.address, "--db", db) as driver:
            wait_for(lambda: len({each[0] for each in signatures(folder, "head")}) == 3)
            metrics = look(lambda: exported_metrics(cluster), *(f"ray_cdfsl_{name}{{" for name in METRICS))
            titles = look(lambda: worker_titles(cluster), "digits trial")
            (folder / "go").touch()
            records = driver.finish()
        yield SimpleNamespace(
            cluster=cluster, db=db, folder=folder, records=records, metrics=metrics, titles=titles
        )


def look(read, *wanted):
    """Ray gathers its reports every few seconds."""

    def has_all():
        text = read()
        return all(each in text for each in wanted) or time.sleep(1)

    with suppress(AssertionError):
        wait_for(has_all, 90)
    return read()


def node_summaries(cluster):
    return cluster.ask("/nodes?view=summary")["data"]["summary"]


def exported_metrics(cluster):
    ports = [node["raylet"]["metricsExportPort"] for node in node_summaries(cluster)]
    return "".join(cluster.get(f"http://127.0.0.1:{port}/metrics").text for port in ports)


def worker_titles(cluster):
    nodes = [
        cluster.ask(f"/nodes/{node['raylet']['nodeId']}")["data"]["detail"]
        for node in node_summaries(cluster)
    ]
    return "\n".join(" ".join(worker["cmdline"]) for node in nodes for worker in node["workers"])


def test_trials_run_on_both_nodes(stack):
    trials = stored_trials(Database(stack.cluster.workdir, stack.db))
    assert [(trial.number, trial.state) for trial in trials] == [(number, "complete") for number in range(24)]
    assert len({trial.node for trial in trials}) == 2


@pytest.mark.parametrize("name", METHODS)
def test_fixed_methods_score_the_same_as_in_one_process_with_sqlite(stack, tiny_model, workdir, name):
    alone = evaluate(
        "digits",
        pool="report",
        episodes=50,
        model=tiny_model,
        image_size=16,
        precision="fp32",
        workdir=workdir.root,
        quiet=True,
        **METHODS[name],
    )
    [there] = [each for each in stack.records if each["method"] == name]
    assert alone["episodes_hash"] == there["episodes_hash"]
    assert (alone["accuracy"], alone["ci_data"]) == pytest.approx(
        (there["accuracy"], there["ci_data"]), abs=1e-3
    )


def test_the_ray_dashboard_needs_the_token_and_shows_readable_names(stack):
    cluster = stack.cluster
    assert httpx.get(f"{cluster.dashboard}/api/jobs/", trust_env=False).status_code == 401
    # Ray shows what the title left over of the command line as empty words.
    assert "cdfsl-bench sweep small" in [job["entrypoint"].strip('" ') for job in cluster.ask("/api/jobs/")]
    actors = cluster.ask("/api/v0/actors?detail=1&limit=1000")["data"]["result"]["result"]
    assert "worker of small" in {actor["repr_name"] for actor in actors}
    assert re.search(r"ray::digits trial \d+", stack.titles)


def test_episodes_and_images_are_ray_metrics(stack):
    for name in METRICS:
        [*_, line] = [line for line in stack.metrics.splitlines() if line.startswith(f"ray_cdfsl_{name}{{")]
        assert 'sweep="small"' in line and float(line.split()[-1]) > 0


def test_the_password_is_in_no_file(stack):
    [logs] = {
        Path(node["raylet"]["rayletSocketName"]).parents[1] / "logs" for node in node_summaries(stack.cluster)
    }
    files = [path for folder in (stack.folder, logs) for path in folder.rglob("*") if path.is_file()]
    assert len(files) > 20 and [path for path in files if PASSWORD.encode() in path.read_bytes()] == []


def test_the_dashboard_service_serves_the_sweep(stack):
    port = free_port()
    environment = clean_environment(
        CDFSL_WORKDIR=str(stack.cluster.workdir),
        CDFSL_DB=stack.db.replace(f":{PASSWORD}", ""),
        PGPASSWORD=PASSWORD,
    )
    with subprocess.Popen([*COMMAND, *on_loopback("dashboard", _8000=port)], env=environment) as server:
        try:
            wait_for(lambda: listens(port))
            check = SERVICES["dashboard"]["healthcheck"]["test"][-1].replace("8000", str(port))
            subprocess.run([sys.executable, "-c", check], check=True)
            assert (
                httpx.get(f"http://127.0.0.1:{port}/api/v1/results", trust_env=False).json() == stack.records
            )
        finally:
            server.terminate()


@pytest.mark.long
def test_a_submitted_job_says_why_a_counted_gpu_is_unusable_and_takes_the_cpus(stack, tmp_path, tiny_model):
    file = write_sweep(
        tmp_path,
        tiny_model,
        name="placed",
        source={"data": "glyphs", "epochs": 1, "images_per_class": 4, "training_loss": "plugins:loss"},
        method={"head": "plugins:slow"},
        search={"trials": 6, "episodes": 50, "space": TAU},
        resources={"cpus_per_training": 2},
    )
    environment = clean_environment(
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN_PATH=str(stack.cluster.workdir / "ray-token"),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )
    submit = [
        sys.executable,
        "-m",
        "ray.scripts.scripts",
        "job",
        "submit",
        "--address",
        stack.cluster.dashboard,
        "--",
    ]
    job = subprocess.run(
        [*submit, *COMMAND, "sweep", file], env=environment, capture_output=True, text=True, timeout=400
    )
    assert job.returncode == 0 and "tuned" in job.stdout, job.stdout + job.stderr
    assert "Ray counts 1 GPU(s) on node" in job.stdout and "The sweep does without them." in job.stdout
    assert {each[1:4] for each in signatures(tmp_path, "loss")} == {("gpu", "2.0", "None")}
    assert {each[2:4] for each in signatures(tmp_path, "head")} == {("1.0", "None")}
    arguments = (
        "--address",
        stack.cluster.address,
        "--set",
        "resources.gpus_per_trial=0.5",
        "--set",
        "protocol.seed=2",
    )
    _, err = sweep(stack.cluster.workdir, file, *arguments, status=2)
    assert "Ray counts 1 GPU(s)" in err and "pytorch.org" in err and "remove gpus_per_trial" in err


@pytest.mark.long
def test_a_node_that_cannot_import_the_package_is_named_and_gets_no_work(stack, tmp_path, tiny_model):
    (tmp_path / "torch.py").write_text("raise ImportError('no torch here')")
    stack.cluster.add("--num-cpus", 1, PYTHONPATH=str(tmp_path))
    (tmp_path / "sweep").mkdir()
    file = write_sweep(tmp_path / "sweep", tiny_model, name="refused", protocol={"seed": 1})
    _, err = sweep(
        stack.cluster.workdir, file, "--address", stack.cluster.address, "--set", "resources.gpus_per_trial=0"
    )
    assert err.count("lacks") == 1 and "lacks cdfsl-bench" in err and "no torch here" in err


def test_the_compose_file_has_no_default_password_and_publishes_on_loopback_only():
    assert all(port.startswith("127.0.0.1:") for each in SERVICES.values() for port in each.get("ports", []))
    assert not any("build" in each and "image" in each for each in SERVICES.values())
    assert "cpus" in SERVICES["worker"] and all("healthcheck" in each for each in SERVICES.values())
    assert SERVICES["postgres"]["environment"]["POSTGRES_PASSWORD"].startswith("${POSTGRES_PASSWORD:?")
