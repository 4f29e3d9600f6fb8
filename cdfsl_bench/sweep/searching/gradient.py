"""`sampler: gradient`: Optuna proposes the other dimensions, and tau is fitted once, at the best of their points.

The first trials try each of those dimensions with tau at rest. One trial then fits tau, and is the only one with a
loss curve. The rest go on from it. Each proposal follows from the stored trials alone, so a search resumes anywhere.
"""

import math
from collections.abc import Callable, Sequence

from cdfsl_bench.store.tables import TrialRow
from cdfsl_bench.sweep.planning.dimensions import Dimensions, Point
from cdfsl_bench.sweep.planning.trial import Proposal
from cdfsl_bench.sweep.searching.tried import Tried


def propose_around_fit(
    dimensions: Dimensions,
    rows: Sequence[TrialRow],
    trials: int,
    seed: int,
    within_budget: Callable[[Point], Point] = dict,
    settings: float = math.inf,
) -> Proposal | None:
    """None where the next trial has to wait for those that are running, or nothing is left to try."""
    fit = _fit_among(rows)
    if fit is None:
        others = dimensions.besides_tau()
        if not rows:
            return Proposal(dimensions.rest, others.blocks_to_keep(None))
        if len(rows) < (before := min(others.first_pass(), trials - 1)):
            # The first pass runs the network for all that follow it.
            if len(rows) == 1 and rows[0].state == "running":
                return None
            if proposal := _next(others, dimensions.rest, rows, seed, within_budget, before, settings):
                return proposal
        if any(row.state == "running" for row in rows[1:]):
            return None
        best = max(rows, key=lambda row: -1 if row.score is None else row.score)
        return Proposal(best.params, fits=True)
    if fit.state == "running":
        return None
    others = dimensions.besides_tau(fit.params)
    return _next(others, fit.params, rows[fit.number :], seed, dict, trials - fit.number, math.inf)


def tried_since_fit(dimensions: Dimensions, rows: Sequence[TrialRow]) -> Tried | None:
    """None until the fit has ended."""
    fit = _fit_among(rows)
    if fit is None or fit.state == "running":
        return None
    return Tried(dimensions.besides_tau(fit.params), (row.params for row in rows[fit.number :]))


def _fit_among(rows: Sequence[TrialRow]) -> TrialRow | None:
    return next((row for row in rows if row.fits_by_gradient), None)


def _next(
    others: Dimensions,
    start: Point,
    rows: Sequence[TrialRow],
    seed: int,
    within_budget: Callable[[Point], Point],
    trials: int,
    settings: float,
) -> Proposal | None:
    from cdfsl_bench.sweep.searching.proposer import Proposer

    def fit(point: Point) -> Point:
        return others.part_of(within_budget(start | point))

    earlier = [others.part_of(row.params) for row in rows]
    proposer = Proposer(others, "blockwise", seed, earlier, fit, trials, settings)
    for number, row in enumerate(rows):
        if row.state != "running":
            proposer.tell(number, row.score)
    proposal = proposer.propose()
    return proposal and Proposal(start | proposal.point, proposal.keep)
