"""Small sweeps, run by the real command in processes of their own."""

import json
import subprocess
import uuid
from contextlib import contextmanager, suppress

import psutil
from sqlalchemy import select

from cdfsl_bench.store.tables import TrialRow
from tests.servers import COMMAND, clean_environment, kill_tree

TAU = {"tau": {"low": 0, "high": 2}}

PLUGINS = '''
import os
import time
from pathlib import Path

import ray
import torch
from torch.nn.functional import cross_entropy

from cdfsl_bench.heads.prototype import prototype
from cdfsl_bench.fewshot.own_head import CHECKED_EPISODES

HERE = Path(__file__).parent


def _sign(kind):
    if not ray.is_initialized():
        return
    assert os.environ["HOME"] != os.environ.get("CDFSL_PRIVATE_HOME")
    share = ray.get_runtime_context().get_assigned_resources()
    cpus = ray.cluster_resources()["CPU"]
    with (HERE / f"{kind}.log").open("a") as log:
        print(os.getpid(), os.environ.get("NODE"), share.get("CPU"), share.get("GPU"), cpus, file=log)


def slow(support, query):
    """Takes long enough for a test to act in the middle of a search."""
    if len(query) > CHECKED_EPISODES:
        _sign("head")
        time.sleep(0.3)
    return prototype(support, query)


def gated(support, query):
    """After a few trials it waits for the file `go`, so that a test can look at a running search."""
    if len(query) <= CHECKED_EPISODES or "trial" not in Path("/proc/self/cmdline").read_text():
        return prototype(support, query)
    _sign("head")
    while (HERE / "head.log").read_text().count("\\n") > 4 and not (HERE / "go").exists():
        time.sleep(0.1)
    return prototype(support, query)


def fragile(support, query):
    _sign("head")
    if (HERE / "fault").exists():
        raise OSError("not now")
    return prototype(support, query)


def broken(support, query):
    return prototype(support, query) * float("nan")


class Noise(torch.nn.Module):
    def __init__(self, share=0.1, block=0, signed=True):
        super().__init__()
        self.share = share

    def forward(self, tokens, block):
        return tokens + self.share * torch.randn_like(tokens) if self.training else tokens


def _hang_if_asked():
    if ray.is_initialized() and (HERE / "hang").exists():
        sum(range(10**15))  # It never lets another thread run.


def stuck_hook(tokens, block):
    _hang_if_asked()
    return tokens


def stuck_head(support, query):
    _hang_if_asked()
    return prototype(support, query)


def fatal_afterwards(support, query):
    """The first worker to use it dies as it is handed its next job."""
    from cdfsl_bench.sweep.running.worker import Worker

    if ray.is_initialized() and not (HERE / "died").exists():
        (HERE / "died").touch()
        Worker.reset_config = lambda *_: os._exit(1)
    return prototype(support, query)


def loss(backbone, classifier, images, labels):
    _sign("loss")
    return cross_entropy(classifier(backbone(images)), labels)
'''


def write_sweep(folder, model, **sections):
    values = {
        "name": "small",
        "backbone": {"model": model, "image_size": 16, "precision": "fp32"},
        "targets": ["digits"],
        "protocol": {"shots": [5], "episodes": 50},
    }
    (folder / "plugins.py").write_text(PLUGINS)
    (folder / "small.yaml").write_text(json.dumps(values | sections))
    return folder / "small.yaml"


def signatures(folder, kind):
    """For each call of a plug-in: the process id, the node, the CPUs and GPUs that it was given, and all CPUs."""
    log = folder / f"{kind}.log"
    return [tuple(line.split()) for line in log.read_text().splitlines()] if log.exists() else []


def stored_trials(database):
    with database.read() as session:
        return session.scalars(select(TrialRow).order_by(TrialRow.study, TrialRow.number)).all()


class Driver:
    def __init__(self, workdir, arguments, before=()):
        self.mark = uuid.uuid4().hex
        self._out, self._err = (workdir.parent / f"{self.mark}.{each}" for each in ("out", "err"))
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*before, *COMMAND, "sweep", *map(str, arguments), "--workdir", str(workdir), "--json"],
                stdout=out,
                stderr=err,
                env=clean_environment(TEST_MARK=self.mark),
                start_new_session=True,
            )

    @property
    def err(self):
        return self._err.read_text()

    def finish(self, status=0):
        """The records that it printed."""
        assert self.process.wait(600) == status, self.err
        assert "Traceback" not in self.err
        return json.loads(self._out.read_text() or "null")

    def survivors(self):
        """The processes that it started, also those that have lost their parent."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self.mark:
                    found.append(process)
        return found


@contextmanager
def driving(workdir, *arguments, before=()):
    driver = Driver(workdir, arguments, before)
    try:
        yield driver
    finally:
        if driver.process.poll() is None:
            kill_tree(driver.process.pid)
        driver.process.wait()


def sweep(workdir, *arguments, status=0):
    with driving(workdir, *arguments) as driver:
        return driver.finish(status), driver.err


def untimed(records):
    return [each | {"seconds": None} for each in records]
