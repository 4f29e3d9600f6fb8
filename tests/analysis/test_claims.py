import json

import numpy as np
import pytest
import torch

from cdfsl_bench.analysis.claims import claims
from cdfsl_bench.analysis.domain import Domain, Scope, Scored, measure_domain
from cdfsl_bench.analysis.measures import cka
from cdfsl_bench.analysis.variants import measure_variant
from cdfsl_bench.data import open_data
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.stats.intervals import as_scores, estimate
from cdfsl_bench.store.database import Database
from tests.analysis.conftest import save_classes
from tests.stored import make_entry, make_protocol, make_result, store_results

SCOPE = Scope(sampling=Sampling(ways=2, shots=1, episodes=50), curve_tau=(1,))


def made_up(pool, attention, average_gains):
    """A domain with these values for each image, where average attention gains exactly so much."""
    ablation = {
        name: Scored(torch.zeros(0), as_scores(50 + gain, [50 + gain] * 24))
        for name, gain in {"default": 0, "average": average_gains}.items()
    }
    by_image = {"attention-cls": attention[:, None], "attention-spread": -attention[:, None]}
    return Domain("", pool, SCOPE.sampling, by_image, ablation["default"], ablation, {})


@pytest.mark.parametrize(
    ("shift", "gain", "verdicts"),
    [
        (3, 2, ["holds", "does not hold", "holds", "holds"]),
        (0, -2, ["too small a run to tell"] * 2 + ["does not hold"] * 2),
    ],
)
def test_a_verdict_follows_the_side_of_its_interval(pool, shift, gain, verdicts):
    noise = np.random.default_rng(0).normal(size=len(pool))
    domains = [made_up(pool, noise, -gain), made_up(pool, noise[::-1] + shift, gain)]
    assert [claim.verdict for claim in claims(domains, [])] == verdicts


def test_the_interval_of_an_attention_measure_covers_the_truth(pool):
    random, held = np.random.default_rng(0), []
    for _ in range(100):
        domains = [made_up(pool, random.normal(shift, 1, len(pool)), 0) for shift in (0, 1, 2)]
        gap = next(claims(domains, [])).gap
        held.append(abs(gap.mean - 1.5) <= gap.ci_data)
    assert 0.88 <= np.mean(held) < 1


def test_seeds_that_disagree_widen_a_change_in_similarity(evaluator, tiny_method, pool, tmp_path, workdir):
    target = open_data(Data(data=str(save_classes(tmp_path / "other", seed=1))), workdir)
    domains = [measure_domain(evaluator, tiny_method, "", each, SCOPE) for each in (pool, target)]
    flat = tiny_method.replace(adjustment={"tau": {0: 0, 1: 0, 2: 0}})
    plain, agreeing, mixed = (
        measure_variant(evaluator, "", dict(enumerate(methods)), domains)
        for methods in ([tiny_method] * 2, [flat] * 2, [flat, tiny_method])
    )
    expected = cka(*(evaluator.features(flat, each) for each in (pool, target)))
    assert estimate(agreeing.similarity.mean).mean == pytest.approx(expected)
    whole, half = agreeing.gains_over(plain)[0], mixed.gains_over(plain)[0]
    assert half.mean == pytest.approx(whole.mean / 2)
    assert whole.ci_seeds == 0 and half.sign == 0 and half.ci_seeds > abs(whole.mean)


def test_analyze_compares_a_sweeps_varied_rows(cli, tmp_path, workdir, tiny_method):
    pairs = [
        (
            make_entry(f"cold (tau.2={tau})", "leaves", varied={"method": "cold", "values": {"tau.2": tau}}),
            make_result(tiny_method.replace(adjustment={"tau": {2: tau}}), make_protocol("leaves"), 50),
        )
        for tau in (1, 0)
    ]
    store_results(Database(workdir.root), "run", pairs)
    sets = save_classes(tmp_path / "a"), save_classes(tmp_path / "b", seed=1)
    command = "analyze", *sets, "--out", tmp_path, "--ways", 2, "--shots", 1, "--curve-tau", 1
    command += "--from", "run:cold (tau.2=1)", "--compare"
    status, _, err = cli(*command, "run:clod")
    assert status == 2 and 'Did you mean "cold"' in err
    assert cli(*command, "run:cold")[0] == 0
    tables = json.loads((tmp_path / "analysis.json").read_text())["tables"]
    compared, verdicts, ablation = (
        tables[name]["table"]["rows"] for name in ("compared", "claims", "ablation")
    )
    # A temperature of 0 in the last block is the ablation's average attention.
    average = next(row for row in ablation if row[:2] == ["b", "average"])
    assert compared[1][2] == pytest.approx(average[5], abs=0.001)
    assert compared[1][5] == pytest.approx(average[2], abs=0.06)
    assert (
        verdicts[-1][0] == "cold (tau.2=0) raises target accuracy" and verdicts[-1][2:4] == verdicts[3][2:4]
    )
    assert "tau" not in tables
