import pytest
import torch

from cdfsl_bench.data import open_data
from cdfsl_bench.data.pools import cap
from cdfsl_bench.fewshot import temperatures
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.temperatures import SHARPNESS, fit_temperatures, leave_one_out_loss
from cdfsl_bench.records.data import Data

CPU = torch.device("cpu")


@pytest.fixture
def fit(tiny_method, workdir, monkeypatch):
    monkeypatch.setattr(temperatures, "STEPS", 5)
    digits = open_data(Data(data="digits"), workdir)
    pool = digits.subset(cap(digits, 8, 0))

    def run(evaluator=None, groups=((0,), (1, 2))):
        evaluator = evaluator or Evaluator(workdir, CPU)
        return fit_temperatures(evaluator, [tiny_method], [pool], groups, (0, 3), 0)

    return run


def test_the_loss_equals_a_loop_that_leaves_each_image_out():
    features = torch.randn(11, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    labels, losses = torch.arange(11) % 3, []
    points = features - features.mean(dim=0)
    points /= points.square().sum(dim=1).mean().sqrt()
    for index, point in enumerate(points):
        others = torch.arange(11) != index
        means = torch.stack([points[others & (labels == label)].mean(dim=0) for label in range(3)])
        losses.append(-(-SHARPNESS * (point - means).square().sum(dim=1)).log_softmax(0)[labels[index]])
    assert leave_one_out_loss(features, labels) == pytest.approx(torch.stack(losses).mean())


def test_a_small_memory_budget_gives_the_same_fit(fit, workdir):
    small = Evaluator(workdir, CPU)
    small.budget_bytes = 500_000
    (taus, curve), (in_parts, its_curve) = fit(), fit(small)
    assert len({tau for group in taus for tau in group}) > 4
    assert torch.allclose(torch.tensor(in_parts), torch.tensor(taus), atol=0.011)
    assert its_curve == pytest.approx(curve, abs=1e-3)


def test_a_stopped_fit_goes_on_where_it_was(fit, workdir):
    steps = []

    def stop_at_the_third(images):
        steps.append(images)
        if len(steps) == 3:
            raise KeyboardInterrupt

    evaluator = Evaluator(workdir, CPU)
    evaluator.advance = stop_at_the_third
    with pytest.raises(KeyboardInterrupt):
        fit(evaluator)
    assert fit(evaluator) == fit() and len(steps) == 5
