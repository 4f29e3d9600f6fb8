"""One method on one data set, in this process."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from sqlalchemy.orm import Session

from cdfsl_bench.api.method import Choice, choose_method
from cdfsl_bench.api.places import check_store, find_places
from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, locate, open_data
from cdfsl_bench.data.pools import report_pool
from cdfsl_bench.data.unseen import Matcher
from cdfsl_bench.fewshot.episodes import make_protocol
from cdfsl_bench.fewshot.evaluator import Evaluator, parts_on_the_way
from cdfsl_bench.fewshot.finetune import Tuner
from cdfsl_bench.fewshot.groups import group_notes, split_notes, with_groups
from cdfsl_bench.fewshot.halves import episodes_to_score
from cdfsl_bench.fewshot.name_files import names_file
from cdfsl_bench.fewshot.room import POOL_NAMES, UNSEEN_PART, check_pool
from cdfsl_bench.fewshot.tally import CHUNK_EPISODES, count_episodes, finetuned_result
from cdfsl_bench.progress import Bars, advancing, progress_bars
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.describing import options_of
from cdfsl_bench.records.errors import InputError, WorkError
from cdfsl_bench.records.protocol import REPORT_POOLS, Groups, Pool, Protocol, Sampling
from cdfsl_bench.records.result import UNNAMED, Entry, Result, result_key
from cdfsl_bench.records.seen import NOTHING, Seen
from cdfsl_bench.report import Table, View, load_table
from cdfsl_bench.stats.intervals import estimate
from cdfsl_bench.store import results, sweeps
from cdfsl_bench.store.browse import reference_of
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.seen import save_seen
from cdfsl_bench.store.tables import ResultRow

# In points: what another device, batch size or library version can do to a stored accuracy by rounding.
TOLERANCES = {"fp32": 0.05, "bf16": 0.3, "int8": 0.3}


def evaluate(data: str | Path, **keywords: Any) -> dict[str, Any]:
    """Score a method and store the result. Returns the record of `cdfsl-bench evaluate --json`.

    Every flag is a keyword, such as `shots=1, image_size=112, tau={11: 0}`, with `from_sweep` for `--from`.
    `quiet=True` turns the progress off. With `recompute=True`, the record's `holds` has the verdict.
    """
    outcome = run_evaluation(data, **keywords)
    return outcome.records()[0]


@dataclass(frozen=True)
class Recomputed:
    """A result that was scored again, beside the stored one if there is any."""

    entry: Entry
    result: Result
    stored: float | None
    same_episodes: bool

    @property
    def holds(self) -> bool | None:
        if self.stored is None:
            return None
        scores, protocol = self.result.scores, self.result.protocol
        # With few episodes, two queries that tip over are more than the tolerance.
        queries = protocol.count_queries(len(self.result.per_class), protocol.images)
        allowed = max(
            TOLERANCES[self.result.method.precision],
            200 / (len(scores.episodes) * queries),
        )
        return self.same_episodes and abs(estimate(scores).mean - self.stored) <= allowed

    def records(self) -> list[dict[str, Any]]:
        found, result = estimate(self.result.scores), self.result
        record = {"method": self.entry.name, "dataset": self.entry.dataset} | result.protocol.model_dump(
            include={"ways", "shots", "queries"}
        )
        record |= {
            "episodes": len(result.scores.episodes),
            "episodes_hash": result.episodes_hash,
            "accuracy": found.mean,
        }
        return [
            record
            | {
                "ci_episodes": found.ci_episodes,
                "ci_data": found.ci_data,
                "stored": self.stored,
                "holds": self.holds,
            }
        ]

    def __str__(self) -> str:
        line = f"{self.entry.name} on {self.entry.dataset} scores {estimate(self.result.scores).mean:.2f}."
        if self.stored is None:
            return f"{line} No result of this method and protocol is stored to compare it with."
        return f"{line} The stored {self.stored:.2f} {'holds' if self.holds else 'does not hold'}."

    def check(self) -> None:
        if self.holds is False:
            cause = "" if self.same_episodes else " It was scored on other episodes."
            raise WorkError(f"the stored accuracy does not hold, and is left as it was.{cause}")


def run_evaluation(
    data: str | Path,
    *,
    pool: str = "all",
    groups: str = "auto",
    recompute: bool = False,
    workdir: str | Path | None = None,
    db: str | None = None,
    quiet: bool = False,
    **keywords: Any,
) -> Table | Recomputed:
    """A table of one cell. A result that is stored already is computed again only with `recompute`."""
    wanted, sampling = (
        locate(Data.taken_from(keywords, data=str(data)), Path.cwd()),
        Sampling.taken_from(keywords),
    )
    for flag, value, choices in (
        ("pool", pool, get_args(Pool)),
        ("groups", groups, ("auto", *get_args(Groups))),
    ):
        if value not in choices:
            raise InputError(f'--{flag} must be {" or ".join(choices)}, not "{value}".')
    folder, db = find_places(workdir, db)
    check_store(keywords.get("from_sweep"), folder.root, db)
    database = Database(folder.root, db)
    with progress_bars(quiet=quiet) as bars:
        images = open_data(wanted, folder, bars.counter("checking images"))
        check_pool(report_pool(images, pool, sampling.seed), sampling, part=POOL_NAMES[pool])
        choice = choose_method(keywords, folder, db, runs=False)
        if choice.origin:
            wanted, images = choice.origin.named(wanted, images)
        plain = not (options_of(choice.method) or choice.method.backbone.checkpoint)
        seen, matcher = choice.seen, Matcher(images, folder)
        avoided = seen | choice.origin.left_out.get(images.fingerprint, NOTHING) if choice.origin else seen
        pool = _held_out_pool(matcher, seen, sampling.seed) if pool == "all" else pool
        asked = report_pool(images, pool, sampling.seed)
        scored = matcher.unseen(asked, avoided)
        check_pool(scored, sampling, part=POOL_NAMES[pool] if scored is asked else UNSEEN_PART)
        protocol = make_protocol(
            scored,
            with_groups(sampling, scored, groups),
            choice.method.backbone.image_size,
            names=choice.method.uses_names,
        )
        key = result_key(choice.method, protocol)
        entry = Entry.checked(
            {
                "name": choice.row or ("pretrained" if plain else UNNAMED),
                "dataset": scored.name,
                "data": wanted,
            }
            | {
                "pool": pool,
                "left_out": matcher.touching(asked, avoided).uses,
                "standard": scored.standard,
                "data_notes": scored.notes + split_notes(scored, protocol) + group_notes(scored, protocol),
            }
            | matcher.marks(scored, seen)
        )
        with database.read() as session:
            stored = session.get(ResultRow, key)
        new = _score(choice, scored, protocol, folder, bars, recompute) if recompute or not stored else None
    if recompute and new:
        same = stored is None or stored.episodes_hash == new.episodes_hash
        return Recomputed(entry, new, stored.accuracy if stored else None, same)

    def store(session: Session) -> Table:
        if new:
            results.save_result(session, new)
        save_seen(session, avoided)
        run = sweeps.open_run(session, sweeps.EVALUATE, sweeps.EVALUATE, spec={}, status="finished")
        ids = results.link_results(session, run.id, [(entry, key)], replace=False)
        return load_table(session, View([reference_of(run)], entry_ids=ids))

    return database.write(store)


def _held_out_pool(matcher: Matcher, seen: Seen, seed: int) -> str:
    """For a method that was tuned on this set, the pool that its sweep reported on, where its rivals' results are."""
    for use in seen.uses:
        if use.rule in REPORT_POOLS and use.fingerprint == matcher.images.fingerprint:
            pool = REPORT_POOLS[use.rule]
            if not matcher.mask(report_pool(matcher.images, pool, seed), Seen.of([use], seen.members)).any():
                return pool
    return "all"


