"""The jobs that come after a search: finalists, the table's cells, overlays and faithfulness."""

import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from cdfsl_bench.cache import Cache
from cdfsl_bench.fewshot.evaluator import features_name
from cdfsl_bench.fewshot.finetune import CHUNK_EPISODES, count_episodes, finetuned_result
from cdfsl_bench.records.result import Artifact, Result
from cdfsl_bench.store.tables import TrialRow
from cdfsl_bench.sweep.planning.plan import Evaluation, Plan
from cdfsl_bench.sweep.planning.selection import Study
from cdfsl_bench.sweep.running import worker
from cdfsl_bench.sweep.running.jobs import Job

CHUNKS = "finetuned"


def cell_jobs(
    cells: Sequence[Evaluation], checkpoints: Cache, save: Callable[[Sequence[Result]], object]
) -> Iterator[Job]:
    """Cells that share their features go to one worker, the largest pools first."""
    sharing = defaultdict(list)
    for cell in {cell.key: cell for cell in cells}.values():
        if cell.method.finetune:
            yield from _finetune_jobs(cell, checkpoints, save)
        else:
            sharing[features_name(cell.method, cell.pool, cell.protocol.preprocessing)].append(cell)
    for group in sorted(sharing.values(), key=lambda group: -len(group[0].pool)):
        first, pairs = group[0], [(cell.method, cell.protocol) for cell in group]
        name = f"evaluate {first.entry.name} on {first.entry.dataset}"
        yield Job("report", name, worker.evaluate_cells, (first.pool, pairs), save, [first.method])


def _finetune_jobs(
    cell: Evaluation, checkpoints: Cache, save: Callable[[Sequence[Result]], object]
) -> Iterator[Job]:
    """Each chunk is kept as it comes in, so that a rerun starts after the last one."""
    count = count_episodes(cell.method, cell.protocol)
    names = {first: f"{cell.key}-{first}.npz" for first in range(0, count, CHUNK_EPISODES)}
    chunks: dict[int, tuple[np.ndarray, dict[str, str]]] = {}
    for first, name in names.items():
        if path := checkpoints.find(CHUNKS, name):
            with np.load(path) as kept:
                chunks[first] = kept["correct"], json.loads(str(kept["environment"]))

    def join() -> None:
        if len(chunks) < len(names):
            return
        correct = np.concatenate([chunks[first][0] for first in names])
        save([finetuned_result(cell.method, cell.pool, cell.protocol, correct, chunks[0][1])])
        for name in names.values():
            checkpoints.drop(CHUNKS, name)

    def keep(first: int, chunk: tuple[np.ndarray, dict[str, str]]) -> None:
        content = io.BytesIO()
        np.savez(content, correct=chunk[0], environment=json.dumps(chunk[1]))
        checkpoints.put_bytes(CHUNKS, names[first], content.getvalue())
        chunks[first] = chunk
        join()

    join()
    for first in sorted(names.keys() - chunks.keys()):
        name = f"fine-tune {cell.entry.name} on {cell.entry.dataset}, {cell.protocol.shots}-shot, from episode {first}"
        arguments = (cell.method, cell.pool, cell.protocol, first, min(first + CHUNK_EPISODES, count))
        yield Job("fine-tuning", name, worker.finetune_chunk, arguments, partial(keep, first), [cell.method])


def artifact_jobs(
    plan: Plan, study: Study, winner: TrialRow, save: Callable[[Sequence[Artifact]], object]
) -> Iterator[Job]:
    """Each artifact is marked with its job's name, which holds the winner's number, so a rerun can skip it."""

    def job(name: str, function: Callable[..., list[Artifact]], *arguments: object) -> Job:
        name = f"{name}, trial {winner.number}"

        def save_marked(artifacts: list[Artifact]) -> None:
            save([replace(each, content=each.content | {"job": name}) for each in artifacts])

        return Job("report", name, function, arguments, save_marked, methods)

    methods = plan.trial_methods(winner.params)
    for column in plan.columns_of(study):
        dataset = column.entry.dataset
        if not plan.faithfulness:
            before = plan.rows.pretrained()
            yield job(f"overlays of {dataset}", worker.draw_overlays, before, methods[0], column.pool)
            continue
        rollout = plan.trial_readout(winner.params)
        for protocol in column.protocols:
            for method in methods:
                label = dataset + (f", {protocol.shots}-shot" if len(column.protocols) > 1 else "")
                label += f", seed {method.training.seed}" if method.training and len(methods) > 1 else ""
                yield job(
                    f"faithfulness on {label}",
                    worker.measure_faithfulness,
                    method,
                    rollout,
                    column.pool,
                    protocol,
                    label,
                )
