"""One method on one data set, in this process."""

from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy.orm import Session

from cdfsl_bench.api.method import Choice, choose_method
from cdfsl_bench.api.places import find_places
from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, locate, open_data
from cdfsl_bench.data.pools import split_for_search
from cdfsl_bench.encoder.hardware import describe_environment
from cdfsl_bench.fewshot.episodes import check_pool, make_protocol
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.finetune import finetune_episodes
from cdfsl_bench.fewshot.tally import CHUNK_EPISODES, count_episodes, finetuned_result
from cdfsl_bench.progress import Bars, advancing, progress_bars
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.protocol import Protocol, Sampling
from cdfsl_bench.records.result import Entry, Result, result_key
from cdfsl_bench.report import Leaderboard, load_leaderboard
from cdfsl_bench.store import results, sweeps
from cdfsl_bench.store.database import Database


def evaluate(data: str | Path, **keywords: Any) -> dict[str, Any]:
    """Score a method and store the result. Returns the record of `cdfsl-bench evaluate --json`.

    Every flag is a keyword, such as `shots=1, image_size=112, tau={11: 0}`, with `from_sweep` for `--from`.
    `quiet=True` turns the progress off.
    """
    return evaluation_leaderboard(data, **keywords).records()[0]


def evaluation_leaderboard(
    data: str | Path,
    *,
    pool: str = "all",
    workdir: str | Path | None = None,
    db: str | None = None,
    quiet: bool = False,
    **keywords: Any,
) -> Leaderboard:
    wanted, sampling = Data.taken_from(keywords, data=str(data)), Sampling.taken_from(keywords)
    with progress_bars(quiet=quiet) as bars:
        return _evaluate(wanted, keywords, sampling, pool, *find_places(workdir, db), bars)


def _evaluate(
    data: Data,
    options: dict[str, Any],
    sampling: Sampling,
    part: str,
    workdir: Workdir,
    db: str | None,
    bars: Bars,
) -> Leaderboard:
    """A table of one cell. A result that is stored already is not computed again."""
    if part not in ("all", "report"):
        raise InputError(f'--pool must be all or report, not "{part}".')
    database, data = Database(workdir.root, db), locate(data, Path.cwd())
    images = open_data(data, workdir, bars.counter("checking images"))
    pool = split_for_search(images, sampling.seed).report if part == "report" else images
    check_pool(pool, sampling, part="the report half" if part == "report" else "")
    choice = choose_method(options, workdir, db)
    protocol = make_protocol(pool, sampling, choice.method.backbone.image_size)
    key = result_key(choice.method, protocol)
    with database.read() as session:
        stored = results.stored_keys(session, [key])
    new = None if stored else _score(choice, pool, protocol, workdir, bars)
    plain = not (choice.method.options() or choice.method.backbone.checkpoint)
    entry = Entry.checked(
        {
            "name": "pretrained" if plain and not choice.row else choice.row or "custom",
            "dataset": pool.name,
            "data": data,
            "pool": part,
            "selection": _selection(choice, images, pool, workdir),
            "data_notes": pool.notes,
            "standard": pool.standard,
        }
    )

    def store(session: Session) -> Leaderboard:
        if new:
            results.save_result(session, new)
        run = sweeps.open_run(session, sweeps.EVALUATE, sweeps.EVALUATE, spec={}, status="finished")
        ids = results.link_results(session, run.id, [(entry, key)], replace=False)
        return load_leaderboard(session, run, entry_ids=ids)

    return database.write(store)


def _score(
    choice: Choice,
    pool: ImageSet,
    protocol: Protocol,
    workdir: Workdir,
    bars: Bars,
) -> Result:
    method, device = choice.method, choice.device
    if method.finetune:
        count, correct = count_episodes(method, protocol), []
        for first in range(0, count, CHUNK_EPISODES):
            bars.show("fine-tuning", first, count)
            correct.append(
                finetune_episodes(
                    method, pool, protocol, first, min(first + CHUNK_EPISODES, count), workdir, device
                )
            )
        return finetuned_result(method, pool, protocol, np.concatenate(correct), describe_environment(device))
    advance = advancing(bars.counter("images"), len(pool))
    return Evaluator(workdir, device, advance=advance).evaluate(method, pool, protocol)


def _selection(choice: Choice, images: ImageSet, pool: ImageSet, workdir: Workdir) -> str | None:
    origin = choice.origin
    if origin is None or origin.selection is None:
        return None
    seen, _ = origin.seen(images, workdir)
    return "not-held-out" if pool.among(images.subset(seen)).any() else origin.selection
