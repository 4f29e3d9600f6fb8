"""Synthetic sweeps in a store, for tests of whatever reads one. No model is run."""

import numpy as np
from scipy import special

from cdfsl_bench.records.base import key_of, seed_of
from cdfsl_bench.records.data import Data, Preprocessing
from cdfsl_bench.records.method import (
    Adjustment,
    Backbone,
    Finetune,
    Method,
    Readout,
    Training,
    paper_adjustment,
)
from cdfsl_bench.records.options import defaults_of
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.records.result import Artifact, Entry, Epoch, Result, Scores
from cdfsl_bench.records.seen import Trace, Use
from cdfsl_bench.records.text import flow
from cdfsl_bench.stats.intervals import EPISODES_PER_HALF, HALVES
from cdfsl_bench.store.results import link_results, save_artifacts, save_result
from cdfsl_bench.store.sweeps import open_run, save_training, save_trial

CLASSES = ("forest", "river", "road", "field", "town")
MODELS = ["facebook/dinov2-small", "vit_small_patch16_224.augreg_in21k_ft_in1k"]
HEADS = ["prototype", {"use": "idea:head", "shrink": 0.25}]
# A dimension of every kind.
OPEN_SPACE = {
    "backbone_lr": {"low": 1e-8, "high": 1e-2, "log": True},
    "abandonment": {"low": 0, "high": 0.9},
    "batch_size": {"low": 16, "high": 256, "log": True},
    "model": MODELS,
    "hook.patches": {"low": 2, "high": 9, "step": 2},
    "head": HEADS,
    "mask_cls_from": [None, 9],
    "tau": {"blocks": [[0, 1], 11], "low": 0, "high": 1, "step": 0.3},
}


def make_method(model="facebook/dinov2-small", image_size=112, checkpoint=None, **fields):
    backbone = Backbone(
        model=model, checkpoint=checkpoint, digest=key_of(model, checkpoint), depth=12, image_size=image_size
    )
    return Method(backbone=backbone, **{"precision": "bf16"} | fields)


def make_training(**fields):
    return Training(**defaults_of("training") | fields)


def make_protocol(dataset, pool="all", image_size=112, **sampling):
    return Protocol(
        fingerprint=key_of(dataset),
        pool=key_of(dataset, pool),
        images=500 if pool == "report" else 1000,
        preprocessing=Preprocessing(size=image_size),
        **sampling,
    )


def make_result(method, protocol, accuracy):
    """Scores near `accuracy`. Within a protocol, all methods share hard episodes and lucky half-pools."""
    shared, own = (np.random.default_rng(seed_of(protocol.episodes_key, key)) for key in ("", method.key))
    asked = protocol.ways * protocol.queries

    def draw(*shape, luck=0):
        odds = special.logit(accuracy / 100) + luck + shared.normal(0, 0.3, shape)
        return (own.binomial(asked, special.expit(odds)) / asked * 100).astype(np.float32)

    episodes = draw(protocol.episodes)
    luck = shared.normal(0, 0.04, (HALVES, 1)) + own.normal(0, 0.015, (HALVES, 1))
    scores = Scores(episodes, draw(HALVES, EPISODES_PER_HALF, luck=luck))
    if method.finetune:
        scores = Scores(episodes[: method.finetune.episodes])
    return Result(
        method,
        protocol,
        scores,
        episodes_hash=key_of(protocol.episodes_key, len(scores.episodes)),
        per_class={name: float(np.clip(accuracy + own.normal(0, 5), 0, 100)) for name in CLASSES},
        environment={"torch": "2.9.0", "device": "cpu"},
        no_halves_reason="fine-tuning on every half-pool would cost too much." if method.finetune else None,
    )


def make_entry(name, dataset, **fields):
    """A `selection` brings the record that such a search would have left."""
    data, selection = Data(data=f"/data/{dataset}"), fields.get("selection")
    if selection:
        overlap = {"not-held-out": "scored", "held-out-images": "target", "held-out-classes": "target"}
        rule = "held-out-images" if selection in ("not-held-out", "other-data") else selection
        use = Use(
            by="search",
            dataset=dataset,
            rule=rule,
            trace=Trace(data=data),
            overlap=overlap.get(selection, "none"),
        )
        fields = {"seen": [use]} | fields
    return Entry(name=name, dataset=dataset, data=data, **fields)


def store_results(database, name, pairs, *, spec=None, key=None, replace=False):
    """Store (entry, result) pairs in the sweep's run. Returns the entries' ids."""

    def change(session):
        sweep = open_run(session, name, key or key_of(name), spec=spec or {}, status="finished")
        return _link(session, sweep.id, pairs, replace)

    return database.write(change)


