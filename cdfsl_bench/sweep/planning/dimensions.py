"""A search space as a list of dimensions, and a point in it as method options."""

import math
from dataclasses import dataclass
from typing import Any

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import OPTIONS, Method, Readout, check_block, paper_adjustment
from cdfsl_bench.records.space import Numbers
from cdfsl_bench.records.spec import SearchSpec

PAPER_ABANDONMENT = 0.8

Point = dict[str, Any]


@dataclass(frozen=True)
class Dimension:
    """A choice, or else a range. `rest` is the value nearest to what the sweep's `method` fixes."""

    name: str
    rest: Any
    choices: tuple[Any, ...] = ()
    low: float = 0.0
    high: float = 0.0
    blocks: tuple[int, ...] = ()

    def nearest(self, value: Any) -> Any:
        if not self.choices:
            return float(min(max(value, self.low), self.high))
        if value in self.choices:
            return value
        return min(self.choices, key=lambda choice: abs(choice - value)) if self.numeric else self.choices[0]

    @property
    def numeric(self) -> bool:
        return all(isinstance(choice, float) for choice in self.choices)


@dataclass(frozen=True)
class Dimensions:
    """In the order in which a blockwise search takes them."""

    items: tuple[Dimension, ...]
    depth: int
    # For a dimension that counts only while another is switched on: that one's name and its off value.
    switches: dict[str, tuple[str, Any]]

    def __getitem__(self, name: str) -> Dimension:
        return next(each for each in self.items if each.name == name)

    @property
    def size(self) -> float:
        return math.prod(len(each.choices) or math.inf for each in self.items)

    def options(self, point: Point) -> dict[str, Any]:
        tau = {block: point[each.name] for each in self.items for block in each.blocks}
        return {"tau": tau} | {each.name: point[each.name] for each in self.items if not each.blocks}

    def starting_points(self) -> list[Point]:
        """The baseline, tau = 0 in the last block and the paper's recipe, as far as the space holds them."""
        paper = paper_adjustment(self.depth)
        rest = {each.name: each.rest for each in self.items}
        last = {each.name: each.nearest(0) for each in self.items if self.depth - 1 in each.blocks}
        recipe = {each.name: each.nearest(0.3) for each in self.items if paper.tau.keys() & set(each.blocks)}
        for name, value in (("abandonment", PAPER_ABANDONMENT), ("mask_cls_from", paper.mask_cls_from)):
            if name in rest:
                recipe[name] = self[name].nearest(value)
        points = [rest, rest | last, rest | recipe]
        return [point for index, point in enumerate(points) if point not in points[:index]]

    def blocks_to_keep(self, probed: str | None) -> tuple[int, ...]:
        """The blocks whose input later trials are likely to share with this one."""
        firsts = {min(each.blocks) for each in self.items if each.blocks}
        if any(each.name == "mask_cls_from" for each in self.items):
            firsts |= {block for block in self["mask_cls_from"].choices if block is not None}
        if probed is None:
            return (min(firsts, default=self.depth - 1),)
        top = min(self[probed].blocks, default=self.depth - 1)
        return tuple(sorted({top} | {block for block in firsts if block < top}))


def build_dimensions(search: SearchSpec, fixed: Method, readout: Readout) -> Dimensions:
    """Refuses a dimension that cannot change the score."""
    space, depth = search.space, fixed.backbone.depth
    searched = [name for name, option in OPTIONS.items() if option.searchable and getattr(space, name)]
    current = {name: fixed.value(name) for name in OPTIONS} | readout.model_dump()

    def dimension(
        name: str, values: Numbers | tuple[Any, ...], now: Any, blocks: tuple[int, ...] = ()
    ) -> Dimension:
        if isinstance(values, Numbers):
            shape = Dimension(name, None, values.choices(), values.low or 0.0, values.high or 0.0)
        else:
            shape = Dimension(name, None, values)
        if len(shape.choices) == 1:
            raise InputError(
                f"search.space.{name} has one value, so it cannot change the score. Fix it under `method`."
            )
        return Dimension(name, shape.nearest(now), shape.choices, shape.low, shape.high, blocks)

    def named(*sections: str) -> list[Dimension]:
        names = [name for section in sections for name in searched if OPTIONS[name].section == section]
        return [dimension(name, getattr(space, name), current[name]) for name in names]

    taus = []
    if space.tau:
        for group in sorted(space.tau.blocks or [(block,) for block in range(depth)], key=min, reverse=True):
            check_block(max(group), depth, "search.space.tau.blocks")
            name = "tau." + "+".join(map(str, sorted(group)))
            taus.append(dimension(name, space.tau, fixed.adjustment.at(group[0])[0], group))
    for block in space.mask_cls_from:
        check_block(block or 0, depth, "search.space.mask_cls_from")

    faithfulness = search.objective == "faithfulness"
    if faithfulness and (space.head or space.readout_weight):
        raise InputError(
            "faithfulness uses CLS prototypes, so head and readout_weight cannot change it. Remove them."
        )
    switches: dict[str, tuple[str, Any]] = {}
    for name in searched:
        switch = OPTIONS[name].switch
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
    if space.abandonment and fixed.training is None:
        raise InputError(
            "search.space.abandonment cannot change the score without source training. Add a `source`."
        )

    items = (*named("training", ""), *taus[:1], *named("readout", "adjustment"), *taus[1:])
    if search.sampler == "grid" and (ranges := [each.name for each in items if not each.choices]):
        raise InputError(f"a grid needs a list or a step for every dimension, and {ranges[0]} has neither.")
    return Dimensions(items, depth, switches)
