"""A search space as a list of dimensions, and a point in it as method options."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np

from cdfsl_bench.records.base import Record
from cdfsl_bench.records.describing import option_value
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method, Readout, check_block, paper_adjustment
from cdfsl_bench.records.options import BACKBONE_OPTIONS, OPTIONS, TRAINING_OPTIONS
from cdfsl_bench.records.space import Numbers, Space, TauSpace, Values, param_of
from cdfsl_bench.records.spec import SearchSpec

PAPER_ABANDONMENT = 0.8
# One dimension at a time, a range is tried at this many evenly spaced values at most.
GRID = 21
# Lists up to this long are tried whole in the first pass.
SHORT_LIST = 4

Point = dict[str, Any]


@dataclass(frozen=True)
class Dimension:
    """A choice, or else a range. `rest` is the value nearest to what the sweep's `method` fixes.

    A choice that is neither a number nor a name stands as its text, and `meanings` leads back to it.
    """

    name: str
    rest: Any
    choices: tuple[Any, ...] = ()
    low: float = 0.0
    high: float = 0.0
    blocks: tuple[int, ...] = ()
    meanings: dict[str, Any] = field(default_factory=dict)
    log: bool = False
    # Whether it takes whole numbers only.
    whole: bool = False
    # Whether another value needs another training.
    trains: bool = False

    def nearest(self, value: Any) -> Any:
        """Anything but a number is nearest to the first choice, or to the middle of a range."""
        if value in self.choices:
            return value
        is_number = isinstance(value, int | float)
        if self.choices:
            return (
                min(self.choices, key=lambda choice: abs(choice - value))
                if self.numeric and is_number
                else self.choices[0]
            )
        inside = min(max(value, self.low), self.high) if is_number else self.values()[len(self.values()) // 2]
        return round(inside) if self.whole else float(inside)

    @property
    def numeric(self) -> bool:
        return self.whole or all(isinstance(choice, float) for choice in self.choices)

    def position(self, value: float) -> float:
        """On the dimension's own scale."""
        return math.log(value) if self.log else value

    def distance(self, first: Any, second: Any) -> float:
        """From 0 to 1."""
        if not self.numeric:
            return float(first != second)
        low, high = (min(self.choices), max(self.choices)) if self.choices else (self.low, self.high)
        return abs(self.position(first) - self.position(second)) / (self.position(high) - self.position(low))

    def values(self) -> list[Any]:
        if self.choices:
            return list(self.choices)
        grid = (np.geomspace if self.log else np.linspace)(self.low, self.high, GRID).tolist()
        if self.whole:
            return list(dict.fromkeys(map(round, grid)))
        return [min(max(float(f"{value:.6g}"), self.low), self.high) for value in grid]

    def first_values(self) -> list[Any]:
        """Halfway from the resting value to each end; where it rests at one end, halfway and the other end."""
        values = self.values()
        if not self.numeric or len(values) <= SHORT_LIST:
            return values
        ends = [self.position(end) for end in (min(values), max(values)) if end != self.rest]
        wanted = [(self.position(self.rest) + end) / 2 for end in ends] + (ends if len(ends) == 1 else [])
        return [min(values, key=lambda value: abs(self.position(value) - each)) for each in wanted]

    def first_change(self) -> Any:
        """The value to try where there is room for only one."""
        return next((value for value in self.first_values() if value != self.rest), self.rest)


