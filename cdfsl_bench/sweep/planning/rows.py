"""The methods that a sweep compares: its baselines, its named methods and its trials."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cdfsl_bench.methods import Builder
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import TRAINING_OPTIONS, Method, paper_adjustment
from cdfsl_bench.records.options import overlay
from cdfsl_bench.records.spec import SweepSpec
from cdfsl_bench.sweep.planning.dimensions import PAPER_ABANDONMENT

PAPER_NOTE = "our reading of the published recipe, which was made for DINO ViT-S/16."


@dataclass(frozen=True)
class NamedMethod:
    name: str
    # One for each training seed.
    methods: tuple[Method, ...]
    note: str | None = None


@dataclass(frozen=True)
class Rows:
    spec: SweepSpec
    builder: Builder

    def with_fixed(self, options: Mapping[str, Any]) -> tuple[Method, ...]:
        """The sweep's `method`, changed by a named method's or a trial's options."""
        return self._build(overlay(self.spec.method.given(), options))

    def pretrained(self) -> Method:
        return self._build({"trained": False})[0]

    def fixed_rows(self) -> list[NamedMethod]:
        spec = self.spec
        named = []
        for name, method in spec.methods.items():
            try:
                named.append(NamedMethod(name, self.with_fixed(method.given()), method.note))
            except InputError as error:
                raise InputError(f"methods.{name}: {error}") from None
        untuned = NamedMethod("untuned", self.with_fixed({}), spec.method.note)
        finetunes = [row.methods[0].finetune for row in (untuned, *named) if row.methods[0].finetune]
        plain = {"training_loss": None} if spec.source else {}
        rows = [NamedMethod("pretrained", (self.pretrained(),))]
        if spec.source:
            rows.append(NamedMethod("source-baseline", self._build(plain | {"abandonment": 0.0})))
        learner = {"finetune": finetunes[0]} if finetunes else {"head": "logistic"}
        rows.append(NamedMethod("target-baseline", self._build({"trained": False} | learner)))
        recipe = paper_adjustment(rows[0].methods[0].backbone.depth).model_dump()
        recipe |= {"abandonment": PAPER_ABANDONMENT} if spec.source else {}
        rows.append(NamedMethod("paper", self._build(plain | recipe), PAPER_NOTE))
        # What the search starts from, so that its gain is not mixed up with that of the fixed options.
        if (spec.search or not named) and untuned.methods not in [row.methods for row in rows]:
            rows.append(untuned)
        return rows + named

    def _build(self, options: Mapping[str, Any]) -> tuple[Method, ...]:
        backbone, source, trained = self.spec.backbone, self.spec.source, options.get("trained")
        # Someone else's checkpoint is compared as it is, unless the method asks to train it further.
        as_it_is = trained is None and options.get("checkpoint") and not options.keys() & TRAINING_OPTIONS
        options = {"model": backbone.model, "image_size": backbone.image_size, **options} | {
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
