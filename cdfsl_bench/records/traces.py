"""What a method stored without a record has seen, as far as its definition tells."""

from pathlib import PurePath

from cdfsl_bench.records.method import Method
from cdfsl_bench.records.seen import Trace, Use


def traced_training(method: Method) -> list[Use]:
    if not (training := method.training):
        return []
    source = training.source
    trace = Trace(data=source, pool=training.pool, images_per_class=training.images_per_class)
    return [Use(by="training", dataset=source.name or PurePath(source.data).stem, trace=trace)]


def traced_metric(method: Method) -> list[Use]:
    if not (metric := method.metric):
        return []
    trace = Trace(
        data=metric.data, pool=metric.pool, seed=metric.seed, images_per_class=metric.images_per_class
    )
    dataset = metric.data.name or PurePath(metric.data.data).stem
    return [Use.checked({"by": "metric", "dataset": dataset, "rule": metric.selection, "trace": trace})]
