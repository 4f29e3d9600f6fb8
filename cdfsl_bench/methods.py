"""The one way from options to a frozen method, for a sweep file, flags, keywords, a trial or a stored row."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, open_data
from cdfsl_bench.data.pools import search_pool, training_pool
from cdfsl_bench.data.unseen import seen_by
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.describing import option_value
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.features import Metric, resolve_features
from cdfsl_bench.records.method import Method, Training
from cdfsl_bench.records.options import (
    BACKBONE_OPTIONS,
    OPTIONS,
    READING_OPTIONS,
    Reading,
    defaults_of,
    overlay,
)
from cdfsl_bench.records.plugins import name_and_keywords, resolve_plugin, resolve_shuffled
from cdfsl_bench.records.seen import NOTHING, Seen, seen_in_weights
from cdfsl_bench.weights.hub import checkpoint_file
from cdfsl_bench.weights.identity import resolve_backbone


class Builder:
    """Reads each backbone, plug-in and data set once. Plug-ins are looked for in `folder`."""

    def __init__(
        self, workdir: Workdir, folder: Path, progress: Callable[[int, int], object] | None = None
    ) -> None:
        # What `auto` stands for, once the hardware is known.
        self.precision = "fp32"
        self.open = cache(lambda data: open_data(data, workdir, progress))
        self.source_pool: Callable[[Data, int | None], ImageSet] = cache(
            lambda source, images_per_class: training_pool(self.open(source).as_said(), images_per_class)
        )
        self._backbone = cache(
            lambda model, checkpoint, size, reading: resolve_backbone(
                model, checkpoint, size, workdir, reading
            )
        )
        self._plugin = cache(lambda resolve, text: resolve(json.loads(text), folder))
        self._seen_in_weights = cache(seen_in_weights)
        self._seen_in_training = cache(
            lambda source, images_per_class: seen_by("training", self.source_pool(source, images_per_class))
        )

    def seen(self, method: Method) -> Seen:
        """What the weights of a method that was built here have seen: its checkpoint, and its own training."""
        checkpoint, training = method.backbone.checkpoint, method.training
        seen = self._seen_in_weights(checkpoint_file(checkpoint)) if checkpoint else NOTHING
        return seen | self._seen_in_training(training.source, training.images_per_class) if training else seen

    def build(self, options: Mapping[str, Any], base: Method | None = None) -> Method:
        """`options` are checked ones. They change `base`, if there is one, and else the defaults."""
        start = {
            name: option_value(base, name) if base else OPTIONS[name].default for name in BACKBONE_OPTIONS
        }
        options = overlay(start | {"tau": base.adjustment.tau if base else {}}, options)
        if base is None or any(
            options[name] != start[name] for name in BACKBONE_OPTIONS if name != "precision"
        ):
            reading = Reading.checked({name: options[name] for name in READING_OPTIONS})
            backbone = self._backbone(options["model"], options["checkpoint"], options["image_size"], reading)
        else:
            backbone = base.backbone
        if "all" in options["tau"]:
            options["tau"] = (
                dict.fromkeys(map(str, range(backbone.depth)), options["tau"].pop("all")) | options["tau"]
            )
        if "features" in options:
            options["features"] = resolve_features(options["features"], backbone.kind, backbone.depth)
        if options["precision"] == "auto":
            options["precision"] = base.precision if base else self.precision
        # Only a plain ViT's layers are known to bear it, and fine-tuning needs gradients.
        if options["precision"] == "int8" and (backbone.kind != "vit" or options.get("finetune")):
            options["precision"] = "fp32"

        sections: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, option in OPTIONS.items():
            if name in options:
                sections[option.section][option.field] = self._resolve(name, options[name])
        fields = (dict(base) if base else defaults_of("")) | sections[""] | {"backbone": backbone}
        for name in ("adjustment", "readout"):
            fields[name] = (dict(getattr(base, name)) if base else defaults_of(name)) | sections[name]
        if options.get("source") or sections["training"]:
            fields["training"] = self._training(options, sections["training"])
        if options.get("metric"):
            fields["metric"] = self._metric(**options["metric"])
        return Method.checked(fields)

    def _resolve(self, name: str, value: Any) -> Any:
        built_in = value is None or (name == "head" and ":" not in name_and_keywords(value)[0])
        if built_in or not OPTIONS[name].plugin:
            return value
        return self._plugin(
            resolve_plugin if name == "training_loss" else resolve_shuffled, json.dumps(value)
        )

    def _metric(self, data: Any, labelled: bool = True, **cut: Any) -> Metric:
        pool = search_pool(self.open(Data.checked(data)), **cut)
        return Metric(pool=pool.key, images=len(pool), data=data, labelled=labelled, **cut)

    def _training(self, options: Mapping[str, Any], settings: dict[str, Any]) -> Training:
        if not options.get("source"):
            name = next(name for name in options if name in OPTIONS and OPTIONS[name].section == "training")
            raise InputError(f"{name} needs source training. Add a `source` to a sweep file, or use `train`.")
        source, images_per_class = Data.checked(options["source"]), options.get("images_per_class")
        job = {
            "source": source,
            "images_per_class": images_per_class,
            "seed": options.get("training_seed", 0),
        }
        return Training.checked(
            defaults_of("training")
            | settings
            | job
            | {"pool": self.source_pool(source, images_per_class).key}
        )
