"""What a plot can hold. A `hue` numbers a colour, which stands for the same thing in every panel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from cdfsl_bench.stats.intervals import Estimate

Point = tuple[float, float]
Tone = Literal["plain", "gain", "loss", "tie", "reference"]
TONES: dict[int, Tone] = {1: "gain", 0: "tie", -1: "loss"}


def tone_of(difference: Estimate) -> Tone:
    return TONES[difference.sign]


@dataclass(frozen=True)
class Dots:
    """A cloud, in which no single dot matters."""

    kind: ClassVar[str] = "dots"
    points: Sequence[Point]


@dataclass(frozen=True)
class Steps:
    """A value that holds until the next point."""

    kind: ClassVar[str] = "steps"
    points: Sequence[Point]


@dataclass(frozen=True)
class Line:
    """Without a hue it is faint."""

    kind: ClassVar[str] = "line"
    name: str
    points: Sequence[Point]
    hue: int | None = None
    ended_early: bool = False


@dataclass(frozen=True)
class Mark:
    """A reach is half the length of an interval's bar. On a page, `note` is its tooltip and `link` where it leads."""

    x: float
    y: float
    x_reach: float = 0
    y_reach: float = 0
    tone: Tone = "plain"
    label: str = ""
    note: str = ""
    link: str = ""


@dataclass(frozen=True)
class Marks:
    """Without a hue, each has the colour of its tone. `stems` tie them to the plot's level."""

    kind: ClassVar[str] = "marks"
    marks: Sequence[Mark]
    name: str = ""
    hue: int | None = None
    joined: bool = False
    stems: bool = False

    @property
    def centres(self) -> list[Point]:
        return [(mark.x, mark.y) for mark in self.marks]

    @property
    def points(self) -> list[Point]:
        """The ends of their bars."""
        return [
            (mark.x + side * mark.x_reach, mark.y + side * mark.y_reach)
            for mark in self.marks
            for side in (-1, 1)
        ]


Series = Dots | Steps | Line | Marks