@dataclass(frozen=True)
class Dimensions:
    """In the order in which a blockwise search takes them."""

    items: tuple[Dimension, ...]
    # The blocks that run: those up to the highest that a feature reads.
    depth: int
    # For a dimension that counts only while another is switched on: that one's name and its off value.
    switches: dict[str, tuple[str, Any]]

    def __getitem__(self, name: str) -> Dimension:
        return next(each for each in self.items if each.name == name)

    @property
    def rest(self) -> Point:
        return {each.name: each.rest for each in self.items}

    @property
    def size(self) -> float:
        return math.prod(len(each.choices) or math.inf for each in self.items)

    def of_training(self) -> "Dimensions":
        return replace(self, items=tuple(each for each in self.items if each.trains))

    def besides_training(self) -> "Dimensions":
        return replace(self, items=tuple(each for each in self.items if not each.trains))

    def points(self) -> Iterator[Point]:
        """Each combination of the dimensions' values."""
        names = [each.name for each in self.items]
        for values in itertools.product(*(each.values() for each in self.items)):
            yield dict(zip(names, values, strict=True))

    def effective(self, point: Point) -> Point:
        """The point with each dimension at rest that its switch leaves without effect."""
        idle = {name for name, (switch, off) in self.switches.items() if point[switch] == off}
        return {each.name: each.rest if each.name in idle else point[each.name] for each in self.items}

    def part_of(self, point: Point) -> Point:
        """Its values in these dimensions."""
        return {each.name: point[each.name] for each in self.items}

    def distance(self, first: Point, second: Point) -> float:
        return math.hypot(*(each.distance(first[each.name], second[each.name]) for each in self.items))

    def options(self, point: Point) -> dict[str, Any]:
        tau = {block: point[each.name] for each in self.items for block in each.blocks}
        others = {
            each.name: each.meanings.get(point[each.name], point[each.name])
            for each in self.items
            if not each.blocks
        }
        return {"tau": tau} | others

    def starting_points(self) -> list[Point]:
        """The baseline, tau = 0 in the last block and the paper's recipe, as far as the space holds them."""
        paper, rest = paper_adjustment(self.depth), self.rest
        last = {each.name: each.nearest(0) for each in self.items if self.depth - 1 in each.blocks}
        recipe = {each.name: each.nearest(0.3) for each in self.items if paper.tau.keys() & set(each.blocks)}
        for name, value in (("abandonment", PAPER_ABANDONMENT), ("mask_cls_from", paper.mask_cls_from)):
            if name in rest:
                recipe[name] = self[name].nearest(value)
        points = [rest, rest | last, rest | recipe]
        return [point for index, point in enumerate(points) if point not in points[:index]]

    def first_pass(self) -> int:
        """The trials in which a blockwise search tries every dimension once."""
        starts = self.starting_points()
        probes = (set(each.first_values()) - {point[each.name] for point in starts} for each in self.items)
        return len(starts) + sum(map(len, probes))

    def besides_tau(self, rest: Point | None = None) -> "Dimensions":
        """What Optuna proposes where tau is fitted by gradient: before the fit, or after it, from the point `rest`."""
        others = [each for each in self.items if not each.blocks]
        if rest is not None:
            # Temperatures are fitted to one checkpoint, so the search stays with it.
            others = [replace(each, rest=rest[each.name]) for each in others if not each.trains]
        return replace(self, items=tuple(others))

    def most_trials(self, sampler: str) -> float:
        """A grid ends when it is used up, and a gradient search when nothing is left to try beside its fit."""
        if sampler == "gradient":
            return self.besides_tau().first_pass() + self.besides_tau(self.rest).size
        return self.size if sampler == "grid" else math.inf

    def blocks_to_keep(self, probed: str | None) -> tuple[int, ...]:
        """The blocks whose input later trials are likely to share with this one."""
        firsts = {min(each.blocks) for each in self.items if each.blocks}
        if any(each.name == "mask_cls_from" for each in self.items):
            firsts |= {block for block in self["mask_cls_from"].choices if block is not None}
        if probed is None:
            return (min(firsts, default=self.depth - 1),)
        top = min(self[probed].blocks, default=self.depth - 1)
        return tuple(sorted({top} | {block for block in firsts if block < top}))


