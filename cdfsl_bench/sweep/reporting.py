"""The jobs that fill a sweep's table, and those that draw or judge a winner's rollout."""

import io
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from cdfsl_bench.fewshot.tally import CHUNK_EPISODES, Tuned, count_episodes, finetuned_result
from cdfsl_bench.store.tables import TrialRow
from cdfsl_bench.sweep.planning.plan import Evaluation, Plan
from cdfsl_bench.sweep.planning.selection import Study
from cdfsl_bench.sweep.run_log import RunLog
from cdfsl_bench.sweep.running.jobs import Job, Jobs, Reply, pixels_of
from cdfsl_bench.sweep.trainings import Trainings

CHUNKS = "finetuned"


class Reports:
    def __init__(self, plan: Plan, run_log: RunLog, jobs: Jobs, trainings: Trainings) -> None:
        self._plan, self._run_log, self._jobs, self._trainings = plan, run_log, jobs, trainings

    def add_evaluations(self, phase: str, wanted: Sequence[Evaluation]) -> None:
        """Of those that the store lacks, all that one pass can serve go to one worker, the largest pools first."""
        sharing = defaultdict(list)
        for each in {each.key: each for each in self._run_log.missing(wanted)}.values():
            if each.method.finetune:
                self._add_finetuning(each)
            else:
                sharing[each.pass_key].append(each)
        for group in sorted(sharing.values(), key=lambda group: -len(group[0].cut_from)):
            self._add_group(phase, group)
        passes = {each.pass_key for each in wanted if not each.method.finetune}
        self._jobs.done_earlier[phase] += len(passes - sharing.keys())

    def _add_group(self, phase: str, group: Sequence[Evaluation], suffix: str = "") -> None:
        def split(_: Reply) -> None:
            """One row's head should not cost the others their results."""
            for each in group:
                self._add_group(phase, [each], f", {each.protocol.shape}")

        first, cells = group[0], [(each.method, each.pool, each.protocol) for each in group]
        self._jobs.add(
            Job(
                phase,
                f"evaluate {first.entry.name} on {first.entry.dataset}{suffix}",
                "evaluate",
                (first.cut_from, cells),
                lambda reply: self._run_log.save_results(reply.value),
                pixels_of([first.method], [first.cut_from]),
                self._trainings.require([first.method]),
                split if len({each.method.key for each in group}) > 1 else None,
            )
        )

    def _add_finetuning(self, wanted: Evaluation) -> None:
        """Each chunk is kept as it comes in, so that a rerun starts after the last one."""
        method, pool, protocol, checkpoints = (
            wanted.method,
            wanted.pool,
            wanted.protocol,
            self._jobs.workdir.checkpoints,
        )
        entry, count = wanted.entry, count_episodes(method, protocol)
        names = {first: f"{wanted.key}-guesses-{first}.npz" for first in range(0, count, CHUNK_EPISODES)}
        chunks: dict[int, Tuned] = {}
        for first, name in names.items():
            if path := checkpoints.find(CHUNKS, name):
                with np.load(path) as kept:
                    seconds = float(kept["seconds"]) if "seconds" in kept else None
                    chunks[first] = Tuned(kept["guesses"], json.loads(str(kept["environment"])), seconds)

        def join() -> None:
            if len(chunks) < len(names):
                return
            self._run_log.save_results(
                [finetuned_result(method, pool, protocol, [chunks[first] for first in names])]
            )
            for name in names.values():
                checkpoints.drop(CHUNKS, name)

        def keep(first: int, reply: Reply) -> None:
            chunks[first], content = reply.value, io.BytesIO()
            guesses, environment, seconds = reply.value
            np.savez_compressed(
                content, guesses=guesses, environment=json.dumps(environment), seconds=seconds
            )
            checkpoints.put_bytes(CHUNKS, names[first], content.getvalue())
            join()

        join()
        self._jobs.done_earlier["fine-tuning"] += len(chunks)
        for first in sorted(names.keys() - chunks.keys()):
            name = f"fine-tune {entry.name} on {entry.dataset}, {protocol.shape}, from episode {first}"
            arguments = (method, pool, protocol, first, min(first + CHUNK_EPISODES, count))
            self._jobs.add(
                Job(
                    "fine-tuning",
                    name,
                    "finetune",
                    arguments,
                    partial(keep, first),
                    pixels_of([method], [pool]),
                    self._trainings.require([method]),
                )
            )

    def add_winner(self, study: Study, winner: TrialRow) -> None:
        plan = self._plan
        methods, done = plan.trial_methods(winner.params), self._run_log.artifact_jobs_done()

        def add_artifacts(name: str, task: str, *arguments: object) -> None:
            """Each is marked with its job's name, which holds the winner's number, so a rerun can skip it."""
            name = f"{name}, trial {winner.number}"

            def save(reply: Reply) -> None:
                self._run_log.save_artifacts(
                    [replace(each, content=each.content | {"job": name}) for each in reply.value]
                )

            if name not in done:
                self._jobs.add(
                    Job("report", name, task, arguments, save, after=self._trainings.require(methods))
                )

        if not plan.faithfulness:
            tuned = plan.tuned_evaluations(study, winner.params, winner.id)
            # One that a baseline is still computing needs no job of its own.
            queued = {each.key for each in self._run_log.table}
            self._run_log.table += tuned
            self.add_evaluations("report", [each for each in tuned if each.key not in queued])
        for column in plan.columns_of(study):
            dataset = column.entry.dataset
            if not plan.faithfulness:
                # Only a plain ViT's own tokens are known to stay with their patches.
                if all(
                    each.backbone.kind == "vit" and not each.hook
                    for each in (plan.rows.pretrained(), methods[0])
                ):
                    add_artifacts(
                        f"overlays of {dataset}", "overlays", plan.rows.pretrained(), methods[0], column.pool
                    )
                continue
            rollout = plan.trial_readout(winner.params)
            for sampling in column.samplings:
                for method in methods:
                    label = dataset + (f", {sampling.shots}-shot" if len(column.samplings) > 1 else "")
                    label += f", seed {method.training.seed}" if method.training and len(methods) > 1 else ""
                    add_artifacts(
                        f"faithfulness on {label}",
                        "faithfulness",
                        method,
                        rollout,
                        column.pool,
                        sampling,
                        label,
                    )
