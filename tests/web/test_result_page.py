import shlex

import numpy as np

from cdfsl_bench.records.data import Data
from cdfsl_bench.records.result import Entry
from tests.stored import make_entry, make_method, make_protocol, make_result, make_training, store_results
from tests.web.reading import part


def trained(seed, **fields):
    return make_method(training=make_training(source=Data(data="glyphs"), pool="pool", seed=seed), **fields)


def test_the_command_carries_every_option_and_survives_a_shell(client, database, tmp_path):
    data = Data(data="/my images/it's; $HOME.json", split="test", reroot="/a b=/c", skip_damaged=True)
    entry = Entry(name="a `b`", dataset="mine", data=data, pool="report")
    protocol = make_protocol("mine", "report", ways=3, shots=2, episodes=10, seed=7, query_shares="dirichlet")
    store_results(database, "my run", [(entry, make_result(trained(seed), protocol, 70)) for seed in (4, 9)])
    words = shlex.split(part(client.get("/results/2"), "pre", "command"))
    assert words[:3] == ["cdfsl-bench", "evaluate", data.data]
    assert words[-4:] == ["--skip-damaged", "--recompute", "--workdir", str(tmp_path)]
    flags = dict(zip(words[3:-4:2], words[4:-4:2], strict=True))
    assert set(flags.items()) >= {
        ("--from", f"my run@1:{trained(9).key}"),
        *(("--ways", "3"), ("--shots", "2"), ("--queries", "15"), ("--episodes", "10"), ("--seed", "7")),
        *(("--name", "mine"), ("--pool", "report"), ("--query-shares", "dirichlet")),
        *(("--groups", "ignored"), ("--split", "test"), ("--reroot", "/a b=/c")),
    }


def test_a_replaced_winner_keeps_its_own_command(client, database):
    methods = [make_method(head=head) for head in ("cosine", "logistic")]
    for method in methods:
        result = make_result(method, make_protocol("digits", episodes=10), 70)
        store_results(database, "tau", [(make_entry("tuned", "digits"), result)], replace=True)
    for number, method in enumerate(methods, 1):
        assert f"--from tau@1:{method.key} " in part(client.get(f"/results/{number}"), "pre", "command")


def test_a_comparison_is_paired_and_reaches_other_sweeps(client, database):
    protocol = make_protocol("digits")
    ours, theirs = (
        make_result(make_method(head="tim"), protocol, 75),
        make_result(make_method(), protocol, 70),
    )
    store_results(database, "ours", [(make_entry("new", "digits"), ours)])
    store_results(database, "theirs", [(make_entry("old", "digits"), theirs)])
    gaps = ours.scores.episodes.astype(float) - theirs.scores.episodes
    comparison = part(client.get("/results/1?against=2"), "section", "comparison")
    assert f"+{gaps.mean():.2f} points" in comparison
    assert f"± {1.96 * gaps.std(ddof=1) / np.sqrt(len(gaps)):.2f} episodes" in comparison
    assert "new is better than old" in comparison
    assert "ranks them apart" in comparison


def test_the_default_comparison_is_the_baseline_of_the_same_seed(client, database):
    protocol = make_protocol("digits", episodes=10)
    pairs = [
        (make_entry(name, "digits"), make_result(trained(seed, head=head), protocol, 90 - 30 * seed))
        for name, head in (("source-baseline", "prototype"), ("mine", "cosine"))
        for seed in (0, 1)
    ]
    store_results(database, "seeds", pairs)
    page = client.get("/results/4")
    assert '<option value="2" selected>source-baseline, seed 1' in page.text
    assert part(page, "p", "seeds").endswith("others: seed 0.")


def test_results_of_different_protocols_are_not_compared(client, database):
    results = [make_result(make_method(), make_protocol("digits", shots=n, episodes=10), 70) for n in (1, 5)]
    store_results(database, "tau", [(make_entry("pretrained", "digits"), each) for each in results])
    assert "No other result" in client.get("/results/1").text
    refusal = client.get("/results/1?against=2")
    assert refusal.status_code == 400
    assert "different protocols" in refusal.text
