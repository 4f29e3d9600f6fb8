"""A Ray worker that has run a plug-in runs its edited helper the next time."""

import os

from cdfsl_bench.records.plugins import load_plugin, resolve_plugin
from cdfsl_bench.sweep.running.cluster import Cluster
from tests.test_plugin_sources import LAYOUTS, edited, write


def test_a_reused_worker_runs_the_edited_helper(tmp_path, workdir):
    class Worker:
        def call(self, plugin):
            return os.getpid(), load_plugin(plugin)()

    with Cluster(workdir.root) as cluster:
        cluster.join("edited helper")
        import ray

        worker, answers = ray.remote(Worker).remote(), []
        for files in (LAYOUTS["relative"], edited(LAYOUTS["relative"])):
            write(tmp_path, files)
            answers.append(ray.get(worker.call.remote(resolve_plugin("idea:value", tmp_path))))
    assert answers == [(answers[0][0], 1), (answers[0][0], 2)]
