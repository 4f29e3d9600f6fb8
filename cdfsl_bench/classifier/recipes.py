"""The ways to classify that `fit` chooses among, and how a choice is written."""

import shlex
from collections import Counter
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from cdfsl_bench.heads import HEADS
from cdfsl_bench.heads.head import TEXT_WEIGHT
from cdfsl_bench.records.describing import option_value, options_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.features import ALL_IMAGES, UNLABELLED_HEAD, WITH_MEANS, Metric, resolve_features
from cdfsl_bench.records.method import Adjustment, Method
from cdfsl_bench.records.text import flow

# Factors on the method's own temperatures: for every block but the last, and for the last.
TAU_PRESETS = ((1, 1), (1, 0.5), (1, 0), (1.2, 1), (1.2, 0))
FITTING_HEADS = [name for name, head in HEADS.items() if head.fit]


class Recipe(NamedTuple):
    """With `scale_channels`, the head sees each channel divided by its spread over the labelled images."""

    method: Method
    scale_channels: bool = False

    @property
    def uses_unlabelled(self) -> bool:
        """Whether its metric comes from the images that this `fit` was given."""
        return self.method.metric is not None and self.method.metric.selection == ALL_IMAGES

    def describe(self) -> str:
        """The head and all that differs from the untouched backbone, in a sweep file's words."""
        options = {"head": option_value(self.method, "head")} | options_of(self.method)
        if self.uses_unlabelled:
            options["metric"] = "unlabelled"
        return ", ".join(
            f"{name}: {flow(value, 12) if name == 'head' else value}" for name, value in options.items()
        )

    def flags(self, given: Method) -> str:
        """What makes a command that named `given` fit exactly this."""
        method = self.method
        words = [
            "--features",
            flow(option_value(method, "features")),
            "--head",
            flow(option_value(method, "head"), 12),
        ]
        if self.scale_channels:
            words.append("--scale-channels")
        elif _scales_by_default(method):
            words.append("--no-scale-channels")
        if self.uses_unlabelled:
            words.append("--use-unlabelled")
        if method.adjustment != given.adjustment:
            taus = [_spelled(method.adjustment.at(block)[0]) for block in range(method.backbone.depth)]
            usual = Counter(taus).most_common(1)[0][0]
            settings = [f"all={usual}"] if usual != "1" or given.adjustment.tau else []
            # A block that the command already names would win over `all`.
            settings += [
                f"{block}={tau}"
                for block, tau in enumerate(taus)
                if tau != usual or block in given.adjustment.tau
            ]
            words += [word for setting in settings for word in ("--tau", setting)]
        return shlex.join(words)


class Wanted(NamedTuple):
    """What the user asked for. A flag fixes only what it names, and `fit` chooses the rest."""

    method: Method
    fixes_features: bool = False
    fixes_head: bool = False
    scale_channels: bool | None = None
    # Whether a search may try every head.
    searches_heads: bool = False
    # A metric from unlabelled images to try, and whether it is the only choice.
    unlabelled: Metric | None = None
    fixes_unlabelled: bool = False
    # Whether the classes have names, and the backbone a text tower to read them.
    names: bool = False
    asks_for_names: bool = False

    def recipes(self) -> list[Recipe]:
        """The default recipes with whatever is fixed in their place."""
        method = self.method
        fixed: dict[str, Any] = {"features": method.features} if self.fixes_features else {}
        fixed |= {"head": method.head} if self.fixes_head else {}
        methods = [] if self.fixes_unlabelled else default_methods(method)
        if self.unlabelled:
            widest = WITH_MEANS if method.backbone.depth else "last"
            methods.insert(0, method.replace(features=widest, head=UNLABELLED_HEAD, metric=self.unlabelled))
        methods = [each.replace(**fixed) for each in methods]
        if self.names and not self.fixes_head:
            head = {"use": "lda", TEXT_WEIGHT: 1}
            methods += [each.replace(head=head) for each in methods]
        elif self.names and self.asks_for_names and not method.uses_names:
            if not (own := method.built_in_head) or TEXT_WEIGHT not in own.options:
                raise InputError("--names has no effect on this head. Leave it out, or add --head lda.")
            head = {"use": own.name, **own.given, TEXT_WEIGHT: 1}
            methods += [each.replace(head=head) for each in methods]
        candidates = [Recipe(each, _scales_by_default(each)) for each in methods]
        if self.scale_channels is not None:
            candidates = [each._replace(scale_channels=self.scale_channels) for each in candidates]
        return distinct(candidates)


def default_methods(method: Method) -> list[Method]:
    """The strong one far from the pretraining images, and then the strong one near them."""
    backbone = method.backbone
    features = resolve_features("multi-block", backbone.kind, backbone.depth) if backbone.depth else "last"
    return [method.replace(features=features, head="lda"), method.replace(features="last", head="cosine")]


def distinct(recipes: list[Recipe]) -> list[Recipe]:
    return [recipe for index, recipe in enumerate(recipes) if recipe not in recipes[:index]]


def _scales_by_default(method: Method) -> bool:
    """Scaled channels help `lda` on a feature with means in it, and hurt it on CLS tokens alone."""
    widest = WITH_MEANS if method.backbone.depth else "last"
    head = method.built_in_head
    return (method.features, head and head.name, method.metric) == (widest, "lda", None)


def with_other_heads(recipe: Recipe) -> list[Recipe]:
    return distinct(
        [recipe, *(recipe._replace(method=recipe.method.replace(head=head)) for head in FITTING_HEADS)]
    )


def with_other_temperatures(recipes: list[Recipe]) -> list[Recipe]:
    """The recipes as they are come first. A metric belongs to the temperatures that it was fitted under."""
    free = [each for each in recipes if each.method.backbone.kind == "vit" and not each.method.metric]
    others = [
        [each._replace(method=each.method.replace(adjustment=preset)) for preset in _presets(each.method)[1:]]
        for each in free
    ]
    return [*recipes, *(each for same_preset in zip_longest(*others) for each in same_preset if each)]


def _presets(method: Method) -> list[Adjustment]:
    given, depth, presets = method.adjustment, method.backbone.depth, {}
    for lower, last in TAU_PRESETS:
        factors = [*[lower] * (depth - 1), last]
        scaled = (np.multiply(given.at(block)[0], factor) for block, factor in enumerate(factors))
        preset = given.replace(
            tau={block: np.minimum(tau, 100).round(6).tolist() for block, tau in enumerate(scaled)}
        )
        presets[preset.key] = preset
    return [given, *list(presets.values())[1:]]


def _spelled(tau: float | tuple[float, ...]) -> str:
    return ",".join(flow(float(each), digits=12) for each in np.atleast_1d(tau))
