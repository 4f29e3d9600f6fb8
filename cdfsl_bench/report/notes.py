"""The words under a table: what its numbers mean, what they rest on, and whether tuning helped."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from cdfsl_bench.report.board import Cell, Leaderboard
from cdfsl_bench.report.labels import backbone_name, settings
from cdfsl_bench.report.published import published_rows
from cdfsl_bench.stats.intervals import Estimate
from cdfsl_bench.store.sweeps import EVALUATE

SELECTIONS = {
    "held-out-images": "uses target labels: tuned on one part of the target, scored on the other images",
    "leave-one-domain-out": "tuned on the other targets, scored on all of this one",
    "source-validation": "tuned on the source's validation classes, scored on all of each target",
    "not-held-out": "scored on the images that it was tuned on, so its accuracy is too high",
}
MARKS = {"held-out-images": "†", "not-held-out": "‡"}
INTERVALS = (
    "95% intervals: ±episodes covers episode sampling only, as papers print it; "
    "±data also covers the luck of which images are in the pool."
)


def mark(cells: Iterable[Cell]) -> str:
    """The signs for rows that have seen target labels."""
    return "".join(sorted({MARKS.get(cell.selection or "", "") for cell in cells}))


def notes(board: Leaderboard) -> list[str]:
    """Plain sentences, without the verdicts."""
    lines = []
    if board.status != "finished" and board.name != EVALUATE:
        lines.append(f"This run's status is {board.status}, so rows may be missing.")
    if board.cells:
        lines += [*_reading(board), *_selection(board), *_assumptions(board)]
    return list(dict.fromkeys(lines))


def verdicts(board: Leaderboard) -> list[str]:
    """For each tuned cell on a target, whether it beat each baseline beyond the paired interval."""
    lines = []
    for cell in board.cells:
        if cell.comparisons:
            if cell.selection == "not-held-out":
                outcome = "was scored on the images that it was tuned on, so no win is declared"
            else:
                outcome = "; ".join(_outcome(name, gap) for name, gap in cell.comparisons.items())
            lines.append(f"{cell.column.title}: {cell.row.label} {outcome}.")
    return lines


def _outcome(rival: str, gap: Estimate) -> str:
    if gap.ci_data is None:
        return f"has no paired interval against {rival}, so no win is declared ({gap.mean:+.2f})"
    verb = {1: "beats", 0: "does not beat", -1: "is worse than"}[gap.sign]
    return f"{verb} {rival} beyond the paired interval ({gap.mean:+.2f} ±{gap.ci_data:.2f})"


def _reading(board: Leaderboard) -> Iterator[str]:
    yield INTERVALS
    if any(cell.compared for cell in board.cells):
        yield f"Δ is the paired difference to {board.baseline}, in points, on the same episodes."
    if unpaired := [cell for cell in board.cells if cell.delta is None]:
        yield f"No Δ for {_where(unpaired, board)}: no comparable result of {board.baseline} is stored."
    if len(board.rows) > 1:
        apart = len({row.kind for row in board.rows}) > 1
        yield "A tie group is the rows that the paired ±data cannot separate from the group's best." + (
            " Inductive, transductive and fine-tuned rows are ranked apart." if apart else ""
        )
    if seeds := sorted({len(cell.entry_ids) for cell in board.cells} - {1}):
        yield (
            f"Rows with an sd are the mean of {' or '.join(map(str, seeds))} training seeds. "
            "The sd is between seeds, which neither interval covers."
        )
    for reason, cells in _by((cell.no_halves_reason, cell) for cell in board.cells):
        yield f"No ±data for {_where(cells, board)}: {_sentence(reason)}"
    shortened = (cell for cell in board.cells if len(cell.scores.episodes) < cell.column.protocol.episodes)
    for count, cells in _by((f"{len(cell.scores.episodes):,}", cell) for cell in shortened):
        yield f"{_where(cells, board)}: scored on the first {count} episodes."


def _selection(board: Leaderboard) -> Iterator[str]:
    for rule, cells in _by((cell.selection, cell) for cell in board.cells):
        names = ", ".join(dict.fromkeys(cell.row.label for cell in cells))
        yield f"{mark(cells)} Selection for {names}: {rule} ({SELECTIONS[rule]}).".lstrip()
    for times in sorted({column.consulted for column in board.columns} - {0}):
        pools = dict.fromkeys(column.dataset for column in board.columns if column.consulted == times)
        subject = "report pool of {} has" if len(pools) == 1 else "report pools of {} have each"
        count = "once." if times == 1 else f"{times} times. Picking the best of those looks flatters it."
        yield f"The {subject.format(', '.join(pools))} been consulted {count}"
    # A sweep file states its other rows' settings; nothing does for `evaluate`.
    tuned = [
        cell
        for cell in board.cells
        if (cell.selection and cell.column.role == "target")
        or (board.name == EVALUATE and cell.method.options())
    ]
    for chosen, cells in _by((settings(cell.method) or "the untouched backbone", cell) for cell in tuned):
        for label, same in _by((cell.row.label, cell) for cell in cells):
            datasets = ", ".join(dict.fromkeys(cell.column.dataset for cell in same))
            yield f"Settings of {label} for {datasets}: {chosen}."


def _assumptions(board: Leaderboard) -> Iterator[str]:
    backbones = list(_by((backbone_name(cell.method), cell) for cell in board.cells))
    for backbone, cells in backbones:
        yield f"Backbone{f' of {_where(cells, board)}' if len(backbones) > 1 else ''}: {backbone}."
    for cell in board.cells:
        if cell.note:
            yield f"{cell.row.label}: {_sentence(cell.note)}"
    for column in board.columns:
        for note in column.data_notes:
            yield f"{column.dataset}: {_sentence(note)}"
    for column in board.columns:
        for each in published_rows(board, column):
            yield f"{each.name}: published, not rerun here. Source: {each.source}."


def _by(pairs: Iterable[tuple[str | None, Cell]]) -> Iterable[tuple[str, list[Cell]]]:
    groups = defaultdict(list)
    for text, cell in pairs:
        if text:
            groups[text].append(cell)
    return groups.items()


def _where(cells: list[Cell], board: Leaderboard) -> str:
    """Whole rows by their names, or else the columns."""
    rows = dict.fromkeys(cell.row for cell in cells)
    if len(cells) == sum(cell.row in rows for cell in board.cells):
        return ", ".join(row.label for row in rows)
    return ", ".join(
        dict.fromkeys(f"{cell.column.label} {cell.column.protocol.shots}-shot" for cell in cells)
    )


def _sentence(text: str) -> str:
    text = " ".join(text.split())
    return text if text.endswith((".", "?", "!")) else f"{text}."
