"""What a cluster's nodes can really do, as they come and go. Each is asked once."""

import math
import time
import uuid
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from cdfsl_bench.records.errors import InputError, WorkError
from cdfsl_bench.sweep.planning.plan import Plan
from cdfsl_bench.sweep.run_log import RunLog
from cdfsl_bench.sweep.running.cluster import Cluster, token_file
from cdfsl_bench.sweep.running.jobs import Room
from cdfsl_bench.sweep.running.placement import Node, Placement, Share, check_fits, place

SECONDS_BETWEEN_LOOKS = 0.5
# Jobs that are offered beyond what a cluster can run, for its autoscaler to see.
SPARE_JOBS = 32
# A wait for a worker is worth a word after this long, even where a node would fit.
PATIENCE_SECONDS = 30


class Nodes(ExitStack):
    """It joins the cluster when it is first asked about it."""

    def __init__(self, plan: Plan, run_log: RunLog, cluster: Cluster) -> None:
        super().__init__()
        self._spec, self._run_log, self._cluster = plan.spec, run_log, cluster
        self._wanted, self._is_private = plan.spec.resources, cluster.address is None
        if plan.spec.backbone.precision == "int8":
            self._wanted = self._wanted.replace(gpus_per_trial=0)
        sets = [*plan.spec.targets, *([plan.spec.source.data] if plan.spec.source else [])]
        self._marker = plan.workdir.root / f".shared-{uuid.uuid4().hex}"
        # What a worker must be able to see, and what that is called.
        self.paths = {each.data: f"the data {each.data}" for each in sets if Path(each.data).is_absolute()}
        self.paths[str(self._marker)] = f"the shared work folder {plan.workdir.root}"
        self.usable: list[Node] = []
        # By a node's id: the questions that are out, and what the answers were.
        self.asked: dict[str, Any] = {}
        self._found: dict[str, Node] = {}
        self._lacking: dict[str, str] = {}
        self._gpu_faults: dict[str, str] = {}
        self._has_joined, self._waits_since = False, math.inf
        self._demand: tuple[dict[str, Any], Any] | None = None

    def common_precision(self) -> str:
        """What every node that will get work first has natively."""
        self._join()
        used = [node for node in self.usable if node.gpus] or self.usable
        return "bf16" if all(node.precision == "bf16" for node in used) else "fp32"

    def place(self, training_jobs: int, fits: int) -> Placement:
        self._join()
        placement = place(self._wanted, self.usable, training_jobs, fits)
        if self._is_private:
            check_fits(placement, self.usable, training_jobs)
        return placement

    def room(self, placement: Placement) -> Room:
        trials, trainings = (share.room(self.usable) for share in placement)
        return Room(trials, trainings, 0 if self._is_private else SPARE_JOBS)

    def request(self, share: Share) -> dict[str, Any]:
        """The arguments of a placement group, on any node that is not known to be unfit."""
        unfit = ",".join([*self._lacking, *(self._gpu_faults if share.gpus else ())])
        others = {"bundle_label_selector": [{"ray.io/node-id": f"!in({unfit})"}]} if unfit else {}
        return {"bundles": [{"CPU": share.cpus, "GPU": share.gpus}], **others}

    def look(self) -> None:
        import ray

        alive = {
            node["NodeID"]: node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")
        }
        for key in alive.keys() - {*self.asked, *self._found, *self._lacking}:
            self._ask(key, alive[key]["Resources"])
        for key, answer in list(self.asked.items()):
            if key not in alive:
                del self.asked[key]
            elif ray.wait([answer], timeout=0)[0]:
                del self.asked[key]
                with suppress(ray.exceptions.RayError):  # It is asked again.
                    self._hear(alive[key], *ray.get(answer))
        self.usable = [node for key, node in self._found.items() if key in alive]

    def wait_for(self, share: Share | None) -> None:
        """To be told at each look what the sweep cannot go on without, if anything."""
        self._waits_since = math.inf if share is None else min(self._waits_since, time.monotonic())
        waited = time.monotonic() - self._waits_since
        if share is None:
            self._run_log.wait_for(None)
        elif waited > PATIENCE_SECONDS or not (share.room(self.usable) or self.asked):
            minutes, what = self._wanted.wait_minutes, f"a worker with {share}"
            self._run_log.wait_for(f"{what}, for up to {minutes:g} minutes")
            if waited > 60 * minutes:
                way_out = "Add a node or raise resources.wait_minutes, and run this again: nothing is lost."
                raise WorkError(
                    "\n".join(
                        [f"{what} did not come in {minutes:g} minutes.", *self._lacking.values(), way_out]
                    )
                )

    def _join(self) -> None:
        """And wait for a node that can take a trial."""
        if self._has_joined:
            return
        self._has_joined, url = True, self._cluster.join(f"cdfsl-bench sweep {self._spec.name}")
        self._run_log.update(ray_dashboard=url)
        if url:
            token = f" (token in {token_file(self._marker.parent)})" if self._is_private else ""
            self._run_log.say(f"Ray dashboard: {url}{token}")
        self._marker.touch()
        self.callback(self._marker.unlink, missing_ok=True)
        share = Share(self._wanted.cpus_per_trial or 1, self._wanted.gpus_per_trial or 0)
        self.look()
        while self.asked or not (self._is_private or share.room(self.usable)):
            self.wait_for(share)
            self._show_demand(self.request(share))
            time.sleep(SECONDS_BETWEEN_LOOKS / 5)
            self._run_log.heartbeat()
            self.look()
            self._refuse_broken_gpus()
        self._show_demand(None)
        self.wait_for(None)

    def _show_demand(self, request: dict[str, Any] | None) -> None:
        """To an autoscaler, before there is any job to offer."""
        from ray.util import placement_group, remove_placement_group

        if self._demand and self._demand[0] != request:
            remove_placement_group(self._demand[1])
            self._demand = None
        if request and not self._demand:
            self._demand = request, placement_group(**request)

    def _refuse_broken_gpus(self) -> None:
        needs_gpus = self._wanted.gpus_per_trial or self._wanted.gpus_per_training
        if needs_gpus and self._gpu_faults and not self.asked and not any(node.gpus for node in self.usable):
            way_out = "To run on the CPUs, remove gpus_per_trial and gpus_per_training."
            raise InputError("\n".join([*self._gpu_faults.values(), way_out]))

    def _ask(self, key: str, resources: dict[str, float]) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        wanted, paths, version, is_private = (
            self._wanted,
            self.paths,
            metadata.version("cdfsl-bench"),
            self._is_private,
        )
        gpus = 0 if wanted.gpus_per_trial == wanted.gpus_per_training == 0 else resources.get("GPU", 0)
        trials_on_gpus = bool(gpus) and wanted.gpus_per_trial != 0
        if is_private and not gpus:
            self._found[key] = Node(resources["CPU"], 0)
            return

        # Nested, so that it travels by value and runs on a node that lacks this package.
        def probe() -> tuple[float, list[str], str | None, str]:
            lacks = [what for path, what in paths.items() if not Path(path).exists()]
            try:
                from cdfsl_bench.encoder.devices import BUSY, cuda_fault, first_free_gpu
                from cdfsl_bench.encoder.hardware import likely_device, native_precision

                if metadata.version("cdfsl-bench") != version:
                    raise ImportError(f"it has {metadata.version('cdfsl-bench')}")
            except Exception as error:
                return gpus, [*lacks, f"cdfsl-bench {version} ({error})"], None, "fp32"
            fault = cuda_fault() if gpus else None
            # On a shared cluster, a busy GPU's holder is most likely another Ray job, and Ray waits for that.
            if gpus and is_private and not fault and first_free_gpu() is None:
                fault = BUSY
            return gpus, lacks, fault, native_precision(likely_device(gpus=trials_on_gpus and not fault))

        # Its process ends after the one call, and takes its hold on the GPUs with it.
        task, there = (
            ray.remote(num_cpus=0, max_calls=1)(probe),
            NodeAffinitySchedulingStrategy(key, soft=False),
        )
        self.asked[key] = task.options(name="check node", scheduling_strategy=there).remote()

    def _hear(
        self, node: dict[str, Any], gpus: float, lacks: list[str], fault: str | None, precision: str
    ) -> None:
        key = node["NodeID"]
        name = f"node {node['NodeManagerHostname']} ({node['NodeManagerAddress']}, id {key[:8]})"
        if lacks:
            self._lacking[key] = f"{name} lacks {', '.join(lacks)}."
            self._run_log.say(f"note: {self._lacking[key]} It gets no work.")
            return
        if fault:
            self._gpu_faults[key] = (
                f"Ray counts {gpus:g} GPU(s) on {'this machine' if self._is_private else name}, but {fault}"
            )
            self._run_log.say(f"note: {self._gpu_faults[key]} The sweep does without them.")
        self._found[key] = Node(node["Resources"]["CPU"], 0 if fault else gpus, precision)
