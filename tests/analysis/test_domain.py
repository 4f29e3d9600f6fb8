import dataclasses

import numpy as np
import pytest
import torch

from cdfsl_bench.analysis.domain import Scope, choose_pool, measure_domain, pass_count
from cdfsl_bench.fewshot.episodes import make_protocol
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.records.protocol import Sampling

SCOPE = Scope(sampling=Sampling(ways=2, shots=1, episodes=50), curve_tau=(0,))


def test_curves_equal_full_evaluations_with_or_without_room_for_activations(workdir, tiny_method, pool):
    method = tiny_method.replace(adjustment={"tau": {0: 0.5}})
    for memory_gb in (1, 0):
        done = []
        evaluator = Evaluator(workdir, torch.device("cpu"), memory_gb, done.append)
        domain = measure_domain(evaluator, method, "patterns", pool, SCOPE)
        assert sum(done) == pass_count(method, SCOPE) * len(pool)
        protocol = make_protocol(pool, SCOPE.sampling.replace(queries=7), 16)
        for (block, tau), scores in domain.curves.items():
            changed = method.replace(adjustment={"tau": {0: 0.5, block: tau}})
            assert (scores.episodes == evaluator.evaluate(changed, pool, protocol).scores.episodes).all()
        assert (domain.ablation["average"].scores.episodes == domain.curves[2, 0].episodes).all()


def test_uniform_and_masked_attention_give_their_closed_forms(evaluator, tiny_method, pool):
    method = tiny_method.replace(adjustment={"tau": {0: 0}, "mask_cls_from": 2})
    evaluator.extractor(method).batch_size = 5
    by_block = measure_domain(evaluator, method, "patterns", pool, SCOPE).by_block
    assert by_block["attention-cls"][[0, 2]] == pytest.approx([17**-0.5, 0])
    assert by_block["attention-spread"][0] == pytest.approx(4)
    assert 1 < by_block["attention-spread"][1] < 3.9


@pytest.mark.parametrize("grouped", [False, True])
def test_a_pool_is_capped_and_keeps_enough_of_every_class(pool, grouped):
    pool = dataclasses.replace(pool, groups=pool.labels if grouped else np.arange(len(pool)))
    assert choose_pool(pool, SCOPE.replace(classes=2, images_per_class=3)).counts.tolist() == [3, 3]
