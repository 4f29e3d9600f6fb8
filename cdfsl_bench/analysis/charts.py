"""The charts of an analysis. The source always comes first, so it has the same colour in each."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from cdfsl_bench.charts import Bars, Grid, Line, Mark, Marks, Plot, Scale
from cdfsl_bench.stats.intervals import Estimate

CKA, ACCURACY = "CKA to the source", "change in accuracy (points)"


def block_chart(series: Mapping[str, np.ndarray], label: str) -> Grid:
    lines = [Line(name, list(enumerate(values)), hue) for hue, (name, values) in enumerate(series.items())]
    return Grid([[Plot(Scale("block", integer=True), Scale(label), lines)]], width=3.9, height=2.3)


def similarity_chart(similarities: Mapping[str, float]) -> Grid:
    return Grid([[Bars(similarities, 1, "{:.3f}", CKA)]], width=3.9)


def ablation_chart(
    variants: Sequence[str],
    changes: Mapping[str, Sequence[Estimate]],
    similarities: Sequence[Sequence[float]],
) -> Grid:
    """`similarities` has one row for each target."""
    across = Scale.of_names("attention in the last block", variants)
    places = _side_by_side(range(len(variants)), len(changes), 0.25)
    accuracy, alike = [], []
    for hue, (name, values) in enumerate(changes.items()):
        accuracy.append(Marks(_marks(places[hue], values), name, hue))
        if hue:
            alike.append(Marks(list(map(Mark, places[hue], similarities[hue - 1])), name, hue))
    plots = [Plot(across, Scale(ACCURACY, signed=True), accuracy, level=0), Plot(across, Scale(CKA), alike)]
    return Grid([plots], width=3.2, height=2.4)


def tau_chart(taus: Sequence[float], changes: Mapping[str, Sequence[Sequence[Estimate]]]) -> Grid:
    """A panel for each block. changes: for each data set, (blocks, taus)"""
    places = _side_by_side(taus, len(changes), 0.03 * float(np.ptp(taus)))
    across, up = Scale("temperature τ of that block"), Scale(ACCURACY, signed=True)
    plots = []
    for block, curves in enumerate(zip(*changes.values(), strict=True)):
        series = [
            Marks(_marks(places[hue], curve), name, hue, joined=True)
            for hue, (name, curve) in enumerate(zip(changes, curves, strict=True))
        ]
        plots.append(Plot(across, up, series, f"Block {block}", level=0))
    return Grid.of([plots], 4, width=1.6, height=1.5)


def variants_chart(
    names: Sequence[str], similarities: Sequence[Estimate], accuracies: Sequence[Estimate]
) -> Grid:
    across = Scale.of_names("", names)
    plots = [
        Plot(
            across,
            Scale(title, signed=True),
            [Marks(_marks(range(len(names)), changes), joined=True)],
            level=0,
        )
        for title, changes in {f"change in {CKA}": similarities, ACCURACY: accuracies}.items()
    ]
    return Grid([plots], width=3.2, height=2.4)


def _side_by_side(places: Sequence[float], count: int, reach: float) -> np.ndarray:
    """(count, places). Each data set stands a little aside, so that no interval hides another."""
    return np.array(places) + np.linspace(-reach, reach, count)[:, None]


def _marks(places: Iterable[float], changes: Sequence[Estimate]) -> list[Mark]:
    return [Mark(x, each.mean, y_reach=each.ci_data or 0) for x, each in zip(places, changes, strict=True)]
