"""The words under a table: what its numbers mean and what they rest on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from cdfsl_bench.records.result import Entry
from cdfsl_bench.records.text import some
from cdfsl_bench.report.table.labels import backbone_name, pool_fact, prompt_facts, settings
from cdfsl_bench.report.table.published import differences, published_means, published_rows
from cdfsl_bench.report.table.table import Cell, Column, Table

SELECTIONS = {
    "held-out-images": "uses target labels: tuned on one part of the target, scored on the other images",
    "held-out-classes": "uses target labels: tuned on some classes of the target, scored on the others",
    "leave-one-domain-out": "tuned on the other targets, scored on all of this one",
    "source-validation": "tuned on the source's validation classes, scored on all of each target",
    "not-held-out": "scored on images that it was tuned or trained on, so its accuracy is too high",
}
MARKS = {
    "†": "used target labels, though not those of the scored images.",
    "‡": "was tuned or trained on the scored images, so its accuracy is too high.",
    "§": "was told the classes' names, which other rows lack.",
}
# Rows whose name says what they are: anywhere, and within their own sweep.
DEFINED = ("pretrained", "multi-block", "unlabelled-metric", "learned-metric")
DEFINED_BY_SWEEP = ("source-baseline", "target-baseline", "paper")
INTERVALS = (
    "95% intervals: ±episodes covers episode sampling only, as papers print it; "
    "±data also covers the luck of which images are in the pool."
)


def explain_selection(entry: Entry) -> str:
    return SELECTIONS.get(entry.selection or "") or f"tuned on {entry.tuned_on or 'other data'}"


def notes(table: Table) -> list[str]:
    """Plain sentences, without the verdicts."""
    lines = list(_status(table))
    if table.cells:
        lines += [*_reading(table), *_selection(table), *_settings(table), *_assumptions(table)]
    return list(dict.fromkeys([*lines, *_imports(table)]))


def short_notes(table: Table) -> list[str]:
    """The few that leave room for a verdict on the same screen."""
    reading = f"Δ is paired, against {table.baseline}. Intervals are 95%; ±data decides wins and ties."
    marks = [f"{mark} {text}" for mark, text in MARKS.items() if any(mark in row.mark for row in table.rows)]
    if not table.cells:
        return list(_status(table))
    return [*_status(table), reading, *marks, *dict.fromkeys(_unlike_published(table))]


def footnotes(table: Table) -> list[str]:
    """What a paper's caption cannot leave out."""
    shown = [column for column in table.columns if column.role == "target"]
    altered = dict.fromkeys(
        column.dataset for column in shown if any("non-standard" in note for note in column.data_notes)
    )
    lines = [*_status(table), *_rules(table), *_shortened(table)]
    if altered:
        lines.append(f"Not the standard copy: {', '.join(altered)}.")
    return list(dict.fromkeys([*lines, *_published(table), *_imports(table)]))


def _status(table: Table) -> Iterator[str]:
    if table.status != "finished" and table.scope == "sweep":
        yield f"This run's status is {table.status}, so rows may be missing."


def _imports(table: Table) -> Iterator[str]:
    for file, cells in _by((cell.imported, cell) for cell in table.cells):
        rows = "every row" if len(cells) == len(table.cells) else _labels(cells)
        yield f"Imported from {file}, not scored here: {rows}."


def _reading(table: Table) -> Iterator[str]:
    yield INTERVALS
    baselines = list(
        _by((cell.baseline.label, cell) for cell in table.cells if cell.baseline and cell.compared)
    )
    for label, cells in baselines:
        subject = f"Δ of {_where(cells, table)}" if len(baselines) > 1 else "Δ"
        yield f"{subject} is the paired difference to {label}, in points, on the same episodes."
    if unpaired := [cell for cell in table.cells if cell.delta is None]:
        yield f"No Δ for {_where(unpaired, table)}: no comparable result of {table.baseline} is stored."
    if len(table.rows) > 1:
        apart = len({row.ranked_among for row in table.rows}) > 1
        yield "A tie group ends above the first row that its best beats beyond the paired ±data." + (
            " Rows under different headings had different information, and are ranked apart." if apart else ""
        )
    if seeds := sorted({len(cell.entry_ids) for cell in table.cells} - {1}):
        yield (
            f"Rows with an sd are the mean of {' or '.join(map(str, seeds))} training seeds. The sd is between "
            "seeds; the ±data of a Δ allows for it, and so do ties and wins."
        )
    for reason, cells in _by((cell.no_halves_reason, cell) for cell in table.cells):
        yield f"No ±data for {_where(cells, table)}: {_sentence(reason)}"
    yield from _shortened(table)
    for column in table.columns:
        if column.flags_to_join:
            yield (
                f"{column.title}: other results on these images have other episodes, so they do not compare. "
                f"To bring one here, evaluate it with {' '.join(column.flags_to_join)}."
            )


def _shortened(table: Table) -> Iterator[str]:
    shortened = (cell for cell in table.cells if cell.episodes < cell.column.protocol.episodes)
    for count, cells in _by((f"{cell.episodes:,}", cell) for cell in shortened):
        yield f"{_where(cells, table)}: scored on the first {count} episodes."