def build_dimensions(search: SearchSpec, fixed: Method, readout: Readout, top: int) -> Dimensions:
    """Refuses a dimension that cannot change the score. `top` is the highest block that a feature reads."""
    space = search.space
    written = space.searched()
    searched = [name for name in written if _option_of(name) != "tau"]
    current = {name: option_value(fixed, name) for name in OPTIONS}
    if head := fixed.built_in_head:
        current |= {
            f"head.{name}": each.default for name, each in head.options.items() if name not in head.given
        }
    current |= {"discard_ratio": readout.discard_ratio, "fusion": readout.fusion}

    def named(*sections: str) -> list[Dimension]:
        names = [
            name for section in sections for name in searched if OPTIONS[_option_of(name)].section == section
        ]
        return [
            replace(
                _dimension(name, written[name], _value_at(current, name)), trains=_needs_training(name, fixed)
            )
            for name in names
        ]

    if "finetune" in searched:
        raise InputError("a trial cannot afford fine-tuning. Compare recipes with `vary` in a named method.")
    if untrainable := [
        name for name in searched if _option_of(name) in TRAINING_OPTIONS and not fixed.training
    ]:
        raise InputError(
            f"search.space.{untrainable[0]} cannot change the score without source training. Add a `source`."
        )
    if "image_size" in searched and not space.image_size.choices():
        raise InputError(
            "search.space.image_size needs a list, or a step that is a multiple of the patch size."
        )
    taus = _tau_dimensions(space, fixed, top)

    faithfulness = search.objective == "faithfulness"
    if faithfulness and (space.head or space.readout_weight or space.features):
        raise InputError(
            "faithfulness uses prototypes, so head, features and readout_weight cannot be searched for it. Remove them."
        )
    switches: dict[str, tuple[str, Any]] = {}
    for name in searched:
        switch = OPTIONS[_option_of(name)].switch
        # Faithfulness judges the rollout itself, whatever its weight.
        if switch is None or (faithfulness and switch == "readout_weight"):
            continue
        if switch in searched:
            switches[name] = switch, OPTIONS[switch].default
        elif current[switch] == OPTIONS[switch].default:
            raise InputError(
                f"search.space.{name} cannot change the score while {switch} is off. "
                f"Search {switch} too, or set method.{switch}."
            )

    items = (*named("backbone", "training", ""), *taus[:1], *named("readout", "adjustment"), *taus[1:])
    if search.sampler == "grid" and (ranges := [each.name for each in items if not each.choices]):
        raise InputError(f"a grid needs a list or a step for every dimension, and {ranges[0]} has neither.")
    if search.sampler == "gradient" and (
        faithfulness or not taus or len({(each.low, each.high) for each in taus}) > 1 or taus[0].choices
    ):
        raise InputError(
            "sampler: gradient fits tau for accuracy, within a range without steps. "
            "Give one for all blocks, such as tau: {low: 0, high: 3}, or use another sampler."
        )
    return Dimensions(items, top + 1, switches)


def _tau_dimensions(space: Space, fixed: Method, top: int) -> list[Dimension]:
    """From the last block down. `tau.3` takes its block out of `blocks: all`."""
    wanted: dict[tuple[int, ...], Values] = {}
    for name, values in space.inner.items():
        option, _, block = name.partition(".")
        if option == "tau":
            if not block.isdecimal():
                raise InputError(f'search.space.{name}: "{block}" is no block. Blocks count from 0.')
            shape = values.written() if isinstance(values, Numbers) else values
            wanted[(int(block),)] = TauSpace.checked(shape, f"search.space.{name}: ")
    if space.tau:
        groups = space.tau.blocks or [(block,) for block in range(top + 1) if (block,) not in wanted]
        if twice := [block for group in groups for block in group if (block,) in wanted]:
            raise InputError(f"search.space names tau in block {twice[0]} twice. Keep one.")
        wanted |= dict.fromkeys(groups, space.tau)
    taus = []
    for group in sorted(wanted, key=min, reverse=True):
        fixed.backbone.need_attention("search.space.tau")
        check_block(max(group), fixed.backbone.depth, "search.space.tau.blocks")
        if min(group) > top:
            raise InputError(
                f"tau in block {min(group)} cannot change the score, since the feature ends at block {top}."
            )
        now = fmean(np.atleast_1d(fixed.adjustment.at(group[0])[0]))
        taus.append(_dimension("tau." + "+".join(map(str, sorted(group))), wanted[group], now, group))
    return taus


def _option_of(name: str) -> str:
    return name.partition(".")[0]


def _value_at(options: dict[str, Any], name: str) -> Any:
    """None for a key that the method does not set."""
    if name in options:
        return options[name]
    option, _, key = name.partition(".")
    value = options[option]
    return value.get(key) if isinstance(value, dict) else None


def _needs_training(name: str, fixed: Method) -> bool:
    return fixed.training is not None and _option_of(name) in (*BACKBONE_OPTIONS, *TRAINING_OPTIONS, "hook")


def _dimension(name: str, values: Values, now: Any, blocks: tuple[int, ...] = ()) -> Dimension:
    if isinstance(values, Numbers):
        ends = values.low or 0.0, values.high or 0.0
        shape = Dimension(name, None, values.choices(), *ends, blocks, log=values.log, whole=values.whole)
    else:
        written = (each.written() if isinstance(each, Record) else each for each in values)
        labelled = {param_of(each): each for each in written}
        shape = Dimension(name, None, tuple(labelled), meanings=labelled)
    if len(shape.choices) == 1:
        raise InputError(
            f"search.space.{name} has one value, so it cannot change the score. Fix it under `method`."
        )
    return replace(shape, rest=shape.nearest(param_of(now)))
