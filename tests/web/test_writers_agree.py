"""Over drawn stores and views, the page, its four downloads and the terminal tell one table."""

import csv
import io
import random
import re
from typing import NamedTuple

import pytest
from rich.console import Console

from cdfsl_bench.report import load_table, print_table
from cdfsl_bench.web.leaderboard import Filters
from tests.report.scoring import scored, training
from tests.stored import make_protocol, store_results
from tests.web.reading import text_of

HEADS = ["prototype", "cosine", "simpleshot", "lda", "logistic", "tim", "centered"]
FIGURE = r"[-+−]?\d+\.\d\d"


class Shown(NamedTuple):
    name: str
    dataset: str
    accuracy: str
    ci_data: str
    delta: str | None


def draw_store(database, draw):
    """Two sweeps with namesakes, a method under two names, rows of several seeds and missing cells."""
    datasets = draw.sample(["leaves", "skin", "tiles"], draw.randint(1, 3))
    for sweep in ("one", "two"):
        rows = [("pretrained", HEADS[0])]
        rows += [(draw.choice(["custom", f"my {head}"]), head) for head in draw.sample(HEADS[1:], 3)]
        rows += [("twin", rows[-1][1]), ("trained", draw.choice(HEADS))]
        pairs = []
        for name, head in rows:
            seeds = [{"training": training(seed)} for seed in (0, 1)] if name == "trained" else [{}]
            for dataset in (
                datasets if name == "pretrained" else draw.sample(datasets, len(datasets) // 2 + 1)
            ):
                for shots in (1, 5):
                    protocol = make_protocol(dataset, episodes=20, shots=shots)
                    accuracy = random.Random(f"{head} {dataset} {shots}").uniform(40, 90)
                    pairs += [
                        scored(name, accuracy, protocol, dataset=dataset, head=head, **s) for s in seeds
                    ]
        store_results(database, sweep, pairs)


def draw_view(client, draw):
    sweep = draw.choice(["one", "two", "@all"])
    records = client.get("/api/v1/results", params={"sweep": sweep}).json()
    one = draw.choice(records)
    view = {"sweep": sweep, "order": draw.choice(["ascending", "descending"])}
    view |= {"episodes": one["episodes_key"]} if sweep == "@all" else {"shape": f"5x{one['shots']}"}
    rows = sorted({each["row"] for each in records if each["episodes_key"] == one["episodes_key"]})
    optional = {
        "methods": draw.sample(rows, draw.randint(1, len(rows))),
        "against": draw.choice(rows),
        "sort": draw.choice(["method", "average", f"data:{one['dataset']}"]),
        "datasets": [one["dataset"]],
    }
    return view | {name: value for name, value in optional.items() if draw.random() < 0.5}


def of_records(records):
    for each in records:
        compared = each["delta"] not in (None, "") and each["baseline"] != each["label"]
        yield Shown(
            each["label"],
            each["dataset"],
            f"{float(each['accuracy']):.2f}",
            f"{float(each['ci_data']):.2f}",
            f"{float(each['delta']):+.2f}" if compared else None,
        )


def of_page(markup):
    for row in re.findall(r'<th scope="row">(.*?)</tr>', markup, re.DOTALL):
        name = text_of(re.search(r'<span class="name">(.*?)</span>', row)[1])
        for dataset, cell in re.findall(
            r'<td class="number" data-heading="(.*?)">(.*?)</td>', row, re.DOTALL
        ):
            figures = re.findall(FIGURE, text_of(cell).replace("−", "-"))
            yield Shown(name, dataset, figures[0], figures[1], figures[3] if "Δ" in cell else None)


def of_grid(lines):
    """`lines` are lists of cells, under a line of titles. A line of differences belongs to the one above."""
    (_, *titles), *lines = lines
    for (name, *cells), (label, *under) in zip(lines, [*lines[1:], [""]], strict=True):
        if name in ("Δ", "sd"):
            continue
        for place, cell in enumerate(cells):
            if cell and titles[place] != "average":
                delta = re.search(FIGURE, under[place]) if label == "Δ" else None
                yield Shown(name, titles[place], *re.findall(FIGURE, cell)[:2], delta[0] if delta else None)


def of_markdown(text):
    lines = [line for line in text.splitlines() if line.startswith("|") and ":--" not in line]
    return of_grid([[each.strip() for each in line.replace("&emsp;", "").split("|")[1:-1]] for line in lines])


def of_latex(text):
    body = text.partition(r"\toprule")[2].partition(r"\bottomrule")[0].replace(r"$\Delta$", "Δ")
    body = body.replace(r"\ensuremath{\Delta}", "Δ")
    lines = [line.removesuffix(r" \\") for line in body.splitlines() if " & " in line]
    # A folded name is a small table of its own.
    plain = [
        re.sub(r"\\(begin|end)\{tabular\}(\[.\]\{.*?l.*?\}\})?|\\[a-z]+|\\[\\,]", " ", line) for line in lines
    ]
    return of_grid(
        [[" ".join(re.sub("[${}]", "", each).split()) for each in line.split("&")] for line in plain]
    )


def of_terminal(table):
    console = Console(width=250, file=io.StringIO())
    print_table(table, console)
    dataset = None
    for line in console.file.getvalue().splitlines():
        if title := re.match(r"(\w+), 5-way \d-shot|Average|95%", line):
            dataset = title[1]
        elif dataset and (row := re.match(r"(\S.*?)\s+(\d+\.\d\d)\s+(\d+\.\d\d)\s+\S+\s*([-+]\S+)?", line)):
            yield Shown(row[1], dataset, row[2], row[3], row[4])


def without_aliases(shown):
    """Records keep a method's other names in a field of their own."""
    return [each._replace(name=each.name.partition(" = ")[0]) for each in shown]


@pytest.mark.parametrize("seed", range(6))
def test_every_writer_gives_the_same_rows_order_names_and_figures(client, database, seed):
    draw = random.Random(seed)
    draw_store(database, draw)
    for _ in range(5):
        view = draw_view(client, draw)
        files = {
            each: client.get(f"/download/{each}", params=view)
            for each in ("json", "csv", "markdown", "latex")
        }
        page = list(of_page(client.get("/", params=view).text))
        assert page, view
        assert list(of_markdown(files["markdown"].text)) == page, view
        assert list(of_latex(files["latex"].text)) == page, view
        assert list(of_records(files["json"].json())) == without_aliases(page), view
        assert list(of_records(csv.DictReader(io.StringIO(files["csv"].text)))) == without_aliases(page), view
        with database.read() as session:
            terminal = list(of_terminal(load_table(session, Filters(**view).view())))
        # The terminal gives each column a table of its own.
        assert sorted(terminal, key=lambda each: each.dataset) == sorted(
            page, key=lambda each: each.dataset
        ), view
