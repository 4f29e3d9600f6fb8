"""Clusters that grow and shrink: by hand, by Ray's autoscaler, and under SLURM."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cdfsl_bench.store import browse
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.sweeps import find_sweep
from tests.fewshot.synthetic import save_tinted
from tests.servers import Cluster, clean_environment, kill_tree, wait_for
from tests.slurm import running_slurm
from tests.sweep.running import driving, signatures, stored_trials, sweep, untimed, write_sweep

pytestmark = pytest.mark.long
TRIALS = 60
SEARCH = {
    "sampler": "grid",
    "trials": TRIALS,
    "episodes": 50,
    "space": {"tau": {"blocks": [2], "values": [step / 20 for step in range(TRIALS)]}},
}


@pytest.fixture
def file(tmp_path, tiny_model):
    backbone = {"model": tiny_model, "image_size": 16}
    return write_sweep(
        tmp_path, tiny_model, backbone=backbone, method={"head": "plugins:slow"}, search=SEARCH
    )


def state_of(database):
    with database.read() as session:
        run = find_sweep(session, "small")
        return browse.status_of(run), run.error


def nodes_with_trials(database):
    return {trial.node for trial in stored_trials(database)} - {None}


def test_a_sweep_outlives_all_its_workers_and_ends_with_the_table_of_an_undisturbed_one(tmp_path, file):
    with Cluster(tmp_path / "work") as cluster:
        database = Database(cluster.workdir)
        cluster.add("--num-cpus", 0)
        _, err = sweep(
            cluster.workdir,
            file,
            "--address",
            cluster.address,
            "--set",
            "resources.wait_minutes=0.02",
            status=1,
        )
        assert "a worker with 1 CPU(s) and 0 GPU(s) did not come in 0.02 minutes" in err
        with driving(cluster.workdir, file, "--address", cluster.address) as driver:
            wait_for(lambda: "waiting for a worker with 1 CPU(s)" in driver.err)
            assert state_of(database) == (
                "waiting",
                "Waiting for a worker with 1 CPU(s) and 0 GPU(s), for up to 30 minutes",
            )
            first = [cluster.add("--num-cpus", 1) for _ in range(2)]
            wait_for(lambda: len(nodes_with_trials(database)) == 2)
            for node in first:
                kill_tree(node.pid)
            wait_for(lambda: driver.err.count("waiting for a worker") == 2)
            cluster.add("--num-cpus", 1)
            records = driver.finish()
    assert len(nodes_with_trials(database)) == 3 and {each.state for each in stored_trials(database)} == {
        "complete"
    }
    assert untimed(records) == untimed(sweep(tmp_path / "undisturbed", file)[0])


def test_a_late_node_that_cannot_see_the_data_is_named_and_its_work_goes_elsewhere(
    tmp_path, file, monkeypatch
):
    monkeypatch.chdir(save_tinted(tmp_path / "here/photos", dict.fromkeys("abcde", 40)).parent)
    # Each node has its own idea of this path.
    target = "/proc/self/cwd/photos"
    with Cluster(tmp_path / "work") as cluster:
        cluster.add("--num-cpus", 1, NODE="good")
        with driving(cluster.workdir, file, "--address", cluster.address, "--target", target) as driver:
            wait_for(lambda: signatures(tmp_path, "head"))
            cluster.add("--num-cpus", 1, NODE="blind", cwd=tmp_path)
            driver.finish()
    assert f"lacks the data {target}. It gets no work." in driver.err and "failed" not in driver.err
    assert {each[1] for each in signatures(tmp_path, "head")} == {"good"}


def test_rays_autoscaler_sees_the_demand_and_its_nodes_get_trials(tmp_path, file):
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    def kind(cpus, most):
        return {
            "resources": {"CPU": cpus, "object_store_memory": 10**8},
            "node_config": {},
            "min_workers": 0,
            "max_workers": most,
        }

    provider = {
        "type": "fake_multinode",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    }
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "provider": provider,
        "auth": {},
        "idle_timeout_minutes": 5,
    }
    config |= {
        "head_node_type": "ray.head.default",
        "available_node_types": {"ray.head.default": kind(0, 0), "worker": kind(1, 2)},
    }
    config |= {
        "file_mounts": {},
        "cluster_synced_files": [],
        "worker_setup_commands": [],
        "worker_start_ray_commands": [],
    }
    settings = {
        "RAY_FAKE_CLUSTER": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
    }
    with Cluster(tmp_path / "work") as cluster:
        provider["gcs_address"] = cluster.address
        (tmp_path / "autoscaler.yaml").write_text(json.dumps(config))
        cluster.add("--num-cpus", 0, "--autoscaling-config", tmp_path / "autoscaler.yaml", **settings)
        sweep(cluster.workdir, file, "--address", cluster.address, "--set", "resources.wait_minutes=1")
        assert len(cluster.ask("/nodes?view=summary")["data"]["summary"]) == 3
    # The fake nodes' ids all start alike, so the workers are told apart by their processes.
    assert len({each[0] for each in signatures(tmp_path, "head")}) >= 2


def test_the_example_job_resumes_when_slurm_requeues_it(tmp_path, file):
    script = (Path(__file__).parents[2] / "examples/sweep.sbatch").read_text()
    (tmp_path / "job.sbatch").write_text(script.replace(" --gpus-per-node=1", ""))
    shutil.copy(file, tmp_path / "my.yaml")
    database = Database(tmp_path / "cdfsl-runs")

    def complete():
        return sum(each.state == "complete" for each in stored_trials(database))

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with running_slurm(clean_environment(PATH=path, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")) as settings:

        def slurm(*words):
            return subprocess.check_output(words, env=settings, cwd=tmp_path, text=True).strip()

        job = slurm("sbatch", "--parsable", "--nodes=1", "--cpus-per-task=2", "job.sbatch")
        wait_for(complete, 300)
        slurm("scontrol", "requeue", job)
        wait_for(lambda: "JobState=PENDING" in slurm("scontrol", "show", "job", job))
        assert complete() < TRIALS
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
        wait_for(lambda: not slurm("squeue", "--noheader"), 600)
        assert {"JobState=COMPLETED", "Restarts=1"} <= set(slurm("scontrol", "show", "job", job).split())
    assert complete() == TRIALS and state_of(database) == ("finished", None)


def test_mlflow_logs_every_trial_also_one_that_joins_blocks(tmp_path, tiny_model, monkeypatch):
    for name in ("MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK", "MLFLOW_ALLOW_FILE_STORE"):
        monkeypatch.setenv(name, "true")
    mlflow = pytest.importorskip("mlflow")
    store = (tmp_path / "mlruns").as_uri()
    callback = {
        "use": "ray.air.integrations.mlflow:MLflowLoggerCallback",
        "tracking_uri": store,
        "experiment_name": "small",
    }
    search = {"sampler": "grid", "episodes": 20, "space": {"tau": {"blocks": [[1, 2]], "values": [0, 1, 2]}}}
    sweep(tmp_path / "work", write_sweep(tmp_path, tiny_model, search=search, callbacks=[callback]))
    client = mlflow.MlflowClient(store)
    runs = client.search_runs([client.get_experiment_by_name("small").experiment_id])
    logged = {
        float(run.data.params["tau.1_2"]): run.data.metrics["score"]
        for run in runs
        if "score" in run.data.metrics
    }
    assert logged == {
        each.params["tau.1+2"]: each.score for each in stored_trials(Database(tmp_path / "work"))
    }
