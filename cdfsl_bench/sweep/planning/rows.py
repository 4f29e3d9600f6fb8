"""The methods that a sweep compares: its baselines, its named methods and its trials."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cdfsl_bench.methods import Builder
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.features import METRIC_HEAD, UNLABELLED_HEAD
from cdfsl_bench.records.method import Method, paper_adjustment
from cdfsl_bench.records.options import OPTIONS, READING_OPTIONS, TRAINING_OPTIONS, Options, overlay
from cdfsl_bench.records.seen import NOTHING, Seen
from cdfsl_bench.records.spec import SweepSpec
from cdfsl_bench.sweep.planning.dimensions import PAPER_ABANDONMENT
from cdfsl_bench.sweep.planning.vary import variants, with_value

PAPER_NOTE = "our reading of the published recipe, which was made for DINO ViT-S/16."
NAME_ROWS = {"zero-shot": "zero-shot", "names+lda": {"use": "lda", "text_weight": 1}}
METRIC_HEADS = {"learned": METRIC_HEAD, "unlabelled": UNLABELLED_HEAD}


@dataclass(frozen=True)
class NamedMethod:
    name: str
    # One for each training seed.
    methods: tuple[Method, ...]
    note: str | None = None
    varied: dict[str, Any] | None = None
    # What the search or metric saw that made it. The weights' own record comes on top.
    seen: Seen = NOTHING
    # `learned` or `unlabelled`. Each target has its own, so `methods` lack it.
    metric: str | None = None
    # Whether it is left out where a set's classes have no names, since nobody asked for it.
    optional: bool = False


@dataclass(frozen=True)
class Rows:
    spec: SweepSpec
    builder: Builder

    def with_fixed(self, options: Mapping[str, Any]) -> tuple[Method, ...]:
        """The sweep's `method`, changed by a named method's or a trial's options, such as `hook.share`."""
        inner = {place: value for place, value in options.items() if "." in place}
        merged = overlay(
            self.spec.method.given(), {name: options[name] for name in options if name not in inner}
        )
        for place, value in inner.items():
            name = place.partition(".")[0]
            # The sweep's source or backbone may be what names the option.
            start = (
                merged.get(name)
                or getattr(self.spec.source, name, None)
                or getattr(self.spec.backbone, name, None)
            )
            if start is None and OPTIONS[name].plugin:
                raise InputError(f"search.space.{place} is a keyword of a {name}. Name one under `method`.")
            merged[name] = with_value({name: start}, place, value)[name]
        changed = {name: merged[name] for name in {place.partition(".")[0] for place in inner}}
        return self._build(merged | Options.checked(changed, "search.space.").given())

    def pretrained(self) -> Method:
        return self._build({"trained": False})[0]

    def multi_block(self, features: str, **options: Any) -> Method:
        """The untouched backbone with a `multi-block` feature, or with its last where it has no blocks."""
        features = features if self.pretrained().backbone.depth else "last"
        return self._build({"trained": False, "features": features} | options)[0]

    def named_rows(self) -> list[NamedMethod]:
        rows: dict[str, NamedMethod] = {}
        for name, method in self.spec.methods.items():
            try:
                for label, values, options in variants(
                    name, overlay(self.spec.method.given(), method.given())
                ):
                    if label in rows:
                        raise InputError(f'two rows are named "{label}". Rename one.')
                    varied = {"method": name, "values": values} if values else None
                    seen, metric = _read_seen(options.get("seen")), options.pop("metric", None)
                    if metric:
                        options = {"head": METRIC_HEADS[metric]} | options
                    rows[label] = NamedMethod(label, self._build(options), method.note, varied, seen, metric)
            except InputError as error:
                raise InputError(f"methods.{name}: {error}") from None
        return list(rows.values())

    def untuned(self) -> NamedMethod:
        method = self.spec.method
        return NamedMethod("untuned", self.with_fixed({}), method.note, seen=_read_seen(method.seen))

    def fixed_rows(self) -> list[NamedMethod]:
        return [*self.baselines(), *self.feature_rows(), *self.own_rows()]

    def baselines(self) -> list[NamedMethod]:
        spec, backbone = self.spec, self.pretrained().backbone
        plain = {"training_loss": None} if spec.source else {}
        rows = [NamedMethod("pretrained", (self.pretrained(),))]
        if spec.source:
            rows.append(NamedMethod("source-baseline", self._build(plain | {"abandonment": 0.0})))
        # The first recipe that was written for this backbone's own weights. LoRA and norms stand beside it.
        tuners = [row.methods[0] for row in (self.untuned(), *self.named_rows()) if row.methods[0].finetune]
        recipes = [
            each.finetune
            for each in tuners
            if (each.backbone.kind, each.backbone.depth) == (backbone.kind, backbone.depth)
            and each.finetune
            and not (each.finetune.shares_weights or each.uses_names)
        ]
        learner = {"finetune": recipes[0]} if recipes else {"head": "logistic"}
        rows.append(NamedMethod("target-baseline", self._build({"trained": False} | learner)))
        if backbone.kind == "vit":
            recipe = paper_adjustment(backbone.depth).model_dump()
            recipe |= {"abandonment": PAPER_ABANDONMENT} if spec.source else {}
            rows.append(NamedMethod("paper", self._build(plain | recipe), PAPER_NOTE))
        return rows

    def feature_rows(self) -> list[NamedMethod]:
        """They follow from the backbone, whatever else the file says."""
        backbone, rows = self.pretrained().backbone, []
        if backbone.depth:
            rows.append(NamedMethod("multi-block", (self.multi_block("multi-block", head="lda"),)))
        if backbone.text:
            rows += [
                NamedMethod(name, self._build({"trained": False, "head": head}), optional=True)
                for name, head in NAME_ROWS.items()
            ]
        return [row for row in rows if row.name not in self.spec.methods]

    def own_rows(self) -> list[NamedMethod]:
        named, untuned = self.named_rows(), self.untuned()
        built_in = [row.methods for row in (*self.baselines(), *self.feature_rows())]
        # What the search starts from, so that its gain is not mixed up with that of the fixed options.
        if (self.spec.search or not named) and untuned.methods not in built_in:
            return [untuned, *named]
        return named

    def _build(self, options: Mapping[str, Any]) -> tuple[Method, ...]:
        backbone, source, trained = self.spec.backbone, self.spec.source, options.get("trained")
        # Someone else's checkpoint is compared as it is, unless the method asks to train it further.
        as_it_is = trained is None and options.get("checkpoint") and not options.keys() & TRAINING_OPTIONS
        # What is said about the sweep's model does not hold for a row's own.
        reading = {} if "model" in options else {name: getattr(backbone, name) for name in READING_OPTIONS}
        options = {"model": backbone.model, "image_size": backbone.image_size, **reading, **options} | {
            "checkpoint": options.get("checkpoint") or (None if "model" in options else backbone.checkpoint)
        }
        if source is None:
            if trained:
                raise InputError("trained needs source training. Add a `source`.")
            return (self.builder.build(options),)
        if trained is False or as_it_is:
            return (
                self.builder.build({name: options[name] for name in options if name not in TRAINING_OPTIONS}),
            )
        options = {name: getattr(source, name) for name in (*TRAINING_OPTIONS, "images_per_class")} | options
        return tuple(
            self.builder.build(options | {"source": source.data, "training_seed": seed})
            for seed in source.seeds
        )


def _read_seen(file: str | None) -> Seen:
    if file is None:
        return NOTHING
    if not Path(file).is_file():
        raise InputError(
            f"{file} does not exist. It lists the images that this row was tuned on. "
            "Correct the path after `seen`, or write it again with `results --winner`."
        )
    return Seen.unpack(Path(file).read_bytes(), Path(file))
