"""`sampler: gradient`: Optuna proposes the other dimensions, and tau is fitted once, at the best of their points.

The first trials try each of those dimensions with tau at rest. One trial then fits tau, and is the only one with a
loss curve. The rest go on from it. Each proposal follows from the stored trials alone, so a search resumes anywhere.
"""

from collections.abc import Callable, Sequence

from cdfsl_bench.store.tables import TrialRow
from cdfsl_bench.sweep.planning.dimensions import Dimensions, Point
from cdfsl_bench.sweep.planning.trial import Proposal
from cdfsl_bench.sweep.searching.proposer import Proposer

# How often Optuna is asked for a point that no trial has had.
TRIES = 200


def propose_around_fit(
    dimensions: Dimensions,
    rows: Sequence[TrialRow],
    trials: int,
    seed: int,
    within_budget: Callable[[Point], Point] = dict,
) -> Proposal | None:
    """None where the next trial has to wait for those that are running."""
    fit = next((row for row in rows if row.fits_by_gradient), None)
    if fit is None:
        others = dimensions.besides_tau()
        if not rows or len(rows) < min(others.first_pass(), trials - 1):
            # The first pass runs the network for all that follow it.
            return (
                None
                if len(rows) == 1 and rows[0].state == "running"
                else _next(others, dimensions.rest, rows, seed, within_budget)
            )
        if any(row.state == "running" for row in rows[1:]):
            return None
        best = max(rows, key=lambda row: -1 if row.score is None else row.score)
        return Proposal(best.params, fits=True)
    if fit.state == "running":
        return None
    return _next(dimensions.besides_tau(fit.params), fit.params, rows[fit.number :], seed, dict)


def _next(
    others: Dimensions,
    start: Point,
    rows: Sequence[TrialRow],
    seed: int,
    within_budget: Callable[[Point], Point],
) -> Proposal:
    if not rows:
        return Proposal(start, others.blocks_to_keep(None))
    earlier = [{name: row.params[name] for name in others.rest} for row in rows]

    def fit(point: Point) -> Point:
        return others.part_of(within_budget(start | point))

    proposer = Proposer(others, "blockwise", seed, earlier, fit)
    for number, row in enumerate(rows):
        if row.state != "running":
            proposer.tell(number, row.score)
    proposal = proposer.propose()
    if proposal.point in earlier:
        explorer = Proposer(others, "random", seed, earlier, fit)
        proposal = next(
            (each for _ in range(TRIES) if (each := explorer.propose()).point not in earlier), proposal
        )
    return Proposal(start | proposal.point, proposal.keep)
