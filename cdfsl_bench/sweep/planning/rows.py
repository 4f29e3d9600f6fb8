"""The methods that a sweep compares: its baselines, its named methods and its trials."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import (
    Backbone,
    Method,
    Precision,
    Training,
    TrainingOptions,
    paper_adjustment,
)
from cdfsl_bench.records.plugins import resolve_plugin
from cdfsl_bench.sweep.planning.dimensions import PAPER_ABANDONMENT
from cdfsl_bench.sweep.planning.file import SweepFile
from cdfsl_bench.sweep.planning.methods import apply_options
from cdfsl_bench.weights.library import resolve_backbone

TRAINING_OPTIONS = (*TrainingOptions.model_fields, "training_loss")
PAPER_NOTE = "our reading of the published recipe, which was made for DINO ViT-S/16."


@dataclass(frozen=True)
class NamedMethod:
    name: str
    # One for each training seed.
    methods: tuple[Method, ...]
    note: str | None = None


@dataclass
class Rows:
    """Builds methods from options. `source_pool` is what source training learns from."""

    file: SweepFile
    workdir: Workdir
    source_pool: ImageSet | None
    # `auto` is settled once the workers' hardware is known; a run's key uses this stand-in.
    precision: Precision = "fp32"
    _backbones: dict[str | None, Backbone] = field(default_factory=dict)

    def with_fixed(self, options: Mapping[str, Any]) -> tuple[Method, ...]:
        """The sweep's `method`, changed by a named method's or a trial's options."""
        fixed = self.file.spec.method.given()
        tau = options.get("tau", {})
        return self._build(
            fixed | dict(options) | {"tau": tau if "all" in tau else fixed.get("tau", {}) | tau}
        )

    def pretrained(self) -> Method:
        return self._build({"trained": False})[0]

    def fixed_rows(self) -> list[NamedMethod]:
        spec = self.file.spec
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
        spec, folder = self.file.spec, self.file.folder
        checkpoint = options.get("checkpoint") or spec.backbone.checkpoint
        if checkpoint not in self._backbones:
            self._backbones[checkpoint] = resolve_backbone(
                spec.backbone.model, checkpoint, spec.backbone.image_size, self.workdir
            )
        method = apply_options(
            Method(backbone=self._backbones[checkpoint], precision=self.precision), options, folder
        )
        changes = {name: options[name] for name in TRAINING_OPTIONS if name in options}
        trained = options.get("trained")
        if spec.source is None or self.source_pool is None:
            if changes or trained:
                raise InputError(f"{next(iter(changes), 'trained')} needs source training. Add a `source`.")
            return (method,)
        # Someone else's checkpoint is compared as it is, unless the method asks to train it further.
        if trained is False or (trained is None and options.get("checkpoint") and not changes):
            return (method,)
        settings = {name: getattr(spec.source, name) for name in TRAINING_OPTIONS} | changes
        loss = settings.pop("training_loss")
        training = Training(
            source=spec.source.data,
            pool=self.source_pool.key,
            loss=resolve_plugin(loss, folder) if loss else None,
            **settings,
        )
        return tuple(method.replace(training=training.replace(seed=seed)) for seed in spec.source.seeds)
