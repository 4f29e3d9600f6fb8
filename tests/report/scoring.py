"""Single synthetic results, for stores that a test lays out itself."""

from dataclasses import replace

from cdfsl_bench.records.data import Data
from cdfsl_bench.records.result import Scores
from tests.stored import make_entry, make_method, make_protocol, make_result, make_training

PROTOCOL = make_protocol("leaves", episodes=400)


def scored(name, accuracy, protocol=PROTOCOL, *, dataset="leaves", entry=None, **method):
    return make_entry(name, dataset, **entry or {}), make_result(make_method(**method), protocol, accuracy)


def training(seed, **fields):
    return make_training(source=Data(data="glyphs"), pool="pool", seed=seed, **fields)


def two_seeds(gains):
    """`source-baseline` and `mine`, which is ahead by exactly each gain under one training seed."""
    pairs = [scored("source-baseline", 60, training=training(seed)) for seed in range(len(gains))]
    for seed, gain in enumerate(gains):
        entry, result = scored("mine", 60, training=training(seed, abandonment=0.5))
        base = pairs[seed][1].scores
        pairs.append((entry, replace(result, scores=Scores(base.episodes + gain, base.halves + gain))))
    return pairs