def store_sweep(
    database,
    name="demo",
    *,
    targets=("eurosat", "isic"),
    source="glyphs",
    shots=(1, 5),
    seeds=(0,),
    episodes=2000,
    trials=12,
    selection="held-out-images",
    extra=None,
    model="facebook/dinov2-small",
    image_size=112,
    standard=False,
):
    """A finished search with its trials and the built-in rows, plus `tim` and `fine-tuned`. Returns its SweepRow.

    `tuned` gains about 5 points on the first target and nothing on the others. `extra` maps further
    rows' names to their gain in points. `source=None` gives a frozen backbone. With `standard`, the
    source and targets count as whole copies of the benchmark sets of their names.
    """
    pool = "report" if selection == "held-out-images" else "all"
    space = {"tau": {"blocks": [9, 10, 11], "low": 0, "high": 2}, "discard_ratio": {"low": 0, "high": 0.95}}
    space |= {"readout_weight": {"low": 0, "high": 1}} | ({"abandonment": [0, 0.2, 0.8]} if source else {})
    spec = {
        "name": name,
        "backbone": {"model": model, "image_size": image_size},
        "targets": [{"data": f"/data/{target}"} for target in targets],
        "protocol": {"shots": list(shots), "episodes": episodes},
        "search": {"trials": trials, "selection": selection, "space": space},
    } | ({"source": {"data": {"data": source}, "epochs": 2, "seeds": list(seeds)}} if source else {})

    def methods(abandonment=None, **fields):
        trainings = [
            make_training(
                source=Data(data=source), pool=key_of(source), epochs=2, abandonment=abandonment, seed=seed
            )
            for seed in (seeds if source and abandonment is not None else ())
        ]
        return [make_method(model, image_size, training=each, **fields) for each in trainings or [None]]

    rows = {"pretrained": (0, methods())} | ({"source-baseline": (1.5, methods(0))} if source else {})
    rows |= {
        "target-baseline": (1.6, methods(head="logistic")),
        "paper": (-6, methods(0.8, adjustment=paper_adjustment(12))),
        "tim": (8, methods(0, head="tim")),
        "fine-tuned": (4, methods(0, finetune=Finetune(episodes=min(200, episodes)))),
    }
    for index, (row, gain) in enumerate((extra or {}).items()):
        rows[row] = (gain, methods(0, adjustment=Adjustment(tau={3: index / 1000})))
    notes = {"paper": "Our reading of the published recipe."}

    def change(session):
        sweep = open_run(
            session,
            name,
            key_of(spec),
            spec=spec,
            status="finished",
            trials=trials * len(targets),
            precision="bf16",
        )
        pairs = []
        for place, dataset in enumerate([*targets, *([source] if source else [])]):
            is_target = place < len(targets)
            fields = {"pool": pool} if is_target else {"role": "source"}
            if standard:
                fields |= {"standard_source": source, "standard": dataset if pool == "all" else None}
            elif dataset == "isic":
                fields["data_notes"] = ("640 images, where the standard copy has 10,015.",)
            named = [
                (make_entry(row, dataset, note=notes.get(row), **fields), *each) for row, each in rows.items()
            ]
            if is_target:
                trial = _search(session, sweep.id, dataset, trials, space)
                params = trial.params
                winner = methods(
                    params.get("abandonment"),
                    adjustment=Adjustment(tau={block: params[f"tau.{block}"] for block in (9, 10, 11)}),
                    readout=Readout(weight=params["readout_weight"], discard_ratio=params["discard_ratio"]),
                )
                entry = make_entry("tuned", dataset, selection=selection, trial_id=trial.id, **fields)
                named.append((entry, (1.5 if source else 0) + (5 if place == 0 else 0), winner))
            for count in shots:
                protocol = make_protocol(
                    dataset, fields.get("pool", "all"), image_size, shots=count, episodes=episodes
                )
                level = (62, 34, 50, 25)[place % 4] + (14 if count > 1 else 0)
                pairs += [
                    (entry, make_result(method, protocol, level + gain + 0.4 * index))
                    for entry, gain, each in named
                    for index, method in enumerate(each)
                ]
        _link(session, sweep.id, pairs, True)
        return sweep

    return database.write(change)