def _rules(table: Table) -> Iterator[str]:
    selected = [cell for cell in table.cells if cell.entry.selection]
    for rule, cells in _by(
        (f"{cell.entry.selection} ({explain_selection(cell.entry)})", cell) for cell in selected
    ):
        yield f"{cells[0].row.mark.removesuffix('§')} Selection for {_labels(cells)}: {rule}.".lstrip()
    if trained := [
        cell for cell in table.cells if cell.entry.access == "labels" and not cell.entry.selection
    ]:
        yield f"† {_labels(trained)}: trained on other labelled images of the target."
    if unlabelled := [cell for cell in table.cells if cell.entry.access == "images"]:
        yield f"{_labels(unlabelled)}: learned from other images of the target, without their labels."
    if named := [cell for cell in table.cells if cell.row.names]:
        yield f"§ {_labels(named)}: told the classes' names, which other rows lack."


def _selection(table: Table) -> Iterator[str]:
    yield from _rules(table)
    counted = [cell for cell in table.cells if cell.entry.labels and cell.column.role == "target"]
    for names, cells in _by(
        (_labels(cells), cells[0])
        for _, cells in _by((f"{cell.entry.labels} {cell.column.dataset}", cell) for cell in counted)
    ):
        counts = ", ".join(f"{cell.entry.labels:,} of {cell.column.dataset}" for cell in cells)
        yield f"Labelled images used by {names}, besides the supports: {counts}."
    for times in sorted({column.looks for column in table.columns} - {0}):
        pools = dict.fromkeys(column.dataset for column in table.columns if column.looks == times)
        subject = "report pool of {} has" if len(pools) == 1 else "report pools of {} have each"
        count = "once." if times == 1 else f"{times} times. Picking the best of those looks flatters it."
        yield f"The {subject.format(', '.join(pools))} been looked at {count}"


def _settings(table: Table) -> Iterator[str]:
    def defined(cell: Cell) -> bool:
        in_sweep = cell.row.name in DEFINED_BY_SWEEP or cell.step == "tuned+metric"
        repeated = bool(cell.entry.selection) and cell.column.role == "source"
        return cell.step in DEFINED or (table.scope == "sweep" and (in_sweep or repeated))

    for label, cells in _by((cell.row.label, cell) for cell in table.cells if not defined(cell)):
        for chosen, same in _by((settings(cell.options) or "the untouched backbone", cell) for cell in cells):
            datasets = ", ".join(dict.fromkeys(cell.column.dataset for cell in same))
            yield f"Settings of {label} for {datasets}: {chosen}."


def _assumptions(table: Table) -> Iterator[str]:
    backbones = list(_by((backbone_name(cell.method), cell) for cell in table.cells))
    for backbone, cells in backbones:
        yield f"Backbone{f' of {_labels(cells)}' if len(backbones) > 1 else ''}: {backbone}."
    for prompts, _ in _by((_prompts(cell), cell) for cell in table.cells):
        yield prompts
    if table.scope == "store":
        for origin, cells in _by((origin, cell) for cell in table.cells for origin in cell.origins):
            yield f"From {origin}: {_labels(cells)}."
    for note, cells in _by((cell.entry.note, cell) for cell in table.cells):
        yield f"{_labels(cells)}: {_sentence(note)}"
    for column in table.columns:
        for note in column.data_notes:
            yield f"{_place(column, table)}: {_sentence(note)}"
    yield from _published(table)


def _prompts(cell: Cell) -> str | None:
    if cell.prompts is None:
        return None
    template, _ = prompt_facts(cell.prompts)
    return f"Names for {cell.column.dataset}: {some(cell.prompts.names.values())}, in {template}."


def _published(table: Table) -> Iterator[str]:
    names: dict[str, dict[str, None]] = defaultdict(dict)
    quoted = [each for column in table.columns for each in published_rows(table, column)]
    for average in table.averages:
        quoted += published_means(table, [cell.column for cell in average.cells])
    for each in quoted:
        names[each.source][each.name] = None
    for source, rows in names.items():
        yield f"{'; '.join(rows)}: published, not rerun here. Source: {source}."
    yield from _unlike_published(table)
    yield from dict.fromkeys(each.how_scored for each in quoted)


def _unlike_published(table: Table) -> Iterator[str]:
    for column in table.columns:
        if found := differences(table, column):
            yield f"{_place(column, table)} differs from the published rows' set-up: {'; '.join(found)}."


def _place(column: Column, table: Table) -> str:
    """The data set, and which of its pools where the table has several."""
    pools = {each.protocol.pool for each in table.columns if each.dataset == column.dataset}
    return (
        f"{column.dataset} ({pool_fact(column.protocol, column.pool)})" if len(pools) > 1 else column.dataset
    )


def _labels(cells: list[Cell]) -> str:
    return ", ".join(dict.fromkeys(cell.row.label for cell in cells))


def _by(pairs: Iterable[tuple[str | None, Cell]]) -> Iterable[tuple[str, list[Cell]]]:
    groups = defaultdict(list)
    for text, cell in pairs:
        if text:
            groups[text].append(cell)
    return groups.items()


def _where(cells: list[Cell], table: Table) -> str:
    """Whole rows by their names, or else the columns."""
    rows = {cell.row for cell in cells}
    if len(cells) == sum(cell.row in rows for cell in table.cells):
        return _labels(cells)
    return ", ".join(
        dict.fromkeys(f"{cell.column.label} {cell.column.protocol.shots}-shot" for cell in cells)
    )


def _sentence(text: str) -> str:
    text = " ".join(text.split())
    return text if text.endswith((".", "?", "!")) else f"{text}."
