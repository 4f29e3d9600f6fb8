"""From a resolved method back to the options that users write."""

from copy import deepcopy
from typing import Any

from cdfsl_bench.records.base import Record
from cdfsl_bench.records.features import write_features
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.options import BACKBONE_OPTIONS, OPTIONS, READING_OPTIONS, TRAINING_OPTIONS
from cdfsl_bench.records.plugins import Plugin


def option_value(method: Method, name: str) -> Any:
    if name == "features":
        return write_features(method.features, method.backbone.kind, method.backbone.depth)
    option = OPTIONS[name]
    record = getattr(method, option.section) if option.section else method
    value = option.default if record is None else getattr(record, option.field)
    return value.written() if isinstance(value, Record) else deepcopy(value)


def options_of(method: Method, base: Method | None = None) -> dict[str, Any]:
    """What differs from the defaults, and where the backbone or source differs from `base`'s."""
    options, training = {}, method.training
    for name, option in OPTIONS.items():
        usual = option.default
        if name in BACKBONE_OPTIONS and (base or name not in READING_OPTIONS):
            usual = option_value(base or method, name)
        # p = 0 is what tells a plainly trained method from an untrained one.
        if option_value(method, name) != usual or (name == "abandonment" and training):
            options[name] = option_value(method, name)
    if method.metric:
        options["metric"] = method.metric.written()
    if training and base and base.training and training.pool != base.training.pool:
        options["source"] = training.source.written()
        options["images_per_class"] = training.images_per_class
    return options


def plugins_of(method: Method) -> dict[str, Any]:
    """The options that name the user's own code."""
    values = {
        "hook": method.hook,
        "head": method.head,
        "training_loss": method.training and method.training.loss,
    }
    return {name: value.written() for name, value in values.items() if isinstance(value, Plugin)}


def training_settings(method: Method) -> dict[str, Any]:
    """Every option that decides a training, as JSON. Those that are not set are left out."""
    values = {name: option_value(method, name) for name in (*TRAINING_OPTIONS, "hook", *BACKBONE_OPTIONS)}
    return {name: value for name, value in values.items() if value is not None}