def store_open_search(
    database, name="open", *, studies=("eurosat", "isic"), trainings=8, epochs=6, trials=40
):
    """A search of `OPEN_SPACE` under a scheduler, without results. Returns its SweepRow.

    Only the backbone's rate matters, and 1e-7 is best. Training 1 is stopped for every study after two epochs,
    training 2 for the first study only, and training 3 diverges. Trial N runs on training N modulo `trainings`.
    """
    search = {"sampler": "tpe", "scheduler": "asha", "trials": trials, "space": OPEN_SPACE}
    spec = {"name": name, "source": {"data": {"data": "glyphs"}, "epochs": epochs}, "search": search}
    random = np.random.default_rng(0)

    def pick(choices):
        return choices[random.integers(len(choices))]

    def level(point):
        return 80 - 4 * abs(np.log10(point["backbone_lr"]) + 7)

    def train(session, sweep, number):
        point = {
            "backbone_lr": 10 ** random.uniform(-8, -2),
            "abandonment": random.uniform(0, 0.9),
            "batch_size": round(2 ** random.uniform(4, 8)),
            "model": pick(MODELS),
            "hook.patches": pick([2, 4, 6, 8]),
        }
        settings = {option: value for option, value in point.items() if "." not in option}
        settings |= {"hook": {"use": "idea:Shuffle", "patches": point["hook.patches"]}, "epochs": epochs}
        outcome = {
            1: {"state": "stopped", "stopped_for": list(studies)},
            2: {"stopped_for": list(studies[:1])},
            3: {"state": "diverged", "error": "the loss became NaN in epoch 3."},
        }.get(number, {})
        figures = [
            Epoch(
                epoch=epoch,
                loss=0.2 + 3 * np.exp(-epoch * level(point) / 25 / epochs) + random.uniform(0, 0.05),
                accuracy={
                    study: level(point) - 10 * place - 8 / epoch + random.normal(0, 0.3)
                    for place, study in enumerate(studies or ["source"])
                },
                seconds=1.5,
            ).model_dump()
            for epoch in range(1, 3 if "state" in outcome else epochs + 1)
        ]
        columns = {"name": f"training {number}", "seed": 0, "settings": settings, "epochs": epochs}
        columns |= {"state": "complete", "figures": figures, "studies": list(studies), "stopped_for": []}
        return point, save_training(session, sweep.id, key_of(name, number), **columns | outcome)

    def change(session):
        sweep = open_run(
            session, name, key_of(spec), spec=spec, status="finished", trials=trials * len(studies)
        )
        trained = [train(session, sweep, number) for number in range(trainings)]
        for study in studies:
            for number in range(trials):
                point, training = trained[number % trainings]
                params = point | {"head": flow(pick(HEADS), 12), "mask_cls_from": pick([None, 9])}
                params |= {block: pick([0.0, 0.3, 0.6, 0.9]) for block in ("tau.0+1", "tau.11")}
                outcome = {"state": "complete", "score": level(point) + random.normal(0, 0.2), "seconds": 2.5}
                if training.error or study in training.stopped_for:
                    outcome = {"state": "pruned", "error": training.error or "its training was stopped."}
                save_trial(
                    session, sweep.id, study, number, params=params, training=training.weights_key, **outcome
                )
        return sweep

    return database.write(change)


def store_faithfulness(database, name="rollout"):
    """A sweep that has a table of faithfulness and no entries. Returns its SweepRow."""
    table = {
        "columns": ["order", "discard ratio", "faithfulness", "±"],
        "rows": [
            ["min fusion", 0.9, 0.312, 0.04],
            ["mean fusion", 0.0, 0.25, 0.05],
            ["random", None, 0.141, 0.03],
        ],
    }

    def change(session):
        sweep = open_run(session, name, key_of(name), spec={"name": name}, status="finished")
        content = {"caption": "Insertion minus deletion area.", "table": table}
        save_artifacts(session, sweep.id, [Artifact("faithfulness", "digits", content)])
        return sweep

    return database.write(change)


def _link(session, sweep_id, pairs, replace):
    for _, result in pairs:
        save_result(session, result)
    return link_results(session, sweep_id, [(entry, result.key) for entry, result in pairs], replace=replace)


def _search(session, sweep_id, study, trials, space):
    """Store a study in which trial 3 fails and trial 5 is pruned, and return its best trial."""
    random = np.random.default_rng(seed_of(study))
    complete = []
    for number in range(trials):
        params = {f"tau.{block}": round(random.uniform(0, 2), 2) for block in (9, 10, 11)}
        params |= {name: round(random.uniform(0.05, 0.95), 2) for name in ("discard_ratio", "readout_weight")}
        if "abandonment" in space:
            params["abandonment"] = float(random.choice(space["abandonment"]))
        score = 74 - 3 * params["tau.11"] - 2 * params["discard_ratio"] + random.normal(0, 0.5)
        outcome = {
            3: {"state": "failed", "error": "the backbone gave features that are NaN or infinite."},
            5: {"state": "pruned", "early_score": score - 8},
        }.get(number, {"state": "complete", "score": score})
        trial = save_trial(
            session, sweep_id, study, number, params=params, node="localhost", seconds=2.5, **outcome
        )
        if trial.state == "complete":
            complete.append(trial)
    return max(complete, key=lambda trial: trial.score)