def _score(
    choice: Choice, pool: ImageSet, protocol: Protocol, workdir: Workdir, bars: Bars, afresh: bool
) -> Result:
    method, device = choice.method, choice.device
    if choice.origin:
        choice.origin.check_weights(workdir)
    if method.uses_names:
        names_file(method.backbone, pool, workdir)  # A name that is too long should cost no pass.
    if method.finetune:
        count, tuner, chunks = count_episodes(method, protocol), Tuner(method, workdir, device), []
        supports = count * method.finetune.steps * protocol.count_ways(len(pool.classes)) * protocol.shots
        advance = advancing(bars.counter("fine-tuning, images"), supports)
        for first in range(0, count, CHUNK_EPISODES):
            chunks.append(tuner.timed_run(pool, protocol, first, min(first + CHUNK_EPISODES, count), advance))
        return finetuned_result(method, pool, protocol, chunks)
    images = len(pool) + (method.metric.images if method.metric and afresh else 0)
    evaluator = Evaluator(workdir, device, advance=advancing(bars.counter("images"), images), afresh=afresh)
    also = () if afresh else parts_on_the_way(method, len(pool))
    advance_episodes = advancing(bars.counter("episodes"), episodes_to_score(pool, protocol))
    return evaluator.evaluate(method, pool, protocol, also, advance_episodes)
