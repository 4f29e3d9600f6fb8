"""A head as one record: from an episode's features to logits, batched over episodes.

support: (episodes, ways, shots, dim); query: (episodes, queries, dim); returns: (episodes, queries, ways)
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

if TYPE_CHECKING:
    import torch as torch

    from cdfsl_bench.heads.linear import Linear
else:
    from cdfsl_bench.heads import lazy_torch as torch

# The option that adds the classes' names to a head's logits. It never reaches the head's function.
TEXT_WEIGHT = "text_weight"


class Setting(NamedTuple):
    """One of a head's options, of its default's type. Keys leave the default out, so it may never change."""

    default: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Head:
    """Its functions take its options as keywords."""

    name: str
    # For an inductive head, on classes of any size. It serves a stored classifier, and episodes too.
    fit: Callable[..., Linear] | None = None
    # On episodes, where there is no `fit` or this is faster.
    logits: Callable[..., torch.Tensor] | None = None
    options: Mapping[str, Setting] = field(default_factory=dict)
    transductive: bool = False
    # Whether it has no function, and the classes' names alone decide.
    names_only: bool = False
    # What its fitted rule expects, as in `Linear`.
    unit: bool = False
    unit_first: bool = False
    # Whether its logits shrink as examples are added.
    shrinks: bool = False
    # Whether it depends on lengths and angles alone, and so may work in any basis.
    any_basis: bool = False
    # The options that are not at their default.
    given: Mapping[str, float] = field(default_factory=dict)

    def with_options(self, given: Mapping[str, Any]) -> Self:
        for name, value in given.items():
            if name not in self.options:
                way_out = f"It has: {', '.join(self.options)}." if self.options else "It takes none."
                raise ValueError(f'the head "{self.name}" has no option "{name}". {way_out}')
            default, low, high = self.options[name]
            is_number = type(value) in (int, float) and low <= value <= high
            if not (is_number and type(default)(value) == value):
                kind = "a whole number" if isinstance(default, int) else "a number"
                raise ValueError(f"head.{name} needs {kind} from {low:g} to {high:g}, not {value!r:.80}.")
        values = {name: type(self.options[name].default)(given[name]) for name in sorted(given)}
        return replace(
            self, given={name: value for name, value in values.items() if value != self.options[name].default}
        )

    @property
    def text_weight(self) -> float:
        return self.given.get(TEXT_WEIGHT, 0)

    @property
    def uses_names(self) -> bool:
        return self.names_only or self.text_weight > 0

    @property
    def keywords(self) -> dict[str, float]:
        defaults = {name: each.default for name, each in self.options.items()}
        return {name: value for name, value in (defaults | dict(self.given)).items() if name != TEXT_WEIGHT}

    def fitted(self, points: torch.Tensor, members: torch.Tensor) -> Linear:
        assert self.fit is not None
        return replace(self.fit(points, members, **self.keywords), unit=self.unit, unit_first=self.unit_first)

    def __call__(self, support: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
        """What the images alone say."""
        if self.logits:
            return self.logits(support, query, **self.keywords)
        _, ways, shots, _ = support.shape
        return self.fitted(support.flatten(1, 2), even_members(ways, shots, support))(query)


def even_members(ways: int, shots: int, like: torch.Tensor) -> torch.Tensor:
    return torch.eye(ways, dtype=like.dtype, device=like.device).repeat_interleave(shots, dim=1) / shots


def unit(points: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.normalize(points, dim=-1)
